"""The scaled-GEMM benchmark."""

from tilemark.suite.benchmarks.gemm.axes import Axes
from tilemark.suite.benchmarks.gemm.contest import problems

__all__ = ["Axes", "problems"]
