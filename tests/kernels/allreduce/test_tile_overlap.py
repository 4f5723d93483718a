import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tilemark.kernels import Layout
from tilemark.kernels.allreduce.tiles import overlap
from tilemark.kernels.layout import offset


@settings(max_examples=500)
@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 3), st.integers(1, 6), st.integers(-50, 50), st.booleans())
def test_overlap_is_exact_for_tiles_of_one_layout(rows, columns, step, padding, gap, transposed):
    shape, stride = (rows, columns), (step * (columns - 1) + padding, step)
    layout = Layout(shape[::-1], stride[::-1]) if transposed else Layout(shape, stride)
    elements = {offset(layout, index) for index in np.ndindex(layout.shape)}
    assert overlap(layout, layout, gap) == (gap != 0 and bool(elements & {element + gap for element in elements}))
