import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tilemark.kernels.errors import InvalidArgumentError
from tilemark.kernels.gemm import reference
from tilemark.kernels.gemm.quantize import Quantized, prepare_quantize, quantize
from tilemark.kernels.gemm.quantize.decode import bind_decode, matrices
from tilemark.kernels.gemm.quantized import scaling_of
from tilemark.kernels.gemm.recipes import BF16, E5M2, FP16, FP32, RECIPES
from tilemark.kernels.gemm.validation import GROUPED_RECIPES, Split, dense_problem, grouped_problem
from tilemark.kernels.runtime.arrays import pointer
from tilemark.kernels.runtime.device import CompileOnly

# Every distinct way to quantise: a recipe, a side and options.
SCHEMES = [
    ("tensorwise", "a", {}),
    ("rowwise", "b", {}),
    ("rowwise", "a", {"element_type": E5M2}),
    ("block_1x128_128x128", "a", {}),
    ("block_1x128_128x128", "b", {}),
    ("mxfp8", "a", {}),
    ("mxfp8", "b", {"rounding": "floor"}),
    ("mxfp4", "b", {}),
    ("mxfp4", "a", {"rounding": "floor"}),
    ("nvfp4", "a", {}),
    ("nvfp4_single_scale", "b", {}),
]
schemes = pytest.mark.parametrize("scheme", SCHEMES, ids=lambda s: "-".join([*s[:2], *map(str, s[2].values())]))


def upload(device, values):
    return device.xp.asarray(np.ascontiguousarray(values).view(np.uint8)).view(values.dtype)


def memory_of(array):
    return (array if array.flags.c_contiguous else array.swapaxes(-1, -2)).view(np.uint8)


def varied(shape, dtype=BF16, seed=0):
    """Gaussian values whose size changes from row to row and from block to block."""
    rng = np.random.default_rng(seed)
    sizes = np.repeat(2.0 ** rng.uniform(-6, 6, (*shape[:-1], shape[-1] // 16)), 16, -1)
    return (rng.normal(size=shape) * sizes * 2.0 ** rng.uniform(-3, 3, (*shape[:-1], 1))).astype(dtype)


def assert_matches(device, values, scheme, offs=None, source=None):
    """Quantise twice over poisoned results, and compare every byte, padding included."""
    name, side, options = scheme
    source = upload(device, values) if source is None else source
    ends = None if offs is None else device.xp.asarray(np.array(offs, np.int32))
    result, plan = prepare_quantize(source, name, side, offs=ends, **options)
    expected = reference.quantize(values, RECIPES[name], side, offs=offs, **options)
    for array in (result.data, *result.scales):
        memory_of(array).fill(0xA5)
    plan()
    for got, want in zip((*result.scales, result.data), (*expected.scales, expected.data), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_array_equal(device.to_host(memory_of(got)), memory_of(want))
    return result, expected


@schemes
@pytest.mark.parametrize("shape", [(1, 32), (131, 672), (3, 20, 160)])
def test_ragged_shapes_give_the_reference_bits(device, scheme, shape):
    assert_matches(device, varied(shape), scheme)


@schemes
def test_every_binade_and_special_value_gives_the_reference_bits(device, scheme):
    rng = np.random.default_rng(1)
    exponents = np.arange(-150, 126)[:, None] + rng.integers(-3, 1, (276, 128))
    values = (rng.uniform(-4, 4, (276, 128)) * 2.0**exponents).astype(FP32)
    values[::7, ::5], values[::9, 1::5], values[40] = -0.0, 0.0, 0.0
    # Maxima at, just under and just over the points where an e8m0 scale steps, the subnormal one included.
    steps = np.array([limit * 2.0**e for limit in (448, 6, 1) for e in (-128, -127, -126, 0, 100)], FP32)
    edges = np.zeros((steps.size, 128), FP32)
    edges[:, ::32] = (steps.view(np.int32)[:, None] + np.arange(-1, 3, dtype=np.int32)).view(FP32)
    for finite in (np.concatenate([values, edges]), values[:12], np.zeros((2, 128), FP32)):
        assert_matches(device, finite, scheme)
    values[3, 3], values[200, 40], values[270, 100] = np.nan, np.inf, -np.inf
    assert_matches(device, values, scheme)


@schemes
def test_quotients_next_to_a_tie_round_as_a_true_division_does(device, scheme):
    name, _, options = scheme
    element = ml_dtypes.float4_e2m1fn if RECIPES[name].packed else options.get("element_type", ml_dtypes.float8_e4m3fn)
    grid = np.unique(np.abs(np.arange(256, dtype=np.uint8).view(element).astype(np.float64)))
    grid = grid[np.isfinite(grid)]
    rng = np.random.default_rng(2)
    for scale in rng.uniform(1, 2, 2 if device.capability == 0 else 50):
        ties = rng.choice((grid[1:] + grid[:-1]) / 2, (64, 256)) * rng.choice([-scale, scale], (64, 256))
        values = (ties.astype(FP32).view(np.int32) + rng.integers(-1, 2, ties.shape, np.int32)).view(FP32)
        values[:, ::16] = grid[-1] * scale
        assert_matches(device, values, scheme)


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(SCHEMES), st.integers(0, 140), st.integers(1, 12), st.integers(0, 99))
def test_any_shape_gives_the_reference_bits(device, scheme, rows, width, seed):
    assert_matches(device, varied((rows, 32 * width), seed=seed), scheme)


def test_rows_longer_than_the_registers_hold(device):
    assert_matches(device, varied((2, 16384 + 8192 + 48), FP16), ("rowwise", "a", {}))


def test_a_strided_source(device):
    values = varied((5, 160))
    assert_matches(device, values[:, 32:96], ("mxfp4", "a", {}), source=upload(device, values)[:, 32:96])


@pytest.mark.parametrize("name", GROUPED_RECIPES[Split.M])
@pytest.mark.parametrize("offs", [(130, 130, 131, 150), (0, 0), (3, 70)])
def test_groups_of_rows_are_quantised_apart_and_accepted(device, name, offs):
    a, _ = assert_matches(device, varied((150, 96)), (name, "a", {}), offs)
    b = quantize(upload(device, varied((len(offs), 16, 96))), name, "b")
    ends = device.xp.asarray(np.array(offs, np.int32))
    problem = grouped_problem(a.data, b.data, scale_a=a.scales, scale_b=b.scales, offs=ends, **RECIPES[name].keywords())
    assert (problem.recipe.name, problem.m, problem.n, problem.k) == (name, 150, 16, 96)


@pytest.mark.parametrize("name", RECIPES)
def test_results_pass_the_validator(device, name):
    a, b = (quantize(upload(device, varied((rows, 160))), name, side) for rows, side in ((3, "a"), (144, "b")))
    problem = dense_problem(a.data, b.data, scale_a=a.scales, scale_b=b.scales, **RECIPES[name].keywords())
    assert (problem.recipe.name, problem.m, problem.n, problem.k) == (name, 3, 144, 160)


@pytest.mark.parametrize("name", ["tensorwise", "nvfp4"])
def test_a_plan_forgets_the_last_maximum(device, name):
    source, small = upload(device, varied((40, 64))), varied((40, 64), seed=1) / np.array(64, BF16)
    result, plan = prepare_quantize(source, name)
    plan()
    memory_of(source)[...] = memory_of(upload(device, small))
    plan()
    np.testing.assert_array_equal(
        device.to_host(result.scales[-1]), reference.quantize(small, RECIPES[name]).scales[-1]
    )


@pytest.mark.parametrize(
    ("scheme", "shape", "offs"),
    [(scheme, (131, 160), None) for scheme in SCHEMES]
    + [((name, "b", {}), (2, 130, 96), None) for name in ("rowwise", "block_1x128_128x128", "nvfp4")]
    + [((name, "a", {}), (140, 160), (3, 3, 140)) for name in ("rowwise", "block_1x128_128x128", "nvfp4")],
)
def test_decoding_on_the_device_is_exact(device, scheme, shape, offs):
    name, side, _ = scheme
    result, expected = assert_matches(device, varied(shape), scheme, offs)
    decoded, row = device.xp.zeros(shape), 0
    for matrix in matrices(result.operand(), scaling_of(RECIPES[name], side), side, shape[-1], offs):
        bind_decode(matrix, pointer(decoded) + row * shape[-1], device)()
        row += matrix.rows
    np.testing.assert_array_equal(device.to_host(decoded), reference.decode(expected, RECIPES[name], side, offs=offs))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["rowwise", "block_1x128_128x128", "nvfp4", "mxfp8"])
def test_torch_tensors_give_torch_tensors(name):
    torch = pytest.importorskip("torch")
    values = varied((48, 256), FP32)
    result = quantize(torch.from_numpy(values).cuda(), name, "b")
    assert isinstance(result, Quantized) and all(isinstance(x, torch.Tensor) for x in (result.data, *result.scales))
    expected = reference.quantize(values, RECIPES[name], "b")
    np.testing.assert_array_equal(result.data.T.view(torch.uint8).cpu().numpy(), memory_of(expected.data))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["tensorwise", "rowwise", "block_1x128_1x128", "nvfp4"])
def test_a_source_beyond_four_gibibytes(name):
    cupy = pytest.importorskip("cupy")
    tail = varied((128, 16384))
    source = cupy.zeros((2**17 + 128, 16384), BF16)
    memory_of(source)[-128:].set(memory_of(tail))
    got = memory_of(quantize(source, name).data)[-128:].get()
    np.testing.assert_array_equal(got, memory_of(reference.quantize(tail, RECIPES[name]).data))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"recipe": "fp8"}, "recipe: expected one of tensorwise"),
        ({"side": "B"}, "side: expected 'a' or 'b', got 'B'"),
        ({"rounding": "ceil"}, "rounding: expected 'rceil' or 'floor'"),
        ({"element_type": ml_dtypes.float8_e5m2}, "element_type: expected float8_e4m3fn for mxfp8, got float8_e5m2"),
        ({"source": np.zeros((4, 32))}, "source: expected bfloat16, float16 or float32, got float64"),
        ({"source": np.zeros(32, FP32)}, r"source: expected shape \(rows, K\)"),
        ({"source": np.zeros((4, 48), FP32), "recipe": "mxfp4"}, "multiple of 32"),
        ({"source": np.zeros((32, 32), FP32).T}, "K to be contiguous"),
        ({"offs": np.array([4])}, "offs: expected 1 to 1023 contiguous int32, got int64"),
        ({"offs": np.array([4], np.int32), "recipe": "tensorwise"}, "offs: expected None when rows share a scale"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InvalidArgumentError, match=message):
        quantize(**({"source": np.zeros((4, 32), FP32), "recipe": "mxfp8"} | arguments))


@pytest.mark.parametrize("capability", [80, 90, 100])
@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("tensorwise", "a"),
        ("rowwise", "a"),
        *(("block_1x128_128x128", side) for side in "ab"),
        ("mxfp8", "a"),
        ("nvfp4", "a"),
    ],
)
def test_kernels_compile_with_wide_loads_and_ieee_arithmetic(capability, name, side):
    target = CompileOnly(capability=capability)
    offs = np.array([8], np.int32) if name == "nvfp4" else None
    prepare_quantize(np.zeros((8, 256), BF16), name, side, offs=offs, device=target)
    for binary in target.binaries:
        assert "ld.global.v4.b32" in binary.ptx
        assert ".ftz" not in binary.ptx and "div.full" not in binary.ptx
