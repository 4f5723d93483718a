"""The one validator of scaled-GEMM calls. It reads shapes, strides, types and addresses only, so it needs no GPU.

With `out=None` a problem's `out` describes the array to allocate, at address 0.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NoReturn

import numpy as np

from tilemark.kernels.errors import InvalidArgumentError
from tilemark.kernels.gemm.problem import GroupedProblem, Operand, Problem, Split
from tilemark.kernels.gemm.recipes import (
    BF16,
    E2M1_PAIR,
    E4M3,
    E5M2,
    FP16,
    FP32,
    RECIPES,
    Recipe,
    Scaling,
    ScalingType,
    SwizzleType,
)
from tilemark.kernels.runtime.arrays import Array, describe, row_major_strides

ALIGNMENT_BYTES = 16
MAX_GROUPS = 1023
_SPLITS = {(2, 3): Split.M, (3, 2): Split.N, (2, 2): Split.K, (3, 3): Split.NONE}
_GROUPED_ALONG_M = ("block_1x128_128x128", "mxfp8", "mxfp4", "nvfp4", "nvfp4_single_scale")
GROUPED_RECIPES: dict[Split, tuple[str, ...]] = {
    Split.M: ("rowwise", *_GROUPED_ALONG_M),
    Split.N: ("rowwise",),
    Split.K: ("rowwise",),
    Split.NONE: ("rowwise",),
}


def _refuse(name: str, expected: object, got: object) -> NoReturn:
    raise InvalidArgumentError(f"{name}: expected {expected}, got {got}")


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Scales, recipes and swizzles may each be one item or a list of them. An `Array` is one item."""
    return tuple(value) if type(value) in (list, tuple) else () if value is None else (value,)


def _choices[Choice: IntEnum](name: str, value: Any, kind: type[Choice]) -> tuple[Choice, ...]:
    """PyTorch's enumerations are taken by their numbers."""
    try:
        return tuple(kind(getattr(item, "value", item)) for item in as_tuple(value))
    except ValueError:
        _refuse(name, f"a {kind.__name__} or a list of them", repr(value))


def _type_name(dtype: np.dtype[Any]) -> str:
    return "uint8 (packed e2m1)" if dtype == E2M1_PAIR else dtype.name


def _side(dtypes: Sequence[np.dtype[Any]], scalings: Sequence[ScalingType], scales: Sequence[np.dtype[Any]]) -> str:
    elements = " or ".join(dict.fromkeys(map(_type_name, dtypes)))
    return (
        f"{elements} with {'+'.join(item.name for item in scalings)} scales in {'+'.join(item.name for item in scales)}"
    )


def _match(operands: Sequence[Array], scalings: Sequence[Sequence[ScalingType]], scales: Sequence[Any]) -> Recipe:
    scale_types = [tuple(scale.dtype for scale in side) for side in scales]
    for recipe in RECIPES.values():
        if (
            (operands[0].dtype, operands[1].dtype) in recipe.operand_types
            and tuple(scalings) == (recipe.scaling_types("a"), recipe.scaling_types("b"))
            and scale_types == [recipe.scale_types] * 2
        ):
            return recipe
    known = [
        f"\n  {recipe.name}: "
        + " by ".join(
            _side([pair[index] for pair in recipe.operand_types], recipe.scaling_types(side), recipe.scale_types)
            for index, side in enumerate("ab")
        )
        for recipe in RECIPES.values()
    ]
    got = " by ".join(_side([operands[index].dtype], scalings[index], scale_types[index]) for index in (0, 1))
    raise InvalidArgumentError(
        f"mat_a, mat_b, scale_a, scale_b, scale_recipe_a, scale_recipe_b: no recipe takes {got}. "
        f"Expected one of these, with at most one operand in float8_e5m2:{''.join(known)}"
    )


def _check_aligned(name: str, array: Array, alignment: int = ALIGNMENT_BYTES) -> None:
    if array.size and array.address % alignment:
        _refuse(name, f"an address that is a multiple of {alignment} bytes", hex(array.address))


def _check_matrix(name: str, array: Array, unit_axis: int, layout: str) -> None:
    """Every line along `unit_axis` is contiguous, aligned, and clear of the next one."""
    if array.size == 0:
        return
    _check_aligned(name, array)
    if array.strides[unit_axis] != 1:
        _refuse(name, layout, f"strides {array.strides} for shape {array.shape}")
    for axis in range(-len(array.shape), 0):
        stride = array.strides[axis]
        if axis != unit_axis and array.shape[axis] > 1:
            if stride < array.shape[unit_axis] or stride * array.dtype.itemsize % ALIGNMENT_BYTES:
                expected = (
                    f"strides that are multiples of {ALIGNMENT_BYTES} bytes and at least {array.shape[unit_axis]}"
                )
                _refuse(name, expected, f"strides {array.strides} for shape {array.shape}")


def _check_layout(name: str, array: Array, shape: tuple[int, ...], strides: tuple[int, ...] | None = None) -> None:
    strides = strides or row_major_strides(shape)
    if array.shape != shape:
        _refuse(name, f"shape {shape}", f"shape {array.shape}")
    if array.size and any(n > 1 and got != want for n, got, want in zip(shape, array.strides, strides, strict=True)):
        _refuse(name, f"strides {strides} for shape {shape}", f"strides {array.strides}")


def _check_flat(name: str, array: Array, size: int, at_least: bool = False) -> None:
    if not array.contiguous or (array.size < size if at_least else array.size != size):
        expected = f"{'at least ' * at_least}{size} contiguous elements"
        _refuse(name, expected, f"shape {array.shape} with strides {array.strides}")


def _check_scale(scale: Array, scaling: Scaling, rows: int, k: int, side: str) -> None:
    shape = scaling.shape(rows, k, side)
    if scaling.swizzled or scaling.type is ScalingType.TensorWise:
        _check_flat(f"scale_{side}", scale, math.prod(shape))
    else:
        _check_layout(f"scale_{side}", scale, shape, scaling.strides(rows, k, side))


def _operands(
    matrices: Sequence[Array], scales: Sequence[Any], scalings: Sequence[Any], swizzles: Sequence[Any]
) -> tuple[Recipe, Operand, Operand]:
    """Find the recipe, and check all that does not depend on the form of the product."""
    described = [[describe(x, f"scale_{side}") for x in as_tuple(scales[i])] for i, side in enumerate("ab")]
    chosen = [_choices(f"scale_recipe_{side}", scalings[i], ScalingType) for i, side in enumerate("ab")]
    recipe = _match(matrices, chosen, described)
    for index, side in enumerate("ab"):
        given = _choices(f"swizzle_{side}", swizzles[index], SwizzleType)
        if given + (SwizzleType.NO_SWIZZLE,) * (len(recipe.swizzles) - len(given)) != recipe.swizzles:
            _refuse(
                f"swizzle_{side}", f"{[x.name for x in recipe.swizzles]} for {recipe.name}", [x.name for x in given]
            )
        _check_aligned(f"scale_{side}", described[index][0], ALIGNMENT_BYTES if recipe.a.block_k else FP32.itemsize)
    a, b = matrices
    if a.shape[-1] != b.shape[-2]:
        _refuse("mat_b", f"{a.shape[-1]} rows, as mat_a has shape {a.shape}", f"shape {b.shape}")
    if a.shape[-1] % 16:
        _refuse("mat_a", f"K to be a multiple of {16 * recipe.values_per_byte}", a.shape[-1] * recipe.values_per_byte)
    if b.shape[-1] % 16:
        _refuse("mat_b", "N to be a multiple of 16", b.shape[-1])
    _check_matrix("mat_a", a, -1, "row-major order (K contiguous)")
    _check_matrix("mat_b", b, -2, "column-major order (K contiguous), such as the transpose of an (N, K) array")
    return recipe, Operand(a, *described[0]), Operand(b, *described[1])


def _check_contraction(contraction_dim: Any, a: Array, b: Array) -> None:
    if as_tuple(contraction_dim) not in ((), (-1, -2), (len(a.shape) - 1, len(b.shape) - 2)):
        _refuse("contraction_dim", "() or (-1, -2)", repr(contraction_dim))


def _fast_accum(use_fast_accum: bool, recipe: Recipe) -> bool:
    if use_fast_accum and recipe.a.block_k and recipe.name != "mxfp8":
        _refuse("use_fast_accum", f"False for {recipe.name}", use_fast_accum)
    return bool(use_fast_accum) and not recipe.a.block_k


def _output(out: Any, output_dtype: Any, shape: tuple[int, ...], a: Array, allowed: Sequence[np.dtype[Any]]) -> Array:
    expected = " or ".join(dtype.name for dtype in allowed)
    try:
        named = str(output_dtype).removeprefix("torch.") if str(output_dtype).startswith("torch.") else output_dtype
        dtype = a.dtype if output_dtype is None else np.dtype(named)
    except TypeError:
        _refuse("output_dtype", expected, repr(output_dtype))
    if dtype not in allowed:
        _refuse("output_dtype", expected, dtype.name)
    if out is None:
        return Array(0, shape, row_major_strides(shape), dtype, a.gpu)
    array = describe(out, "out")
    if (array.shape, array.dtype) != (shape, dtype):
        _refuse("out", f"shape {shape} and type {dtype.name} (output_dtype)", f"{array.shape} and {array.dtype.name}")
    _check_matrix("out", array, -1, "row-major order")
    return array


def _check_one_device(a: Operand, b: Operand, **others: Array | None) -> None:
    arrays = [("mat_b", b.data), *others.items()]
    arrays += [(f"scale_{side}", x) for side, o in (("a", a), ("b", b)) for x in (o.scale, o.global_scale)]
    for name, array in arrays:
        if array is not None and array.gpu != a.data.gpu:
            want, got = ("the host" if gpu is None else f"GPU {gpu}" for gpu in (a.data.gpu, array.gpu))
            _refuse(name, f"an array on {want}, like mat_a", f"one on {got}")


def _bias(bias: Any, n: int, out: Array) -> Array | None:
    if bias is None:
        return None
    array = describe(bias, "bias")
    if out.dtype == FP32:
        _refuse("bias", "None with float32 output", f"an array of shape {array.shape}")
    allowed = (out.dtype,) if out.dtype.itemsize == 2 else (BF16, FP16)
    if array.dtype not in allowed:
        _refuse("bias", f"{' or '.join(x.name for x in allowed)} for {out.dtype.name} output", array.dtype.name)
    _check_flat("bias", array, n)
    return array


def dense_problem(
    mat_a: Any,
    mat_b: Any,
    scale_a: Any,
    scale_recipe_a: Any,
    scale_b: Any,
    scale_recipe_b: Any,
    swizzle_a: Any = None,
    swizzle_b: Any = None,
    bias: Any = None,
    output_dtype: Any = BF16,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
    *,
    out: Any = None,
) -> Problem:
    """Check the arguments of `scaled_mm`. Each array may be an `Array` or anything that `describe` takes."""
    matrices = describe(mat_a, "mat_a"), describe(mat_b, "mat_b")
    for name, matrix in zip(("mat_a", "mat_b"), matrices, strict=True):
        if len(matrix.shape) != 2:
            _refuse(name, "2 dimensions", f"shape {matrix.shape}")
    _check_contraction(contraction_dim, *matrices)
    recipe, a, b = _operands(matrices, (scale_a, scale_b), (scale_recipe_a, scale_recipe_b), (swizzle_a, swizzle_b))
    m, n, k = a.data.shape[0], b.data.shape[1], a.data.shape[1] * recipe.values_per_byte
    for operand, scaling, rows, side in ((a, recipe.a, m, "a"), (b, recipe.b, n, "b")):
        _check_scale(operand.scale, scaling, rows, k, side)
        if operand.global_scale is not None:
            _check_flat(f"scale_{side}[1]", operand.global_scale, 1)
    allowed = [BF16, FP16, FP32]
    if recipe.name == "tensorwise":
        allowed += [E4M3, E5M2] if E5M2 in (a.data.dtype, b.data.dtype) else [E4M3]
    result = _output(out, output_dtype, (m, n), a.data, allowed)
    added = _bias(bias, n, result)
    _check_one_device(a, b, out=result, bias=added)
    return Problem(recipe, m, n, k, a, b, result, added, _fast_accum(use_fast_accum, recipe))


def _groups(offs: Array | None, split: Split, a: Array, b: Array) -> int:
    counts = [matrix.shape[0] for matrix in (a, b) if len(matrix.shape) == 3]
    if split is Split.NONE:
        if offs is not None:
            _refuse("offs", "None when both operands have 3 dimensions", f"an array of shape {offs.shape}")
        if counts[0] != counts[1]:
            _refuse("mat_b", f"{counts[0]} groups, like mat_a", counts[1])
        groups = counts[0]
    elif offs is None:
        _refuse("offs", "the groups' end offsets when an operand has 2 dimensions", None)
    elif offs.dtype != np.int32 or len(offs.shape) != 1:
        _refuse("offs", "a 1-dimensional int32 array", f"{offs.dtype.name} of shape {offs.shape}")
    else:
        groups = counts[0] if counts else offs.size
        _check_layout("offs", offs, (groups,))
    if not 1 <= groups <= MAX_GROUPS:
        _refuse("mat_a" if offs is None else "offs", f"1 to {MAX_GROUPS} groups", groups)
    return groups


def _check_grouped_scale(
    operand: Operand, scaling: Scaling, split: Split, groups: int, rows: int, k: int, side: str
) -> None:
    name, scale, stacked = f"scale_{side}", operand.scale, len(operand.data.shape) == 3
    shape = scaling.shape(rows, k, side)
    if scaling.type is ScalingType.RowWise:
        _check_layout(name, scale, (groups, rows) if stacked else (groups * rows if split is Split.K else rows,))
    elif stacked:
        _check_layout(name, scale, (groups, *shape), (math.prod(shape), *scaling.strides(rows, k, side)))
    elif scaling.swizzled:
        # Each group is padded to whole tiles, and the groups' sizes are known only on the device.
        _check_flat(name, scale, shape[0], at_least=True)
    else:
        _check_scale(scale, scaling, rows, k, side)
    if operand.global_scale is not None:
        _check_flat(f"{name}[1]", operand.global_scale, groups)


def grouped_problem(
    mat_a: Any,
    mat_b: Any,
    scale_a: Any,
    scale_recipe_a: Any,
    scale_b: Any,
    scale_recipe_b: Any,
    swizzle_a: Any = None,
    swizzle_b: Any = None,
    bias: Any = None,
    offs: Any = None,
    output_dtype: Any = BF16,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
    *,
    out: Any = None,
) -> GroupedProblem:
    """Check the arguments of `scaled_grouped_mm`. The values in `offs` stay on the device and are not checked."""
    matrices = describe(mat_a, "mat_a"), describe(mat_b, "mat_b")
    for name, matrix in zip(("mat_a", "mat_b"), matrices, strict=True):
        if len(matrix.shape) not in (2, 3):
            _refuse(name, "2 or 3 dimensions", f"shape {matrix.shape}")
    if bias is not None:
        _refuse("bias", "None, as a grouped product takes no bias", type(bias).__name__)
    _check_contraction(contraction_dim, *matrices)
    split = _SPLITS[len(matrices[0].shape), len(matrices[1].shape)]
    recipe, a, b = _operands(matrices, (scale_a, scale_b), (scale_recipe_a, scale_recipe_b), (swizzle_a, swizzle_b))
    if recipe.name not in GROUPED_RECIPES[split]:
        form = f"operands of {len(a.data.shape)} and {len(b.data.shape)} dimensions"
        _refuse("scale_recipe_a, scale_recipe_b", f"{' or '.join(GROUPED_RECIPES[split])} for {form}", recipe.name)
    for name, matrix in (("mat_a", a.data), ("mat_b", b.data)):
        if matrix.dtype == E5M2:
            _refuse(name, "float8_e4m3fn in a grouped product", matrix.dtype.name)
    ends = None if offs is None else describe(offs, "offs")
    groups = _groups(ends, split, a.data, b.data)
    m, n, k = a.data.shape[-2], b.data.shape[-1], a.data.shape[-1] * recipe.values_per_byte
    _check_grouped_scale(a, recipe.a, split, groups, m, k, "a")
    _check_grouped_scale(b, recipe.b, split, groups, n, k, "b")
    result = _output(out, output_dtype, (m, n) if split in (Split.M, Split.N) else (groups, m, n), a.data, [BF16])
    _check_one_device(a, b, out=result, offs=ends)
    return GroupedProblem(recipe, split, groups, m, n, k, a, b, result, ends, _fast_accum(use_fast_accum, recipe))
