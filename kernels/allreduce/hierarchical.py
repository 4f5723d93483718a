"""Two levels: our reduce-scatter inside each peer domain, a library between domains, our all-gather inside."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilemark.kernels.allreduce.algorithms import domain_halves
from tilemark.kernels.allreduce.baselines import mpi, nccl, nvshmem
from tilemark.kernels.allreduce.launching import Algorithm, Geometry, Operand, Shape
from tilemark.kernels.allreduce.primitives.barrier import next_epoch, wait_for
from tilemark.kernels.allreduce.request import Enqueue, Prepared, Request, in_sequence, window
from tilemark.kernels.allreduce.variants import slots_in
from tilemark.kernels.runtime.arrays import describe
from tilemark.kernels.runtime.peer_buffer import Peers
from tilemark.kernels.runtime.team import Team
from tilemark.kernels.runtime.topology import MAX_PEERS
from tilemark.kernels.runtime.workspace import RELAY_HALF

SUMMARY = "reduce-scatter in each peer domain, a library between domains, all-gather"


class _Engine(NamedTuple):
    unavailable: Callable[[Team], str | None]
    prepare: Callable[[Team, Request], Prepared]


# In order of preference.
ENGINES = {
    "nccl": _Engine(nccl.unavailable, nccl.prepare),
    "nvshmem": _Engine(nvshmem.unavailable, nvshmem.prepare_same_bits),
    "mpi": _Engine(mpi.unavailable, mpi.prepare),
}
_SHAPE = Shape(8, 1, 2)
_BITS = np.dtype(np.int32)


def _choose_engine(team: Team) -> tuple[str | None, str | None]:
    """Collective. Return the first engine that every rank can use, or why there is none."""
    assert team.between is not None
    reason = None
    for name in ENGINES if team.engine == "auto" else [team.engine]:
        reason = next(filter(None, team.comm.allgather(ENGINES[name].unavailable(team.between))), None)
        if reason is None:
            return name, None
    return None, f"{team.engine} between domains {reason}"


def _engine(team: Team) -> tuple[str | None, str | None]:
    if len(team.topology.domains) == 1:
        return None, None
    return team.resource("engine", lambda: _choose_engine(team))


def unmet(team: Team) -> str | None:
    return _engine(team)[1]


def halves(inside: Team, owners: int, itemsize: int) -> list[Geometry]:
    """Return the reduce-scatter and the all-gather."""
    # Shards must line up across domains, so the piece size cannot depend on this domain's rank count.
    most = slots_in(RELAY_HALF)(MAX_PEERS, itemsize)
    return [
        Geometry(inside, Algorithm(start, wait, lambda _: owners, most_units=lambda *_: most), _SHAPE, itemsize)
        for start, wait in ((next_epoch, domain_halves.scatter), (domain_halves.gather, wait_for))
    ]


def prepare(team: Team, request: Request) -> Prepared:
    """Domains may differ in size: the first ranks of each, as many as the smallest has, own a shard."""
    inside, engine = team.inside, _engine(team)[0]
    owners = min(map(len, team.topology.domains))
    scatter, gather = halves(inside, owners, request.dtype.itemsize)
    buffer = describe(team.shards.array)
    capacity = buffer.size // 2 // _BITS.itemsize
    ours = window(buffer, 0, capacity, _BITS)
    everyones = window(buffer, capacity, capacity, _BITS) if engine else ours
    shards = [inside.peers(half) for half in (ours, everyones)]
    scattered, gathered = (Operand(Peers(half.local, half.ranks[:owners])) for half in shards)

    piece = scatter.units * scatter.lanes
    steps: list[Enqueue] = []
    capturable = engine != "mpi"
    # One span is kept back for left-over elements.
    for part in request.segments((capacity // piece - 1) * piece * owners):
        extent = (1, part.count)
        steps.append(scatter.bind(Operand(Peers(part.source.pointer())), scattered, extent, part.op))
        if engine and team.between and inside.rank < owners:
            count = scatter.spans(*extent) * piece
            dtype, op = (np.dtype(np.float32), "sum") if part.op in ("sum", "avg") else (_BITS, part.op)
            across = Request(window(ours, 0, count, dtype), window(everyones, 0, count, dtype), op)
            steps.append(ENGINES[engine].prepare(team.between, across).launch)
        steps.append(
            gather.bind(gathered, Operand(Peers(part.target.pointer())), extent, part.op, contributors=team.size)
        )
    route = f"{len(team.topology.domains)} domains over {engine}" if engine else "one domain"
    return Prepared(in_sequence(steps), route, capturable)
