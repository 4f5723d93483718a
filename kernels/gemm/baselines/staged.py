"""A plan for a baseline that does not work on the problem's own arrays."""

from collections.abc import Callable
from dataclasses import dataclass

from tilemark.kernels.gemm.plan import Plan


@dataclass(frozen=True)
class StagedPlan(Plan):
    """Calling it does only the baseline's own work, so that the baseline is not charged for fitting our interface.

    `before` brings its private arrays up to date with the operands, and `after` moves its result into `out`.
    """

    before: tuple[Callable[[], None], ...] = ()
    after: tuple[Callable[[], None], ...] = ()


def complete(plan: Plan, run: Callable[[], None]) -> None:
    """Take any plan from the operands to `out` on the current stream. `run` calls the plan or replays a graph of it."""
    for step in (*plan.before, run, *plan.after) if isinstance(plan, StagedPlan) else (run,):
        step()
