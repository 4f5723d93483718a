"""A model of the streaming kernel's run time, which chooses its shape and how many blocks share a tile."""

from dataclasses import dataclass

from tilemark.kernels.gemm.estimates import memory_us, overlapped
from tilemark.kernels.gemm.posted_sums import MOST_PARTS
from tilemark.kernels.gemm.problem import AnyProblem, GroupedProblem, typical_sizes
from tilemark.kernels.gemm.recipes import ceil_div

_SM_REGISTERS = 65536


@dataclass(frozen=True)
class Shape:
    """A block's tile and warps, a row's bytes in a warp's step, the steps loaded ahead and a thread's registers."""

    m: int
    n: int
    warps: int
    step_bytes: int
    ahead: int
    registers: int

    @property
    def resident(self) -> int:
        return _SM_REGISTERS // (32 * self.warps * self.registers)


@dataclass(frozen=True)
class Costs:
    """Nanoseconds of one SM. Decoding is by the KiB of either operand."""

    launch: float = 1050
    decode_fp8: float = 15.6
    decode_mxfp8: float = 24.4
    decode_mxfp4: float = 37.1
    decode_nvfp4: float = 32.6
    # Rows of A come from a cache.
    a_factor: float = 1.08
    # Wide tiles leave room for fewer warps, and the widest spills registers.
    spill_factor: float = 1.11
    wide_factor: float = 1.04
    # Small blocks that start early take any free place, so some SMs get an extra one.
    stacking: float = 0.442
    step_latency: float = 88.7
    sum_kibi: float = 154
    join: float = 408
    join_part: float = 22.2
    memory_factor: float = 1.23


COSTS = Costs()


def shapes(problem: AnyProblem) -> list[Shape]:
    m = 8 if typical_sizes(problem)[0] <= 8 else 16
    if not problem.recipe.a.swizzled:
        return [Shape(m, 16, 8, 128, 2, 128) if m == 8 else Shape(m, 32, 8, 128, 1, 128)]
    table = [Shape(m, 32, warps, 64, 1, 128) for warps in (4, 8, 16)]
    table.append(Shape(m, 64, 4, 64, 1, 168) if problem.recipe.packed else Shape(m, 16, 8, 128, 1, 128))
    return table + [Shape(32, 32, 4, 64, 1, 168)] * (typical_sizes(problem)[0] > 16)


def _tiles_and_turns(shape: Shape, problem: AnyProblem) -> tuple[int, int]:
    m, n, k = typical_sizes(problem)
    groups = problem.groups if isinstance(problem, GroupedProblem) else 1
    turns = ceil_div(k // problem.recipe.values_per_byte, shape.warps * shape.step_bytes)
    return groups * ceil_div(m, shape.m) * ceil_div(n, shape.n), max(1, turns)


def estimate_us(shape: Shape, splits: int, problem: AnyProblem, sm_count: int, costs: Costs = COSTS) -> float:
    recipe, (tiles, turns) = problem.recipe, _tiles_and_turns(shape, problem)
    turns = ceil_div(turns, splits)
    blocks_per_sm: float = ceil_div(tiles * splits, sm_count)
    if 2 * blocks_per_sm > shape.resident:
        # Such blocks take the places of the previous kernel's as those end, and so fill some SMs up.
        blocks_per_sm = max(blocks_per_sm, shape.resident)
    elif shape.resident > 2:
        blocks_per_sm += costs.stacking
    if recipe.packed:
        decode = costs.decode_mxfp4 if recipe.a.type.e8m0 else costs.decode_nvfp4
    else:
        decode = costs.decode_mxfp8 if recipe.a.swizzled else costs.decode_fp8
    k_bytes, outputs = ceil_div(turns, shape.ahead) * shape.ahead * shape.warps * shape.step_bytes, shape.m * shape.n
    block = (
        shape.m * costs.a_factor + shape.n
    ) * k_bytes / 1024 * decode + shape.warps * outputs / 1024 * costs.sum_kibi
    block *= costs.spill_factor if shape.n * shape.m > 512 else costs.wide_factor if shape.n > 32 else 1
    alone = block + ceil_div(turns, shape.ahead) * costs.step_latency
    # Each warp waits for its own loads, which only the other resident blocks can hide.
    waves, rest = divmod(blocks_per_sm, shape.resident)
    work = waves * overlapped(shape.resident * block, alone) + (overlapped(rest * block, alone) if rest else 0)
    total = costs.launch + overlapped(work, 1000 * memory_us(problem, sm_count) * costs.memory_factor)
    return (total + (splits > 1) * (costs.join + splits * costs.join_part)) / 1000


def choose(problem: AnyProblem, sm_count: int) -> tuple[float, Shape, int]:
    """The least estimate, and the shape and the number of splits that have it."""
    options = []
    for shape in shapes(problem):
        tiles, turns = _tiles_and_turns(shape, problem)
        filling = {min(turns, MOST_PARTS, sm_count * blocks // tiles) for blocks in (1, 2, shape.resident)}
        options += [(shape, splits) for splits in sorted(filling - {0} | {1})]
    return min(((estimate_us(*option, problem, sm_count), *option) for option in options), key=lambda x: x[0])
