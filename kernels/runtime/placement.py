"""Decide the back end, and which GPU each rank takes."""

import importlib.util
import os
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilemark.kernels.errors import CudaError, InvalidArgumentError, PeerAccessError
from tilemark.kernels.runtime.visible_gpus import visible_gpus

BACKENDS = ("auto", "gpu", "cpu")
_USE_CPU = "or pass --backend cpu to run in the interpreter"


@dataclass(frozen=True)
class Seat:
    """What one rank can see before CUDA starts. `node` is the lowest rank that shares its memory."""

    node: int
    host: str
    visible: tuple[str, ...]


def _gpu_is_installed() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*"))


def usable_gpus(backend: str) -> tuple[str, ...]:
    """Return this rank's GPUs, or none for the CPU back end. A GPU that is present but unusable is an error."""
    if backend not in BACKENDS:
        raise InvalidArgumentError(f"backend: expected one of {', '.join(BACKENDS)}, got {backend!r}")
    if backend == "cpu":
        return ()
    try:
        gpus, trouble = visible_gpus(), "CUDA shows no device; check CUDA_VISIBLE_DEVICES and the job's GPU request"
    except OSError as error:
        gpus, trouble = (), str(error)
    if not gpus:
        if backend == "gpu" or _gpu_is_installed():
            raise CudaError(f"no usable GPU: {trouble}. Mend that, {_USE_CPU}")
        return ()
    for module in ("cupy", "nvshmem", "cuda"):
        if importlib.util.find_spec(module) is None:
            raise CudaError(
                f"there is a GPU, but the {module} package is missing. "
                f"Install tilemark's cu13 extra (driver 580 or later) or cu12 extra, {_USE_CPU}"
            )
    if not any(shutil.which(compiler) for compiler in ([os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        raise CudaError("no C compiler, which Triton needs to launch kernels. Put gcc or clang on PATH, or set CC")
    return gpus


def assign_gpus(seats: Sequence[Seat]) -> tuple[str | None, ...]:
    """Give each rank, in order, the least used GPU that it sees; None on the CPU."""
    without = [rank for rank, seat in enumerate(seats) if not seat.visible]
    if len(without) == len(seats):
        return (None,) * len(seats)
    if without:
        raise CudaError(
            f"rank {without[0]} on {seats[without[0]].host} has no GPU and other ranks do. "
            f"Launch on GPU nodes only, {_USE_CPU}"
        )
    users: Counter[str] = Counter()
    chosen = []
    on_node: dict[int, dict[str, int]] = {}
    for rank, seat in enumerate(seats):
        gpu = min(seat.visible, key=users.__getitem__)
        users[gpu] += 1
        chosen.append(gpu)
        on_node.setdefault(seat.node, {}).setdefault(gpu, rank)
    for rank, seat in enumerate(seats):
        for gpu, owner in on_node[seat.node].items():
            if gpu not in seat.visible:
                raise PeerAccessError(
                    f"rank {rank} on {seat.host} cannot see {gpu}, the GPU of rank {owner}, so they cannot map each "
                    "other's memory. Every rank must see all of its node's GPUs: under Slurm ask for --gpus-per-node, "
                    "not --gpus-per-task or --gpu-bind, and do not set CUDA_VISIBLE_DEVICES per rank"
                )
    return tuple(chosen)
