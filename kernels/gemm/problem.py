"""Validated descriptions of a dense and a grouped scaled GEMM. `validation` makes them; they keep no memory alive."""

from dataclasses import dataclass
from enum import Enum

from tilemark.kernels.gemm.recipes import Recipe, ceil_div
from tilemark.kernels.runtime.arrays import Array


@dataclass(frozen=True)
class Operand:
    """One side of a product. `data` is as the caller gave it: A is (..., M, K) and B is (..., K, N), K contiguous."""

    data: Array
    scale: Array
    global_scale: Array | None = None


@dataclass(frozen=True)
class Problem:
    """out = A @ B + bias, with both operands scaled. `k` counts values, so it is twice a packed operand's bytes."""

    recipe: Recipe
    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    out: Array
    bias: Array | None = None
    fast_accum: bool = False


class Split(Enum):
    """The axis that `offs` cuts into groups."""

    M = "m"
    N = "n"
    K = "k"
    NONE = "none"


@dataclass(frozen=True)
class GroupedProblem:
    """One product per group. The size along the split axis is the total; the other two are each group's."""

    recipe: Recipe
    split: Split
    groups: int
    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    out: Array
    offs: Array | None = None
    fast_accum: bool = False


AnyProblem = Problem | GroupedProblem


def typical_sizes(problem: AnyProblem) -> tuple[int, int, int]:
    """M, N and K of one product, taking the groups as equal."""
    sizes = {Split.M: problem.m, Split.N: problem.n, Split.K: problem.k}
    if isinstance(problem, GroupedProblem) and problem.split in sizes:
        sizes[problem.split] = ceil_div(sizes[problem.split], problem.groups)
    return sizes[Split.M], sizes[Split.N], sizes[Split.K]
