"""Bootstrap: from an MPI communicator to a device, a symmetric heap and a confirmed topology."""

import os
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from tilemark.kernels.errors import CudaError, InvalidArgumentError, PeerAccessError
from tilemark.kernels.runtime.agreement import together
from tilemark.kernels.runtime.device import CPU, Device
from tilemark.kernels.runtime.heap import Block, Heap, SharedWindowHeap
from tilemark.kernels.runtime.mps import share_cards
from tilemark.kernels.runtime.placement import Seat, assign_gpus, usable_gpus
from tilemark.kernels.runtime.topology import Card, Place, Topology
from tilemark.kernels.runtime.visible_gpus import ask_driver

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


@dataclass
class World:
    """What all the teams of one job share. Its methods, `find` apart, are collective over the job."""

    comm: "Intracomm"
    node: "Intracomm"
    device: Device
    heap: Heap
    topology: Topology
    blocks: list[Block] = field(default_factory=list)
    # Counts allocations and frees, so that anything remembered about an address can expire.
    changes: int = 0

    def allocate(self, size_bytes: int) -> Block:
        """Allocate the most that any rank asks for: a symmetric heap has one layout."""
        size_bytes = max(1, *self.comm.allgather(size_bytes))
        # NVSHMEM ends the process when it runs out, and a shared window fails only when it is touched.
        available = self.available_bytes()
        if size_bytes > available:
            raise InvalidArgumentError(f"cannot allocate {size_bytes} bytes on each rank: {available} are free")
        self.changes += 1
        self.blocks.append(self.heap.allocate(size_bytes))
        return self.blocks[-1]

    def available_bytes(self, *, alone: bool = False) -> int:
        """Return how much every rank can still allocate; or, `alone`, how much ordinary memory one rank a GPU can."""
        mine = self.device.free_bytes()
        if not alone:
            mine = self.heap.available_bytes(mine, len(self.topology.sharers(self.comm.rank)))
        return int(min(self.comm.allgather(mine)))

    def free(self, block: Block) -> None:
        self.device.synchronize()
        # A peer's kernel may still be reading this rank's copy.
        self.comm.Barrier()
        self.changes += 1
        self.blocks.remove(block)
        self.heap.free(block)

    def find(self, address: int) -> Block | None:
        return next((block for block in self.blocks if 0 <= address - block.address < block.size_bytes), None)

    def close(self) -> None:
        for block in self.blocks[::-1]:
            self.free(block)
        self.heap.close()
        self.node.Free()
        self.comm.Free()


def _ranges(numbers: Iterable[int]) -> str:
    """Write 0, 1, 2, 5 as "0-2,5"."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(sorted(numbers)), lambda x: x[1] - x[0])]
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _open_gpu(gpu: str) -> tuple[Device, Card]:
    try:
        visible = ask_driver()
        from tilemark.kernels.runtime.gpu import open_gpu
        from tilemark.kernels.runtime.probe import describe_card
    except (ImportError, OSError) as error:
        raise CudaError(f"{gpu} cannot be used: {error}") from error
    if gpu not in visible:
        raise CudaError(f"{gpu} is not among the GPUs that the running MPS daemon serves")
    device = open_gpu(visible.index(gpu))
    if device.capability < 80:
        raise CudaError(f"{device.name} is sm_{device.capability}, and tilemark needs sm_80 or later")
    device.xp.cuda.Device(device.index).use()
    return device, describe_card(device.index, visible)


def _with_fabric(message: str, place: Place) -> str:
    return f"{message}. Fabric state of {place.card.uuid}: {place.card.fabric}" if place.card else message


def _open_nvshmem(comm: "Intracomm", predicted: Topology) -> Heap:
    try:
        from tilemark.kernels.runtime.nvshmem_heap import NvshmemHeap

        heap = NvshmemHeap(comm, predicted)
    except (ImportError, RuntimeError) as error:
        raise CudaError(_with_fabric(str(error), predicted.places[comm.rank])) from error
    with together(comm):
        if heap.takes_turns:
            raise CudaError(
                "ranks share a GPU but are not running side by side under MPS. Create the team before anything starts "
                "CUDA, and keep each card's CUDA_MPS_ACTIVE_THREAD_PERCENTAGE values at 100 or less in sum"
            )
    return heap


def _confirm_reach(world: World) -> Topology:
    """Write to every mapped peer, and keep only what arrived."""
    comm, device = world.comm, world.device
    block = world.allocate(comm.size)
    inbox = world.heap.view(block.address, comm.size)
    inbox.fill(0)
    device.synchronize()
    comm.Barrier()
    for address in block.mapped.values():
        world.heap.view(address + comm.rank, 1).fill(1)
    device.synchronize()
    comm.Barrier()
    writers = np.flatnonzero(device.to_host(inbox)).tolist()
    mapped, arrived = zip(*comm.allgather((frozenset(block.mapped), frozenset(writers))), strict=True)
    world.free(block)
    for rank, targets in enumerate(mapped):
        for target in targets:
            if rank not in arrived[target]:
                message = f"rank {rank} maps the memory of rank {target}, but a write to it did not arrive"
                raise PeerAccessError(_with_fabric(message, world.topology.places[rank]))
    return replace(world.topology, reach=mapped)


def open_world(comm: "Intracomm", backend: str, ranks_per_domain: int | None) -> World:
    """Collective. Errors that can be foreseen are raised on every rank."""
    from mpi4py import MPI

    comm = comm.Dup()
    node = MPI.Intracomm(comm.Split_type(MPI.COMM_TYPE_SHARED))
    leader, host = node.bcast(comm.rank), socket.gethostname()
    with together(comm):
        visible = usable_gpus(backend)
    gpu = assign_gpus(comm.allgather(Seat(leader, host, visible)))[comm.rank]
    device: Device = CPU
    card = None
    if gpu is not None:
        share_cards(comm, node, node.allgather(gpu))
        with together(comm):
            device, card = _open_gpu(gpu)
    place = Place(host, leader, _ranges(os.sched_getaffinity(0)), card, device.sm_count)
    predicted = Topology.predicted(comm.allgather(place), ranks_per_domain)
    heap = SharedWindowHeap(node, comm.rank) if gpu is None else _open_nvshmem(comm, predicted)
    world = World(comm, node, device, heap, predicted)
    world.topology = _confirm_reach(world)
    return world
