"""The table of scaled-GEMM baselines."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tilemark.kernels.gemm.baselines import bf16, cublaslt, dot_scaled, pytorch
from tilemark.kernels.gemm.prepared import Prepared
from tilemark.kernels.gemm.problem import AnyProblem
from tilemark.kernels.runtime.device import Device


@dataclass(frozen=True)
class Baseline:
    """`settings` takes problems that differ only in their addresses, and yields their plans once for each setting
    that is worth timing. Plans of one setting may share memory, so they must not run at the same time.
    """

    summary: str
    unmet: Callable[[AnyProblem, Device], str | None]
    settings: Callable[[Sequence[AnyProblem], Device], Iterator[list[Prepared]]]


BASELINES = {
    "cublaslt": Baseline("cuBLASLt's scaled product, the fastest that it offers", cublaslt.unmet, cublaslt.settings),
    "torch": Baseline("PyTorch's scaled_mm and scaled_grouped_mm", pytorch.unmet, pytorch.settings),
    "bf16": Baseline("cuBLASLt on operands decoded to bf16 beforehand", bf16.unmet, bf16.settings),
    "dot_scaled": Baseline(
        "Triton's tl.dot_scaled, the fastest of a few tilings", dot_scaled.unmet, dot_scaled.settings
    ),
}
