"""The table of allreduce baselines."""

from collections.abc import Callable
from dataclasses import dataclass

from tilemark.kernels.allreduce.baselines import mpi, nccl, nvshmem, torch_symmetric
from tilemark.kernels.allreduce.request import Prepared, Request
from tilemark.kernels.runtime.team import Team


@dataclass(frozen=True)
class Baseline:
    summary: str
    unmet: Callable[[Team, Request], str | None]
    prepare: Callable[[Team, Request], Prepared]


BASELINES = {
    "mpi": Baseline("MPI_Allreduce", mpi.unmet, mpi.prepare),
    "nvshmem": Baseline("NVSHMEM's reduce on a stream", nvshmem.unmet, nvshmem.prepare),
    "nccl": Baseline("ncclAllReduce", nccl.unmet, nccl.prepare),
    "torch_one_shot": Baseline(
        "torch's symm_mem.one_shot_all_reduce_out", torch_symmetric.unmet_one_shot, torch_symmetric.prepare_one_shot
    ),
    "torch_two_shot": Baseline(
        "torch's symm_mem.two_shot_all_reduce_", torch_symmetric.unmet_two_shot, torch_symmetric.prepare_two_shot
    ),
}
