"""A rank that fails ends the whole job with one message. Finished rows stay, and no process does."""

import os
import re
import signal

import pytest

from tests.cluster import SWEEP, WITHOUT_PLOTS, complaints, launcher_of, planted, statuses
from tilemark.suite.launch.activity import Whereabouts, describe_stall

FINISHED = [(1024, "one_shot_pull", "ok"), (1024, "mpi", "ok")]
IN_MPI = (*SWEEP[:-1], "mpi")


def run(mpi, fault, rank, out, sweep=SWEEP, ranks=2, backend="cpu", timeout=3):
    flags = ("--timeout", timeout, "--out", out, "--backend", backend)
    return launcher_of(mpi).run("-n", ranks, *planted(fault, rank), *sweep, *flags)


@pytest.mark.parametrize(("mpi", "rank", "who"), [("mpich", "all", "rank "), ("open_mpi", 1, "rank 1 ")])
def test_a_rank_raises(mpi, rank, who, tmp_path):
    done = run(mpi, "raises", rank, tmp_path, timeout=60)
    (message,) = complaints(done.stderr)
    assert done.returncode == 1
    assert message.startswith(f"tilemark: {who}")
    assert message.endswith("4 KiB, while checking one_shot_pull: ZeroDivisionError: planted")
    assert done.stderr.count("Traceback") == 1
    assert statuses(tmp_path) == [*FINISHED, (4096, "one_shot_pull", "error")]


@pytest.mark.parametrize("mpi", ["mpich", "open_mpi"])
def test_a_rank_is_killed(mpi, tmp_path):
    done = run(mpi, "is_killed", 1, tmp_path, timeout=60)
    (message,) = [line for line in complaints(done.stderr) if " died: " in line]
    assert done.returncode != 0
    assert message.startswith("tilemark: rank 1 ")
    assert message.endswith("4 KiB, while checking one_shot_pull")
    assert statuses(tmp_path) == FINISHED


@pytest.mark.parametrize(
    ("mpi", "fault", "rank", "state"),
    [("mpich", "stops", 0, "no answer"), ("mpich", "hangs", 1, "at planted.py")],
)
def test_a_rank_never_reaches_a_barrier(mpi, fault, rank, state, tmp_path):
    done = run(mpi, fault, rank, tmp_path, IN_MPI, ranks=3)
    (message,) = complaints(done.stderr)
    assert done.returncode == 1
    assert message.endswith(f"4 KiB, while checking mpi: no progress in 3 s (--timeout); rank {rank} did not arrive")
    assert state in done.stderr
    assert statuses(tmp_path)[0] == (1024, "mpi", "ok")


def test_a_rank_never_launches_its_kernel(backend, tmp_path):
    timeout = 3 if backend == "cpu" else 20
    done = run("default", "skips_its_kernel", 1, tmp_path, backend=backend, timeout=timeout)
    (message,) = complaints(done.stderr)
    assert done.returncode == 1
    assert "4 KiB, while " in message
    assert message.endswith(f"one_shot_pull: rank 1 of team 'world' did not arrive within {timeout} s")
    assert statuses(tmp_path) == [*FINISHED, (4096, "one_shot_pull", "error")]

    # The device is still usable, and a resumed run goes past the error without hiding it.
    again = launcher_of().run("-n", 2, *WITHOUT_PLOTS, *SWEEP, "--out", tmp_path, "--resume", "--backend", backend)
    assert again.returncode == 1
    assert statuses(tmp_path)[3:] == [(4096, "mpi", "ok")]


def test_a_timeout_is_traced_to_a_stopped_rank_on_another_node(tmp_path):
    # Rank 0's kernel waits for rank 2 of its own node, which waits in MPI for rank 3.
    command = (*planted("stops", 3), *SWEEP[:-1], "hierarchical", "--timeout", 5, "--out", tmp_path)
    done = launcher_of("mpich").run("-n", 4, *command, env={"MPIR_CVAR_NUM_CLIQUES": "2"})
    assert done.returncode == 1
    assert len(complaints(done.stderr)) == 1
    assert re.search(r"^  rank 3 on \S+: no answer", done.stderr, re.MULTILINE)


def test_a_long_wait_for_a_rank_that_is_working_is_no_stall(tmp_path):
    gemm = ("gemm", "--shapes", "16x16x32", "--recipes", "tensorwise", "--variants", "auto")
    assert run("default", "works_slowly_alone", 0, tmp_path, gemm).returncode == 0


@pytest.mark.parametrize(
    ("mpi", "fault", "name", "to_one_rank"),
    [
        ("mpich", "awaits_a_signal", "SIGINT", False),
        ("mpich", "awaits_a_signal", "SIGTERM", True),
        ("open_mpi", "awaits_a_signal", "SIGUSR1", False),
        ("mpich", "hangs_through_a_signal", "SIGTERM", False),
    ],
)
def test_a_signal_stops_the_job(mpi, fault, name, to_one_rank, tmp_path):
    launcher = launcher_of(mpi)
    job = launcher.start("-n", 2, *planted(fault, 1), *SWEEP, "--out", tmp_path)
    waiting = next(int(line.split()[1]) for line in job.stdout if "awaits a signal" in line)
    segments = launcher.shared_segments()
    os.kill(waiting if to_one_rank else job.pid, signal.Signals[name])
    done = launcher.finish(job)
    (message,) = complaints(done.stderr)
    assert done.returncode == 3
    assert f"stopped by {name}" in message
    assert statuses(tmp_path) == FINISHED
    assert [segment for segment in segments if segment.exists()] == []


def test_a_stall_of_a_large_job_is_told_in_a_few_lines():
    hosts = {rank: f"node{rank // 8}" for rank in range(512)}
    answers = {rank: Whereabouts("case, while timing", 130, False, "MPI", "") for rank in hosts if rank // 8 != 5}
    assert describe_stall(answers, hosts, 120).splitlines()[:2] == [
        "case, while timing: no progress in 120 s (--timeout); ranks 40, 41, 42, 43, 44, 45, 46, 47 did not arrive",
        "  ranks 40, 41, 42, 43, 44, 45, 46, 47 on node5: no answer: stopped, dead or cut off",
    ]
    assert len(describe_stall(answers, hosts, 120)) < 500
