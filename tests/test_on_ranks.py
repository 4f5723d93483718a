"""Launch the tests of `on_ranks` on real MPI ranks."""

import subprocess

import pytest

from tests.launching import mpirun_path, pytest_on_ranks

ON_RANKS = "tests/on_ranks"
TWO_LEVELS = ("-k", "hierarchical or auto or test_team or soak")


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 8])
def test_one_domain(backend, ranks):
    # Eight ranks on a few cores are slow, and differ from four only in the algorithms.
    crowded = backend == "cpu" and ranks == 8
    pytest_on_ranks(ranks, backend, *([ON_RANKS, "-k", "types_and or touches"] if crowded else [ON_RANKS]))


@pytest.mark.parametrize(
    ("backend", "ranks", "per_domain", "engine"),
    [
        ("cpu", 3, 2, "auto"),
        pytest.param("gpu", 4, 2, "nvshmem", marks=pytest.mark.gpu),
        pytest.param("gpu", 3, 1, "nvshmem", marks=pytest.mark.gpu),
        pytest.param("gpu", 3, 2, "mpi", marks=pytest.mark.gpu),
    ],
)
def test_forced_split(backend, ranks, per_domain, engine):
    env = {"TILEMARK_TEST_RANKS_PER_DOMAIN": str(per_domain), "TILEMARK_TEST_ENGINE": engine}
    pytest_on_ranks(ranks, backend, ON_RANKS, *TWO_LEVELS, env=env)


def test_two_nodes_with_interleaved_ranks():
    if "HYDRA" not in subprocess.run([mpirun_path(), "--version"], capture_output=True, text=True, check=False).stdout:
        pytest.skip("needs MPICH, which can make two nodes of one machine")
    env = {"MPIR_CVAR_NUM_CLIQUES": "2", "TILEMARK_TEST_DOMAINS": "((0, 2), (1, 3))"}
    pytest_on_ranks(4, "cpu", ON_RANKS, *TWO_LEVELS, env=env)
