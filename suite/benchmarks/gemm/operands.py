"""A case's arrays on the device: activations, a rotation of weights, and the output."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tilemark.kernels.gemm.prepared import Prepared
from tilemark.kernels.gemm.problem import AnyProblem
from tilemark.kernels.gemm.quantize import Quantized, prepare_quantize
from tilemark.kernels.gemm.recipes import BF16, Recipe, round_up
from tilemark.kernels.gemm.validation import dense_problem, grouped_problem
from tilemark.kernels.runtime.device import Device
from tilemark.suite.benchmarks.gemm.cases import Case
from tilemark.suite.benchmarks.gemm.data import draw

# A baseline that refuses M may run with M padded to one of these multiples.
ROW_MULTIPLES = (4, 8, 16)
_NAN_BYTE = 0xFF


@dataclass(frozen=True)
class Activations:
    """A at one number of rows, its quantiser, its output, and its product with each copy of the weights."""

    a: Quantized
    quantize: Prepared
    out: Any
    problems: list[AnyProblem]


def poison(out: Any) -> None:
    out.view(np.uint8).fill(_NAN_BYTE)


def product_of(recipe: Recipe, a: Quantized, b: Quantized, out: Any, offs: Any = None) -> AnyProblem:
    arguments = {"scale_a": a.scales, "scale_b": b.scales, "out": out, **recipe.keywords()}
    if offs is None:
        return dense_problem(a.data, b.data, **arguments)
    return grouped_problem(a.data, b.data, offs=offs, **arguments)


def seed_of(draw_number: int, side: str) -> int:
    return 2 * draw_number + (side == "b")


class Operands:
    """Draw 0 is loaded from the start. Later draws replace A and the first copy of the weights, in place."""

    def __init__(self, case: Case, device: Device) -> None:
        self.case, self.device = case, device
        # Rows of padding stay zero, so they change no scale that they share with real rows.
        self._source_a = device.xp.zeros((round_up(case.m, max(ROW_MULTIPLES)), case.k), BF16)
        self._source_b = device.xp.empty((case.groups, case.n, case.k) if case.groups else (case.n, case.k), BF16)
        self._offs = device.xp.asarray(np.array(case.ends, np.int32)) if case.groups else None
        self._draw_sources(0)
        self.weights = [self._quantized(self._source_b, "b") for _ in range(case.weight_copies(device.l2_bytes))]
        self._by_rows: dict[int, Activations] = {}

    def _draw_sources(self, draw_number: int) -> None:
        draw(self.device, self._source_a[: self.case.m], self.case.data, seed_of(draw_number, "a"))
        draw(self.device, self._source_b, self.case.data, seed_of(draw_number, "b"))

    def _quantized(self, source: Any, side: str, offs: Any = None) -> tuple[Quantized, Prepared]:
        result, quantize = prepare_quantize(source, self.case.recipe, side, rounding=self.case.rounding, offs=offs)
        quantize()
        return result, quantize

    def activations(self, rows: int) -> Activations:
        """`rows` is M, or M padded."""
        if rows not in self._by_rows:
            a, quantize = self._quantized(self._source_a[:rows], "a", self._offs)
            out = self.device.xp.empty((rows, self.case.n), BF16)
            self._by_rows[rows] = Activations(
                a, quantize, out, [product_of(self.case.recipe, a, b, out, self._offs) for b, _ in self.weights]
            )
        return self._by_rows[rows]

    def calls(self, function: Callable[..., Any], out: Any) -> list[Callable[[], Any]]:
        """`scaled_mm` or its like as a user calls it, once for each copy of the weights."""
        a, options = self.activations(self.case.m).a, {"out": out, **self.case.recipe.keywords()}
        options |= {} if self._offs is None else {"offs": self._offs}
        return [partial(function, a.data, b.data, a.scales, scale_b=b.scales, **options) for b, _ in self.weights]

    def load(self, draw_number: int) -> None:
        self._draw_sources(draw_number)
        for quantize in (self.weights[0][1], *(held.quantize for held in self._by_rows.values())):
            quantize()
