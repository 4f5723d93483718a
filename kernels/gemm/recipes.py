"""The nine scaled-GEMM recipes: their operand types, their blocks and where each scale is stored.

K always counts values, never bytes. "Rows" are the rows of A or the columns of B. Strides count elements.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl

from tilemark.kernels.runtime.bridge import host_and_device

E4M3: np.dtype[Any] = np.dtype(ml_dtypes.float8_e4m3fn)
E5M2: np.dtype[Any] = np.dtype(ml_dtypes.float8_e5m2)
E8M0: np.dtype[Any] = np.dtype(ml_dtypes.float8_e8m0fnu)
# Two e2m1 values in a byte, the even k in the low nibble.
E2M1_PAIR: np.dtype[Any] = np.dtype(np.uint8)
BF16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
FP16: np.dtype[Any] = np.dtype(np.float16)
FP32: np.dtype[Any] = np.dtype(np.float32)


class ScalingType(IntEnum):
    """The values that share one scale. Names and numbers are PyTorch's."""

    TensorWise = 0
    RowWise = 1
    BlockWise1x16 = 2
    BlockWise1x32 = 3
    BlockWise1x128 = 4
    BlockWise128x128 = 5

    @property
    def rows(self) -> int:
        """The rows in a block, where 0 is all of them."""
        return (0, 1, 1, 1, 1, 128)[self]

    @property
    def k(self) -> int:
        """The values along K in a block, where 0 is all of them."""
        return (0, 0, 16, 32, 128, 128)[self]

    @property
    def swizzled(self) -> bool:
        return self.k in (16, 32)

    @property
    def e8m0(self) -> bool:
        return self.k == 32


class SwizzleType(IntEnum):
    """The order in which block scales are stored. Names and numbers are PyTorch's."""

    NO_SWIZZLE = 0
    SWIZZLE_32_4_4 = 1


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return multiple * ceil_div(value, multiple)


@host_and_device
def swizzled_offset(row: tl.tensor, block: tl.tensor, tiles_per_row: tl.tensor) -> Any:
    """Where SWIZZLE_32_4_4 puts a scale. `tiles_per_row` is the number of blocks along K over 4, rounded up."""
    return 512 * (row // 128 * tiles_per_row + block // 4) + 16 * (row % 32) + 4 * (row % 128 // 32) + block % 4


@dataclass(frozen=True)
class Scaling:
    """How one operand is scaled: one scale for `block_rows` by `block_k` values, where None is the whole axis."""

    type: ScalingType

    @property
    def block_rows(self) -> int | None:
        return self.type.rows or None

    @property
    def block_k(self) -> int | None:
        return self.type.k or None

    @property
    def swizzled(self) -> bool:
        return self.type.swizzled

    @property
    def swizzle(self) -> SwizzleType:
        return SwizzleType.SWIZZLE_32_4_4 if self.swizzled else SwizzleType.NO_SWIZZLE

    def blocks(self, rows: int, k: int) -> tuple[int, int]:
        """The number of scales across the rows and along K, without padding."""
        return ceil_div(rows, self.block_rows) if self.block_rows else 1, ceil_div(
            k, self.block_k
        ) if self.block_k else 1

    def shape(self, rows: int, k: int, side: str) -> tuple[int, ...]:
        """The shape of the stored scales of side "a" or "b", padding included."""
        across, along = self.blocks(rows, k)
        if self.swizzled:
            return (round_up(across, 128) * round_up(along, 4),)
        if self.type is ScalingType.BlockWise128x128:
            return round_up(along, 4), across
        return (along, across) if self.type is ScalingType.RowWise and side == "b" else (across, along)

    def strides(self, rows: int, k: int, side: str) -> tuple[int, ...]:
        """The strides that go with `shape`. Two-dimensional scales are column-major."""
        shape = self.shape(rows, k, side)
        return (1,) if self.swizzled else (1, shape[0])

    def offset(self, row: Any, block: Any, rows: int, k: int) -> Any:
        """Where the scale of a row's `block`-th block along K is stored. Takes integers or arrays of them."""
        across, along = self.blocks(rows, k)
        if self.swizzled:
            return swizzled_offset(row, block, ceil_div(along, 4))
        if self.type is ScalingType.BlockWise128x128:
            return row // 128 * round_up(along, 4) + block
        return block * across + row * (self.block_rows or 0)


@dataclass(frozen=True)
class Recipe:
    """One pairing of operand types and scalings. `id` is PyTorch's `ScaledGemmImplementation`."""

    id: int
    name: str
    operand_types: tuple[tuple[np.dtype[Any], np.dtype[Any]], ...]
    scale_type: np.dtype[Any]
    a: Scaling
    b: Scaling
    two_level: bool = False

    @property
    def packed(self) -> bool:
        """Whether the operands are FP4, two values to a byte."""
        return bool(self.operand_types[0][0] == E2M1_PAIR)

    @property
    def values_per_byte(self) -> int:
        return 2 if self.packed else 1

    def scaling_types(self, side: str) -> tuple[ScalingType, ...]:
        """What `scale_recipe_a` or `scale_recipe_b` must be."""
        return ((self.a if side == "a" else self.b).type,) + (ScalingType.TensorWise,) * self.two_level

    @property
    def swizzles(self) -> tuple[SwizzleType, ...]:
        """What `swizzle_a` and `swizzle_b` must be."""
        return (self.a.swizzle,) + (SwizzleType.NO_SWIZZLE,) * self.two_level

    @property
    def scale_types(self) -> tuple[np.dtype[Any], ...]:
        return (self.scale_type,) + (FP32,) * self.two_level

    def keywords(self) -> dict[str, Any]:
        """The keyword arguments that select this recipe in `scaled_mm` and `scaled_grouped_mm`."""
        return {
            "scale_recipe_a": self.scaling_types("a"),
            "scale_recipe_b": self.scaling_types("b"),
            "swizzle_a": self.swizzles,
            "swizzle_b": self.swizzles,
        }


_TENSOR, _ROW, _1X16, _1X32, _1X128, _128X128 = map(Scaling, ScalingType)
_ONLY_E4M3 = ((E4M3, E4M3),)
_EITHER_FP8 = ((E4M3, E4M3), (E4M3, E5M2), (E5M2, E4M3))
_FP4 = ((E2M1_PAIR, E2M1_PAIR),)

# In the order of dispatch: the first recipe that matches a call's types wins.
RECIPES: dict[str, Recipe] = {
    recipe.name: recipe
    for recipe in (
        Recipe(1, "tensorwise", _EITHER_FP8, FP32, _TENSOR, _TENSOR),
        Recipe(2, "rowwise", _EITHER_FP8, FP32, _ROW, _ROW),
        Recipe(4, "block_1x128_128x128", _ONLY_E4M3, FP32, _1X128, _128X128),
        Recipe(3, "block_128x128_1x128", _ONLY_E4M3, FP32, _128X128, _1X128),
        Recipe(5, "block_1x128_1x128", _ONLY_E4M3, FP32, _1X128, _1X128),
        Recipe(7, "nvfp4", _FP4, E4M3, _1X16, _1X16, two_level=True),
        Recipe(8, "nvfp4_single_scale", _FP4, E4M3, _1X16, _1X16),
        Recipe(6, "mxfp8", _ONLY_E4M3, E8M0, _1X32, _1X32),
        Recipe(9, "mxfp4", _FP4, E8M0, _1X32, _1X32),
    )
}
