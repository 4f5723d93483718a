"""`tilemark check` on real ranks."""

import json
import re
import sys
from pathlib import Path

import pytest

from tests.cluster import WITHOUT_PLOTS, launcher_of
from tilemark.suite.check.rounds import Options
from tilemark.suite.errors import UsageError
from tilemark.suite.records import read_results

PLANTED = (sys.executable, Path(__file__).with_name("planted.py"))
BRIEF = ("check", "--seconds", 0, "--soak-seconds", 0)


def findings(folder, outcome):
    found = json.loads((folder / "verdict.json").read_text())["findings"]
    return {(own["test"], *own["culprit"]["ranks"]): own for own in found if own["outcome"] == outcome}


def test_each_bad_part_of_two_nodes_is_named(tmp_path):
    faults = "two_hosts,slow_rank,slow_link,corrupting_link,corrupting_rank"
    done = launcher_of("mpich").run(
        "-n", 4, *PLANTED, faults, *BRIEF, "--size", "2K", "--out", tmp_path, env={"MPIR_CVAR_NUM_CLIQUES": "2"}
    )
    failed = findings(tmp_path, "fail")
    assert done.returncode == 1
    assert failed.keys() == {("copy", 3), ("link", 0, 2), ("network", 2, 3), ("soak",)}
    assert re.search(r"FAIL: rank 3 on odd: copy: .* GB/s, \d+% below its peers' .* in 3 of 3 passes", done.stdout)
    assert "from rank 0 to rank 2" in failed["link", 0, 2]["text"]
    assert re.search(r"rank 3: 1 of .* at index 9: expected \S+, got 0.3", failed["network", 2, 3]["text"])
    assert re.search(r"rank 1: 1 of .* at index 17: expected \S+, got 2147483648", failed["soak",]["text"])


def test_a_healthy_job_passes_ten_times_in_ten(backend, tmp_path):
    size = "1K" if backend == "cpu" else "64M"
    done = launcher_of().run(
        "-n", 2, *PLANTED, "ten_times", *BRIEF, "--size", size, "--out", tmp_path, "--backend", backend
    )
    assert done.returncode == 0
    assert re.findall(r"verdict: (\w+)", done.stdout) == ["pass"] * 10


def test_a_floor_fails_a_gpu_with_no_peer_and_the_check_can_be_resumed(tmp_path):
    command = (
        "-n",
        1,
        *WITHOUT_PLOTS,
        "check",
        "--soak-seconds",
        0.5,
        "--size",
        "1K",
        "--backend",
        "cpu",
        "--min-copy",
        1e6,
        "--out",
        tmp_path,
        "--resume",
    )
    assert launcher_of().run(*command).returncode == 1
    assert "below the floor of 1,000,000" in findings(tmp_path, "fail")["copy", 0]["text"]
    assert "give --min-gemm" in findings(tmp_path, "cannot tell")["gemm", 0]["text"]
    whole = read_results(tmp_path)
    assert whole.cases[-1]["checked_calls"] > 2

    whole.path.write_text("".join(whole.path.read_text().splitlines(keepends=True)[:3]))
    assert launcher_of().run(*command).returncode == 1
    resumed = read_results(tmp_path).cases
    assert resumed[:2] == whole.cases[:2]
    assert [row["check"] for row in resumed] == [row["check"] for row in whole.cases]


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"seconds": float("nan")}, "--seconds"),
        ({"tolerance": 0.1}, "--tolerance"),
        ({"size_bytes": 2**33}, "--size"),
        ({"floors": {"link": -1}}, "--min-link"),
    ],
)
def test_a_senseless_option_is_refused(options, flag):
    with pytest.raises(UsageError, match=flag):
        Options(**options)
