import numpy as np
import pytest

from tests.kernels.gemm.products import (
    Memory,
    assert_close,
    assert_exact,
    constant,
    dense,
    every_variant,
    only_on_gpu,
    operand,
    product_of,
)
from tilemark.kernels.gemm import RECIPES, reference, scaled_mm
from tilemark.kernels.gemm.recipes import BF16, E4M3, E5M2, FP16, FP32
from tilemark.kernels.gemm.variants import VARIANTS

MICROSCALED = [name for name, recipe in RECIPES.items() if recipe.a.swizzled]
every_recipe = pytest.mark.parametrize("name", RECIPES)


@every_recipe
@every_variant
@pytest.mark.parametrize("shape", [(1, 48, 672), (19, 80, 352), (131, 144, 160)], ids=str)
def test_small_integers_are_exact(device, name, variant, shape):
    product = dense(name, *shape, integers=True).with_bias()
    assert_exact(product.run(device, variant), product.expected)


@every_recipe
@every_variant
def test_gaussian_values_agree_with_float64(device, name, variant):
    product = dense(name, 70, 80, 416) if device.capability else dense(name, 12, 32, 416)
    assert_close(product.run(device, variant), product.expected)
    assert_close(product.run(device, variant, output_dtype=FP32), product.expected, 3e-4)


@only_on_gpu
@every_recipe
@pytest.mark.parametrize(
    "shape", [(3, 2112, 2880), (16, 576, 7168), (61, 2112, 2880), (128, 576, 7168), (1027, 2112, 2880)], ids=str
)
def test_model_shapes_with_short_last_blocks(device, name, shape):
    product = dense(name, *shape, integers=True)
    memory = Memory(device)
    arguments, read = product.place(memory)
    able = [variant for variant in VARIANTS if not VARIANTS[variant].unmet(product.problem(arguments), device)]
    assert "auto" in able
    for variant in able * 2:
        scaled_mm(**arguments, variant=variant)
        assert_exact(read(), product.expected)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("block_1x128_128x128", (1, 576, 640)),
        ("block_128x128_1x128", (1, 2112, 128)),
        ("block_1x128_1x128", (1, 16, 2880)),
        ("rowwise", (8352, 16, 16)),
    ],
    ids=str,
)
def test_shapes_that_other_libraries_refuse_or_overrun(device, name, shape):
    product = dense(name, *shape, integers=True)
    assert_exact(product.run(device), product.expected)


@every_variant
@pytest.mark.parametrize("name", ["tensorwise", "rowwise"])
@pytest.mark.parametrize("types", [(E4M3, E5M2), (E5M2, E4M3)], ids=["e4m3_by_e5m2", "e5m2_by_e4m3"])
def test_one_operand_may_be_e5m2(device, name, variant, types):
    product = dense(name, 9, 32, 144, types=types)
    assert_close(product.run(device, variant), product.expected)


@every_variant
@pytest.mark.parametrize("dtype", [FP16, E4M3], ids=str)
def test_other_output_types_round_once(device, variant, dtype):
    product = dense("tensorwise", 21, 32, 48, integers=True).with_bias(FP16)
    assert np.abs(product.expected).max() < 448
    assert_exact(product.run(device, variant, output_dtype=dtype), product.expected)


@every_variant
@pytest.mark.parametrize("name", ["tensorwise", "rowwise", "mxfp8"])
def test_fast_accumulation_on_request(device, name, variant):
    product = dense(name, 130, 48, 512)
    assert_close(product.run(device, variant, use_fast_accum=True), product.expected, 5e-3)


@every_variant
@pytest.mark.parametrize("name", ["tensorwise", "rowwise"])
def test_accumulation_is_accurate_by_default(device, name, variant):
    recipe, m = RECIPES[name], 256 if device.capability else 4
    ones = product_of(recipe, constant(recipe, "a", (m, 32768)), constant(recipe, "b", (16, 32768)))
    assert (ones.run(device, variant, output_dtype=FP32) == 32768).all()
    random = np.random.default_rng(0)
    a, b = (reference.quantize(random.random((rows, 4096), FP32), recipe, side) for side, rows in (("a", m), ("b", 16)))
    positive = product_of(recipe, a, b)
    assert_close(positive.run(device, variant, output_dtype=FP32), positive.expected, 2e-3)


@every_variant
@pytest.mark.parametrize("name", ["mxfp8", "mxfp4"])
def test_e8m0_bytes_0_and_255(device, name, variant):
    recipe = RECIPES[name]
    a, b = constant(recipe, "a", (3, 64)), constant(recipe, "b", (16, 64))
    a.scale.view(np.uint8)[:] = 0
    b.scale.view(np.uint8)[:] = 254
    a.scale.view(np.uint8)[recipe.a.offset(1, 1, 3, 64)] = 255
    result = product_of(recipe, a, b).run(device, variant, output_dtype=FP32)
    assert (result[[0, 2]] == 64).all()
    assert np.isnan(result[1]).all()


@every_variant
@pytest.mark.parametrize("side", ["a", "b"])
def test_mxfp4_is_exact_for_scales_of_every_size(device, variant, side):
    """Each run of 64 rows has one scale byte, and those near 2^6 are where the quick decoding gives up."""
    recipe, codes = RECIPES["mxfp4"], [0, 1, 5, 6, 127, 132, 133, 134, 135, 200]
    rows = {"a": 2, "b": 16} | {side: 64 * len(codes)}
    held = {name: operand(recipe, name, (rows[name], 64), seed, integers=True) for seed, name in enumerate("ab")}
    held["b" if side == "a" else "a"].scale.view(np.uint8)[:] = 130
    places = recipe.a.offset(np.arange(rows[side])[:, None], np.arange(2), rows[side], 64)
    held[side].scale.view(np.uint8)[places] = np.repeat(codes, 64)[:, None]
    product = product_of(recipe, held["a"], held["b"])
    assert_exact(product.run(device, variant, output_dtype=FP32), product.expected)


@every_variant
@pytest.mark.parametrize("name", MICROSCALED)
def test_padding_of_swizzled_scales_is_never_used(device, name, variant):
    product = dense(name, 5, 16, 160, integers=True)
    for held, rows in ((product.a, 5), (product.b, 16)):
        scaling = product.recipe.a
        padding = np.ones(held.scale.size, bool)
        padding[scaling.offset(np.arange(rows)[:, None], np.arange(160 // scaling.block_k), rows, 160)] = False
        held.scale.view(np.uint8)[padding] = 0xFF
    assert_exact(product.run(device, variant), product.expected)


@every_variant
def test_every_nvfp4_scale_byte_is_decoded(device, variant):
    recipe = RECIPES["nvfp4_single_scale"]
    a, b = operand(recipe, "a", (2, 32), 0, integers=True), operand(recipe, "b", (128, 32), 1, integers=True)
    for block in (0, 1):
        b.scale.view(np.uint8)[recipe.b.offset(np.arange(128), block, 128, 32)] = np.arange(128)
    product = product_of(recipe, a, b)
    assert np.isnan(product.expected[:, 127]).all()
    assert_exact(product.run(device, variant, output_dtype=FP32), product.expected)


@every_variant
def test_nvfp4_global_scales_apply_before_the_cast_to_fp16(device, variant):
    recipe = RECIPES["nvfp4"]
    a, b = constant(recipe, "a", (2, 64), 6.0), constant(recipe, "b", (16, 64), 6.0)
    for held in (a, b):
        held.scale[:], held.global_scale[:] = 448.0, 1e-3
    product = product_of(recipe, a, b)
    assert_close(product.run(device, variant, output_dtype=FP16), product.expected, 1e-3)


@pytest.mark.parametrize("side", ["a", "b"])
@pytest.mark.parametrize("span", [14, 15, 40])
def test_mxfp4_stays_exact_when_a_row_does_not_fit_e4m3(device, side, span):
    """The large block meets zeros, so the result is made of the values that e4m3 would lose."""
    recipe = RECIPES["mxfp4"]
    held = {name: constant(recipe, name, (rows, 64), 0.5) for name, rows in (("a", 150), ("b", 144))}
    other = held["b"].data.T if side == "a" else held["a"].data
    other[:, :16] = 0
    held[side].scale.view(np.uint8)[recipe.a.offset(140, 0, 150, 64)] = 127 + span
    product = product_of(recipe, held["a"], held["b"])
    assert (product.expected == 8).all()
    assert_exact(product.run(device, "predecoded"), product.expected)


@every_recipe
def test_empty_products(device, name):
    recipe = RECIPES[name]
    for m, n, k in ((0, 16, 32), (4, 0, 32), (4, 16, 0)):
        memory = Memory(device)
        out, read = memory.output((m, n), BF16)
        a, b = (np.zeros((rows, k // recipe.values_per_byte), recipe.operand_types[0][0]) for rows in (m, n))
        scales = [
            [memory.put(np.ones(scaling.shape(rows, k, side), recipe.scale_type, order="F"))]
            + [memory.put(np.ones(1, FP32))] * recipe.two_level
            for scaling, rows, side in ((recipe.a, m, "a"), (recipe.b, n, "b"))
        ]
        arguments = {"scale_a": scales[0], "scale_b": scales[1], "bias": memory.put(np.ones(n, BF16)), "out": out}
        scaled_mm(memory.put(a), memory.put(b.T), **arguments, **recipe.keywords())
        assert_exact(read(), np.zeros((m, n)))


@every_variant
@pytest.mark.parametrize("name", ["rowwise", "mxfp4"])
def test_rows_may_be_padded(device, name, variant):
    product = dense(name, 20, 32, 96, integers=True)
    memory = Memory(device)
    arguments, _ = product.place(memory)
    for key, data in (("mat_a", product.a.data), ("mat_b", product.b.data.T)):
        wide = np.full((len(data), data.shape[1] + 48), 0x7F, np.uint8).view(data.dtype)
        wide[:, : data.shape[1]] = data
        placed = memory.put(wide)._replace(shape=data.shape)
        arguments[key] = (
            placed if key == "mat_a" else placed._replace(shape=data.shape[::-1], strides=placed.strides[::-1])
        )
    out, read = memory.output((20, 40), BF16)
    arguments["out"] = out._replace(shape=(20, 32))
    if reason := VARIANTS[variant].unmet(product.problem(arguments), device):
        pytest.skip(reason)
    scaled_mm(**arguments, variant=variant)
    result = read()
    assert_exact(result[:, :32], product.expected)
    assert np.isnan(result[:, 32:].astype(FP32)).all()


@only_on_gpu
@pytest.mark.parametrize("variant", ["tiled", "persistent", "auto"])
def test_output_beyond_2_to_the_31_elements(device, variant):
    m, n, recipe = 32769, 65536, RECIPES["rowwise"]
    a, b = operand(recipe, "a", (m, 16), 1, integers=True), operand(recipe, "b", (n, 16), 2, integers=True)
    if variant == "persistent" and device.capability != 90:
        pytest.skip("needs an sm_90 GPU")
    memory = Memory(device)
    scales = {"scale_a": memory.put(a.scale), "scale_b": memory.put(b.scale)}
    out = scaled_mm(memory.put(a.data), memory.put(b.data), **scales, **recipe.keywords(), variant=variant)
    expected = reference.decode(a, recipe, "a")[-3:] @ reference.decode(b, recipe, "b").T
    assert_exact(device.to_host(out[-3:]), expected)
    out.fill(0)
