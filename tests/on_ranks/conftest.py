"""Every rank runs the same tests in the same order, on one team."""

import os
import sys

import pytest

from tilemark.kernels import Team
from tilemark.kernels.allreduce.request import DTYPES, Request, window
from tilemark.kernels.allreduce.variants import FLAT_VARIANTS
from tilemark.kernels.runtime.arrays import describe


def share_compiling(team):
    """Fill the kernel cache, each rank with a different part of what most tests need."""
    variants = [variant for variant in FLAT_VARIANTS.values() if variant.unmet(team) is None]
    needed = dict.fromkeys(
        (variant, dtype, variant.shape(team.size, team.sm_count, size))
        for variant in variants
        for name, dtype in DTYPES.items()
        for size in ([2**10] if name == "fp16" else [2**10, 2**19, 2**24])
    )
    for variant, dtype, shape in list(needed)[team.rank :: team.size]:
        array = window(describe(team.staging.array), 0, 1024, dtype)
        variant.prepare(team, Request(array, array, "sum"), shape)
    team.comm.Barrier()


@pytest.fixture(scope="session")
def team():
    with Team(
        backend=os.environ["TILEMARK_TEST_BACKEND"],
        timeout_s=60,
        ranks_per_domain=int(os.environ.get("TILEMARK_TEST_RANKS_PER_DOMAIN", "0")) or None,
        engine=os.environ.get("TILEMARK_TEST_ENGINE", "auto"),
    ) as joined:
        assert str(joined.topology.domains) == os.environ.get("TILEMARK_TEST_DOMAINS", str(joined.topology.domains))
        if joined.device.capability and not joined.topology.why_not_flat:
            share_compiling(joined)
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
