"""The checker's inputs really do reduce exactly, and it sees every kind of damage."""

import functools

import numpy as np
import pytest

from tilemark.kernels.allreduce.request import DTYPES
from tilemark.kernels.runtime.arrays import describe
from tilemark.suite.benchmarks.pattern import Pattern, Region, Sources

REGION = Region(total=600, pitch=50, first_row=1, first_column=3, rows=10, columns=41)
INSIDE = np.add.outer(50 * np.arange(1, 11), np.arange(3, 44)).ravel()


def draw(device, dtype, rank, ranks, seed=1):
    array = device.xp.empty(600 * dtype.itemsize, np.uint8)
    Pattern(device, rank, ranks, seed).fill(describe(array)._replace(dtype=dtype), REGION)
    return np.array(device.to_host(array)).view(dtype)


def fault(device, result, ranks, op="sum", seed=1):
    array = device.xp.asarray(result.view(np.uint8))
    return Pattern(device, 0, ranks, seed).fault(
        describe(array)._replace(dtype=result.dtype), REGION, Sources(0, ranks), op
    )


def reduced(device, dtype, ranks, op="sum"):
    """Add in reverse order, rounding to the element type at every step, as the least careful library would."""
    inputs = [draw(device, dtype, rank, ranks) for rank in range(ranks)]
    terms = [values * dtype.type(1 / ranks) if op == "avg" else values for values in inputs[::-1]]
    result = inputs[0].copy()
    result[INSIDE] = functools.reduce({"min": np.minimum, "max": np.maximum}.get(op, np.add), terms)[INSIDE]
    return result


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
@pytest.mark.parametrize(("ranks", "op"), [(1, "sum"), (8, "sum"), (3, "avg"), (4, "avg"), (3, "min"), (2, "max")])
def test_any_order_of_summation_passes(device, dtype, ranks, op):
    assert fault(device, reduced(device, dtype, ranks, op), ranks, op) is None


def test_more_ranks_than_bf16_can_count(device):
    assert fault(device, reduced(device, DTYPES["bf16"], 260), 260) is None


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_damage_is_found_and_located(device, dtype):
    right = reduced(device, dtype, 2)
    for index in (INSIDE[77], 52, 599):
        damaged = right.copy()
        damaged.view(f"u{dtype.itemsize}")[index] ^= 1
        values = f"expected {float(right[index])}, got {float(damaged[index])}"
        assert fault(device, damaged, 2) == f"1 of 600 elements wrong, first at index {index}: {values}"
    assert int(fault(device, right, 2, seed=2).split()[0]) > 400
