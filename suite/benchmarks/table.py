"""The table of benchmarks."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from tilemark.suite.measuring.problem import Fields
from tilemark.suite.records.labels import number_label
from tilemark.suite.sizes import format_size


@dataclass(frozen=True)
class Benchmark:
    """`module` has `Axes` and `problems`. The rest lays out the terminal table, which has a row for each variant.

    Cases that agree on the `group` fields share a table, `column` names a case's column, and `rate` is the field and
    the label of the figure shown for the fastest. `details` gives further lines about our fastest, by their labels.
    """

    module_name: str
    group: tuple[str, ...]
    column: Callable[[Fields], str]
    rate: tuple[str, str]
    details: Callable[[Fields], dict[str, str]] = lambda case: {}

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(f"tilemark.suite.benchmarks.{self.module_name}")


def _overlap(case: Fields) -> dict[str, str]:
    return {
        "our GEMM alone": number_label(case["gemm_us"]),
        "our allreduce alone": number_label(case["allreduce_us"]),
        "of which hidden": f"{case['hidden_share']:.0%}",
    }


def _gemm_shape(case: Fields) -> str:
    return f"{case['m']}x{case['n']}x{case['k']}"


BENCHMARKS = {
    "allreduce": Benchmark(
        "allreduce",
        ("dtype", "op", "in_place", "memory"),
        lambda case: format_size(case["size_bytes"]),
        ("busbw_gbps", "bus GB/s"),
    ),
    "tile": Benchmark(
        "tile",
        ("collective", "layout", "dtype", "op"),
        lambda case: f"{case['rows']}x{case['columns']}",
        ("algbw_gbps", "GB/s"),
    ),
    "p2p": Benchmark("p2p", ("size_bytes",), lambda case: f"{case['source']}>{case['target']}", ("gbps", "GB/s")),
    "gemm": Benchmark("gemm", ("recipe", "data", "groups", "skew", "rank"), _gemm_shape, ("tflops", "TFLOP/s")),
    "gemm-allreduce": Benchmark(
        "gemm_allreduce", ("recipe", "data"), _gemm_shape, ("tflops", "TFLOP/s a rank"), _overlap
    ),
}
