"""Bounce a signal between two ranks: the least time in which one can tell the other that its writes are done."""

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.barrier import barrier, next_epoch, signal, wait_for
from tilemark.kernels.allreduce.primitives.call import Call, View, in_channel
from tilemark.kernels.runtime.bridge import Launch, Pointer
from tilemark.kernels.runtime.team import Team
from tilemark.kernels.runtime.workspace import FLAGS, DeviceTeam


@triton.jit(do_not_specialize=["team", "first", "second", "trips"])
def _ping(team: DeviceTeam, first: tl.tensor, second: tl.tensor, trips: tl.tensor, heard: tl.tensor) -> None:
    nothing = View(team.workspace, 0, 0, 0)
    call = Call(team, 0, nothing, nothing, 0, 0, 0, 0, 0, 0, 1, tl.arange(0, 1), tl.arange(0, 1), (), False)
    epoch = next_epoch(call)
    if (team.rank == first) | (team.rank == second):
        partner = first + second - team.rank
        for trip in range(trips):
            if team.rank == first:
                signal(call, epoch + trip, partner)
            wait_for(call, epoch + trip, partner)
            if team.rank == second:
                signal(call, epoch + trip, partner)
        if team.rank == second:
            flags = in_channel(call, team.workspace.local, FLAGS, tl.int32)
            tl.store(heard, tl.minimum(tl.load(flags + first, volatile=True) - epoch + 1, trips))
    # Bystanders' counters must keep up.
    barrier(call, epoch + trips)


def bind_ping(team: Team, first: int, second: int, trips: int, heard: Pointer) -> Launch:
    """Every rank of the team launches this. `second` writes to `heard` how many signals reached it."""
    return team.device.bind(_ping, (1,), team.device_team(), first, second, trips, heard, num_warps=1)
