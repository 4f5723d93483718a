import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tilemark.kernels.gemm import reference
from tilemark.kernels.gemm.quantized import Quantized
from tilemark.kernels.gemm.recipes import E2M1_PAIR, E4M3, E8M0, FP32, RECIPES, ceil_div, swizzled_offset


def round_trip(values, name, **options):
    return reference.decode(reference.quantize(values, RECIPES[name], **options), RECIPES[name])


def test_the_even_code_is_the_low_nibble():
    assert reference.pack(np.array([2, 11])).tolist() == [0xB2]
    assert reference.element_values(np.array([0xB2], np.uint8)).tolist() == [1, -1.5]


@given(arrays(np.uint8, st.tuples(st.integers(0, 5), st.integers(0, 9))))
def test_packing_undoes_unpacking(packed):
    assert reference.unpack(packed).max(initial=0) < 16
    np.testing.assert_array_equal(reference.pack(reference.unpack(packed)), packed)


@given(st.integers(1, 300), st.integers(1, 13))
def test_swizzling_moves_each_scale_to_its_offset_and_pads_with_zeros(rows, blocks):
    scales = np.random.default_rng(rows).integers(1, 256, (rows, blocks), np.uint8)
    stored = reference.swizzle(scales)
    where = swizzled_offset(np.arange(rows)[:, None], np.arange(blocks), ceil_div(blocks, 4))
    np.testing.assert_array_equal(stored[where], scales)
    np.testing.assert_array_equal(reference.unswizzle(stored, rows, blocks), scales)
    assert np.count_nonzero(stored) == scales.size


@pytest.mark.parametrize(("row", "block", "offset"), [(1, 0, 16), (32, 0, 4), (0, 4, 512), (199, 6, 1658)])
def test_known_swizzled_offsets(row, block, offset):
    scales = np.zeros((200, 8), np.uint8)
    scales[row, block] = 1
    assert reference.swizzle(scales).argmax() == offset


def test_casts_clamp_and_take_ties_to_even():
    ties = np.array([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 100], FP32)
    assert reference.element_values(reference.encode(-ties, E2M1_PAIR)).tolist() == [0, -1, -1, -2, -2, -4, -4, -6]
    assert reference.encode(np.array([465, -1e9, 17, 19], FP32), E4M3).astype(FP32).tolist() == [448, -448, 16, 20]


@pytest.mark.parametrize(
    ("name", "largest", "floor", "rceil"),
    [
        ("mxfp8", 448, 127, 127),
        ("mxfp8", 449, 127, 128),
        ("mxfp8", 1, 119, 119),
        ("mxfp4", 7, 127, 128),
        ("mxfp4", 0, 0, 0),
    ],
)
def test_the_two_e8m0_rules(name, largest, floor, rceil):
    block = np.full((1, 32), largest, FP32)
    for rounding, byte in (("floor", floor), ("rceil", rceil)):
        assert reference.quantize(block, RECIPES[name], rounding=rounding).scale.view(np.uint8)[0] == byte


def test_nvfp4_has_two_levels():
    values = np.repeat(np.array([[2688, 6, 0]], FP32) * 8, 32, axis=1)
    result = reference.quantize(values, RECIPES["nvfp4"])
    assert result.global_scale.tolist() == [8]
    assert reference.unswizzle(result.scale, 1, 6).astype(FP32).tolist() == [[448, 448, 1, 1, 2**-6, 2**-6]]
    np.testing.assert_array_equal(reference.decode(result, RECIPES["nvfp4"]), values)


def test_e8m0_bytes_0_and_255():
    scale = reference.swizzle(np.array([[0, 255]], np.uint8).view(E8M0))
    decoded = reference.decode(Quantized(np.ones((1, 64), E4M3), scale), RECIPES["mxfp8"])
    np.testing.assert_array_equal(decoded[0], np.repeat([2.0**-127, np.nan], 32))


@pytest.mark.parametrize("name", RECIPES)
def test_zeros_stay_zeros_under_finite_scales(name):
    values = np.ones((130, 256), FP32)
    values[1], values[:128, 128:] = 0, 0
    for source in (values, 0 * values):
        assert all(np.isfinite(x.astype(FP32)).all() for x in reference.quantize(source, RECIPES[name]).scales)
        np.testing.assert_array_equal(round_trip(source, name) == 0, source == 0)


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_a_value_that_is_not_finite_makes_its_block_nan(name, bad):
    values, recipe = np.ones((130, 256), FP32), RECIPES[name]
    values[0, 0] = bad
    block = (recipe.a.block_rows or 130) * (recipe.a.block_k or 256)
    assert np.isnan(round_trip(values, name)).sum() == (values.size if recipe.two_level else block)


@given(st.sampled_from(list(RECIPES)), st.integers(1, 140), st.integers(1, 9))
def test_a_round_trip_costs_what_the_format_should(name, rows, width):
    values = np.random.default_rng(rows).normal(size=(rows, 32 * width)).astype(FP32)
    error = np.linalg.norm(round_trip(values, name) - values) / np.linalg.norm(values)
    assert 0.05 < error < 0.17 if RECIPES[name].packed else 0.01 < error < 0.04
