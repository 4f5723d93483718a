"""Two-shot push in three launches: a barrier, a block for each span, and a barrier. Both arrays are symmetric.

No block of the middle launch waits for a peer, so there may be any number of them. The GPU hands them out in the order
of their addresses as SMs come free, which keeps memory busier than a fixed share for each block does.
"""

import triton

from tilemark.kernels.allreduce.algorithms.two_shot_push import reduce_share
from tilemark.kernels.allreduce.primitives.barrier import barrier, next_epoch
from tilemark.kernels.allreduce.primitives.call import Call, sweep
from tilemark.kernels.runtime.overlap import follow_previous_kernel


@triton.jit
def gate(call: Call) -> None:
    follow_previous_kernel()
    barrier(call, next_epoch(call))


@triton.jit
def run(call: Call) -> None:
    follow_previous_kernel()
    sweep(reduce_share, call, 0, len(call.team.workspace.ranks))
