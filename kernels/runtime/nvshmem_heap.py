"""The GPU's symmetric heap. It uses nvshmem4py's bindings alone, because `nvshmem.core` imports torch."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib
from nvshmem import bindings

from tilemark.kernels.errors import CudaError
from tilemark.kernels.runtime.heap import ALIGNMENT, Block
from tilemark.kernels.runtime.topology import Topology

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_WORLD, _SHARED = int(bindings.Team_id.TEAM_WORLD), int(bindings.Team_id.TEAM_SHARED)
_GROWTH_BYTES = 512 * 2**20


def _has_network() -> bool:
    """Whether NVSHMEM has a transport between GPUs that cannot map each other. Its default one needs RDMA."""
    transport = os.environ.get("NVSHMEM_REMOTE_TRANSPORT")
    return transport.lower() != "none" if transport else any(Path("/sys/class/infiniband").glob("*"))


class NvshmemHeap:
    """One NVSHMEM job over all ranks, or one for each island of peers when there is no network for it."""

    def __init__(self, comm: "Intracomm", predicted: Topology) -> None:
        self._comm = comm
        island = next(island for island in predicted.islands if comm.rank in island)
        networked = len(predicted.islands) > 1 and all(comm.allgather(_has_network()))
        self._job_ranks = tuple(range(comm.size)) if networked else island
        self._islands = predicted.islands
        self._live_bytes = self._peak_bytes = 0
        if not networked:
            os.environ.setdefault("NVSHMEM_REMOTE_TRANSPORT", "none")
            # Otherwise a thread spins for device calls that we never make, on a core that the rank may be bound to.
            os.environ.setdefault("NVSHMEM_DISABLE_LOCAL_ONLY_PROXY", "1")
        if predicted.shares_cards:
            os.environ.update(NVSHMEM_DISABLE_NVLS="1", NVSHMEM_DISABLE_NCCL="1")
        if len({predicted.places[rank].node for rank in self._job_ranks}) == 1:
            os.environ.setdefault("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo")
        self._bootstrap()

    def _bootstrap(self) -> None:
        """Share the unique id through mpi4py: NVSHMEM's own MPI bootstrap fits one MPI only."""
        load_nvidia_dynamic_lib("nvshmem_host")
        if bindings.init_status() >= bindings.Init_status.STATUS_IS_INITIALIZED:
            raise CudaError("NVSHMEM is already in use in this process. Split the first team to make others")
        identity, attributes = bindings.uniqueid(), bindings.InitAttr()
        identity_bytes = identity._data.view(np.uint8)
        attributes._data.view(np.uint8)[:] = 0
        peers = self._comm.Split(self._job_ranks[0])
        try:
            if peers.rank == 0:
                bindings.get_uniqueid(identity.ptr)
            peers.Bcast(identity_bytes)
            bindings.set_attr_uniqueid_args(peers.rank, peers.size, identity.ptr, attributes.ptr)
            bindings.hostlib_init_attr(bindings.Flags.INIT_WITH_UNIQUEID, attributes.ptr)
        except bindings.NVSHMEMError as error:
            raise CudaError(f"NVSHMEM did not start ({error}); NVSHMEM_DEBUG=INFO tells more") from error
        finally:
            peers.Free()

    @property
    def takes_turns(self) -> bool:
        """Whether ranks share a card without MPS shares that let their kernels run side by side."""
        return bool(bindings.init_status() == bindings.Init_status.STATUS_LIMITED_MPG)

    @staticmethod
    def version() -> str:
        parts = [ctypes.c_int() for _ in range(3)]
        bindings.vendor_get_version_info(*map(ctypes.addressof, parts))
        return ".".join(str(part.value) for part in parts)

    def allocate(self, size_bytes: int) -> Block:
        address = bindings.align(ALIGNMENT, size_bytes)
        if not address:
            raise CudaError(f"NVSHMEM could not allocate {size_bytes} bytes")
        self._live_bytes += size_bytes
        self._peak_bytes = max(self._peak_bytes, self._live_bytes)
        mapped = {rank: bindings.ptr(address, element) for element, rank in enumerate(self._job_ranks)}
        return Block(address, size_bytes, {rank: peer for rank, peer in mapped.items() if peer})

    def free(self, block: Block) -> None:
        bindings.free(block.address)
        self._live_bytes -= block.size_bytes

    def view(self, address: int, size_bytes: int) -> Any:
        return device_bytes(address, size_bytes)

    def available_bytes(self, free_bytes: int, sharers: int) -> int:
        # The heap grows in whole steps and never gives memory back to the device, but reuses it.
        held = -(-self._peak_bytes // _GROWTH_BYTES) * _GROWTH_BYTES
        return free_bytes // sharers // _GROWTH_BYTES * _GROWTH_BYTES + held - self._live_bytes

    def group(self, members: Sequence[int]) -> int | None:
        """NVSHMEM splits teams by stride, one at a time, with every rank of its job taking part."""
        elements = {rank: element for element, rank in enumerate(self._job_ranks)}
        found = None
        handle: int | None
        for team in sorted(set(self._comm.allgather(tuple(members)))):
            if not elements.keys() >= set(team):
                continue
            if team == self._job_ranks:
                handle = _WORLD
            elif team in self._islands:
                handle = _SHARED if bindings.team_n_pes(_SHARED) == len(team) else None
            else:
                handle = self._split([elements[rank] for rank in team])
            if team == tuple(members):
                found = handle
        return found

    @staticmethod
    def _split(elements: list[int]) -> int | None:
        stride = elements[1] - elements[0] if len(elements) > 1 else 1
        if stride < 1 or elements != list(range(elements[0], elements[-1] + 1, stride)):
            return None
        handle = ctypes.c_int32()
        bindings.team_split_strided(_WORLD, elements[0], stride, len(elements), 0, 0, ctypes.addressof(handle))
        return handle.value if handle.value >= 0 else None

    def release_group(self, group: int) -> None:
        if group not in (_WORLD, _SHARED):
            bindings.team_destroy(group)

    def multicast(self, group: int, address: int) -> int | None:
        return bindings.mc_ptr(group, address) or None

    def close(self) -> None:
        bindings.hostlib_finalize()


def device_bytes(address: int, size_bytes: int) -> Any:
    """Wrap memory that the current GPU can address, a peer's included, as a CuPy array on this GPU."""
    memory = cupy.cuda.UnownedMemory(address, size_bytes, None, cupy.cuda.runtime.getDevice())
    return cupy.ndarray((size_bytes,), np.uint8, cupy.cuda.MemoryPointer(memory, 0))
