"""`tilemark`, with variants that are each wrong in one way."""

from dataclasses import replace

import numpy as np

from tilemark.kernels.gemm.plan import Plan, Step
from tilemark.kernels.gemm.variants import VARIANTS
from tilemark.kernels.runtime.arrays import pointer
from tilemark.kernels.runtime.copying import bind_copy
from tilemark.suite.cli import main


def copy(device, source, target, count=1):
    return bind_copy(device, source, target, count)


def one_corrupt_element(right, out, size, device):
    return [right, copy(device, out, out + (size - 1))]


def one_unwritten_element(right, out, size, device):
    kept = device.xp.zeros(1, np.uint16)
    return [copy(device, out + 5, pointer(kept)), right, copy(device, pointer(kept), out + 5), lambda _: kept]


def stale(right, out, size, device):
    """Each call returns the result of the call before."""
    before, now = (device.xp.zeros(size, np.uint16) for _ in range(2))
    moves = [(out, pointer(now)), (pointer(before), out), (pointer(now), pointer(before))]
    steps = [right, *(copy(device, *move, size) for move in moves), lambda _: (before, now)]
    for step in steps:
        step(None)
    return steps


def plant(fault):
    tiled = VARIANTS["tiled"]

    def plan(problem, device, workspace):
        launches = fault(
            tiled.plan(problem, device, workspace), problem.out.pointer(np.uint16), problem.out.size, device
        )
        return Plan(fault.__name__, tuple(Step(launch, lambda _, launch=launch: launch) for launch in launches))

    VARIANTS[fault.__name__] = replace(tiled, plan=plan)


if __name__ == "__main__":
    for fault in (one_corrupt_element, one_unwritten_element, stale):
        plant(fault)
    main()
