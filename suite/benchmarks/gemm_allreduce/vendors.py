"""The vendors' path: cuBLASLt's fastest setting, writing straight into the input of the fastest library's allreduce."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tilemark.kernels.allreduce.baselines.table import BASELINES as LIBRARIES
from tilemark.kernels.allreduce.request import Prepared as Reduction
from tilemark.kernels.allreduce.request import Request, window
from tilemark.kernels.gemm.baselines.table import BASELINES
from tilemark.kernels.gemm.prepared import Prepared
from tilemark.kernels.runtime.arrays import Array
from tilemark.suite.benchmarks.gemm.operands import Activations
from tilemark.suite.job import Job


@dataclass(frozen=True)
class VendorPath:
    """`products` has a plan for each copy of the weights. `operands` is where the library reads and writes."""

    products: Sequence[Prepared]
    library: str
    reduction: Reduction
    operands: Request

    def launch(self, call: int) -> None:
        self.products[call % len(self.products)]()
        self.reduction.launch(None)


def reducing(reduction: Reduction) -> Callable[[int], None]:
    return lambda _: reduction.launch(None)


def _fastest(job: Job, launches: Sequence[tuple[Callable[[int], None], bool]], cycle: int = 1) -> int:
    """Time launches, each with whether it can be captured, on all ranks at once as they will be measured."""
    if len(launches) == 1:
        return 0
    timer = replace(job.timer(), settings=replace(job.settings, budget_ms=0))
    times = [timing.median_us for timing in timer.measure([timer.rival(*launch) for launch in launches], cycle)]
    return times.index(min(times))


def _fastest_library(job: Job, request: Request) -> str:
    team = job.team
    names = [name for name, library in LIBRARIES.items() if not any(team.comm.allgather(library.unmet(team, request)))]
    reductions = [LIBRARIES[name].prepare(team, request) for name in names]
    return names[_fastest(job, [(reducing(reduction), reduction.capturable) for reduction in reductions])]


def vendor_path(job: Job, name: str, held: Activations, count: int, source: Array, target: Array) -> VendorPath:
    """Collective. `source` and `target` are symmetric, and the first `count` elements of the product are reduced."""
    team, padded = job.team, held.out.size
    padded_request, request = (
        Request(window(source, 0, size), window(target, 0, size), "sum") for size in (padded, count)
    )
    library = team.resource(("fastest library", count), partial(_fastest_library, job, request))
    # A library with memory of its own must have room for the rows of padding too.
    LIBRARIES[library].prepare(team, padded_request)
    reduction = LIBRARIES[library].prepare(team, request)
    operands = reduction.operands or request
    problems = [replace(x, out=x.out._replace(address=operands.source.address)) for x in held.problems]
    offered = list(BASELINES[name].settings(problems, job.device))
    del offered[min(team.comm.allgather(len(offered))) :]
    paths = [VendorPath(plans, library, reduction, operands) for plans in offered]
    # An allreduce makes the ranks start their products together, which suits some kernels better than others.
    return paths[_fastest(job, [(path.launch, reduction.capturable) for path in paths], len(problems))]
