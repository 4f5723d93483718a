"""Judge an output against the float64 product of the decoded operands, on the device.

Two tests must pass. Every element is within its own bound, which sees one bad element among millions. And the error's
norm is hardly more than that of rounding the exact product to bf16, which sees a small bias in all of them.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import triton
import triton.language as tl

from tilemark.kernels.gemm.quantize.decode import bind_decode, matrices
from tilemark.kernels.gemm.recipes import BF16, FP32, ceil_div
from tilemark.kernels.runtime.arrays import pointer
from tilemark.suite.benchmarks.gemm.cases import Case
from tilemark.suite.benchmarks.gemm.data import draw
from tilemark.suite.benchmarks.gemm.operands import Operands, seed_of
from tilemark.suite.measuring.problem import Verdict
from tilemark.suite.records.labels import UNQUANTISED


@dataclass(frozen=True)
class Tolerance:
    """What is allowed beyond the output's rounding.

    `element` is a share of |a|_4 * |b|_4 for that row and column, which bounds the root of the sum of the squared
    terms however much they cancel. `norm` is a share of the exact product's Frobenius norm. Where ranks' products are
    summed, `roundings` counts the times that each may be rounded to bf16 on the way.
    """

    element: float
    norm: float
    roundings: int = 0


# FP8 tensor cores keep 14 bits between promotions to f32.
ACCURATE_ACCUMULATION = Tolerance(2.0**-8, 1e-3)
# For the bf16 baseline, when decoded values do not fit bf16: rounding them alone costs 2.3e-3.
ROUNDED_OPERANDS = Tolerance(2.0**-6, 4e-3)
_BF16_ROUNDOFF = tl.constexpr(2.0**-8)
# The rows are alike, so these are enough to tell what a recipe costs.
_SAMPLED_ROWS = 256
_SUMS = tl.constexpr(7)


def tolerance_of(variant: str, case: Case) -> Tolerance:
    return ROUNDED_OPERANDS if variant == UNQUANTISED and FP32 in case.recipe.scale_types else ACCURATE_ACCUMULATION


@dataclass
class Findings:
    """Keeps the errors that a variant's checks have found, as only the first finds the recipe's."""

    variant: str
    errors: dict[str, float] = field(default_factory=dict)

    def add(self, verdict: Verdict) -> Verdict:
        self.errors.update(verdict.fields)
        if self.variant == UNQUANTISED:
            # Its operands were decoded, so this error would be the recipe's and not bf16's.
            self.errors.pop("recipe_error", None)
        return Verdict(verdict.fault, dict(self.errors))


@triton.jit(do_not_specialize=["rows"])
def _fourth_norms(
    values: tl.tensor, norms: tl.tensor, rows: tl.tensor, k: tl.tensor, tile_rows: tl.constexpr, tile_k: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64) * tile_rows + tl.arange(0, tile_rows)
    total = tl.zeros((tile_rows, tile_k), tl.float64)
    for first in range(0, k, tile_k):
        column = first + tl.arange(0, tile_k)[None, :]
        value = tl.load(values + row[:, None] * k + column, (row[:, None] < rows) & (column < k), 0.0)
        total += (value * value) * (value * value)
    tl.store(norms + row, tl.sqrt(tl.sqrt(tl.sum(total, 1))), row < rows)


@triton.jit(do_not_specialize=["m", "sampled"])
def _compare(
    out: tl.tensor,
    exact: tl.tensor,
    magnitudes: tl.tensor,
    original: tl.tensor,
    norms_a: tl.tensor,
    norms_b: tl.tensor,
    group_of_row: tl.tensor,
    sums: tl.tensor,
    m: tl.tensor,
    sampled: tl.tensor,
    n: tl.tensor,
    share: tl.tensor,
    roundings: tl.tensor,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
) -> None:
    across = tl.cdiv(n, tile_n)
    row = tl.program_id(0).to(tl.int64) // across * tile_m + tl.arange(0, tile_m)[:, None]
    column = tl.program_id(0) % across * tile_n + tl.arange(0, tile_n)[None, :]
    index, inside = row * n + column, (row < m) & (column < n)
    got = tl.load(out + index, inside, 0.0).to(tl.float32).to(tl.float64)
    want, unquantized = tl.load(exact + index, inside, 0.0), tl.load(original + index, inside & (row < sampled), 0.0)
    group = tl.load(group_of_row + row, row < m, 0).to(tl.int64)
    spread = tl.load(norms_a + row, row < m, 0.0) * tl.load(norms_b + group * n + column, inside, 0.0)
    rounded = tl.abs(want) + roundings * tl.load(magnitudes + index, inside, 0.0)
    # A NaN fails this comparison, so it counts as bad.
    good = tl.abs(got - want) <= _BF16_ROUNDOFF * rounded + share * spread
    rounding = want.to(tl.float32).to(tl.bfloat16).to(tl.float32).to(tl.float64) - want
    terms = (got - want, rounding, want, tl.where(row < sampled, got - unquantized, 0.0), unquantized)
    own = sums + tl.program_id(0).to(tl.int64) * _SUMS
    for slot in tl.static_range(5):
        tl.store(own + slot, tl.sum(terms[slot] * terms[slot]))
    tl.store(own + 5, tl.sum(tl.where(good, 0, 1)).to(tl.float64))
    tl.store(own + 6, tl.max(tl.where(good, 0, index)).to(tl.float64))


class Checker:
    """Holds the exact product of one draw, which all variants of a case share."""

    def __init__(self, operands: Operands) -> None:
        case, xp = operands.case, operands.device.xp
        self._operands, self._case, self._device = operands, case, operands.device
        self._exact, self._original = xp.empty((case.m, case.n)), xp.empty((min(case.m, _SAMPLED_ROWS), case.n))
        # The sum of the ranks' products' absolute values, where there are several.
        self._magnitudes = self._exact
        self._norms_a, self._norms_b = xp.empty(case.m), xp.empty((case.groups or 1, case.n))
        sizes = [end - start for start, end in case.row_ranges]
        self._group_of_row = xp.asarray(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes))
        self._exact_draw: int | None = None
        self._original_draw: int | None = None

    def _norms(self, values: Any, norms: Any) -> None:
        (rows, k), tile = values.shape, (2, 512) if self._device.capability else (128, 128)
        self._device.bind(_fourth_norms, (ceil_div(rows, tile[0]),), pointer(values), pointer(norms), rows, k, *tile)()

    def _multiply(self, draw_number: int, with_original: bool) -> None:
        case, device, xp = self._case, self._device, self._device.xp
        problem = self._operands.activations(case.m).problems[0]
        parts_a = matrices(problem.a, case.recipe.a, "a", case.k, case.ends)
        parts_b = matrices(problem.b, case.recipe.b, "b", case.k)
        all_a, b = xp.empty((case.m, case.k)), xp.empty((case.n, case.k))
        for group, (start, end) in enumerate(case.row_ranges):
            if start == end:
                continue
            a = all_a[start:end]
            for part, values, norms in ((parts_a, a, self._norms_a[start:]), (parts_b, b, self._norms_b[group])):
                bind_decode(part[group], pointer(values), device)()
                self._norms(values, norms)
            xp.matmul(a, b.T, out=self._exact[start:end])
            if with_original and start < _SAMPLED_ROWS:
                a = a[: _SAMPLED_ROWS - start]
                draw(device, a, case.data, seed_of(draw_number, "a"), start * case.k)
                draw(device, b, case.data, seed_of(draw_number, "b"), group * b.size)
                xp.matmul(a, b.T, out=self._original[start:end])

    def load(self, draw_number: int) -> None:
        """Put a draw's operands in memory, and find their product before any variant can touch them."""
        self._operands.load(draw_number)
        if draw_number != self._exact_draw:
            # What a recipe costs hardly depends on the draw, so it is found for the first alone.
            self._original_draw = self._original_draw or draw_number
            self._multiply(draw_number, draw_number == self._original_draw)
            self._exact_draw = draw_number

    def _element(self, array: Any, index: int) -> float:
        cell = self._device.to_host(array.reshape(-1)[index : index + 1].view(np.uint8))
        return float(cell.view(array.dtype)[0])

    def judge(self, out: Any, tolerance: Tolerance) -> Verdict:
        """`out` is bf16 and holds the loaded draw's result in its first M rows."""
        case, device = self._case, self._device
        tile = (4, 512) if device.capability else (128, 128)
        sums = device.xp.empty((ceil_div(case.m, tile[0]) * ceil_div(case.n, tile[1]), _SUMS.value))
        arrays = (self._exact, self._magnitudes, self._original, self._norms_a, self._norms_b, self._group_of_row, sums)
        arguments = (
            pointer(out, BF16),
            *map(pointer, arrays),
            case.m,
            len(self._original),
            case.n,
            tolerance.element,
            float(tolerance.roundings),
            *tile,
        )
        device.bind(_compare, (len(sums),), *arguments, num_warps=8)()
        totals = device.to_host(sums)
        error, rounding, size, recipe_error, original_size = map(math.sqrt, totals[:, :5].sum(axis=0))
        if not size > 0:
            return Verdict("the decoded operands' product is zero or NaN, so the quantiser or the reference failed")
        fields = {"rel_error": error / size} if math.isfinite(error) else {}
        if bad := int(totals[:, 5].sum()):
            index = int(totals[:, 6].max())
            values = f"is {self._element(out, index):.6g}, not {self._element(self._exact, index):.6g}"
            return Verdict(f"{bad} of {case.m * case.n} elements are wrong: {divmod(index, case.n)} {values}", fields)
        if error > (limit := rounding * math.sqrt(1 + tolerance.roundings) + tolerance.norm * size):
            return Verdict(f"the relative error is {error / size:.2e}, above the limit of {limit / size:.2e}", fields)
        if self._exact_draw == self._original_draw:
            fields["recipe_error"] = recipe_error / original_size
        return Verdict(None, fields)
