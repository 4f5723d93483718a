"""Scaled products whose exact results are known, on either back end."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pytest

from tilemark.kernels.gemm import RECIPES, reference, scaled_grouped_mm, scaled_mm
from tilemark.kernels.gemm.quantized import Quantized, allocate
from tilemark.kernels.gemm.recipes import BF16, Recipe
from tilemark.kernels.gemm.validation import dense_problem, grouped_problem
from tilemark.kernels.gemm.variants import VARIANTS
from tilemark.kernels.runtime.arrays import describe

POISON = 0xFF
GUARD_BYTES = 256

# The Gluon kernels cannot be interpreted, and in the interpreter `auto` is one of the other two.
every_variant = pytest.mark.parametrize(
    ("backend", "variant"),
    [("cpu", "tiled"), ("cpu", "predecoded"), *(pytest.param("gpu", name, marks=pytest.mark.gpu) for name in VARIANTS)],
)


def only_on_gpu(test):
    return pytest.mark.gpu(pytest.mark.parametrize("backend", ["gpu"])(test))


def operand(recipe, side, shape, seed, *, integers=False, element_type=None, offs=None):
    """Gaussian values whose size varies by row and along K, or small integers with power-of-two scales."""
    random = np.random.default_rng(seed)
    values = random.standard_normal(shape, np.float32)
    values *= random.choice(np.float32([0.5, 1, 2]), (*shape[:-1], 1))
    values *= random.choice(np.float32([0.5, 1, 2]), shape[-1] // 16).repeat(16)
    result = reference.quantize(values, recipe, side, element_type=element_type, offs=offs)
    if integers:
        data = result.data if side == "a" else result.data.swapaxes(-1, -2)
        data[...] = reference.encode(random.integers(-3, 4, shape).astype(np.float32), data.dtype)
        for scale in result.scales:
            scale[...] = random.choice(np.float32([0.5, 1, 2]), scale.shape)
    return result


def constant(recipe, side, shape, value=1.0):
    """Every element is `value` and every scale is 1."""
    result = reference.quantize(np.ones(shape, np.float32), recipe, side)
    result.data[...] = reference.encode(np.full((1, 2), value, np.float32), result.data.dtype)[0, 0]
    for scale in result.scales:
        scale[...] = 1.0
    return result


class Memory:
    """Copies of host arrays on a device, with their strides. They travel as bytes and live as long as this does."""

    def __init__(self, device):
        self.device, self.held = device, []

    def put(self, array):
        if array is None:
            return None
        span = sum((n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)) + array.itemsize
        raw = np.zeros(span if array.size else 16, np.uint8)
        np.ndarray(array.shape, array.dtype, raw, strides=array.strides)[...] = array
        self.held.append(self.device.xp.asarray(raw))
        placed = describe(self.held[-1])
        return describe(array)._replace(address=placed.address, gpu=placed.gpu)

    def output(self, shape, dtype):
        """A poisoned array between guard bytes, and a function that reads it back and checks the guards."""
        template = np.empty(shape, dtype)
        raw = self.device.xp.full(template.nbytes + 2 * GUARD_BYTES, POISON, np.uint8)
        placed = describe(raw)

        def read():
            host = self.device.to_host(raw)
            assert (host[:GUARD_BYTES] == POISON).all() and (host[-GUARD_BYTES:] == POISON).all()
            result = host[GUARD_BYTES:-GUARD_BYTES].copy().view(dtype).reshape(shape)
            raw.fill(POISON)
            return result

        return describe(template)._replace(address=placed.address + GUARD_BYTES, gpu=placed.gpu), read


@dataclass(frozen=True)
class Product:
    """Host operands, and what the call must return before rounding."""

    recipe: Recipe
    a: Quantized
    b: Quantized
    expected: np.ndarray
    offs: np.ndarray | None = None
    grouped: bool = False
    bias: np.ndarray | None = None

    def with_bias(self, dtype=BF16):
        bias = np.random.default_rng(5).integers(-64, 64, self.expected.shape[-1]).astype(dtype)
        return replace(self, bias=bias, expected=self.expected + bias.astype(np.float64))

    def place(self, memory, output_dtype=BF16, **options):
        """The call's keyword arguments on a device, and a function that reads its result."""
        out, read = memory.output(self.expected.shape, output_dtype)
        arguments = {"bias": memory.put(self.bias), "out": out, "output_dtype": output_dtype}
        for side, held in (("a", self.a), ("b", self.b)):
            arguments |= {f"mat_{side}": memory.put(held.data), f"scale_{side}": list(map(memory.put, held.scales))}
        if self.grouped:
            arguments["offs"] = memory.put(self.offs)
        return arguments | self.recipe.keywords() | options, read

    def problem(self, arguments):
        return (grouped_problem if self.grouped else dense_problem)(**arguments)

    def run(self, device, variant="auto", **options):
        """The result through the public call. A variant that declares it cannot run the product is skipped."""
        memory = Memory(device)
        arguments, read = self.place(memory, **options)
        if reason := VARIANTS[variant].unmet(self.problem(arguments), device):
            pytest.skip(reason)
        (scaled_grouped_mm if self.grouped else scaled_mm)(**arguments, variant=variant)
        return read()


def product_of(recipe, a, b):
    with np.errstate(all="ignore"):
        return Product(recipe, a, b, reference.decode(a, recipe, "a") @ reference.decode(b, recipe, "b").T)


def dense(name, m, n, k, *, integers=False, types=(None, None), seed=0):
    recipe = RECIPES[name]
    a = operand(recipe, "a", (m, k), seed + 1, integers=integers, element_type=types[0])
    return product_of(recipe, a, operand(recipe, "b", (n, k), seed + 2, integers=integers, element_type=types[1]))


def grouped(name, split, sizes, m, n, k, *, integers=False):
    """`sizes` cut the axis `split`, whose given total may be larger. With "none" only their number counts."""
    recipe, groups, ends = RECIPES[name], len(sizes), np.cumsum(sizes, dtype=np.int32)
    parts = [slice(start, end) for start, end in pairwise([0, *ends])]
    if split == "k":
        return _grouped_along_k(recipe, parts, ends, m, n, k, integers)
    cuts = {side: ends if split == axis else None for side, axis in (("a", "m"), ("b", "n"))}
    a, b = (
        operand(
            recipe,
            side,
            (groups, rows, k) if cuts[side] is None else (rows, k),
            seed,
            integers=integers,
            offs=cuts[side],
        )
        for side, rows, seed in (("a", m, 1), ("b", n, 2))
    )
    x, y = reference.decode(a, recipe, "a", offs=cuts["a"]), reference.decode(b, recipe, "b", offs=cuts["b"])
    if split == "none":
        return Product(recipe, a, b, x @ y.swapaxes(1, 2), grouped=True)
    expected = np.zeros((m, n))
    for group, part in enumerate(parts):
        if split == "m":
            expected[part] = x[part] @ y[group].T
        else:
            expected[:, part] = x[group] @ y[part].T
    return Product(recipe, a, b, expected, ends, grouped=True)


def _grouped_along_k(recipe, parts, ends, m, n, k, integers):
    random = np.random.default_rng(3)
    a, b = operand(recipe, "a", (m, k), 1, integers=integers), operand(recipe, "b", (n, k), 2, integers=integers)
    scale_a, scale_b = (random.choice(np.float32([0.25, 0.5, 1]), (len(parts), rows)) for rows in (m, n))
    x, y = a.data.astype(np.float64), b.data.astype(np.float64)
    expected = np.stack([x[:, part] @ y[part] for part in parts]) * scale_a[:, :, None] * scale_b[:, None, :]
    return Product(recipe, Quantized(a.data, scale_a.ravel()), Quantized(b.data, scale_b.ravel()), expected, ends, True)


def assert_exact(result, expected):
    np.testing.assert_array_equal(result.astype(np.float64), expected.astype(result.dtype).astype(np.float64))


def assert_close(result, expected, limit=3e-3):
    """The relative error in the Frobenius norm. The default suits bf16 output."""
    assert np.linalg.norm(result.astype(np.float64) - expected) <= limit * np.linalg.norm(expected)


def described(name, m, n, k, groups=0):
    """The arguments of a dense call, or of one with groups along M, with no memory behind them."""
    recipe = RECIPES[name]
    arguments = recipe.keywords()
    shapes = {"a": (m, k), "b": (groups, n, k) if groups else (n, k)}
    for side, shape in shapes.items():
        held = allocate(
            np.empty, shape, recipe, side, recipe.operand_types[0][0], groups or None if side == "a" else None
        )
        data, *scales = (describe(array)._replace(address=4096) for array in (held.data, *held.scales))
        arguments |= {f"mat_{side}": data, f"scale_{side}": scales}
    if groups:
        arguments["offs"] = describe(np.empty(groups, np.int32))._replace(address=4096)
    return arguments


def problem_of(name, m, n=4096, k=4096, groups=0, **options):
    return (grouped_problem if groups else dense_problem)(**described(name, m, n, k, groups), **options)
