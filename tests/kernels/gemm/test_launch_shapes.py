"""Every launch shape that a model could choose, whether or not it does for these sizes."""

import numpy as np
import pytest

from tests.kernels.gemm.products import Memory, assert_exact, dense, grouped, only_on_gpu
from tilemark.kernels.gemm import streaming, streaming_model
from tilemark.kernels.gemm.hopper import candidates
from tilemark.kernels.gemm.hopper.launch import steps_with
from tilemark.kernels.gemm.hopper.variant import as_run
from tilemark.kernels.gemm.plan import Plan, Workspace
from tilemark.kernels.gemm.posted_sums import MOST_PARTS


def placed(device, product):
    memory = Memory(device)
    arguments, read = product.place(memory)
    return product.problem(arguments), read, memory


def assert_all_exact(device, product, sm_counts):
    """Run each shape and grid that GPUs of these sizes would be offered. Return them."""
    if device.capability != 90:
        pytest.skip("needs an sm_90 GPU")
    problem, read, _memory = placed(device, product)
    problem, workspace = as_run(problem), Workspace(device)
    options = dict.fromkeys(option for sm_count in sm_counts for option in candidates.options(problem, sm_count))
    for shape, grid in options:
        device.xp.cuda.runtime.memset(problem.out.address, 0xFF, problem.out.size * problem.out.dtype.itemsize)
        Plan("", steps_with(problem, device, workspace, shape, grid))()
        assert_exact(read(), product.expected)
    assert problem.k < 1024 or any(grid.parts > 1 for _, grid in options)
    return options


@only_on_gpu
@pytest.mark.parametrize("m", [13, 61, 125])
@pytest.mark.parametrize("name", ["rowwise", "block_1x128_128x128", "block_128x128_1x128", "block_1x128_1x128"])
def test_persistent_shapes_and_grids(device, name, m):
    """With a few SMs, a small product has narrowed tiles, shared ones and several turns. K ends inside a batch."""
    product = dense(name, m, 1168, 1312, integers=True).with_bias()
    options = assert_all_exact(device, product, (12, 16, 44))
    assert any(shape.eighths < 8 if m <= 64 else grid.clustered for shape, grid in options)


@only_on_gpu
@pytest.mark.parametrize("name", ["mxfp8", "nvfp4"])
def test_microscaled_shapes_and_grids(device, name):
    """In a shallow ring each operand has its own barriers. Blocks take several turns, and an odd number of steps."""
    options = assert_all_exact(device, dense(name, 300, 1168, 1120, integers=True), (7, 12))
    assert {shape.shallow for shape, _ in options} == {False, True}


@only_on_gpu
def test_small_groups_with_a_short_k_take_their_scales_through_the_ring(device):
    product = grouped("rowwise", "m", [3, 0, 41, 17, 0, 9], 79, 784, 496, integers=True)
    assert as_run(placed(device, product)[0]).recipe.a.block_k == 128
    assert_all_exact(device, product, (7, 132))


@only_on_gpu
@pytest.mark.parametrize("name", ["rowwise", "block_1x128_128x128", "mxfp4"])
def test_groups_share_their_last_tiles_along_k(device, name):
    """The rows past the last offset make tiles with no steps, which are shared too."""
    product = grouped(name, "m", [3, 0, 41, 17, 0, 9], 79, 272, 4256, integers=True)
    assert_all_exact(device, product, (7, 20, 132))


@only_on_gpu
@pytest.mark.parametrize("m", [3, 13])
@pytest.mark.parametrize("name", ["block_1x128_128x128", "mxfp4"])
def test_streaming_shapes_and_splits_leave_their_slots_clear(device, name, m):
    product = dense(name, m, 208, 4256, integers=True)
    problem, read, _memory = placed(device, product)
    workspace = Workspace(device)
    for shape in streaming_model.shapes(problem):
        for splits in range(1, MOST_PARTS + 1):
            streaming.plan_with(problem, device, workspace, shape, splits)()
            assert_exact(read(), product.expected)
    assert not any(np.any(device.to_host(slots)) for slots in workspace.buffers["posted slots"])
