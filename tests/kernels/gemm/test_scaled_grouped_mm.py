import numpy as np
import pytest
import triton
import triton.language as tl

from tests.kernels.gemm.products import Memory, assert_close, assert_exact, every_variant, grouped, only_on_gpu
from tilemark.kernels.gemm import scaled_grouped_mm
from tilemark.kernels.gemm.problem import Split
from tilemark.kernels.gemm.validation import GROUPED_RECIPES
from tilemark.kernels.runtime.arrays import pointer
from tilemark.kernels.runtime.bridge import clock_ns
from tilemark.kernels.runtime.overlap import follow_previous_kernel, overlapping

every_recipe = pytest.mark.parametrize("name", GROUPED_RECIPES[Split.M])


@every_recipe
@every_variant
def test_groups_along_m_are_exact_and_the_rest_is_zero(device, name, variant):
    product = grouped(name, "m", [3, 0, 131, 17, 0], 160, 48, 160, integers=True)
    assert product.expected[:151].any(axis=1).all() and not product.expected[151:].any()
    assert_exact(product.run(device, variant), product.expected)


@every_variant
@pytest.mark.parametrize(
    ("split", "sizes", "shape"),
    [
        ("n", [8, 0, 136, 24], (19, 176, 144)),
        ("k", [16, 0, 272, 32], (19, 48, 336)),
        ("none", [0, 0, 0], (70, 48, 144)),
        ("none", [0, 0], (1, 16, 16)),
    ],
    ids=str,
)
def test_the_other_rowwise_forms(device, variant, split, sizes, shape):
    product = grouped("rowwise", split, sizes, *shape, integers=True)
    assert_exact(product.run(device, variant), product.expected)


@pytest.mark.parametrize(
    "name", ["rowwise", *(pytest.param(x, marks=pytest.mark.gpu) for x in GROUPED_RECIPES[Split.M][1:])]
)
def test_skewed_groups_agree_with_float64(device, name):
    product = grouped(name, "m", [162, 0, 2577, 446, 0, 83], 3268, *((576, 1056) if device.capability else (16, 32)))
    assert_close(product.run(device), product.expected)


@every_variant
@pytest.mark.parametrize(("name", "split"), [("rowwise", "m"), ("rowwise", "n"), ("rowwise", "k"), ("mxfp4", "m")])
def test_all_groups_empty_gives_zeros_whatever_the_scales(device, variant, name, split):
    product = grouped(name, split, [0, 0, 0], 24, 32, 32)
    for held in (product.a, product.b):
        held.scale.view(np.uint8)[...] = 0xFF
    assert_exact(product.run(device, variant), np.zeros_like(product.expected))


@every_variant
def test_more_groups_than_a_warp_has_threads(device, variant):
    sizes = np.random.default_rng(0).integers(0, 3, 40)
    product = grouped("rowwise", "m", sizes, int(sizes.sum()), 16, 32, integers=True)
    assert_exact(product.run(device, variant), product.expected)


@every_variant
@pytest.mark.parametrize(("name", "split"), [("rowwise", "m"), ("rowwise", "n"), ("mxfp4", "m")])
def test_several_runs_of_groups(device, variant, name, split):
    """Groups at both ends of a run, an empty run, and rows past the last offset, which have a run to themselves."""
    sizes = np.zeros(128, int)
    sizes[[0, 31, 32, 100, 127]] = 8, 16, 8, 24, 8
    product = grouped(name, split, sizes, *((72, 16) if split == "m" else (5, 80)), 32, integers=True)
    assert_exact(product.run(device, variant), product.expected)


@every_variant
@pytest.mark.parametrize("name", ["rowwise", "nvfp4"])
@pytest.mark.parametrize("ends", [[-5, 7, 10**9], [20, 3, 24], [2**31 - 1, -(2**31), 1]], ids=str)
def test_offsets_out_of_order_or_range_write_nothing_outside_the_output(device, variant, name, ends):
    product = grouped(name, "m", [8, 8, 8], 24, 16, 32, integers=True)
    product.offs[:] = ends
    # Reading the result checks the bytes on both sides of it.
    assert np.isfinite(product.run(device, variant)[0].astype(np.float32)).all()


def test_offsets_are_read_when_the_call_runs(device):
    first, second = (grouped("rowwise", "m", sizes, 40, 32, 32, integers=True) for sizes in ([30, 10], [1, 20]))
    memory = Memory(device)
    arguments, read = first.place(memory)
    arguments["offs"] = offs = device.xp.asarray(first.offs.copy())
    scaled_grouped_mm(**arguments)
    assert_exact(read(), first.expected)
    offs[:] = device.xp.asarray(second.offs)
    scaled_grouped_mm(**arguments)
    assert_exact(read(), second.expected)


@triton.jit
def copy_late(source, target):
    """Let the next kernel start, and write only when it has long been waiting."""
    follow_previous_kernel()
    began = clock_ns()
    while clock_ns() - began < 20_000_000:
        pass
    tl.store(target + tl.arange(0, 2), tl.load(source + tl.arange(0, 2)))


@only_on_gpu
@pytest.mark.parametrize("variant", ["tiled", "streaming", "persistent"])
def test_offsets_that_the_previous_kernel_is_still_writing(device, variant):
    first, second = (grouped("rowwise", "m", sizes, 40, 32, 32, integers=True) for sizes in ([1, 2], [30, 10]))
    memory = Memory(device)
    arguments, read = first.place(memory)
    arguments["offs"], later = device.xp.asarray(first.offs.copy()), device.xp.asarray(second.offs)
    write = device.bind(copy_late, (1,), pointer(later), pointer(arguments["offs"]), **overlapping(device))
    scaled_grouped_mm(**arguments, variant=variant)
    write()
    scaled_grouped_mm(**arguments, variant=variant)
    assert_exact(read(), second.expected)
