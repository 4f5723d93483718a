"""Copy kernels: a plain one that runs at the memory's limit, and one between a strided array and a dense buffer."""

from typing import Any

import triton
import triton.language as tl

from tilemark.kernels.runtime.arrays import Array
from tilemark.kernels.runtime.bridge import Launch, Pointer
from tilemark.kernels.runtime.device import Device
from tilemark.kernels.runtime.overlap import admit_next_kernel, await_earlier_kernels, overlapping

_BLOCK_BYTES = 8192
_INTERPRETER_BLOCK_BYTES = 2**17


@triton.jit(do_not_specialize=["count"])
def _copy(source: tl.tensor, target: tl.tensor, count: tl.int64, block: tl.constexpr) -> None:
    first = tl.program_id(0).to(tl.int64) * block
    index = first + tl.arange(0, block)
    await_earlier_kernels()
    admit_next_kernel()
    # A mask that can end anywhere would keep the accesses from being 16 bytes wide.
    if first + block <= count:
        tl.store(target + index, tl.load(source + index))
    else:
        wide = index < count // 16 * 16
        tl.store(target + index, tl.load(source + index, wide), wide)
        rest = count // 16 * 16 + tl.arange(0, 16)
        tl.store(target + rest, tl.load(source + rest, rest < count), rest < count)


@triton.jit
def _offsets(index: tl.tensor, shape: tl.tuple, strides: tl.tuple) -> Any:
    offsets = tl.zeros_like(index)
    for axis in tl.static_range(len(shape) - 1, -1, -1):
        offsets += index % shape[axis] * strides[axis]
        index //= shape[axis]
    return offsets


@triton.jit(do_not_specialize=["shape", "strides", "first", "count"])
def _copy_strided(
    strided: tl.tensor,
    dense: tl.tensor,
    shape: tl.tuple,
    strides: tl.tuple,
    first: tl.int64,
    count: tl.int64,
    packing: tl.constexpr,
    block: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    scattered = strided + _offsets(first + index, shape, strides)
    if packing:
        tl.store(dense + index, tl.load(scattered, index < count), index < count)
    else:
        tl.store(scattered, tl.load(dense + index, index < count), index < count)


def _block(device: Device, element: Pointer) -> int:
    return (
        (_BLOCK_BYTES if device.capability else _INTERPRETER_BLOCK_BYTES) * 8 // int(element.dtype.primitive_bitwidth)
    )


def bind_copy(device: Device, source: Pointer, target: Pointer, count: int) -> Launch:
    """Copy at least one contiguous element. Either side may be a peer's memory."""
    block = _block(device, source)
    grid = (triton.cdiv(count, block),)
    return device.bind(_copy, grid, source, target, count, block, num_warps=8, **overlapping(device))


def bind_pack(device: Device, array: Array, first: int, dense: Array, *, packing: bool) -> Launch:
    """Copy an array's elements from `first` on, in row-major order, into a dense buffer; or back, if not `packing`."""
    if array.contiguous:
        ends = (array.pointer() + first, dense.pointer())
        return bind_copy(device, *(ends if packing else ends[::-1]), dense.size)
    block = _block(device, dense.pointer()) // 4
    arguments = (array.pointer(), dense.pointer(), array.shape, array.strides, first, dense.size, packing, block)
    return device.bind(_copy_strided, (triton.cdiv(dense.size, block),), *arguments)
