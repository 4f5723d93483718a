"""`Team.allreduce`: check the arguments, route any array to a variant, and remember the result for the next call."""

from collections.abc import Callable, Hashable
from typing import Any

from tilemark.kernels.allreduce import auto, hierarchical
from tilemark.kernels.allreduce.launching import Shape
from tilemark.kernels.allreduce.request import Enqueue, Prepared, Request, check_reduction, in_sequence, window
from tilemark.kernels.allreduce.tuning import load_table
from tilemark.kernels.allreduce.variants import FLAT_VARIANTS
from tilemark.kernels.errors import InvalidArgumentError, PeerAccessError
from tilemark.kernels.runtime.arrays import Array, callers_stream, describe, identity
from tilemark.kernels.runtime.copying import bind_pack
from tilemark.kernels.runtime.peer_buffer import PeerBuffer
from tilemark.kernels.runtime.streams import stream_handle
from tilemark.kernels.runtime.team import Team

VARIANTS = {name: variant.summary for name, variant in FLAT_VARIANTS.items()} | {
    "hierarchical": hierarchical.SUMMARY,
    "auto": "the fastest of these for the size, ranks and topology",
}
_REMEMBERED_CALLS = 4096


def unmet(team: Team, variant: str) -> str | None:
    """Say why a variant cannot run on a team, or None if it can. Collective the first time."""
    if variant not in VARIANTS:
        raise InvalidArgumentError(f"variant: expected one of {', '.join(VARIANTS)}, got {variant!r}")
    return FLAT_VARIANTS[variant].unmet(team) if variant in FLAT_VARIANTS else hierarchical.unmet(team)


def _byte_range(array: Array) -> range:
    steps = [
        (extent - 1) * stride * array.dtype.itemsize for extent, stride in zip(array.shape, array.strides, strict=True)
    ]
    return range(
        array.address + sum(step for step in steps if step < 0),
        array.address + sum(step for step in steps if step > 0) + array.dtype.itemsize,
    )


def _check(source: Array, target: Array, op: str) -> None:
    check_reduction(source.dtype, op, "array")
    if (target.shape, target.dtype) != (source.shape, source.dtype):
        raise InvalidArgumentError(
            f"out: expected {source.dtype} of shape {source.shape}, got {target.dtype} of shape {target.shape}"
        )
    if not source.size:
        return
    if any(extent > 1 and stride == 0 for extent, stride in zip(target.shape, target.strides, strict=True)):
        raise InvalidArgumentError("out: expected distinct elements, got a broadcast array")
    read, written = _byte_range(source), _byte_range(target)
    if source != target and read.start < written.stop and written.start < read.stop:
        raise InvalidArgumentError("out: expected the input itself or memory apart from it, got an overlap")


class Calls:
    """A team's collective calls. What it remembers holds addresses only, and keeps no array alive."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self.table = load_table(team)
        self._remembered: dict[tuple[Any, ...], Prepared] = {}

    def forget(self) -> None:
        self._remembered.clear()

    def _is_symmetric(self, array: Array) -> bool:
        return array.contiguous and self._team.world.find(array.address) is not None

    def _resolve(
        self, request: Request, symmetric: bool, variant: str, shape: Shape | None
    ) -> tuple[str, Shape | None]:
        return auto.choose(self._team, self.table, request, symmetric) if variant == "auto" else (variant, shape)

    def _direct(self, request: Request, variant: str, shape: Shape | None) -> Prepared:
        if variant == "hierarchical":
            return hierarchical.prepare(self._team, request)
        return FLAT_VARIANTS[variant].prepare(self._team, request, shape)

    def _segment(
        self, whole: Request, first: int, count: int, variant: str, shape: Shape | None
    ) -> tuple[str, Prepared]:
        """Run part of an ordinary array, through the staging buffer on each side that the variant cannot use as is."""
        device, direct = self._team.device, whole.window(first, count)
        variant, shape = self._resolve(direct, False, variant, shape)
        needs = FLAT_VARIANTS[variant].algorithm if variant in FLAT_VARIANTS else None
        pack, unpack = (
            not (self._is_symmetric(array) if symmetric else array.contiguous)
            for array, symmetric in (
                (whole.source, needs and needs.symmetric_source),
                (whole.target, needs and needs.symmetric_target),
            )
        )
        staging = window(describe(self._team.staging.array), 0, count, whole.dtype)
        results = window(staging, self._capacity(whole), count)
        request = Request(staging if pack else direct.source, results if unpack else direct.target, whole.op)
        prepared = self._direct(request, variant, shape)
        steps: list[Enqueue] = [prepared.launch]
        if pack:
            steps.insert(0, bind_pack(device, whole.source, first, staging, packing=True))
        if unpack:
            steps.append(bind_pack(device, whole.target, first, results, packing=False))
        return variant, Prepared(
            in_sequence(steps), prepared.route + ", staged" * (pack or unpack), prepared.capturable
        )

    def _capacity(self, request: Request) -> int:
        return self._team.staging.shape[0] // 2 // request.dtype.itemsize

    def prepare(self, source: Array, target: Array, op: str, variant: str, shape: Shape | None = None) -> Prepared:
        """Set a call up. Ordinary arrays are always cut at the same places, so ranks may differ in their strides."""
        _check(source, target, op)
        if reason := unmet(self._team, variant):
            raise PeerAccessError(f"{variant} {reason}")
        request = Request(source, target, op)
        if not request.count:
            return Prepared(in_sequence([]))
        if self._is_symmetric(source) and self._is_symmetric(target):
            chosen, shape = self._resolve(request, True, variant, shape)
            parts = [(chosen, self._direct(request, chosen, shape))]
        else:
            most = self._capacity(request)
            firsts = range(0, request.count, most)
            parts = [
                self._segment(request, first, min(most, request.count - first), variant, shape) for first in firsts
            ]
        chosen, first = parts[0]
        route = first.route if chosen == variant else f"{chosen}: {first.route}"
        return Prepared(in_sequence([part.launch for _, part in parts]), route, first.capturable)

    def remembered(self, prepare: Callable[..., Prepared], *arguments: Hashable) -> Prepared:
        """Return `prepare(*arguments)`, which holds until symmetric memory is next allocated or freed."""
        key = (prepare, arguments, self._team.world.changes)
        if (prepared := self._remembered.get(key)) is None:
            prepared = self._remember(key, prepare(*arguments))
        return prepared

    def _remember(self, key: tuple[Any, ...], prepared: Prepared) -> Prepared:
        if len(self._remembered) >= _REMEMBERED_CALLS:
            self.forget()
        self._remembered[key] = prepared
        return prepared

    def allreduce(self, array: Any, out: Any, op: str, variant: str, stream: Any) -> None:
        team = self._team
        team.check()
        handle = callers_stream(array) if stream is None else stream_handle(stream)
        array = array.array if isinstance(array, PeerBuffer) else array
        out = out.array if isinstance(out, PeerBuffer) else out
        key = (identity(array, "array", handle), identity(out, "out", handle), op, variant, team.world.changes)
        if (prepared := self._remembered.get(key)) is None:
            source = team.describe(array, "array", handle)
            target = source if out is None else team.describe(out, "out", handle)
            prepared = self._remember(key, self.prepare(source, target, op, variant))
        prepared.launch(team.order.take(handle, stream))
        if not team.device.capability:
            team.check()
