"""Judge a layer's output against the float64 sum of every rank's product.

A rank draws its peers' operands from their seeds and multiplies them itself, so no collective takes part in the check.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilemark.kernels.runtime.team import Team
from tilemark.suite.benchmarks.collective_check import run_in_step
from tilemark.suite.benchmarks.gemm.checking import Checker, Tolerance
from tilemark.suite.benchmarks.gemm.operands import Operands, poison
from tilemark.suite.measuring.problem import Verdict


class SumChecker(Checker):
    def __init__(self, operands: Operands, team: Team) -> None:
        super().__init__(operands)
        self._team, self._magnitudes = team, team.device.xp.empty_like(self._exact)

    def _own_draw(self, draw_number: int) -> int:
        return draw_number * self._team.size + self._team.rank

    def _multiply(self, draw_number: int, with_original: bool) -> None:
        xp, first = self._device.xp, draw_number - self._team.rank
        arrays = (self._exact, self._original, self._norms_a, self._norms_b)
        exact, original, norms_a, norms_b = map(xp.zeros_like, arrays)
        self._magnitudes.fill(0)
        for rank in range(self._team.size):
            self._operands.load(first + rank)
            super()._multiply(first + rank, with_original)
            exact += self._exact
            self._magnitudes += xp.abs(self._exact)
            original += self._original
            norms_a += self._norms_a**4
            norms_b += self._norms_b**4
        self._exact, self._norms_a, self._norms_b = exact, norms_a**0.25, norms_b**0.25
        if with_original:
            self._original = original
        self._operands.load(draw_number)

    def _digest(self, out: Any) -> bytes:
        """Of the sums of each row's and each column's bits."""
        sums = (self._device.to_host(out.view(np.uint16).sum(axis, np.uint64)) for axis in (0, 1))
        return hashlib.sha256(b"".join(part.tobytes() for part in sums)).digest()

    def check(
        self, draw_number: int, run: Callable[[], None], buffers: Sequence[Any], tolerance: Tolerance, library: bool
    ) -> Verdict:
        """`run` leaves the result in the last of `buffers`. A `library` may round after every rank, each in its way."""
        self.load(self._own_draw(draw_number))
        for buffer in buffers:
            poison(buffer)
        run_in_step(self._team, run)
        verdict = self.judge(buffers[-1], replace(tolerance, roundings=self._team.size if library else 1))
        if not library and len(set(self._team.comm.allgather(self._digest(buffers[-1])))) > 1:
            return replace(verdict, fault=verdict.fault or "the ranks' results are not the same bits")
        return verdict
