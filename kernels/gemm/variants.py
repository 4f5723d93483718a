"""The table of scaled-GEMM variants."""

from collections.abc import Callable
from dataclasses import dataclass

from tilemark.kernels.gemm.plan import Plan
from tilemark.kernels.gemm.problem import AnyProblem
from tilemark.kernels.runtime.device import Device


@dataclass(frozen=True)
class Variant:
    """One way to run dense and grouped problems. `unmet` says why it cannot run one on a device, or returns None."""

    summary: str
    unmet: Callable[[AnyProblem, Device], str | None]
    prepare: Callable[[AnyProblem, Device], Plan]


VARIANTS: dict[str, Variant] = {}
