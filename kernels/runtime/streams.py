"""Keep a team's kernels in one order, whichever streams they are enqueued on. They share flags and inboxes."""

from dataclasses import dataclass
from typing import Any

from tilemark.kernels.errors import InvalidArgumentError
from tilemark.kernels.runtime.device import Device


def stream_handle(stream: Any) -> int | None:
    """Accept a CUDA stream as a handle or as any object with `__cuda_stream__`, such as CuPy's and torch's."""
    if stream is None or isinstance(stream, int):
        return stream
    if not hasattr(stream, "__cuda_stream__"):
        raise InvalidArgumentError(f"stream: expected a CUDA stream or its handle, got {type(stream).__name__}")
    return int(stream.__cuda_stream__()[1])


@dataclass(frozen=True)
class Pending:
    """A collective that was started on the team's stream. `event` is a CuPy event, or None on the CPU."""

    event: Any
    order: "StreamOrder"
    caller: int | None

    def wait(self, stream: Any = None) -> None:
        """Make later work on a stream, by default the starting one, wait for the result. The host does not wait."""
        self.order.wait(self.event, self.caller if stream is None else stream_handle(stream))


class StreamOrder:
    """Owns the team's stream and event, and remembers the stream of its last collective."""

    def __init__(self, device: Device) -> None:
        self._cuda: Any = device.xp.cuda if device.capability else None
        self.stream: Any = self._cuda and self._cuda.Stream(non_blocking=True)
        self.event: Any = self._cuda and self._cuda.Event(disable_timing=True)
        self._linking_event: Any = self._cuda and self._cuda.Event(disable_timing=True)
        self._last: int | None = None
        # A handle alone would not keep the stream from being destroyed.
        self._last_owner: Any = None

    def resolve(self, stream: int | None) -> int | None:
        return self._cuda.get_current_stream().ptr if self._cuda and stream is None else stream

    def _link(self, earlier: int, later: int) -> None:
        self._cuda.runtime.eventRecord(self._linking_event.ptr, earlier)
        self._cuda.runtime.streamWaitEvent(later, self._linking_event.ptr)

    def _capturing(self, stream: int) -> bool:
        # The default stream cannot be captured, and asking about it would spoil another stream's capture.
        return stream > 1 and bool(self._cuda.runtime.streamIsCapturing(stream))

    def take(self, stream: int | None, owner: Any = None) -> int | None:
        """Return the stream to launch on, after making it wait for the last collective if that ran elsewhere."""
        if self._cuda is None:
            return None
        if stream is None:
            owner = self._cuda.get_current_stream()
            stream = owner.ptr
        if stream != self._last:
            # A graph cannot depend on work outside it: its replays are ordered by whoever launches them.
            if self._last is not None and self._capturing(self._last) == self._capturing(stream):
                self._link(self._last, stream)
            self._last, self._last_owner = stream, owner
        return stream

    def fork(self, stream: int | None) -> int | None:
        """Return the team's stream, after making it wait for what the caller has enqueued."""
        if (caller := self.resolve(stream)) is None:
            return None
        self._link(caller, self.stream.ptr)
        return self.take(self.stream.ptr)

    def mark(self, caller: int | None) -> Pending:
        """Record the team's event, and one for the caller alone, behind the work on the team's stream."""
        if self._cuda is None:
            return Pending(None, self, None)
        own = self._cuda.Event(disable_timing=True)
        for event in (own, self.event):
            event.record(self.stream)
        return Pending(own, self, self.resolve(caller))

    def wait(self, event: Any, stream: int | None) -> None:
        if self._cuda is not None:
            self._cuda.runtime.streamWaitEvent(self.resolve(stream), event.ptr)

    def close(self) -> None:
        self.stream = self.event = self._linking_event = self._last_owner = None
