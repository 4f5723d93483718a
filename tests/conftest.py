import importlib.util
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

HAS_GPU = Path("/dev/nvidiactl").exists() and importlib.util.find_spec("cupy") is not None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs an NVIDIA GPU and the cu12 or cu13 extra")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


@pytest.fixture
def device(backend):
    if backend == "cpu":
        from tilemark.kernels.runtime.device import CPU

        return CPU
    from tilemark.kernels.runtime.gpu import open_gpu

    return open_gpu(0)


def pytest_ignore_collect(collection_path):
    """The tests in `on_ranks` are run under mpirun by `test_on_ranks.py`."""
    if collection_path.name == "on_ranks" and "TILEMARK_TEST_BACKEND" not in os.environ:
        return True
    return None
