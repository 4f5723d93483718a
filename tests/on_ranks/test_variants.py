"""Every variant, on symmetric arrays."""

import itertools

import numpy as np
import pytest

from tests.on_ranks.support import assert_reduced, assert_same_everywhere, bits, draw, read, require, write
from tilemark.kernels.allreduce.calls import VARIANTS
from tilemark.kernels.allreduce.primitives.reduction import OPS
from tilemark.kernels.allreduce.request import DTYPES

GUARD = 16
pytestmark = pytest.mark.parametrize("variant", VARIANTS)


@pytest.fixture(scope="module")
def memory(team):
    with team.allocate((2, 2**25 if team.device.capability else 2**20), np.uint8) as buffer:
        yield buffer.array


def reduce(team, memory, inputs, op, variant, in_place):
    """Return the result, after checking that nothing else was written."""
    count = inputs.shape[1]
    source, target = (half.view(inputs.dtype)[: count + GUARD] for half in (memory[0], memory[0 if in_place else 1]))
    write(team, target, np.full(count + GUARD, 7 + team.rank, inputs.dtype))
    write(team, source[:count], inputs[team.rank])
    team.allreduce(source[:count], op, out=None if in_place else target[:count], variant=variant)
    result = read(team, target)
    assert np.all(result[count:] == 7 + team.rank)
    if not in_place:
        np.testing.assert_array_equal(bits(read(team, source[:count])), bits(inputs[team.rank]))
    return result[:count]


def test_types_and_operations(team, memory, variant):
    require(team, variant)
    cases = list(enumerate(itertools.product(DTYPES.values(), OPS)))
    if not team.device.capability and team.size > 3:
        # Many ranks on few cores are slow, so each variant takes a different part of the matrix.
        cases = cases[list(VARIANTS).index(variant) % 5 :: 5]
    for index, (dtype, op) in cases:
        inputs = draw(team, index, 1003 + index, dtype)
        result = reduce(team, memory, inputs, op, variant, in_place=index % 3 == 0)
        assert_reduced(result, inputs, op)
        assert_same_everywhere(team, result)


def test_counts(team, memory, variant):
    """Blocks take several spans of the large counts, and `low_latency` needs several launches."""
    require(team, variant)
    if team.device.capability:
        counts = [0, 1, 7, 8, 4096, 65535, 65537, 2**19 - 1, 2**20 - 1, 10**7 // max(2, team.size) + 5]
    else:
        counts = [0, 1, 2**16 - 1, 80_005] if team.size <= 3 else [1, 40_005]
    for index, count in enumerate(counts):
        inputs = draw(team, count, count, DTYPES[("fp32", "bf16")[index % 2]])
        result = reduce(team, memory, inputs, "sum", variant, in_place=(index + team.size) % 3 == 0)
        assert_reduced(result, inputs, "sum")
        assert_same_everywhere(team, result)


@pytest.mark.parametrize("dtype", DTYPES)
def test_special_values(team, memory, variant, dtype):
    require(team, variant)
    if not team.device.capability and team.size != 2:
        pytest.skip("the interpreter runs this on two ranks")
    dtype = DTYPES[dtype]
    tiny, all_ones = np.array([1, -1], f"i{dtype.itemsize}").view(dtype)
    # Each column is what the last rank holds, then what the others do.
    last, others = np.array(
        [(-0.0, -0.0), (0.0, -0.0), (np.inf, 1), (-np.inf, 1), (np.nan, 1), (1, np.nan), (np.inf, -np.inf), (1, 1)],
        dtype,
    ).T
    inputs = np.tile(np.stack([*[others] * (team.size - 1), last]), 2)
    inputs[:, 8], inputs[:, 10:12] = tiny, all_ones
    for op in ("sum", "min", "max"):
        result = reduce(team, memory, inputs, op, variant, in_place=False)
        with np.errstate(invalid="ignore"):
            wide = inputs.astype(np.float64)
            expected = {"sum": np.add, "min": np.minimum, "max": np.maximum}[op].reduce(wide)
            np.testing.assert_array_equal(result.astype(np.float64), expected)
        assert np.signbit(result[:2]).tolist() == [True, op == "min" and team.size > 1]
        assert_same_everywhere(team, result)
