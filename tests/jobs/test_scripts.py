"""Submit the scripts of `jobs/` to a real Slurm."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.cluster import OPEN_MPI, SWEEP, complaints, mpich_launcher, open_mpi_launcher, planted, statuses, wait_until
from tests.jobs.slurm import private_slurm
from tests.launching import TILEMARK
from tilemark.suite.records import read_results

ON_THE_CPU = ("--backend", "cpu")
# Between the two nodes MPICH uses the network, which must stay on loopback.
TCP = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}


@pytest.fixture(scope="module")
def slurm():
    mpich_launcher()
    with private_slurm(TCP | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}) as cluster:
        yield cluster


@pytest.fixture(scope="module", autouse=True)
def near_its_limit(slurm, tmp_path_factory):
    """Slurm looks at time limits every 30 s, so this job waits for its signal while the other tests run."""
    out, log = tmp_path_factory.mktemp("limit") / "out", tmp_path_factory.mktemp("limit") / "log"
    env = {"TILEMARK_OUT": out, "TILEMARK_COMMAND": " ".join(planted("awaits_a_signal", "all"))}
    job = slurm.submit("node", log, *SWEEP, *ON_THE_CPU, flags=["--partition=spare"], env=env)
    wait_until(lambda: log.exists() and "awaits a signal" in log.read_text(), "the job is in its second case")
    # The script asks for its signal two minutes early.
    slurm.call("scontrol", "update", f"JobId={job}", "TimeLimit=2")
    yield job, out, log
    print(log.read_text())


@pytest.fixture
def out(tmp_path):
    """A name that a careless script would split or expand."""
    return tmp_path / "my $HOME results"


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "log"
    path.touch()
    yield path
    print(path.read_text())


def test_the_main_job_on_one_node_under_open_mpi(slurm, out, log):
    open_mpi_launcher()
    job = slurm.submit("node", log, "run", "quick", *ON_THE_CPU, env=OPEN_MPI | {"TILEMARK_OUT": out})
    assert slurm.statuses(job) == ["0:0"]
    results = read_results(out)
    assert (results.run["ranks"], results.run["versions"]["mpi"][:8]) == (2, "Open MPI")
    assert {row["benchmark"] for row in results.cases if row["status"] == "ok"} >= {"allreduce", "gemm"}
    assert list(out.glob("plots/allreduce-latency*.png"))


def test_allreduce_on_two_nodes(slurm, out, log):
    arguments = ("allreduce", "-b", "1K", "-e", "1K", "--variants", "auto", *ON_THE_CPU)
    assert slurm.statuses(slurm.submit("cluster", log, *arguments, env={"TILEMARK_OUT": out})) == ["0:0"]
    (row,) = read_results(out).cases
    assert (row["ranks"], row["status"]) == (4, "ok")
    assert "2 domains" in row["route"]


def test_acceptance_keeps_a_failing_status(slurm, out, log):
    arguments = ("--soak-seconds", 0, "--size", "1K", "--min-network", 1e6, *ON_THE_CPU)
    job = slurm.submit("acceptance", log, *arguments, flags=["--gpus-per-node=1"], env={"TILEMARK_OUT": out})
    assert slurm.statuses(job) == ["1:0"]
    findings = json.loads((out / "verdict.json").read_text())["findings"]
    assert [finding["test"] for finding in findings if finding["outcome"] == "fail"] == ["network"]
    assert list(out.glob("plots/p2p-matrix*.png"))


def test_a_scaling_sweep(slurm, out, log):
    job = slurm.submit("scaling", log, *SWEEP, *ON_THE_CPU, flags=["--array=1,2,3"], env={"TILEMARK_OUT": out})
    assert sorted(slurm.statuses(job)) == ["0:0", "0:0", "2:0"]
    assert "asks for 3 ranks" in log.read_text()
    assert [read_results(folder).run["ranks"] for folder in sorted(out.glob("ranks-*"))] == [1, 2]
    assert list(out.glob("plots/allreduce-scaling*.png"))


@pytest.mark.parametrize(
    ("plugin", "library", "fix"), [("none", {}, "pmi2"), ("pmix", {}, "pmi2"), ("pmi2", OPEN_MPI, "pmix")]
)
def test_the_wrong_mpi_plugin(slurm, plugin, library, fix, out):
    if library:
        open_mpi_launcher()
    done = slurm.call("srun", "-n", 4, f"--mpi={plugin}", *TILEMARK, "run", "--out", out, env=library, check=False)
    (message,) = complaints(done.stderr)
    assert done.returncode == 2
    assert f"Use `srun --mpi={fix}`" in message
    assert not out.exists()


def test_a_job_stops_before_its_time_limit_and_is_taken_up_after_a_requeue(slurm, near_its_limit):
    job, out, log = near_its_limit
    assert slurm.statuses(job) == ["3:0"]
    before = read_results(out).cases
    assert len(before) == 2

    def requeue():
        slurm.call("scontrol", "requeue", job)
        # A node refuses a job that starts in the second in which its last run was revoked.
        slurm.call("scontrol", "update", f"JobId={job}", "TimeLimit=60", "StartTime=now+2")
        assert slurm.statuses(job) == ["0:0"]

    requeue()
    assert read_results(out).cases[:2] == before
    assert [status for *_, status in statuses(out)] == ["ok"] * 4
    assert "stopped by SIGUSR1" in log.read_text()

    # As if the next restart landed on another node.
    results = out / "results.jsonl"
    moved = results.read_text().replace('"host": "', '"host": "another-')
    results.write_text(moved)
    requeue()
    assert results.read_text() == moved
    assert len(statuses(f"{out}-restart-2")) == 4
