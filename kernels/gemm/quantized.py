"""A quantised operand, and the shapes in which the quantisers and their reference both return one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from tilemark.kernels.gemm.problem import Operand
from tilemark.kernels.gemm.recipes import E2M1_PAIR, FP32, Recipe, Scaling, ScalingType, ceil_div, round_up
from tilemark.kernels.runtime.arrays import describe

# How an e8m0 scale is chosen. "rceil" is cuBLAS's rule and clips nothing; "floor" is the OCP MX rule.
ROUNDINGS = ("rceil", "floor")
SMALLEST_NVFP4_SCALE = 2.0**-6


@dataclass(frozen=True)
class Quantized:
    """One side of a product, laid out for `scaled_mm`: pass `data` as the matrix and `scales` as its scale."""

    data: Any
    scale: Any
    global_scale: Any = None

    @property
    def scales(self) -> list[Any]:
        return [self.scale] if self.global_scale is None else [self.scale, self.global_scale]

    def operand(self) -> Operand:
        return Operand(describe(self.data), *map(describe, self.scales))


def largest_value(element_type: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(ml_dtypes.float4_e2m1fn if element_type == E2M1_PAIR else element_type).max)


def scaling_of(recipe: Recipe, side: str) -> Scaling:
    return recipe.a if side == "a" else recipe.b


def padded_rows(rows: int, groups: int) -> int:
    """Room for the swizzled scales of any split of the rows, each group padded to whole tiles of 128."""
    return 128 * (ceil_div(rows, 128) + groups)


def allocate(
    new: Callable[[tuple[int, ...], np.dtype[Any]], Any],
    shape: tuple[int, ...],
    recipe: Recipe,
    side: str,
    element_type: np.dtype[Any],
    groups: int | None = None,
) -> Quantized:
    """Make the arrays for a source of shape (..., rows, K) with `new(shape, dtype)`. `groups` is the size of `offs`."""
    *stack, rows, k = shape
    scaling = scaling_of(recipe, side)
    if scaling.type is ScalingType.RowWise and (stack or groups):
        scale = new((*stack, rows), FP32)
    elif scaling.swizzled and groups:
        scale = new((padded_rows(rows, groups), round_up(scaling.blocks(rows, k)[1], 4)), recipe.scale_type)
    elif scaling.swizzled or scaling.block_k is None:
        scale = new((*stack, *scaling.shape(rows, k, side)), recipe.scale_type)
    else:
        scale = new((*stack, *reversed(scaling.shape(rows, k, side))), FP32).swapaxes(-1, -2)
    data = new((*stack, rows, k // recipe.values_per_byte), element_type)
    global_scale = new(tuple(stack) or (groups or 1,), FP32) if recipe.two_level else None
    return Quantized(data if side == "a" else data.swapaxes(-1, -2), scale, global_scale)
