import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.gemm.products import described
from tilemark.kernels.errors import InvalidArgumentError
from tilemark.kernels.gemm import RECIPES, ScalingType, SwizzleType, scaled_mm
from tilemark.kernels.gemm.problem import Split
from tilemark.kernels.gemm.recipes import BF16, E4M3, E5M2, FP16, FP32, swizzled_offset
from tilemark.kernels.gemm.validation import dense_problem, grouped_problem
from tilemark.kernels.runtime.arrays import Array

names = st.sampled_from(list(RECIPES))
sizes = st.tuples(
    st.integers(1, 700), st.integers(1, 40).map(lambda x: 16 * x), st.integers(1, 40).map(lambda x: 32 * x)
)


def vector(size, dtype, address=4096):
    return Array(address, (size,), (1,), np.dtype(dtype), None)


def changed(arguments, key, **fields):
    value = arguments[key]
    return {key: [value[0]._replace(**fields), *value[1:]] if isinstance(value, list) else value._replace(**fields)}


@given(names, sizes)
def test_a_well_formed_call_finds_its_recipe_and_sizes(name, shape):
    problem = dense_problem(**described(name, *shape))
    assert (problem.recipe.name, problem.m, problem.n, problem.k) == (name, *shape)
    assert (problem.out.shape, problem.out.dtype) == (shape[:2], BF16)


@given(names, sizes, st.sampled_from(["scale_a", "scale_b"]), st.sampled_from([-1, 1]))
def test_scales_of_any_other_size_are_refused_by_name(name, shape, key, step):
    arguments = described(name, *shape)
    first, *rest = arguments[key][0].shape
    with pytest.raises(InvalidArgumentError, match=f"^{key}: expected"):
        dense_problem(**arguments | changed(arguments, key, shape=(first + step, *rest)))


@given(names, sizes)
def test_every_scale_has_a_place_of_its_own_inside_the_array(name, shape):
    rows, _, k = shape
    scaling = RECIPES[name].a
    across, along = scaling.blocks(rows, k)
    places = scaling.offset(np.arange(across)[:, None] * (scaling.block_rows or 0), np.arange(along), rows, k)
    assert np.unique(places).size == across * along
    assert 0 <= places.min() <= places.max() < math.prod(scaling.shape(rows, k, "a"))


def test_swizzled_offsets_match_the_layout_that_cublas_documents():
    places = {(1, 0): 16, (32, 0): 4, (0, 4): 512, (128, 0): 1024, (199, 6): 1658}
    assert {place: swizzled_offset(*place, 2) for place in places} == places


def test_128x128_scales_without_their_padding_are_refused():
    arguments = described("block_1x128_128x128", 4, 256, 640)
    with pytest.raises(InvalidArgumentError, match=re.escape("scale_b: expected shape (8, 2), got shape (5, 2)")):
        dense_problem(**arguments | changed(arguments, "scale_b", shape=(5, 2), strides=(1, 5)))


def test_a_call_that_matches_no_recipe_lists_them_all():
    with pytest.raises(InvalidArgumentError, match="no recipe takes") as refusal:
        dense_problem(**described("rowwise", 4, 16, 32) | {"scale_recipe_b": ScalingType.TensorWise})
    assert all(f"\n  {name}: " in str(refusal.value) for name in RECIPES)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("rowwise", lambda x: changed(x, "mat_a", dtype=E5M2) | changed(x, "mat_b", dtype=E5M2), "no recipe takes"),
        ("mxfp8", lambda x: changed(x, "mat_a", dtype=E5M2), "no recipe takes"),
        ("rowwise", lambda x: {"mat_a": [[1.0]]}, "mat_a: expected a CuPy, NumPy or DLPack array"),
        ("rowwise", lambda x: changed(x, "mat_a", shape=(64,), strides=(1,)), "mat_a: expected 2 dimensions"),
        ("rowwise", lambda x: changed(x, "mat_b", shape=(48, 32)), "mat_b: expected 64 rows"),
        ("rowwise", lambda x: changed(x, "mat_b", strides=(32, 1)), "mat_b: expected column-major"),
        ("rowwise", lambda x: changed(x, "mat_a", strides=(72, 1)), "mat_a: expected strides that are multiples of 16"),
        ("rowwise", lambda x: changed(x, "mat_a", strides=(0, 1)), "mat_a: expected strides"),
        ("rowwise", lambda x: changed(x, "mat_a", address=4104), "mat_a: expected an address"),
        ("rowwise", lambda x: changed(x, "mat_b", shape=(64, 24)), "mat_b: expected N to be a multiple of 16"),
        ("rowwise", lambda x: changed(x, "scale_a", strides=(2, 1)), "scale_a: expected strides"),
        ("rowwise", lambda x: changed(x, "scale_b", gpu=1), "scale_b: expected an array on the host"),
        ("rowwise", lambda x: {"scale_recipe_a": 9}, "scale_recipe_a: expected a ScalingType"),
        ("rowwise", lambda x: {"swizzle_a": SwizzleType.SWIZZLE_32_4_4}, "swizzle_a: expected"),
        ("mxfp4", lambda x: {"swizzle_b": None}, "swizzle_b: expected ['SWIZZLE_32_4_4']"),
        ("mxfp4", lambda x: changed(x, "scale_a", address=4100), "scale_a: expected an address"),
        ("nvfp4", lambda x: {"scale_a": [x["scale_a"][0], vector(2, FP32)]}, "scale_a[1]: expected 1 contiguous"),
        ("nvfp4", lambda x: {"use_fast_accum": True}, "use_fast_accum: expected False"),
        ("rowwise", lambda x: {"contraction_dim": (0, 1)}, "contraction_dim: expected"),
        ("rowwise", lambda x: {"output_dtype": E4M3}, "output_dtype: expected bfloat16 or float16 or float32"),
        ("tensorwise", lambda x: {"output_dtype": E5M2}, "output_dtype: expected"),
        ("rowwise", lambda x: {"output_dtype": "wide"}, "output_dtype: expected"),
        ("rowwise", lambda x: {"bias": vector(32, FP16)}, "bias: expected bfloat16"),
        ("rowwise", lambda x: {"bias": vector(16, BF16)}, "bias: expected 32 contiguous"),
        ("rowwise", lambda x: {"bias": vector(32, BF16), "output_dtype": FP32}, "bias: expected None"),
        (
            "rowwise",
            lambda x: {"out": Array(4096, (4, 32), (32, 1), FP16, None)},
            "out: expected shape (4, 32) and type",
        ),
        ("rowwise", lambda x: {"out": Array(4096, (4, 32), (1, 4), BF16, None)}, "out: expected row-major"),
        ("rowwise", lambda x: {"variant": "fastest"}, "variant: expected one of"),
        ("rowwise", lambda x: {"variant": ["auto"]}, "variant: expected one of"),
        ("rowwise", lambda x: {"variant": "persistent"}, "needs an sm_90 GPU"),
    ],
)
def test_a_bad_dense_call_says_what_was_expected(name, change, message):
    arguments = described(name, 4, 32, 64)
    with pytest.raises(InvalidArgumentError, match=re.escape(message)):
        scaled_mm(**arguments | change(arguments))


@pytest.mark.parametrize(("name", "k"), [("rowwise", 360), ("mxfp4", 48)])
def test_k_must_fill_whole_16_bytes(name, k):
    with pytest.raises(InvalidArgumentError, match=f"mat_a: expected K to be a multiple of .*, got {k}"):
        dense_problem(**described(name, 4, 32, k))


def test_an_output_type_of_none_is_that_of_a():
    assert dense_problem(**described("tensorwise", 4, 32, 64), output_dtype=None).out.dtype == E4M3


def test_a_grouped_call_finds_its_form():
    problem = grouped_problem(**described("nvfp4", 200, 32, 64, groups=3), contraction_dim=(-1, -2))
    assert (problem.split, problem.groups, problem.out.shape) == (Split.M, 3, (200, 32))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("rowwise", lambda x: {"offs": None}, "offs: expected the groups' end offsets"),
        ("rowwise", lambda x: {"offs": vector(3, np.int64)}, "offs: expected a 1-dimensional int32"),
        ("rowwise", lambda x: {"offs": vector(4, np.int32)}, "offs: expected shape (3,)"),
        ("rowwise", lambda x: changed(x, "mat_a", shape=(3, 8, 64), strides=(512, 64, 1)), "offs: expected None"),
        ("rowwise", lambda x: {"bias": vector(32, BF16)}, "bias: expected None"),
        ("rowwise", lambda x: {"output_dtype": FP32}, "output_dtype: expected bfloat16"),
        ("rowwise", lambda x: {"contraction_dim": (0, 0)}, "contraction_dim: expected"),
        ("rowwise", lambda x: changed(x, "mat_a", dtype=E5M2), "mat_a: expected float8_e4m3fn"),
        ("rowwise", lambda x: changed(x, "scale_b", shape=(2, 32)), "scale_b: expected shape (3, 32)"),
        ("block_1x128_1x128", lambda x: {}, "scale_recipe_a, scale_recipe_b: expected rowwise or"),
        ("mxfp8", lambda x: changed(x, "scale_a", shape=(512,)), "scale_a: expected at least 1024"),
        ("nvfp4", lambda x: {"scale_b": [x["scale_b"][0], vector(1, FP32)]}, "scale_b[1]: expected 3 contiguous"),
    ],
)
def test_a_bad_grouped_call_says_what_was_expected(name, change, message):
    arguments = described(name, 200, 32, 64, groups=3)
    with pytest.raises(InvalidArgumentError, match=re.escape(message)):
        grouped_problem(**arguments | change(arguments))


def test_1024_groups_are_too_many():
    with pytest.raises(InvalidArgumentError, match="offs: expected 1 to 1023 groups, got 1024"):
        grouped_problem(**described("rowwise", 200, 32, 64, groups=1024))
