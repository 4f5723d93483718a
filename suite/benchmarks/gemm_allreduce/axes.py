"""The benchmark's flags, and the cases that they multiply out to."""

from dataclasses import dataclass

from tilemark.kernels.fused.variants import SUMMARIES
from tilemark.suite.benchmarks import gemm
from tilemark.suite.benchmarks.gemm.cases import Case
from tilemark.suite.benchmarks.gemm.models import is_allreduced
from tilemark.suite.errors import UsageError, known

BASELINES = {
    "cublaslt": "cuBLASLt's scaled product, then the fastest library's allreduce",
    "bf16": "cuBLASLt on operands decoded to bf16 beforehand, then the same",
}


@dataclass(frozen=True)
class Axes:
    """The K of `shapes` is each rank's slice. A `model` is cut over all ranks, and gives the layers that split K."""

    recipes: tuple[str, ...] = ("tensorwise", "rowwise", "block_1x128_128x128")
    shapes: tuple[str, ...] = ()
    model: tuple[str, ...] = ()
    tp: int | None = None
    tokens: tuple[int, ...] = ()
    layers: tuple[str, ...] = ()
    data: tuple[str, ...] = ("gaussian",)
    rounding: str = "rceil"
    variants: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for variant in self.variants:
            known(variant, [*SUMMARIES, *BASELINES], "variant")
        self.cases(on_gpu=True)
        if others := [name for name in self.layers if not is_allreduced(name)]:
            raise UsageError(f"layers: no allreduce follows {others[0]}; `tilemark gemm` times it")

    def cases(self, on_gpu: bool, ranks: int | None = None) -> list[Case]:
        if None not in (self.tp, ranks) and self.tp != ranks:
            raise UsageError(f"tp: the model is cut over all ranks, so it is {ranks} here, not {self.tp}")
        tp = ((ranks or 1) if self.tp is None else self.tp,) if self.model else ()
        products = gemm.Axes(
            self.recipes, self.shapes, self.model, tp, self.tokens, self.layers, data=self.data, rounding=self.rounding
        )
        return [case for case in products.cases(on_gpu) if not case.origin or is_allreduced(case.origin["layer"])]
