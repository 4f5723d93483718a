"""A tensor-parallel layer: its speed-up over the vendors' path, and what fusing gains."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from tilemark.suite.records import Axes
from tilemark.suite.records.cases import group_by
from tilemark.suite.report.plots import gemm
from tilemark.suite.report.plots.bars import problem_of, recipe_of
from tilemark.suite.report.plots.canvas import Heading
from tilemark.suite.report.study import Group, fastest


def speedups(group: Group) -> Figure:
    return gemm.speedups(group, "GEMM and allreduce: speed-up over the vendors' path")


def gains(group: Group) -> Mapping[tuple[Axes, str], float]:
    contests = group_by(group.timed, lambda case: (problem_of(case), recipe_of(case)))
    return {
        key: apart.median_us / fused.median_us
        for key, rivals in contests.items()
        if (fused := fastest(case for case in rivals if case.variant.startswith("fused_")))
        and (apart := fastest(case for case in rivals if case.variant == "unfused"))
        and group.timing != "emulated"
    }


def fusion(group: Group) -> Figure:
    note = "The time of our two kernels over that of our faster fused one. Blue: fusing is faster."
    heading = Heading("GEMM and allreduce: what fusing gains", group.describe(), group.caveat, note)
    return gemm.ratio_grid(heading, gains(group))
