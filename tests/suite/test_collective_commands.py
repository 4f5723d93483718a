"""The collective benchmarks, through the command on real ranks."""

import json
import sys

import pytest

from tests.launching import ROOT, TILEMARK, mpirun
from tilemark.suite.records import read_results


def run(ranks, backend, out, *arguments, command=TILEMARK, status=0, env=None, options=()):
    done = mpirun(ranks, *command, *arguments, "--backend", backend, "--out", out, env=env, options=options)
    assert done.returncode == status, done.stdout + done.stderr
    return read_results(out).cases


def test_planted_faults_are_wrong_and_have_no_speed(backend, tmp_path):
    reasons = {
        "one_shot_push": "rank 1: 1 of 512 elements wrong, first at index 255",
        "one_shot_pull": "rank 1: 256 of 512 elements wrong",
        "two_shot_push": "timing, rank 1",
        "two_shot_pull": "the input was changed",
    }
    command = (sys.executable, ROOT / "tests/suite/planted_faults.py")
    # Eagerly, because the stale result depends on a count of calls that a graph would freeze.
    arguments = ("allreduce", "-e", "1K", "--eager", "--variants", ",".join([*reasons, "ring"]))
    *faulty, right = run(2, backend, tmp_path, *arguments, command=command, status=1)
    assert right["status"] == "ok"
    for case in faulty:
        assert case["status"] == "wrong"
        assert reasons[case["variant"]] in case["reason"]
    assert not any("median_us" in case or "busbw_gbps" in case for case in faulty)


def test_baselines_pass_the_same_check_or_say_why_not(backend, tmp_path):
    variants = "auto,mpi,nvshmem,nccl,torch_one_shot,torch_two_shot"
    arguments = ("-b", "2004", "-e", "2004", "-d", "float,bfloat16", "-o", "all", "--placement", "both")
    cases = run(3, backend, tmp_path, "allreduce", *arguments, "--variants", variants)
    assert len(cases) == 2 * 4 * 2 * 6
    assert all(case["status"] == "ok" or (case["status"] == "skipped" and case["reason"]) for case in cases)
    assert {case["variant"] for case in cases if case["status"] == "ok"} >= {"auto", "mpi"}
    for case in cases:
        if case["status"] == "ok":
            assert case["algbw_gbps"] == pytest.approx(2004 / case["median_us"] / 1e3, rel=1e-3)
            assert case["busbw_gbps"] == pytest.approx(case["algbw_gbps"] * 4 / 3)


@pytest.mark.gpu
def test_nccl_with_two_ranks(tmp_path):
    """Ranks with different host ids look like separate nodes to NCCL, so this also runs on one card."""
    own_host_id = ("sh", "-c", 'NCCL_HOSTID="tilemark-$$" NCCL_IB_DISABLE=1 exec "$@"', "-", *TILEMARK)
    arguments = ("-b", "4K", "-e", "4K", "-d", "bf16", "-o", "sum,max", "--ranks-per-domain", "1", "--engine", "nccl")
    cases = run(2, "gpu", tmp_path, "allreduce", *arguments, "--variants", "nccl,hierarchical", command=own_host_id)
    assert [case["status"] for case in cases] == ["ok"] * 4
    assert cases[1]["route"] == "2 domains over nccl"


def test_tile_and_p2p_draw_their_plots(backend, tmp_path):
    plan = tmp_path / "both.toml"
    plan.write_text(
        '[[p2p]]\nsizes = ["4K"]\n[[tile]]\nshapes = ["5x27"]\nlayouts = ["column_major", "padded"]\n'
        'collectives = ["allreduce", "reduce", "allgather", "broadcast"]\nvariants = ["one_shot_push", "two_shot_push"]'
    )
    cases = run(2, backend, tmp_path / "out", "run", plan)
    assert {case["status"] for case in cases} == {"ok"}
    transfers = {(case["variant"], case["source"], case["target"]) for case in cases if case["benchmark"] == "p2p"}
    assert transfers == {("copy", 0, 0), ("copy", 1, 1)} | {
        (variant, source, 1 - source) for variant in ("put", "get", "signal") for source in (0, 1)
    }
    assert {plot.name.split("-")[0] for plot in (tmp_path / "out").rglob("*.png")} == {"p2p", "tile"}


def test_auto_follows_a_tuned_table(backend, tmp_path):
    env, sizes = {"XDG_CACHE_HOME": str(tmp_path)}, ("allreduce", "-b", "4K", "-e", "4K")
    run(2, backend, tmp_path / "tuning", *sizes, "--tune", "--variants", "one_shot_pull", env=env)
    (table,) = tmp_path.glob("tilemark/*.json")
    assert [row["variant"] for row in json.loads(table.read_text())] == ["one_shot_pull"]
    cases = run(2, backend, tmp_path / "later", *sizes, "-o", "sum,max", "--variants", "auto", env=env)
    assert [case["route"].split(":")[0] for case in cases] == ["one_shot_pull", "low_latency"]


def test_topo_and_list(backend):
    topo = mpirun(3, *TILEMARK, "topo", "--backend", backend, "--ranks-per-domain", "2")
    assert topo.returncode == 0
    assert all(words in topo.stdout for words in ("inside domain 1", "2 domains", "Peer writes"))
    listing = mpirun(1, *TILEMARK, "list", "--backend", backend)
    assert listing.returncode == 0
    assert all(
        words in listing.stdout for words in ("low_latency", "needs NVLS", "torch_two_shot", "mxfp4", "cublaslt")
    )
