"""A team: ranks that allocate symmetric memory and run collectives together."""

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from tilemark.kernels.errors import InvalidArgumentError, NotInitializedError, PeerAccessError
from tilemark.kernels.runtime import workspace
from tilemark.kernels.runtime.arrays import Array, describe, pointer
from tilemark.kernels.runtime.bridge import Pointer
from tilemark.kernels.runtime.peer_buffer import PeerBuffer, Peers
from tilemark.kernels.runtime.streams import StreamOrder
from tilemark.kernels.runtime.world import World, open_world

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


ENGINES = ("auto", "nccl", "nvshmem", "mpi")
_LONGEST_TIMEOUT_S = 86_400
# For the interpreter, and for a GPU.
_STAGING_BYTES = (2**19, 2**26)


class Team:
    """The ranks of an MPI communicator, by default all of them. Use it as a context manager, or `close` it.

    Creating it, `allocate`, `free`, `split` and `close` are collective over the whole job, even on a sub-team, because
    the job has one symmetric heap. Any thread may read a team's attributes; collectives are issued by one at a time.
    """

    def __init__(
        self,
        comm: "Intracomm | None" = None,
        *,
        backend: str = "auto",
        timeout_s: float = 120,
        ranks_per_domain: int | None = None,
        engine: str = "auto",
    ) -> None:
        from mpi4py import MPI

        if not 0 < timeout_s <= _LONGEST_TIMEOUT_S:
            raise InvalidArgumentError(
                f"timeout: expected more than 0 and up to {_LONGEST_TIMEOUT_S} s, got {timeout_s}"
            )
        if engine not in ENGINES:
            raise InvalidArgumentError(f"engine: expected one of {', '.join(ENGINES)}, got {engine!r}")
        self.timeout_s, self.engine = timeout_s, engine
        world = open_world(MPI.COMM_WORLD if comm is None else comm, backend, ranks_per_domain)
        self._join(world, world.comm.Dup(), "world", world.close)
        self._equip()

    def _join(self, world: World, comm: "Intracomm", name: str, last: Callable[[], None]) -> None:
        self.world, self.comm, self.name = world, comm, name
        self.rank, self.size, self.device = comm.rank, comm.size, world.device
        self.members: tuple[int, ...] = tuple(comm.allgather(world.comm.rank))
        self.topology = world.topology.among(self.members)
        self.sm_count = min(place.sm_count for place in self.topology.places)
        self.channels = workspace.channel_count(self.sm_count)
        self.order = StreamOrder(self.device)
        self.group = world.heap.group(self.members)
        self._gpu: int | None = getattr(self.device, "index", None)
        self.closed = False
        self.inside: Team = self
        self.between: Team | None = None
        self._status = workspace.new_status(self.device)
        self._children: dict[str, Team] = {}
        self._buffers: list[PeerBuffer] = []
        self._resources: dict[Hashable, Any] = {}
        self._lock = threading.RLock()
        self.on_close = ExitStack()
        for step in (last, comm.Free, self.order.close, self._free_buffers):
            self.on_close.callback(step)
        if self.group is not None:
            self.on_close.callback(world.heap.release_group, self.group)

    def _equip(self, levels: bool = True) -> None:
        """Allocate what collectives need, so that a call never allocates and can always be captured."""
        from tilemark.kernels.allreduce.calls import Calls

        channels = self.channels if self.topology.why_not_flat is None else 0
        self.workspace = self.allocate((channels, workspace.CHANNEL_BYTES.value), np.uint8)
        workspace.clear(self.workspace.array)
        self.staging = self.allocate(_STAGING_BYTES[bool(self.device.capability)], np.uint8)
        self.shards = self.allocate(self.staging.shape[0] // 2, np.uint8)
        self.device.synchronize()
        self.world.comm.Barrier()
        if levels and len(self.world.topology.domains) > 1:
            domain = self.topology.domain_of(self.rank)
            self.inside = self._sub_team("inside", domain[0])
            self.inside._equip(levels=False)
            self.between = self._sub_team("between", domain.index(self.rank), key=domain[0])
        self.calls = Calls(self)

    def _sub_team(self, name: str, color: int, key: int = 0) -> "Team":
        child, comm = object.__new__(Team), cast("Intracomm", self.comm.Split(color, key))
        child.timeout_s, child.engine = self.timeout_s, self.engine
        child._join(self.world, comm, f"{self.name}.{name}", lambda: None)
        self.on_close.callback(child._release)
        return child

    def split(self, name: str, color: int) -> "Team":
        """Return the sub-team of the ranks that give this `color`. It is `team[name]` until either is closed."""
        self.check()
        if name in self._children and not self._children[name].closed:
            raise InvalidArgumentError(f"name: team {self.name!r} already has a sub-team {name!r}")
        if not 0 <= color < 2**31:
            raise InvalidArgumentError(f"color: expected an integer from 0, got {color}")
        child = self._sub_team(name, color)
        child._equip()
        self._children[name] = child
        return child

    def __getitem__(self, name: str) -> "Team":
        if name not in self._children:
            raise InvalidArgumentError(f"name: team {self.name!r} has no sub-team {name!r}")
        return self._children[name]

    @property
    def stream(self) -> Any:
        """The CuPy stream on which this team's non-blocking collectives run; None on the CPU."""
        return self.order.stream

    @property
    def event(self) -> Any:
        """A CuPy event, recorded after each non-blocking collective, for other streams to wait on; None on the CPU."""
        return self.order.event

    def allocate(self, shape: int | Sequence[int], dtype: Any) -> PeerBuffer:
        """Return uninitialised symmetric memory."""
        self.check()
        shape, dtype = tuple(map(int, np.atleast_1d(shape))), np.dtype(dtype)
        if min(shape, default=0) < 0:
            raise InvalidArgumentError(f"shape: expected no negative extent, got {shape}")
        block = self.world.allocate(math.prod(shape) * dtype.itemsize)
        self._buffers.append(PeerBuffer(self.world.heap, block, self.members, shape, dtype, self._free))
        return self._buffers[-1]

    def _free(self, buffer: PeerBuffer) -> None:
        self._buffers.remove(buffer)
        self.world.free(buffer.block)

    def _free_buffers(self) -> None:
        for buffer in self._buffers[::-1]:
            buffer.free()

    def describe(self, array: Any, name: str, stream: int | None = None) -> Array:
        """Describe an array or peer buffer, which must be on this team's device."""
        described = describe(array.array if isinstance(array, PeerBuffer) else array, name, stream)
        if described.gpu != self._gpu:
            where = "in host memory" if described.gpu is None else f"on GPU {described.gpu}"
            raise InvalidArgumentError(f"{name}: expected an array on this rank's {self.device.name}, got one {where}")
        return described

    def peers(self, array: Any, *, multicast: bool = False) -> Peers:
        """Return a symmetric array's first element on every rank, as a kernel argument."""
        self.check()
        described = self.describe(array, "array")
        if (block := self.world.find(described.address)) is None:
            raise InvalidArgumentError("array: expected memory from Team.allocate, got an ordinary array")
        if reason := self.topology.why_not_flat:
            raise PeerAccessError(f"a kernel over team {self.name!r} {reason}")
        local = described.pointer()
        ranks = tuple(Pointer(block.mapped[rank] + local.address - block.address, local.dtype) for rank in self.members)
        if not multicast:
            return Peers(local, ranks)
        if self.group is None or (address := self.world.heap.multicast(self.group, local.address)) is None:
            raise PeerAccessError(f"team {self.name!r} has no multicast mapping, which needs separate GPUs on NVSwitch")
        return Peers(local, ranks, (Pointer(address, local.dtype),))

    @property
    def has_multicast(self) -> bool:
        if self.group is None or self.topology.why_not_flat:
            return False
        return self.world.heap.multicast(self.group, self.world.blocks[0].address) is not None

    def device_team(self, *, multicast: bool = False) -> workspace.DeviceTeam:
        """Return this team as a kernel argument."""
        peers = self.peers(self.workspace.array.view(np.int8), multicast=multicast)
        timeout_ms = math.ceil(1000 * self.timeout_s)
        return workspace.DeviceTeam(self.rank, peers, self.channels, pointer(self._status), timeout_ms)

    def resource[T](self, key: Hashable, create: Callable[[], T]) -> T:
        """Return what `create` made the first time this key was asked for."""
        with self._lock:
            if key not in self._resources:
                self._resources[key] = create()
            return cast(T, self._resources[key])

    def allreduce(
        self, array: Any, op: str = "sum", *, out: Any = None, variant: str = "auto", stream: Any = None
    ) -> Any:
        """Reduce an array over all ranks, in place unless `out` is given, and return the result's array.

        It is enqueued on `stream`, by default the caller's current one, and can be captured in a graph.
        """
        self.calls.allreduce(array, out, op, variant, stream)
        return array if out is None else out

    def check(self) -> None:
        """Raise if the team is closed or a finished kernel gave up waiting. It does not wait for the GPU."""
        if self.closed:
            raise NotInitializedError(f"team {self.name!r} has been closed")
        if self._status[0]:
            workspace.raise_failure(self._status, self.name, self.timeout_s)
        if self.inside is not self:
            self.inside.check()

    def synchronize(self) -> None:
        """Wait for this rank's GPU, then `check`."""
        self.device.synchronize()
        self.check()

    def _release(self) -> None:
        if not self.closed:
            self.closed = True
            self.on_close.close()
            self._resources.clear()

    def close(self) -> None:
        """Free the team's buffers, sub-teams, stream and communicators. After a timeout it raises that instead."""
        if not self.closed:
            self.synchronize()
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        # Other ranks may not have failed, and would never join a collective close.
        if error is None:
            self.close()
