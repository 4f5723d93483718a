"""torch's symmetric-memory kernels. They work only on memory that torch allocated."""

import importlib.util
import os
import shutil
import tempfile
from dataclasses import dataclass
from functools import partial
from typing import Any

from tilemark.kernels.allreduce.request import Prepared, Request, window
from tilemark.kernels.runtime.arrays import describe
from tilemark.kernels.runtime.team import Team

# Room for a checker to see a write past the end.
_MARGIN_BYTES = 4096


def _unmet(team: Team, request: Request) -> str | None:
    if not team.device.capability:
        return "needs a GPU"
    if importlib.util.find_spec("torch") is None:
        return "needs torch, which is not installed"
    import torch

    if not torch.cuda.is_available():
        return "needs a CUDA build of torch"
    if reason := team.topology.why_not_flat:
        return reason
    if team.size == 1 or len({place.node for place in team.topology.places}) > 1:
        return "needs two or more ranks on one node"
    if request.op != "sum" or request.dtype.name == "float16":
        return "has sum only, in fp32 and bf16"
    if request.size_bytes % 4:
        return "needs a multiple of 4 bytes"
    if team.world.find(request.source.address) is None:
        return "needs symmetric arrays"
    return None


def unmet_one_shot(team: Team, request: Request) -> str | None:
    return _unmet(team, request) or ("cannot work in place" if request.in_place else None)


def unmet_two_shot(team: Team, request: Request) -> str | None:
    return _unmet(team, request)


@dataclass
class _Group:
    """A gloo group, which torch needs only to exchange handles, and one buffer that grows."""

    name: str
    memory: Any = None

    def buffer(self, size_bytes: int) -> Any:
        import torch
        import torch.distributed._symmetric_memory as symmetric

        if self.memory is None or self.memory.numel() < size_bytes + _MARGIN_BYTES:
            self.memory = None
            self.memory = symmetric.empty(size_bytes + _MARGIN_BYTES, dtype=torch.uint8, device="cuda")
            symmetric.rendezvous(self.memory, self.name)
        return self.memory


def _connect(team: Team) -> _Group:
    import torch
    import torch.distributed as distributed

    if team.topology.shares_cards:
        os.environ["TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES"] = "1"
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.cuda.set_device(team.device.xp.cuda.runtime.getDevice())
    directory = team.comm.bcast(tempfile.mkdtemp(prefix="tilemark-torch-") if team.rank == 0 else None)
    if team.rank == 0:
        team.on_close.callback(shutil.rmtree, directory, ignore_errors=True)
    team.on_close.callback(team.comm.Barrier)
    distributed.init_process_group("gloo", f"file://{directory}/store", rank=team.rank, world_size=team.size)
    team.on_close.callback(distributed.destroy_process_group)
    return _Group(distributed.group.WORLD.group_name)


def _prepare(team: Team, request: Request, two_shot: bool) -> Prepared:
    import torch

    group = team.resource("torch", lambda: _connect(team))
    dtype, memory = getattr(torch, request.dtype.name), group.buffer(request.size_bytes)
    source = memory[: request.size_bytes].view(dtype)
    own = window(describe(memory), 0, request.count, request.dtype)
    if two_shot:
        # Its out-of-place form overwrites the input too, and does more work.
        operands = Request(own, own, request.op)
        reduce = partial(torch.ops.symm_mem.two_shot_all_reduce_.default, source, "sum", group.name)
    else:
        operands = Request(own, request.target, request.op)
        target = torch.from_dlpack(team.world.heap.view(request.target.address, request.size_bytes)).view(dtype)
        reduce = partial(torch.ops.symm_mem.one_shot_all_reduce_out.default, source, "sum", group.name, target)
    index = source.get_device()

    def launch(stream: int | None) -> None:
        handle = team.order.resolve(stream)
        if torch._C._cuda_getCurrentRawStream(index) != handle:
            torch.cuda.set_stream(torch.cuda.ExternalStream(handle) if handle else torch.cuda.default_stream())
        reduce()

    return Prepared(launch, "in place" if two_shot else "", operands=operands)


prepare_one_shot = partial(_prepare, two_shot=False)
prepare_two_shot = partial(_prepare, two_shot=True)
