"""The benchmark of a tensor-parallel layer: a scaled GEMM on each rank, and the allreduce of their outputs."""

from tilemark.suite.benchmarks.gemm_allreduce.axes import Axes
from tilemark.suite.benchmarks.gemm_allreduce.contest import problems

__all__ = ["Axes", "problems"]
