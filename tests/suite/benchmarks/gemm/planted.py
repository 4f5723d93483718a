"""`tilemark`, with variants that are each wrong in one way. Each adds copies around a right variant."""

from dataclasses import replace

import numpy as np

from tilemark.kernels.gemm.plan import Plan, Step
from tilemark.kernels.gemm.variants import VARIANTS
from tilemark.kernels.runtime.copying import bind_copy
from tilemark.suite.cli import main


def one_corrupt_element(out, spare, size):
    return [], [(out, out + (size - 1), 1)]


def one_unwritten_element(out, spare, size):
    return [(out + 5, spare, 1)], [(spare, out + 5, 1)]


def stale(out, spare, size):
    """Each call returns the result of the call before."""
    return [], [(out, spare + size, size), (spare, out, size), (spare + size, spare, size)]


def plant(fault):
    tiled = VARIANTS["tiled"]

    def plan(problem, device, workspace):
        right, size = tiled.plan(problem, device, workspace), problem.out.size
        spare = workspace.array("planted", (2 * size,), np.uint16, zeroed=True).pointer()
        before, after = (
            [Step(launch := bind_copy(device, *copy), lambda _, same=launch: same) for copy in copies]
            for copies in fault(problem.out.pointer(np.uint16), spare, size)
        )
        return Plan(fault.__name__, (*before, *right.steps, *after))

    VARIANTS[fault.__name__] = replace(tiled, plan=plan)


if __name__ == "__main__":
    for fault in (one_corrupt_element, one_unwritten_element, stale):
        plant(fault)
    main()
