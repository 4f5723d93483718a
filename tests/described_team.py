"""A team that exists only on paper, for compiling its kernels."""

from dataclasses import dataclass

import numpy as np
import triton.language as tl

from tilemark.kernels.allreduce.request import Request
from tilemark.kernels.runtime.arrays import Array
from tilemark.kernels.runtime.bridge import Pointer
from tilemark.kernels.runtime.device import CompileOnly
from tilemark.kernels.runtime.peer_buffer import Peers
from tilemark.kernels.runtime.topology import Card, Place, Topology
from tilemark.kernels.runtime.workspace import DeviceTeam, channel_count


@dataclass
class DescribedTeam:
    device: CompileOnly
    size: int
    rank: int = 0
    sm_count: int = 132
    shares_card: bool = False
    has_multicast: bool = False

    @property
    def topology(self):
        cards = [Card(f"GPU-{0 if self.shares_card else rank}", "H100", "") for rank in range(self.size)]
        return Topology.predicted([Place("host", 0, "0", card, self.sm_count) for card in cards])

    @property
    def channels(self):
        return channel_count(self.sm_count)

    def _everywhere(self, local, multicast):
        return Peers(local, (local,) * self.size, (local,) * multicast)

    def peers(self, array, *, multicast=False):
        return self._everywhere(array.pointer(), multicast)

    def device_team(self, *, multicast=False):
        workspace = self._everywhere(Pointer(4096, tl.int8), multicast)
        return DeviceTeam(self.rank, workspace, self.channels, Pointer(4096, tl.int32), 1000)


def request(count, dtype, op="sum"):
    source, target = (Array(address, (count,), (1,), np.dtype(dtype), 0) for address in (2**40, 2**41))
    return Request(source, target, op)
