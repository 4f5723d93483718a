"""The choices made on the host: shapes, grids, the division of work among blocks, and `auto`'s route."""

import numpy as np
import pytest
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.gemm.products import problem_of
from tilemark.kernels.gemm import RECIPES, library_model, streaming_model
from tilemark.kernels.gemm.baselines import cublaslt
from tilemark.kernels.gemm.baselines.cublaslt_calls import Kernel
from tilemark.kernels.gemm.hopper import model
from tilemark.kernels.gemm.hopper.launch import steps_along_k
from tilemark.kernels.gemm.hopper.pipeline import Shape
from tilemark.kernels.gemm.hopper.schedule import Schedule, count_turns, deal, last_tile, work_of_turn
from tilemark.kernels.gemm.hopper.succession import head_start_of
from tilemark.kernels.gemm.posted_sums import MOST_PARTS
from tilemark.kernels.gemm.problem import Split
from tilemark.kernels.gemm.recipes import BF16, FP32
from tilemark.kernels.gemm.routing import choose_route
from tilemark.kernels.gemm.validation import GROUPED_RECIPES
from tilemark.kernels.runtime.arrays import pointer
from tilemark.kernels.runtime.device import CPU, CompileOnly


@st.composite
def problems(draw):
    name, m = draw(st.sampled_from(list(RECIPES))), draw(st.integers(1, 130) | st.integers(1, 5000))
    n, k = 16 * draw(st.integers(1, 600)), 32 * draw(st.integers(1, 300))
    if name in GROUPED_RECIPES[Split.M] and draw(st.booleans()):
        return problem_of(name, m, n, k, groups=draw(st.integers(1, 9)))
    return problem_of(name, m, n, k, output_dtype=draw(st.sampled_from([BF16, FP32])))


@settings(max_examples=300)
@given(problems(), st.sampled_from([1, 14, 32, 66, 114, 132]))
def test_every_problem_gets_a_grid_that_fits_the_sms(problem, sm_count):
    _, shape, grid = model.choose(problem, sm_count)
    assert 1 <= grid.parts <= steps_along_k(problem) and 1 <= grid.blocks <= sm_count * shape.resident
    assert grid.blocks % 2 == 0 or not grid.clustered
    assert shape.slab_rows % 8 == shape.right_rows % 8 == 0 and (shape.eighths == 8 or not shape.outboxes)
    assert 1 <= streaming_model.choose(problem, sm_count)[2] <= MOST_PARTS


@pytest.mark.parametrize(
    ("n", "k", "blocks", "asks", "touches", "is_late"),
    [
        (4096, 2048, 64, True, False, False),
        (8192, 4096, 128, True, False, True),
        (8192, 4096, 64, True, False, True),
        (8192, 4096, 96, False, False, False),
        (8192, 8192, 128, False, False, False),
        (16384, 2048, 256, False, True, False),
    ],
    ids=["few weights", "one turn", "two turns", "uneven turns", "too many weights", "no room beside it"],
)
def test_a_launch_admits_the_next_late_only_if_its_blocks_end_together(n, k, blocks, asks, touches, is_late):
    shape = Shape(1, 1, 16, stages=10, transposed=True, resident=2)
    head_start = head_start_of(problem_of("rowwise", 16, n, k), 132, shape, blocks)
    assert tuple(value > 0 for value in head_start) == (asks, touches, is_late)


@triton.jit
def record_work(records, given, tiles, ON_DEVICE: tl.constexpr):
    """Each turn's tile, its steps, and the block that has the tile's first part."""
    schedule = deal(tiles, tl.num_programs(0), given.steps, given.parts) if ON_DEVICE else given
    for turn in range(count_turns(schedule)):
        index, first, last = work_of_turn(schedule, turn)
        record = records + 4 * (turn * tl.num_programs(0) + tl.program_id(0))
        tl.store(record, index)
        tl.store(record + 1, first)
        tl.store(record + 2, last)
        tl.store(record + 3, tl.program_id(0) - last_tile(schedule)[1])


@given(
    st.integers(1, 33), st.integers(0, 40), st.integers(16, 99) | st.just(2**22 - 1), st.integers(1, 16), st.booleans()
)
def test_blocks_do_each_step_once_and_agree_on_their_slots(blocks, tiles, steps, parts, on_device):
    records = np.full((tiles // blocks + 1, blocks, 4), -1, np.int32)
    schedule = Schedule(steps, 0, 0, parts, 0) if on_device else deal(tiles, blocks, steps, parts)
    CPU.bind(record_work, (blocks,), pointer(records), schedule, tiles, on_device)()
    assert set(records[..., 0].ravel()) - {-1} == set(range(tiles))
    for tile in range(tiles):
        turns, owners = np.nonzero(records[..., 0] == tile)
        _, firsts, lasts, leaders = records[turns, owners].T
        assert [*firsts, steps] == [0, *lasts] and (firsts < lasts).all()
        assert len(owners) == 1 or (owners == leaders + np.arange(len(owners))).all()


@pytest.mark.parametrize(
    ("capability", "name", "m", "route"),
    [
        (90, "block_1x128_128x128", 64, "persistent"),
        (90, "nvfp4", 1, "streaming"),
        (90, "nvfp4", 4096, "persistent"),
        (90, "mxfp4", 4096, "predecoded"),
        (80, "nvfp4", 4, "streaming"),
        (80, "nvfp4", 64, "tiled"),
        (80, "mxfp4", 4096, "predecoded"),
        (0, "rowwise", 1, "tiled"),
    ],
)
def test_auto_follows_the_recipe_the_rows_and_the_gpu(capability, name, m, route):
    assert choose_route(problem_of(name, m), CompileOnly(capability=capability)) == route


@pytest.mark.parametrize(("refusal", "route"), [(None, "cublaslt"), ("it has no such mode", "predecoded")])
def test_blackwell_goes_to_cublaslt_when_it_has_the_mode(monkeypatch, refusal, route):
    monkeypatch.setattr("tilemark.kernels.gemm.baselines.cublaslt.unmet", lambda problem, device: refusal)
    assert choose_route(problem_of("nvfp4", 512), CompileOnly(capability=100)) == route


@pytest.fixture
def offer(monkeypatch):
    """Make cuBLASLt suggest kernels of (M, N, parts of K, cluster)."""

    def suggest(*kernels):
        monkeypatch.setattr(cublaslt, "unmet", lambda problem, device: None)
        monkeypatch.setattr(cublaslt, "kernels", lambda _: [Kernel(i, *kernel) for i, kernel in enumerate(kernels)])

    return suggest


@pytest.mark.parametrize(
    ("name", "shares_card", "choice"),
    [("tensorwise", False, 1), ("block_1x128_1x128", False, 2), ("tensorwise", True, 3)],
)
def test_auto_passes_over_the_library_kernels_that_lose(offer, name, shares_card, choice):
    offer((128, 128, 2, 8), (64, 128, 1, 2), (128, 64, 1, 4), (128, 128, 1, 8))
    assert library_model.preferred(problem_of(name, 128), 132, shares_card).choice == choice


@pytest.mark.parametrize(("m", "choice"), [(1024, 1), (4096, 0)])
def test_auto_prefers_a_later_suggestion_only_if_it_saves_one_of_few_waves(offer, m, choice):
    """For every 1024 rows the first tile makes 136, and the second exactly 132."""
    offer((128, 128, 1, 2), (256, 64, 1, 2))
    assert library_model.preferred(problem_of("tensorwise", m, 2112, 7168), 132).choice == choice


@pytest.mark.parametrize(
    ("kernel", "route"), [((256, 64, 1, 2), "cublaslt"), ((128, 128, 1, 2), "persistent"), ((0, 0, 1, 1), "persistent")]
)
def test_auto_takes_the_library_when_its_tile_fills_the_gpu_better(offer, kernel, route):
    """The first tile makes exactly 132, and the second 136."""
    offer(kernel)
    assert choose_route(problem_of("block_1x128_1x128", 1024, 2112, 7168), CompileOnly()) == route
