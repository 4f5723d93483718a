import numpy as np
import triton.language as tl
from hypothesis import given
from hypothesis import strategies as st

from tilemark.kernels import (
    Tensor,
    Tile,
    column_major,
    make_layout,
    make_shape,
    make_stride,
    row_major,
    tile_counts,
    tiles,
)
from tilemark.kernels.layout import extent, footprint, offset

shapes = st.lists(st.integers(1, 12), min_size=1, max_size=2).map(tuple)


@given(shapes, st.integers(0, 3))
def test_layouts_agree_with_numpy(shape, padding):
    for layout, order, padded in ((row_major(shape, padding), "C", -1), (column_major(shape, padding), "F", 0)):
        stored = list(shape)
        stored[padded] += padding
        numbers = np.arange(np.prod(stored)).reshape(stored, order=order)[tuple(map(slice, shape))]
        assert all(offset(layout, index) == numbers[index] for index in np.ndindex(shape))
        assert footprint(layout) == numbers.max() + 1


@given(shapes, st.data())
def test_tiles_cover_each_element_once(shape, data):
    tile_shape = data.draw(st.tuples(*[st.integers(1, 14)] * len(shape)))
    tensor, covered = Tensor(None, row_major(shape)), np.zeros(shape, int)
    cut = list(tiles(tensor, tile_shape))
    for tile in cut:
        ends = [start + extent(tile, axis) for axis, start in enumerate(tile.start)]
        assert all(end <= size for end, size in zip(ends, shape, strict=True))
        covered[tuple(map(slice, tile.start, ends))] += 1
    assert np.all(covered == 1)
    assert len(cut) == np.prod(tile_counts(tensor.layout, tile_shape))


@given(*[st.integers(0, 20)] * 4)
def test_an_element_takes_part_below_the_boundary(size, start, length, boundary):
    tile = Tile(Tensor(None, row_major((size,))), (start,), (length,), (boundary,))
    assert extent(tile, 0) == sum(start + index < min(boundary, size) for index in range(length))


def test_extents_may_be_known_at_compile_time():
    layout = make_layout(make_shape(tl.constexpr(4), 6), make_stride(8, tl.constexpr(1)))
    assert (footprint(layout), tile_counts(layout, (tl.constexpr(3), 2))) == (30, (2, 3))
