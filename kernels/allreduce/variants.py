"""The table of our allreduce variants. A new algorithm is one module in `algorithms` and one line here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from tilemark.kernels.allreduce import shapes
from tilemark.kernels.allreduce.algorithms import (
    halving_doubling,
    low_latency,
    low_latency_two_shot,
    one_shot_pull,
    one_shot_push,
    ring,
    two_shot_gated,
    two_shot_pull,
    two_shot_push,
    two_shot_staged,
)
from tilemark.kernels.allreduce.launching import MOST_ELEMENTS, Algorithm, Geometry, Operand, Shape
from tilemark.kernels.allreduce.primitives.call import UNIT_BYTES
from tilemark.kernels.allreduce.request import Prepared, Request, in_sequence
from tilemark.kernels.runtime.arrays import Array
from tilemark.kernels.runtime.bridge import Launch
from tilemark.kernels.runtime.peer_buffer import Peers
from tilemark.kernels.runtime.team import Team
from tilemark.kernels.runtime.workspace import INBOX_HALF, MAILBOX_HALF, RELAY_HALF


@dataclass(frozen=True)
class Variant:
    """An algorithm over the whole team. `shape(ranks, sm_count, size_bytes)` gives its default launch shape."""

    summary: str
    algorithm: Algorithm
    shape: Callable[[int, int, int], Shape]
    multicast: bool = False

    def unmet(self, team: Team) -> str | None:
        if reason := team.topology.why_not_flat:
            return reason
        if self.multicast and not team.has_multicast:
            if not team.device.capability:
                return "needs NVLS multicast, which the CPU does not have"
            return "needs NVLS multicast: separate sm_90 or later GPUs on NVSwitch"
        return None

    def operand(self, team: Team, array: Array, symmetric: bool) -> Peers:
        return team.peers(array, multicast=self.multicast) if symmetric else Peers(array.pointer())

    @property
    def multicast_workspace(self) -> bool:
        """An algorithm that touches no peer's array multicasts into the workspace."""
        return self.multicast and not (self.algorithm.symmetric_source or self.algorithm.symmetric_target)

    def prepare(self, team: Team, request: Request, shape: Shape | None = None) -> Prepared:
        """Set up a request whose arrays are symmetric where the algorithm needs that."""
        shape = shape or self.shape(team.size, team.sm_count, request.size_bytes)
        geometry = Geometry(team, self.algorithm, shape, request.dtype.itemsize)
        if self.algorithm.start is not None or self.algorithm.gate is not None:
            parts = list(request.segments(MOST_ELEMENTS))
        else:
            parts = list(request.segments(geometry.most_blocks * geometry.span_units * geometry.lanes))
            if parts and geometry.spans(1, parts[-1].count) > geometry.most_blocks:
                # The left-over elements are one span too many.
                parts[-1:] = parts[-1].segments(parts[-1].count // geometry.lanes * geometry.lanes)

        def bind(geometry: Geometry, part: Request) -> Launch:
            return geometry.bind(
                Operand(self.operand(team, part.source, self.algorithm.symmetric_source)),
                Operand(self.operand(team, part.target, self.algorithm.symmetric_target)),
                (1, part.count),
                request.op,
                multicast_workspace=self.multicast_workspace,
            )

        launches = [bind(geometry, part) for part in parts]
        if self.algorithm.gate is not None:
            one_warp = Geometry(team, Algorithm(None, self.algorithm.gate, whole), Shape(1, 1, 1), geometry.itemsize)
            gate = bind(one_warp, request.window(0, 1))
            launches = [gate, *launches, gate]
        return Prepared(in_sequence(launches), str(shape))


def algorithm(module: ModuleType, pieces: Callable[[int], int], **needs: Any) -> Algorithm:
    return Algorithm(module.start, module.wait, pieces, **needs)


def whole(ranks: int) -> int:
    return 1


def shared_out(ranks: int) -> int:
    return ranks


def _core(ranks: int) -> int:
    return 1 << int(halving_doubling.levels(ranks))


def slots_in(region: Any, per_rank: int = 1) -> Callable[[int, int], int]:
    """Room for `per_rank` slots for each rank."""
    return lambda ranks, itemsize: int(region.value) // (per_rank * ranks * int(UNIT_BYTES.value))


def _fp32_slots(ranks: int, itemsize: int) -> int:
    return slots_in(RELAY_HALF, 4 // itemsize)(ranks, itemsize)


SYMMETRIC: dict[str, Any] = {"symmetric_source": True, "symmetric_target": True}

FOUR_FORMS = {
    "one_shot_push": Variant(
        "write the input to every inbox; reduce your own",
        algorithm(one_shot_push, whole, most_units=slots_in(INBOX_HALF)),
        shapes.one_shot,
    ),
    "one_shot_pull": Variant(
        "read every input; reduce it all",
        algorithm(one_shot_pull, whole, symmetric_source=True),
        shapes.one_shot,
    ),
    "two_shot_push": Variant(
        "reduce your share of every input; write it to all",
        algorithm(two_shot_push, shared_out, **SYMMETRIC),
        shapes.two_shot,
    ),
    "two_shot_pull": Variant(
        "reduce your share of every input; read the others' shares",
        algorithm(two_shot_pull, shared_out, **SYMMETRIC),
        shapes.two_shot,
    ),
}
TILE_VARIANTS = FOUR_FORMS | {
    f"nvls_{name}": replace(variant, summary=f"{name} through the NVSwitch", multicast=True)
    for name, variant in FOUR_FORMS.items()
}
FLAT_VARIANTS = TILE_VARIANTS | {
    "low_latency": Variant(
        "one-shot push with no barrier: the data is the signal",
        Algorithm(None, low_latency.run, whole, most_units=slots_in(MAILBOX_HALF)),
        shapes.low_latency,
    ),
    "low_latency_two_shot": Variant(
        "two-shot push with no barrier",
        Algorithm(None, low_latency_two_shot.run, shared_out, most_units=slots_in(MAILBOX_HALF, 2)),
        shapes.low_latency_two_shot,
    ),
    "two_shot_gated": Variant(
        "two-shot push between two barrier kernels, for large arrays",
        Algorithm(None, two_shot_gated.run, shared_out, gate=two_shot_gated.gate, **SYMMETRIC),
        shapes.gated,
    ),
    "two_shot_staged": Variant(
        "two-shot through a small relay, for ordinary arrays",
        algorithm(two_shot_staged, shared_out, most_units=slots_in(RELAY_HALF, 2)),
        shapes.relayed,
    ),
    "ring": Variant(
        "2(n-1) hops between neighbours",
        algorithm(ring, shared_out, most_units=_fp32_slots),
        shapes.stepwise,
    ),
    "halving_doubling": Variant(
        "2 log2(n) steps between partners",
        algorithm(halving_doubling, _core, most_units=_fp32_slots),
        shapes.stepwise,
    ),
}
