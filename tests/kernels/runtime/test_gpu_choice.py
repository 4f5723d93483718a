from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilemark.kernels.errors import CudaError
from tilemark.kernels.runtime import placement
from tilemark.kernels.runtime.placement import Seat, assign_gpus, usable_gpus


@given(st.lists(st.integers(0, 2), min_size=1, max_size=24), st.integers(1, 8))
def test_ranks_spread_evenly_over_their_own_nodes_gpus(nodes, gpus):
    seats = [Seat(node, f"node{node}", tuple(f"GPU-{node}-{gpu}" for gpu in range(gpus))) for node in nodes]
    chosen = assign_gpus(seats)
    users = Counter(chosen)
    for seat, gpu in zip(seats, chosen, strict=True):
        assert gpu in seat.visible
        assert users[gpu] - min(users[other] for other in seat.visible) <= 1


@pytest.mark.parametrize(
    ("backend", "installed", "found", "message"),
    [
        ("gpu", False, OSError("libcuda.so.1: not found"), "libcuda.so.1"),
        ("auto", True, OSError("the CUDA driver does not start"), "does not start"),
        ("auto", True, (), "CUDA_VISIBLE_DEVICES"),
        ("auto", True, ("GPU-0",), "cu13 extra"),
    ],
)
def test_an_unusable_gpu_is_never_passed_over(monkeypatch, backend, installed, found, message):
    def ask():
        if isinstance(found, OSError):
            raise found
        return found

    monkeypatch.setattr(placement, "visible_gpus", ask)
    monkeypatch.setattr(placement, "_gpu_is_installed", lambda: installed)
    monkeypatch.setattr(placement.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(CudaError, match=message):
        usable_gpus(backend)
    assert usable_gpus("cpu") == ()
