"""Inputs that every rank can draw for all ranks, and plain NumPy answers."""

import hashlib

import ml_dtypes
import numpy as np
import pytest

from tilemark.kernels.allreduce.calls import unmet


def require(team, variant):
    if reason := unmet(team, variant):
        pytest.skip(reason)


def draw(team, seed, shape, dtype):
    """Return every rank's input, stacked."""
    return np.random.default_rng(seed).standard_normal((team.size, *np.atleast_1d(shape)), np.float32).astype(dtype)


def bits(array):
    return array.view(f"u{array.itemsize}")


def write(team, array, values):
    bits(array)[...] = team.device.xp.asarray(bits(np.ascontiguousarray(values)))


def read(team, array):
    team.synchronize()
    return np.array(team.device.to_host(bits(array))).view(array.dtype)


def on_device(team, values):
    return team.device.xp.array(bits(values)).view(values.dtype)


def assert_reduced(result, inputs, op):
    """fp32 accumulation in any order, then one rounding. min and max are exact."""
    wide = inputs.astype(np.float64)
    exact = {"sum": wide.sum, "avg": wide.mean, "min": wide.min, "max": wide.max}[op](axis=0)
    if op in ("min", "max"):
        np.testing.assert_array_equal(result.astype(np.float64), exact)
        return
    kind = ml_dtypes.finfo(result.dtype)
    rounding = np.maximum(np.abs(exact) * float(kind.eps), float(kind.smallest_subnormal)) / 2
    summing = len(inputs) * 2.0**-23 * np.abs(wide).sum(axis=0)
    assert np.all(np.abs(result.astype(np.float64) - exact) <= rounding + summing)


def assert_same_everywhere(team, result):
    assert len(set(team.comm.allgather(hashlib.sha256(result.tobytes()).digest()))) == 1
