"""Choose a fused kernel's tiles and grid, and set it up.

Block i waits for block i of every peer, so all ranks must choose alike. Their slices of K may differ, so nothing here
depends on K. A grid never has more blocks than the smallest rank's SMs hold at once, or than the team has channels.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilemark.kernels.fused import exchanges, shared_card
from tilemark.kernels.fused.portable import tiled_gemm_allreduce
from tilemark.kernels.gemm import tiled
from tilemark.kernels.gemm.arguments import call_of, format_of, most_tiles
from tilemark.kernels.gemm.hopper import candidates, model
from tilemark.kernels.gemm.hopper.launch import Delivery, Grid, steps_with
from tilemark.kernels.gemm.hopper.pipeline import Shape
from tilemark.kernels.gemm.plan import Step, Workspace, kernel_step
from tilemark.kernels.gemm.problem import AnyProblem, Problem
from tilemark.kernels.gemm.recipes import ceil_div
from tilemark.kernels.runtime.peer_buffer import Peers
from tilemark.kernels.runtime.team import Team
from tilemark.kernels.runtime.workspace import MAILBOX_HALF

_TYPICAL_K = 4096


@dataclass(frozen=True)
class Exchange:
    """A function of `exchanges`. It goes through the mailboxes, or else reaches into the peers' outputs."""

    function: Any
    by_mail: bool


PUSH, OWNERS = Exchange(exchanges.push, by_mail=True), Exchange(exchanges.owners, by_mail=False)


class Tiling(NamedTuple):
    tile: Shape | tiled.Tile
    blocks: int


def _with_typical_k(problem: Problem) -> Problem:
    """A problem for the model alone, whose scales take no room."""
    a = replace(
        problem.a, data=problem.a.data._replace(shape=(problem.m, _TYPICAL_K)), scale=problem.out._replace(shape=(0,))
    )
    b = replace(a, data=problem.b.data._replace(shape=(_TYPICAL_K, problem.n)))
    return replace(problem, k=_TYPICAL_K, a=a, b=b)


def is_hopper(team: Team) -> bool:
    """A rank knows only the names of its peers' cards."""
    return team.device.capability == 90 and len({place.card and place.card.name for place in team.topology.places}) == 1


def tilings(team: Team, problem: Problem, exchange: Exchange) -> Iterator[Tiling]:
    """Those that the team can run."""
    options: list[tuple[Shape | tiled.Tile, int]] = [(tiled.choose_tile(problem), 1)]
    if is_hopper(team):
        options = [
            (shape, count)
            for shape in candidates.shapes(problem, courier=True)
            for count in range(1, shape.resident + 1)
        ]
    for tile, blocks_per_sm in options:
        tiles = most_tiles(problem, tile.m, tile.n)
        blocks = candidates.fewest_blocks(tiles, min(blocks_per_sm * shared_card.dependable_sms(team), team.channels))
        mail_bytes = ceil_div(tiles, blocks) * tile.m * tile.n * problem.out.dtype.itemsize * team.size
        if not exchange.by_mail or mail_bytes <= MAILBOX_HALF.value:
            yield Tiling(tile, blocks)


def choose(team: Team, problem: Problem, exchange: Exchange) -> Tiling | None:
    """The tiling that is expected to be fastest, or None if the output is too large for the mailboxes."""
    typical = _with_typical_k(problem)

    def estimate_us(tiling: Tiling) -> float:
        tile, blocks = tiling
        return model.estimate_us(tile, Grid(blocks), typical, team.sm_count) if isinstance(tile, Shape) else 0

    return min(tilings(team, typical, exchange), key=estimate_us, default=None)


def steps(team: Team, problem: Problem, workspace: Workspace, exchange: Exchange, tiling: Tiling) -> tuple[Step, ...]:
    device, (tile, blocks) = team.device, tiling

    def cargo(moved: AnyProblem) -> exchanges.Cargo:
        return exchanges.Cargo(
            team.device_team(), Peers(moved.out.pointer()) if exchange.by_mail else team.peers(moved.out)
        )

    if isinstance(tile, Shape):
        return steps_with(problem, device, workspace, tile, Grid(blocks), Delivery(exchange.function, cargo))
    step = kernel_step(
        device,
        tiled_gemm_allreduce,
        blocks,
        problem,
        lambda moved: {"call": call_of(moved), "cargo": cargo(moved)},
        sums=workspace.partial_sums(0, 0),
        DELIVER=exchange.function,
        FORMAT=format_of(problem),
        TILE=tile,
        **tiled.launch_options(tile, device),
    )
    return (step,)
