"""Mixed sizes and variants back to back, with ranks delayed at random, across both epoch wraps.

TILEMARK_SOAK_CALLS sets the number of calls on a GPU, where they run as graph replays and are checked on the device.
"""

import os
import random

import numpy as np
import triton
import triton.language as tl

from tilemark.kernels.allreduce.calls import VARIANTS, unmet
from tilemark.kernels.allreduce.request import DTYPES
from tilemark.kernels.runtime.arrays import pointer
from tilemark.kernels.runtime.bridge import capability, clock_ns
from tilemark.kernels.runtime.topology import MAX_PEERS


@triton.jit(do_not_specialize=["count", "call", "rank", "ranks", "checking"])
def fill_or_check(array, count, lap, call, rank, ranks, checking, tally, block: tl.constexpr):
    stamp = tl.load(lap) * 7919 + call
    index = tl.program_id(0) * block + tl.arange(0, block)
    base = (index + stamp) % 23 - 11
    if checking == 1:
        wrong = tl.load(array + index, index < count).to(tl.float32) != base * ranks + ranks * (ranks - 1) // 2
        wrong = tl.sum((wrong & (index < count)).to(tl.int32))
        tl.atomic_add(tally, wrong, wrong > 0)
        tl.atomic_add(tally + 1, 1, tl.program_id(0) == 0)
    else:
        tl.store(array + index, (base + rank).to(tl.float32), index < count)
        luck = ((stamp * 8 + rank).to(tl.uint32) * 0x61C88647) >> 16
        if (tl.program_id(0) == 0) & (luck % 32 == 0):
            until = clock_ns() + (luck.to(tl.int64) // 4) * (1 if capability() else 1000)
            while clock_ns() < until:
                pass


def set_epochs(team, epoch):
    team.synchronize()
    team.comm.Barrier()
    for level in {team, team.inside}:
        level.workspace.array[:, : 4 * MAX_PEERS].view(np.uint32)[...] = epoch
    team.synchronize()
    team.comm.Barrier()


def test_soak(team):
    device, xp, choose = team.device, team.device.xp, random.Random(0)
    on_gpu = bool(device.capability)
    largest, batch, batches = (2**19, 500, 4) if on_gpu else (2**14, 4, 2)
    laps = max(2, int(os.environ.get("TILEMARK_SOAK_CALLS", "20000")) // batch) if on_gpu else 4
    variants = [name for name in VARIANTS if unmet(team, name) is None]
    if len(team.topology.domains) > 1:
        largest //= 8
    lap, tally = xp.zeros(1, np.int32), xp.zeros(2, np.int32)
    ordinary = xp.empty((2, 4 * largest), np.uint8)

    def make_call(index, memory):
        count, dtype = int(largest ** choose.random()), DTYPES[choose.choice(["fp32", "bf16"])]
        source, target = (memory[half].view(dtype)[:count] for half in (0, choose.randrange(2)))
        # Each batch moves the epochs of the inner team, which only `hierarchical` uses.
        variant, block = choose.choice(variants) if index else "hierarchical", 1024 if on_gpu else 8192
        fill, check = (
            device.bind(
                fill_or_check,
                (triton.cdiv(count, block),),
                *(pointer(array), count, pointer(lap), index, team.rank, team.size, checking, pointer(tally), block),
            )
            for checking, array in enumerate((source, target))
        )
        return fill, lambda: team.allreduce(source, out=target, variant=variant), check

    def replayable(steps):
        def run():
            for step in steps:
                step()

        if not on_gpu or team.engine == "mpi":
            return run
        run()
        with xp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            run()
            graph = stream.end_capture()
        return lambda: graph.launch(xp.cuda.get_current_stream())

    with team.allocate((2, 4 * largest), np.uint8) as buffer:
        memories = [buffer.array, buffer.array, ordinary]
        runs = [
            replayable([step for index in range(batch) for step in make_call(index, choose.choice(memories))])
            for _ in range(batches)
        ]
        tally.fill(0)
        for index in range(laps):
            if index in (0, laps // 2):
                set_epochs(team, (2**32 if index else 2**31) - 3)
            lap.fill(index + 1)
            choose.choice(runs)()
        team.synchronize()
        own_epoch = device.to_host(team.inside.workspace.array[0, : 4 * MAX_PEERS]).view(np.int32)[team.inside.rank]
    assert device.to_host(tally).tolist() == [0, laps * batch]
    assert own_epoch > 0
