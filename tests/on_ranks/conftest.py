"""Every rank runs the same tests in the same order, on one team."""

import os
import sys

import pytest

from tilemark.kernels import Team


@pytest.fixture(scope="session")
def team():
    with Team(
        backend=os.environ["TILEMARK_TEST_BACKEND"],
        timeout_s=60,
        ranks_per_domain=int(os.environ.get("TILEMARK_TEST_RANKS_PER_DOMAIN", "0")) or None,
        engine=os.environ.get("TILEMARK_TEST_ENGINE", "auto"),
    ) as joined:
        assert str(joined.topology.domains) == os.environ.get("TILEMARK_TEST_DOMAINS", str(joined.topology.domains))
        yield joined


@pytest.fixture
def gpu_team(team):
    if not team.device.capability:
        pytest.skip("needs a GPU")
    return team


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The other ranks would wait for one that failed."""
    report = yield
    if report.failed:
        from mpi4py import MPI

        print(
            f"rank {MPI.COMM_WORLD.rank}: {item.nodeid}\n{report.longreprtext[-5000:]}", file=sys.__stderr__, flush=True
        )
        MPI.COMM_WORLD.Abort(1)
    return report
