"""NVSHMEM's own reduction, on a stream."""

import os
from functools import partial

from tilemark.kernels.allreduce.request import Prepared, Request, in_sequence
from tilemark.kernels.runtime.team import Team

_TYPE_NAMES = {"float32": "float", "float16": "half", "bfloat16": "bfloat16", "int32": "int32"}


def unavailable(team: Team) -> str | None:
    if not team.device.capability:
        return "needs a GPU"
    if team.group is None:
        return "needs evenly spaced ranks that NVSHMEM can connect, by peer access or an RDMA network"
    return None


def unmet(team: Team, request: Request) -> str | None:
    if reason := unavailable(team):
        return reason
    if request.op == "avg":
        return "has no avg"
    if None in (team.world.find(request.source.address), team.world.find(request.target.address)):
        return "needs symmetric arrays"
    return None


def prepare(team: Team, request: Request) -> Prepared:
    from nvshmem import bindings

    # `nvshmem.core.reduce` would take the length from the whole allocation.
    function = getattr(bindings, f"{_TYPE_NAMES[request.dtype.name]}_{request.op}_reduce_on_stream")
    reduce = partial(function, team.group, request.target.address, request.source.address, request.count)
    if team.has_multicast:
        route = "its NVLS kernel"
    elif os.environ.get("NVSHMEM_DISABLE_NCCL", "0").lower() in ("0", "false", "no"):
        route = "NCCL if it can load that, else one block"
    else:
        route = "one block"
    return Prepared(lambda stream: reduce(team.order.resolve(stream)), route)


def prepare_same_bits(team: Team, request: Request) -> Prepared:
    """Each rank of NVSHMEM's reduction adds in an order of its own, so from three on all take the first one's sum."""
    from nvshmem import bindings

    reduce = prepare(team, request)
    if team.size <= 2 or request.op != "sum":
        return reduce
    function = getattr(bindings, f"{_TYPE_NAMES[request.dtype.name]}_broadcast_on_stream")
    broadcast = partial(function, team.group, request.target.address, request.target.address, request.count, 0)
    return Prepared(in_sequence([reduce.launch, lambda stream: broadcast(team.order.resolve(stream))]), reduce.route)
