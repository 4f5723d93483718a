"""What the kernels' models of their own run time share. Times are microseconds on a Hopper GPU.

The models only rank launch shapes and variants. Their constants were fitted to timed sweeps of shapes and grids.
"""

from tilemark.kernels.gemm.problem import AnyProblem

# An SM's share, between an H100's and an H200's. Ranks that share a card share its memory too.
_BYTES_PER_US = 4.0e6 / 132


def overlapped(*times_us: float) -> float:
    """Work that goes on at once takes as long as its slowest part, and a little longer when parts are alike."""
    return float(sum(time**6 for time in times_us) ** (1 / 6))


def memory_us(problem: AnyProblem, sm_count: int) -> float:
    """The time to read the operands once and write the result."""
    arrays = problem.a.data, problem.a.scale, problem.b.data, problem.b.scale, problem.out
    return sum(array.size * array.dtype.itemsize for array in arrays) / (sm_count * _BYTES_PER_US)
