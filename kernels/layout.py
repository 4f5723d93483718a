"""Layouts, tensors and tiles, in one or two dimensions.

These are named tuples, so the same objects are built on the host, passed to kernels and built inside kernels. An
extent or stride is an integer known at run time, or a `tl.constexpr`.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import triton.language as tl

from tilemark.kernels.runtime.bridge.language import host_and_device, make_tuple

make_shape = make_stride = make_tuple


class Layout(NamedTuple):
    """Element (i, j) lies `i * stride[0] + j * stride[1]` elements after the first."""

    shape: tuple[Any, ...]
    stride: tuple[Any, ...]


class Tensor(NamedTuple):
    """`data` is an array or peer buffer on the host, and a `Peers` in a kernel."""

    data: Any
    layout: Layout


class Tile(NamedTuple):
    """The elements `start + index` of a tensor, for each index within `shape` with `start + index < boundary`."""

    tensor: Tensor
    start: tuple[Any, ...]
    shape: tuple[Any, ...]
    boundary: tuple[Any, ...]


@host_and_device
def make_layout(shape: tl.tuple, stride: tl.tuple) -> Layout:
    return Layout(shape, stride)


@host_and_device
def row_major(shape: tl.tuple, padding: tl.tensor = 0) -> Layout:
    """Rows are contiguous, with `padding` unused elements after each."""
    if len(shape) == 1:
        stride = make_stride(1)
    else:
        stride = make_stride(shape[1] + padding, 1)
    return Layout(shape, stride)


@host_and_device
def column_major(shape: tl.tuple, padding: tl.tensor = 0) -> Layout:
    """Columns are contiguous, with `padding` unused elements after each."""
    if len(shape) == 1:
        stride = make_stride(1)
    else:
        stride = make_stride(1, shape[0] + padding)
    return Layout(shape, stride)


@host_and_device
def tile_at(tensor: Tensor, shape: tl.tuple, index: tl.tuple) -> Tile:
    """Cut a tensor into tiles of one shape and return the one at `index`. The tensor's edge is the boundary."""
    if len(shape) == 1:
        start = make_shape(index[0] * shape[0])
    else:
        start = make_shape(index[0] * shape[0], index[1] * shape[1])
    return Tile(tensor, start, shape, tensor.layout.shape)


@host_and_device
def extent(tile: Tile, axis: tl.constexpr) -> Any:
    """How many elements take part along an axis."""
    edge = min(tile.boundary[axis], tile.tensor.layout.shape[axis])
    return max(0, min(tile.shape[axis], edge - tile.start[axis]))


def tile_counts(layout: Layout, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return how many tiles cover a layout along each axis."""
    return tuple(-(-int(whole) // int(part)) for whole, part in zip(layout.shape, shape, strict=True))


def tiles(tensor: Tensor, shape: tuple[int, ...]) -> Iterator[Tile]:
    """Yield the tiles that cover a tensor, each element once."""
    for index in itertools.product(*map(range, tile_counts(tensor.layout, shape))):
        yield tile_at(tensor, shape, index)


def offset(layout: Layout, coordinate: tuple[int, ...]) -> int:
    """Return an element's distance from the first."""
    return sum(int(index) * int(stride) for index, stride in zip(coordinate, layout.stride, strict=True))


def footprint(layout: Layout) -> int:
    """Return how many elements of storage a layout spans."""
    last = tuple(int(size) - 1 for size in layout.shape)
    return 0 if min(last) < 0 else offset(layout, last) + 1
