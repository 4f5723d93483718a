"""Symmetric memory: the interface of a heap, and the CPU's, which is made of MPI shared windows."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Win

ALIGNMENT = 4096


@dataclass(frozen=True)
class Block:
    """One allocation: its address here, and where this rank sees it on each job rank that it can map."""

    address: int
    size_bytes: int
    mapped: Mapping[int, int]


class Heap(Protocol):
    """Every rank of the job calls `allocate`, `free`, `group` and `close` together."""

    def allocate(self, size_bytes: int) -> Block: ...

    def free(self, block: Block) -> None: ...

    def view(self, address: int, size_bytes: int) -> Any:
        """Return mapped memory as an array of bytes."""

    def available_bytes(self, free_bytes: int, sharers: int) -> int:
        """Return how much more this rank could allocate, given the free memory and how many ranks share it."""

    def group(self, members: Sequence[int]) -> int | None:
        """Return NVSHMEM's handle for a team of these job ranks, or None where it cannot have one."""

    def release_group(self, group: int) -> None: ...

    def multicast(self, group: int, address: int) -> int | None:
        """Return the address that stands for this one on all of a group's GPUs at once, if the hardware has one."""

    def close(self) -> None: ...


class SharedWindowHeap:
    """Ranks on one node map each other's memory."""

    def __init__(self, node: "Intracomm", job_rank: int) -> None:
        self._node, self._job_rank = node, job_rank
        self._job_ranks = node.allgather(job_rank)
        self._windows: dict[int, Win] = {}

    def allocate(self, size_bytes: int) -> Block:
        from mpi4py import MPI

        window = MPI.Win.Allocate_shared(size_bytes + ALIGNMENT, 1, comm=self._node)
        # Mappings start on a page in every process, so all ranks round a segment up to the same byte.
        mapped = {
            job_rank: -(-window.Shared_query(rank)[0].address // ALIGNMENT) * ALIGNMENT
            for rank, job_rank in enumerate(self._job_ranks)
        }
        self._windows[mapped[self._job_rank]] = window
        return Block(mapped[self._job_rank], size_bytes, mapped)

    def free(self, block: Block) -> None:
        self._windows.pop(block.address).Free()

    def view(self, address: int, size_bytes: int) -> Any:
        return np.ctypeslib.as_array((ctypes.c_uint8 * size_bytes).from_address(address))

    def available_bytes(self, free_bytes: int, sharers: int) -> int:
        shared_memory = os.statvfs("/dev/shm")
        return min(free_bytes, shared_memory.f_bavail * shared_memory.f_frsize) // sharers

    def group(self, members: Sequence[int]) -> int | None:
        return None

    def release_group(self, group: int) -> None:
        """There are no groups to release."""

    def multicast(self, group: int, address: int) -> int | None:
        return None

    def close(self) -> None:
        """Each window is freed with its block."""
