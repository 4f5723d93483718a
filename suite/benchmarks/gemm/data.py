"""Seeded random operands, made on the device, and the sizes of groups."""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from tilemark.kernels.gemm.recipes import ceil_div
from tilemark.kernels.runtime.arrays import pointer
from tilemark.kernels.runtime.device import Device

DISTRIBUTIONS = ("gaussian", "outliers")
SKEWS = ("even", "skewed")
_OUTLIER_SHARE = 1 / 256
_OUTLIER_FACTOR = tl.constexpr(32.0)


@triton.jit(do_not_specialize=["seed", "first"])
def _draw(
    target: tl.tensor, count: tl.int64, seed: tl.tensor, first: tl.int64, outlier_share: tl.tensor, block: tl.constexpr
) -> None:
    index = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    radius, angle, rank, _ = tl.rand4x(seed, first + index)
    normal, _ = tl.pair_uniform_to_normal(radius, angle)
    values = tl.where(rank < outlier_share, normal * _OUTLIER_FACTOR, normal)
    tl.store(target + index, values.to(tl.bfloat16).to(tl.float32).to(target.dtype.element_ty), index < count)


def draw(device: Device, target: Any, data: str, seed: int, first: int = 0) -> None:
    """Fill a dense array with a seed's bf16 values from number `first` on, whatever the array's own type."""
    block = 1024 if device.capability else min(2**17, triton.next_power_of_2(target.size))
    share = _OUTLIER_SHARE if data == "outliers" else 0.0
    device.bind(_draw, (ceil_div(target.size, block),), pointer(target), target.size, seed, first, share, block)()


def group_ends(rows: int, groups: int, skew: str) -> list[int]:
    """End offsets of equal groups, or of groups in a fixed shuffled order whose sizes go as 1, 1/2, 1/3 and so on."""
    weights = np.ones(groups) if skew == "even" else 1 / (1 + np.random.default_rng(0).permutation(groups))
    return [round(end) for end in rows * np.cumsum(weights) / weights.sum()]
