"""Describe the machine and software of a job, for the first line of its results and for `tilemark topo`."""

import os
import platform
import sys
from dataclasses import asdict
from importlib import metadata
from typing import Any

from tilemark.kernels.allreduce.baselines import nccl
from tilemark.kernels.runtime.nvml import driver_version
from tilemark.kernels.runtime.topology import Level, Place, Topology
from tilemark.suite.job import Job

# The environment holds tokens, so only settings known to affect a measurement are kept.
_PREFIXES = ("NCCL_", "NVSHMEM_", "CUDA_MPS_ACTIVE_", "CUBLAS", "TORCH_SYMM_MEM_", "MPIR_CVAR_", "UCX_", "FI_")
_NAMES = {
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_DEVICE_ORDER",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_VISIBLE_DEVICES",
    "OMPI_MCA_btl",
    "OMPI_MCA_coll",
    "OMPI_MCA_pml",
    "OMP_NUM_THREADS",
    "SLURM_CPU_BIND_TYPE",
    "SLURM_JOB_ID",
    "SLURM_JOB_NODELIST",
    "SLURM_JOB_PARTITION",
}
_SECRET_WORDS = ("TOKEN", "SECRET", "PASSWORD", "KEY", "AUTH", "CREDENTIAL")


def environment() -> dict[str, str]:
    kept = (name for name in os.environ if name in _NAMES or name.startswith(_PREFIXES))
    return {name: os.environ[name] for name in sorted(kept) if not any(word in name.upper() for word in _SECRET_WORDS)}


def versions(job: Job) -> dict[str, str]:
    from mpi4py import MPI

    found: dict[str, str | None] = {
        "python": platform.python_version(),
        "mpi": " ".join(MPI.Get_library_version().strip("\0").splitlines()[0].split(",")[0].split()),
    }
    for package in ("triton", "numpy", "mpi4py", "torch", "nvmath-python"):
        found[package] = next((known.version for known in metadata.distributions(name=package)), None)
    if job.device.capability:
        from tilemark.kernels.runtime.nvshmem_heap import NvshmemHeap

        cuda = job.device.xp.cuda.runtime.driverGetVersion()
        found |= {
            "cupy": sys.modules["cupy"].__version__,
            "cuda_driver": f"{cuda // 1000}.{cuda % 1000 // 10}",
            "driver": driver_version(),
            "nvshmem": NvshmemHeap.version(),
            "nccl": nccl.version(),
        }
    return {name: version for name, version in found.items() if version}


def _device(rank: int, place: Place, job: Job) -> dict[str, Any]:
    described = {"rank": rank, "host": place.host, "name": job.device.name, "cpus": place.cpus}
    if place.card is None:
        return described
    facts = ("name", "uuid", "pci", "memory_bytes", "max_sm_clock_mhz", "power_limit_w")
    return described | {name: getattr(place.card, name) for name in facts} | {"sm_count": place.sm_count}


def devices(job: Job) -> list[dict[str, Any]]:
    """Collective."""
    own = _device(job.team.rank, job.team.topology.places[job.team.rank], job)
    return job.team.comm.allgather(own | ({"l2_bytes": job.device.l2_bytes} if job.device.capability else {}))


def _level(level: Level) -> dict[str, Any]:
    return {"ranks": level.ranks, "links": sorted(level.links)}


def topology_record(topology: Topology, multicast: bool) -> dict[str, Any]:
    cards = {place.card.uuid: place.card for place in topology.places if place.card}
    return {
        "domains": [{"members": list(domain), **_level(topology.inside(domain[0]))} for domain in topology.domains],
        "between": _level(topology.between),
        "forced_ranks_per_domain": topology.ranks_per_domain,
        "shared_gpu": topology.shares_cards,
        "multicast": multicast,
        "peer_access": [sorted(reach) for reach in topology.reach],
        "fabric": {gpu: asdict(card.fabric) for gpu, card in cards.items()},
    }


def describe_machine(job: Job) -> dict[str, Any]:
    """Collective."""
    return {
        "ranks": job.team.size,
        "timing": job.timing,
        "versions": versions(job),
        "devices": devices(job),
        "topology": topology_record(job.team.topology, job.team.has_multicast),
        "environment": environment(),
    }
