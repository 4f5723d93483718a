"""Fetch the first weights into L2 while the previous kernel still runs, so that memory does not idle between the two.

A prefetch reads no value, and L2 is coherent, so this is safe even if that kernel is writing the weights.
"""

import triton
import triton.language as tl

from tilemark.kernels.gemm.arguments import Side
from tilemark.kernels.gemm.scales import scale_address
from tilemark.kernels.gemm.views import row_starts
from tilemark.kernels.runtime.bridge import capability, thread_ids

# A line of scales serves at least this many rows.
_ROWS_A_LINE = tl.constexpr(8)
# Memory delivers 64 bytes at a time, and four threads share a row.
MOST_TOUCHED_BYTES = tl.constexpr(256)


@triton.jit
def _prefetch(INSTRUCTION: tl.constexpr, address: tl.tensor, size_bytes: tl.tensor) -> None:
    tl.inline_asm_elementwise(INSTRUCTION, "=r,l,r", [address.to(tl.int64), size_bytes], tl.int32, False, 1)


@triton.constexpr_function
def _unless_empty(instruction: str) -> str:
    return f"{{ .reg .pred wanted; setp.gt.s32 wanted, $2, 0; mov.b32 $0, 0; @wanted {instruction}; }}"


@triton.jit
def prefetch_weights(
    side: Side, row: tl.tensor, first: tl.tensor, end: tl.tensor, ROWS: tl.constexpr, FORMAT: tl.constexpr
) -> None:
    """Ask for bytes `first` to `end` of some of B's rows, and their scales. Both are multiples of 16, inside a row."""
    if capability() >= 90:
        threads = thread_ids()
        for base in range(0, ROWS, threads.shape[0]):
            rows = row + base + threads
            size_bytes = tl.where((base + threads < ROWS) & (rows < side.rows), end - first, 0)
            starts = row_starts(side, rows).to(tl.pointer_type(tl.int8)) + first
            _prefetch(_unless_empty("cp.async.bulk.prefetch.L2.global [$1], $2"), starts, size_bytes)
        if FORMAT.b.k:
            down: tl.constexpr = ROWS // _ROWS_A_LINE
            stride: tl.constexpr = 4 * FORMAT.b.k // FORMAT.values_per_byte if FORMAT.b.swizzled else 128
            for base in range(0, down * tl.cdiv(end - first, stride), threads.shape[0]):
                byte = first + (base + threads) // down * stride
                rows = row + (base + threads) % down * _ROWS_A_LINE
                address = scale_address(side, rows, byte * FORMAT.values_per_byte // FORMAT.b.k, FORMAT.b)
                _prefetch(_unless_empty("prefetch.global.L2 [$1]"), address, end - byte)


@triton.jit
def touch_weights(side: Side, row: tl.tensor, first: tl.tensor, end: tl.tensor, ROWS: tl.constexpr) -> None:
    """The same for a few bytes of each row and no scales, at once: bulk requests are made one after another."""
    threads = thread_ids()
    byte = first + threads % 4 * (MOST_TOUCHED_BYTES // 4)
    for base in tl.static_range(0, tl.constexpr(ROWS), threads.shape[0] // 4):
        down = base + threads // 4
        size_bytes = tl.where((down < ROWS) & (row + down < side.rows), end - byte, 0)
        starts = row_starts(side, row + down).to(tl.pointer_type(tl.int8))
        _prefetch(_unless_empty("prefetch.global.L2 [$1]"), starts + byte, size_bytes)
