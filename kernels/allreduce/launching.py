"""Launch an algorithm from the host: the one kernel that they all run in, and the size of its grid."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.allreduce.primitives.call import UNIT_BYTES, Call, View
from tilemark.kernels.allreduce.primitives.reduction import OPS
from tilemark.kernels.errors import InvalidArgumentError
from tilemark.kernels.runtime.bridge import Launch
from tilemark.kernels.runtime.overlap import admit_next_kernel, await_earlier_kernels, overlapping
from tilemark.kernels.runtime.peer_buffer import Peers
from tilemark.kernels.runtime.team import Team
from tilemark.kernels.runtime.workspace import DeviceTeam

# Kernels number their units in 32 bits.
MOST_ELEMENTS = 2**30
_REGISTERS_PER_SM = 65536
_INTERPRETER_UNITS = 1024


@dataclass(frozen=True)
class Shape:
    """A launch shape: warps in a block, units that a thread moves in each piece, and the most blocks on an SM."""

    warps: int
    unroll: int
    blocks_per_sm: int

    def __post_init__(self) -> None:
        if (
            not {self.warps, self.unroll, self.blocks_per_sm} <= {1, 2, 4, 8, 16, 32}
            or self.warps * self.blocks_per_sm > 32
        ):
            raise InvalidArgumentError(f"shape: expected powers of two, and 32 warps an SM at most, got {self}")

    def __str__(self) -> str:
        return f"{self.warps} warps, unroll {self.unroll}, {self.blocks_per_sm} blocks/SM"


@dataclass(frozen=True)
class Algorithm:
    """Two device functions and what they need.

    `pieces(ranks)` is the number in a span. `most_units(ranks, itemsize)` is the largest piece that its part of the
    workspace can hold. Without a `start`, `wait(call)` is the whole kernel: it orders itself against the stream, and a
    block takes one span at most. With a `gate`, which is launched before and after it, its blocks need no channel.
    """

    start: Any
    wait: Any
    pieces: Callable[[int], int]
    symmetric_source: bool = False
    symmetric_target: bool = False
    most_units: Callable[[int, int], int] = lambda ranks, itemsize: MOST_ELEMENTS
    gate: Any = None


@dataclass(frozen=True)
class Operand:
    """The first element on every rank, and the strides from there in elements."""

    peers: Peers
    row_stride: int = 0
    column_stride: int = 1


@triton.jit(do_not_specialize=["team", "extent", "strides", "op", "contributors", "root"])
def collective(
    team: DeviceTeam,
    source: Peers,
    target: Peers,
    extent: tl.tuple,
    strides: tl.tuple,
    op: tl.tensor,
    contributors: tl.tensor,
    root: tl.tensor,
    start: tl.constexpr,
    wait: tl.constexpr,
    units: tl.constexpr,
    lanes: tl.constexpr,
    row_multiple: tl.constexpr,
) -> None:
    call = Call(
        team,
        tl.program_id(0),
        View(source, 0, strides[0] * row_multiple, strides[1]),
        View(target, 0, strides[2] * row_multiple, strides[3]),
        extent[0],
        extent[1],
        op,
        contributors,
        root,
        tl.program_id(0),
        tl.num_programs(0),
        tl.arange(0, units),
        tl.arange(0, lanes),
        (tl.arange(0, 1),),
        True,
    )
    if start is None:
        wait(call)
    else:
        await_earlier_kernels()
        ticket = start(call)
        admit_next_kernel()
        wait(call, ticket)


def _power_of_two_below(number: int) -> int:
    return 1 << number.bit_length() - 1


@dataclass(frozen=True)
class Geometry:
    """How a team runs an algorithm on one element type. It is the same on every rank."""

    team: Team
    algorithm: Algorithm
    shape: Shape
    itemsize: int

    @property
    def lanes(self) -> int:
        return int(UNIT_BYTES.value) // self.itemsize

    @property
    def units(self) -> int:
        # The interpreter pays for each operation, not for each element.
        wanted = 32 * self.shape.warps * self.shape.unroll if self.team.device.capability else _INTERPRETER_UNITS
        return min(wanted, _power_of_two_below(self.algorithm.most_units(self.team.size, self.itemsize)))

    @property
    def span_units(self) -> int:
        return self.units * self.algorithm.pieces(self.team.size)

    @property
    def most_blocks(self) -> int:
        if self.algorithm.gate is not None:
            return MOST_ELEMENTS
        return min(self.team.channels, self.team.sm_count * self.shape.blocks_per_sm)

    def spans(self, rows: int, columns: int) -> int:
        return sum(-(-rows * units // self.span_units) for units in divmod(columns, self.lanes))

    def bind(
        self,
        source: Operand,
        target: Operand,
        extent: tuple[int, int],
        op: str = "sum",
        *,
        root: int = 0,
        contributors: int | None = None,
        spans: int | None = None,
        multicast_workspace: bool = False,
    ) -> Launch:
        """Compile and bind the kernel. `spans` sizes the grid where ranks have different extents."""
        team, (rows, columns) = self.team, extent
        warps = min(self.shape.warps, max(1, self.units // 32))
        multiple = self.lanes if source.row_stride % self.lanes == target.row_stride % self.lanes == 0 else 1
        strides: tuple[Any, ...] = ()
        for operand in (source, target):
            row_stride = tl.constexpr(0) if rows == 1 else operand.row_stride // multiple
            strides += (row_stride, tl.constexpr(1) if operand.column_stride == 1 else operand.column_stride)
        return team.device.bind(
            collective,
            (min(self.most_blocks, self.spans(rows, columns) if spans is None else spans),),
            team.device_team(multicast=multicast_workspace),
            source.peers,
            target.peers,
            (tl.constexpr(1) if rows == 1 else rows, columns),
            strides,
            OPS.index(op),
            contributors or team.size,
            root,
            self.algorithm.start,
            self.algorithm.wait,
            self.units,
            self.lanes,
            multiple,
            num_warps=warps,
            # Blocks wait for each other's peers, so all of them must fit on the rank's SMs at once.
            maxnreg=min(255, _REGISTERS_PER_SM // (32 * warps * self.shape.blocks_per_sm) // 8 * 8),
            **overlapping(team.device),
        )
