"""`MPI_Allreduce`. It runs on the host's schedule, so it cannot be captured in a graph."""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from tilemark.kernels.allreduce.request import Prepared, Request
from tilemark.kernels.runtime.arrays import Array
from tilemark.kernels.runtime.team import Team

# Counts are 32-bit before MPI 4.
_MOST_ELEMENTS = 2**28


@cache
def is_cuda_aware() -> bool:
    from mpi4py import MPI

    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return query is not None and query() == 1


def unavailable(team: Team) -> str | None:
    return None


def unmet(team: Team, request: Request) -> str | None:
    return None


def _reduce(team: Team, op: str, source: Any, target: Any) -> None:
    from mpi4py import MPI

    operation = {"min": MPI.MIN, "max": MPI.MAX}.get(op, MPI.SUM)
    # MPI has no 16-bit float type.
    wide = target if target.itemsize == 4 else source.astype(np.float32)
    team.comm.Allreduce(MPI.IN_PLACE if source is target or wide is not target else source, wide, operation)
    if op == "avg":
        wide /= team.size
    if wide is not target:
        target[:] = wide


def _bounce_buffer(team: Team, size_bytes: int) -> Any:
    """Pinned host memory from CuPy's pool."""
    return np.frombuffer(team.device.xp.cuda.alloc_pinned_memory(size_bytes), np.uint8, size_bytes)


def prepare(team: Team, request: Request) -> Prepared:
    def view(array: Array) -> Any:
        return team.world.heap.view(array.address, array.size * array.dtype.itemsize).view(array.dtype)

    on_gpu = bool(team.device.capability)
    through_host = on_gpu and not (is_cuda_aware() and request.dtype.itemsize == 4 and request.op != "avg")
    parts = list(request.segments(_MOST_ELEMENTS))
    sources = [view(part.source) for part in parts]
    targets = sources if request.in_place else [view(part.target) for part in parts]
    bounce = _bounce_buffer(team, parts[0].size_bytes).view(request.dtype) if through_host else None

    def launch(stream: int | None) -> None:
        runtime = team.device.xp.cuda.runtime if on_gpu else None
        handle = team.order.resolve(stream)
        for source, target in zip(sources, targets, strict=True):
            if runtime is None or bounce is None:
                if runtime is not None:
                    runtime.streamSynchronize(handle)
                _reduce(team, request.op, source, target)
                continue
            host = bounce[: source.size]
            runtime.memcpyAsync(host.ctypes.data, source.data.ptr, host.nbytes, runtime.memcpyDeviceToHost, handle)
            runtime.streamSynchronize(handle)
            _reduce(team, request.op, host, host)
            runtime.memcpyAsync(target.data.ptr, host.ctypes.data, host.nbytes, runtime.memcpyHostToDevice, handle)
            runtime.streamSynchronize(handle)

    route = "through pinned host memory" if through_host else "CUDA-aware" if on_gpu else "host memory"
    return Prepared(launch, route + ", widened to fp32" * (request.dtype.itemsize == 2), capturable=False)
