"""`ncclAllReduce`, through CuPy's bindings."""

import os
from functools import cache, partial
from typing import Any

from tilemark.kernels.allreduce.request import Prepared, Request
from tilemark.kernels.runtime.team import Team

_TYPE_NAMES = {"float32": "FLOAT32", "float16": "FLOAT16", "bfloat16": "BFLOAT16", "int32": "INT32"}


@cache
def _library() -> Any:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        load_nvidia_dynamic_lib("nccl")
    except DynamicLibNotFoundError:
        return None
    from cupy.cuda import nccl

    return nccl if nccl.available else None


def version() -> str | None:
    if _library() is None:
        return None
    number = _library().get_version()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def unavailable(team: Team) -> str | None:
    if not team.device.capability:
        return "needs a GPU"
    if _library() is None:
        return "needs libnccl, which is not installed"
    # With a host id of its own for each rank, NCCL takes them for separate nodes and talks over sockets.
    if team.topology.shares_cards and not {"NCCL_HOSTID", "NCCL_MULTI_RANK_GPU_ENABLE"} & os.environ.keys():
        return "refuses ranks that share a GPU"
    return None


def unmet(team: Team, request: Request) -> str | None:
    return unavailable(team)


def _connect(team: Team) -> Any:
    nccl = _library()
    identity = team.comm.bcast(nccl.get_unique_id() if team.rank == 0 else None)
    communicator = nccl.NcclCommunicator(team.size, identity, team.rank)
    team.on_close.callback(communicator.destroy)
    return communicator


def prepare(team: Team, request: Request) -> Prepared:
    nccl = _library()
    reduce = partial(
        team.resource("nccl", lambda: _connect(team)).allReduce,
        request.source.address,
        request.target.address,
        request.count,
        getattr(nccl, f"NCCL_{_TYPE_NAMES[request.dtype.name]}"),
        getattr(nccl, f"NCCL_{request.op.upper()}"),
    )
    route = "sockets, between ranks on one card" if team.topology.shares_cards and "NCCL_HOSTID" in os.environ else ""
    return Prepared(lambda stream: reduce(team.order.resolve(stream)), route)
