"""Results are never overwritten, `--resume` runs only what is missing, and what does not fit is skipped."""

import fcntl
import re
from collections import Counter

import pytest

from tests.cluster import WITHOUT_PLOTS, complaints, launcher_of, planted, statuses
from tilemark.suite.errors import UsageError
from tilemark.suite.folder import _keep_plan, choose_destination, require_same_run
from tilemark.suite.plan import parse_plan
from tilemark.suite.records import ResultsWriter, identity, read_results

PLAN = """
[settings]
budget_ms = 0

[[gemm]]
shapes = ["16x16x32"]
recipes = ["tensorwise"]
variants = ["auto"]

[[allreduce]]
sizes = ["1K"]
variants = ["mpi"]

[[allreduce]]
sizes = ["1K"]
variants = ["mpi", "nccl"]
"""
CASE = {"benchmark": "allreduce", "variant": "mpi", "status": "ok", "timing": "cpu", "ranks": 1}


def test_a_torn_run_is_resumed_from_its_stored_plan(tmp_path):
    plan, out = tmp_path / "mine.toml", tmp_path / "out"
    plan.write_text(PLAN)

    def run(ranks, *arguments):
        # Two nodes, so that the GEMM gives a row for each.
        command = (*WITHOUT_PLOTS, "run", *arguments, "--out", out, "--backend", "cpu")
        return launcher_of("mpich").run("-n", ranks, *command, env={"MPIR_CVAR_NUM_CLIQUES": "2"})

    assert run(2, plan, "--resume").returncode == 0
    whole = read_results(out)
    assert [row.get("rank") for row in whole.cases] == [0, 1, None, None, None]
    lines = whole.path.read_text().splitlines(keepends=True)
    # One GPU's row is lost, and one of the two that the plan asks for twice.
    torn = "".join([*lines[:2], lines[3], lines[4][:40]])
    whole.path.write_text(torn)

    def assert_refused(done, words):
        assert (done.returncode, whole.path.read_text()) == (2, torn)
        assert words in complaints(done.stderr)[0]

    assert_refused(run(2, plan), "already holds results")
    assert_refused(run(1, plan, "--resume"), "different machine: ranks was 2 and is now 1")
    with whole.path.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert_refused(run(1, plan, "--resume"), "another job is writing")

    assert run(2, out / "plan.toml", "--resume").returncode == 0
    resumed = read_results(out)
    assert resumed.cases[:2] == (whole.cases[0], whole.cases[2])
    assert Counter(map(identity, resumed.cases)) == Counter(map(identity, whole.cases))
    assert not resumed.torn


def test_sizes_beyond_one_ranks_memory_are_skipped(tmp_path):
    sweep = ("allreduce", "-b", "16K", "-e", "16G", "-f", 1024, "--variants", "mpi", "--backend", "cpu")
    assert launcher_of().run("-n", 2, *planted("has_little_memory", 1), *sweep, "--out", tmp_path).returncode == 0
    assert statuses(tmp_path) == [(2**14, "mpi", "ok"), (2**24, "mpi", "skipped"), (2**34, "mpi", "skipped")]
    needed, free = map(int, re.findall(r"\d+", read_results(tmp_path).cases[1]["reason"]))
    assert 2**23 < free < 2**24 < needed


@pytest.mark.parametrize("ending", ["", "\n", '\n{"kind": "ca', '\n{"kind\n\n'])
def test_appending_starts_on_a_new_line(ending, tmp_path):
    with ResultsWriter(tmp_path, {}) as writer:
        writer.append(CASE)
    writer.path.write_text(writer.path.read_text().rstrip() + ending)
    with ResultsWriter(tmp_path, read_results(tmp_path)) as writer:
        writer.append(CASE | {"variant": "nccl"})
    assert [row["variant"] for row in read_results(tmp_path).cases] == ["mpi", "nccl"]


RUN = {
    "plan": {"allreduce": [{"sizes": ["1K"]}]},
    "ranks": 1,
    "timing": "gpu",
    "devices": [{"uuid": "GPU-1", "cpus": "0-7"}],
    "tilemark": "0.1.0",
    "versions": {"nccl": "2.28"},
    "environment": {"SLURM_JOB_ID": "7"},
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"plan": {"allreduce": [{"sizes": ("2K",)}]}}, 'plan: plan.allreduce[0].sizes[0] was "1K" and is now "2K"'),
        ({"devices": [{"uuid": "GPU-2"}]}, "machine: devices[0].uuid"),
        ({"versions": {"nccl": "2.30"}}, "software: versions.nccl"),
        ({"environment": {"NCCL_ALGO": "Tree"}}, "software: environment.NCCL_ALGO"),
    ],
)
def test_resuming_refuses_what_could_change_a_measurement(change, message, tmp_path):
    require_same_run(RUN, RUN | {"devices": [{"uuid": "GPU-1", "cpus": "8"}], "environment": {}}, tmp_path)
    with pytest.raises(UsageError, match=re.escape(message)):
        require_same_run(RUN, RUN | change, tmp_path)


def test_resume_needs_a_folder():
    with pytest.raises(UsageError, match="--resume needs --out"):
        choose_destination(None, resume=True)


def test_the_users_own_plan_file_is_not_overwritten(tmp_path):
    path = tmp_path / "plan.toml"
    path.write_text(f"# mine{PLAN}")
    _keep_plan(path, parse_plan(PLAN))
    with pytest.raises(UsageError, match="another plan"):
        _keep_plan(path, parse_plan("[[p2p]]"))
    assert path.read_text().startswith("# mine")
