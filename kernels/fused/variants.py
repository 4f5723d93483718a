"""The table of ways to run a scaled GEMM and allreduce its output."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tilemark.kernels.allreduce import calls
from tilemark.kernels.allreduce.request import Prepared
from tilemark.kernels.fused import launch, routing, shared_card
from tilemark.kernels.fused.launch import OWNERS, PUSH, Exchange
from tilemark.kernels.gemm import tiled
from tilemark.kernels.gemm.plan import Plan, Step, Workspace
from tilemark.kernels.gemm.problem import AnyProblem, Problem
from tilemark.kernels.gemm.variants import VARIANTS, Variant
from tilemark.kernels.runtime.device import Device
from tilemark.kernels.runtime.team import Team

EXCHANGES = {"fused_push": PUSH, "fused_owners": OWNERS}
SUMMARIES = {
    "fused_push": "one kernel; each finished tile is pushed to every rank, with no barrier",
    "fused_owners": "one kernel; the ranks own the pieces of each finished tile in rotation",
    "unfused": "a GEMM kernel, then an allreduce",
    "auto": "the one of these expected to be fastest",
}


def _dense(problem: AnyProblem) -> Problem:
    assert isinstance(problem, Problem)
    return problem


def allreduce_of(team: Team, problem: AnyProblem) -> Prepared:
    """The second half of `unfused`."""
    return team.calls.remembered(team.calls.prepare, problem.out, problem.out, "sum", "auto")


def _unfused(team: Team, problem: Problem, workspace: Workspace) -> Plan:
    if team.topology.shares_cards and launch.is_hopper(team) and not problem.recipe.a.swizzled:
        product = shared_card.product(team, problem, workspace)
    else:
        product = VARIANTS["auto"].plan(problem, team.device, workspace)
    reduction = allreduce_of(team, problem)
    step = Step(reduction.launch, lambda moved: allreduce_of(team, moved).launch)
    return Plan(f"{product.route}, then {reduction.route.partition(':')[0]}", (*product.steps, step))


def _fused(exchange: Exchange, team: Team, problem: Problem, workspace: Workspace) -> Plan:
    tiling = launch.choose(team, problem, exchange)
    assert tiling is not None
    route = f"{tiling.blocks} blocks, tiles of {tiling.tile.m}x{tiling.tile.n}"
    return Plan(route, launch.steps(team, problem, workspace, exchange, tiling))


def _auto(team: Team, problem: Problem, workspace: Workspace) -> Plan:
    name = routing.preferred(team, problem)
    name = "unfused" if _unmet(name, team, problem, team.device) else name
    plan = _PLANS[name](team, problem, workspace)
    return replace(plan, route=f"{name}: {plan.route}")


_PLANS: dict[str, Callable[[Team, Problem, Workspace], Plan]] = {
    **{name: partial(_fused, exchange) for name, exchange in EXCHANGES.items()},
    "unfused": _unfused,
    "auto": _auto,
}


def _unmet(name: str, team: Team, problem: AnyProblem, device: Device) -> str | None:
    if reason := tiled.unmet(problem, device):
        return reason
    if (exchange := EXCHANGES.get(name)) is None:
        return calls.unmet(team, "auto")
    if problem.recipe.a.swizzled:
        return f"{problem.recipe.name} runs unfused only"
    if reason := team.topology.why_not_flat:
        return reason
    if not exchange.by_mail and team.world.find(problem.out.address) is None:
        return "needs an `out` from Team.allocate"
    if problem.out.size and launch.choose(team, _dense(problem), exchange) is None:
        return "the output is too large for the mailboxes"
    return None


def _plan(name: str, team: Team, problem: AnyProblem, device: Device, workspace: Workspace) -> Plan:
    def own(given: AnyProblem) -> Problem:
        """Only the first rank adds the bias."""
        return replace(_dense(given), bias=None) if team.rank else _dense(given)

    def relocatable(step: Step) -> Step:
        return Step(step.launch, lambda moved: step.relocate(own(moved)))

    plan = _PLANS[name](team, own(problem), workspace)
    return replace(plan, steps=tuple(map(relocatable, plan.steps)))


def variants_of(team: Team) -> dict[str, Variant]:
    return {
        name: Variant(summary, partial(_unmet, name, team), partial(_plan, name, team))
        for name, summary in SUMMARIES.items()
    }
