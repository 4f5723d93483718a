"""Tile collectives, from the host and from a kernel."""

import random

import numpy as np
import pytest
import triton
import triton.language as tl

from tests.on_ranks.support import assert_reduced, assert_same_everywhere, bits, draw, read, write
from tilemark.kernels import (
    InvalidArgumentError,
    Layout,
    Tensor,
    Tile,
    column_major,
    make_layout,
    make_shape,
    make_stride,
    row_major,
    tile_allgather,
    tile_allreduce,
    tile_at,
    tile_broadcast,
    tile_call,
    tile_reduce,
    tiles,
)
from tilemark.kernels.allreduce.algorithms import (
    all_gather,
    broadcast,
    one_shot_pull,
    one_shot_push,
    reduce,
    two_shot_pull,
    two_shot_push,
)
from tilemark.kernels.allreduce.primitives.reduction import OPS
from tilemark.kernels.allreduce.request import DTYPES
from tilemark.kernels.allreduce.variants import TILE_VARIANTS

STORED = 2**17
FOUR_FORMS = [one_shot_push, one_shot_pull, two_shot_push, two_shot_pull]


@pytest.fixture(scope="module")
def memory(team):
    if team.topology.why_not_flat:
        pytest.skip(team.topology.why_not_flat)
    with team.allocate((2, 4 * STORED), np.uint8) as buffer:
        yield buffer.array


class Scene:
    """Two symmetric arrays of random values, with every rank's copy of them on the host."""

    def __init__(self, team, memory, seed, dtype):
        self.team, self.before = team, draw(team, seed, (2, STORED), dtype)
        self.arrays = [half.view(dtype)[:STORED] for half in memory]
        for array, values in zip(self.arrays, self.before[team.rank], strict=True):
            write(team, array, values)

    def finish(self, half, written):
        """Return the elements at `written`, after checking that all others are as they were."""
        after = np.stack([read(self.team, array) for array in self.arrays])
        result = after[half][written]
        after[half][written] = self.before[self.team.rank, half][written]
        np.testing.assert_array_equal(bits(after), bits(self.before[self.team.rank]))
        return result


def offsets(tile):
    """Where the elements that take part lie, worked out apart from the library."""
    layout = tile.tensor.layout
    ends = np.minimum(np.add(tile.start, tile.shape), np.minimum(tile.boundary, layout.shape))
    grids = np.meshgrid(*map(np.arange, tile.start, ends), indexing="ij")
    return sum(grid * stride for grid, stride in zip(grids, layout.stride, strict=True))


def random_layout(choose, shape):
    spread = Layout(shape, (2,) if len(shape) == 1 else (2 * shape[1], 2))
    padding = choose.choice([0, 1, 8])
    return choose.choice([row_major(shape, padding), row_major(shape), column_major(shape, padding), spread])


def random_tiles(choose, arrays):
    shape = choose.choice([(3001,), (37, 101), (64, 128), (200, 300)])
    start = tuple(choose.choice([0, 8, choose.randrange(size)]) for size in shape)
    extent = tuple(choose.choice([size, choose.randint(1, size)]) for size in shape)
    boundary = tuple(choose.choice([size, size, choose.randint(1, size)]) for size in shape)
    return [Tile(Tensor(array, random_layout(choose, shape)), start, extent, boundary) for array in arrays]


def examples(team):
    return range(4 if team.device.capability or team.size <= 3 else 1)


@pytest.mark.parametrize("variant", TILE_VARIANTS)
def test_allreduce_touches_the_tile_alone(team, memory, variant):
    if reason := TILE_VARIANTS[variant].unmet(team):
        pytest.skip(reason)
    for seed in examples(team):
        choose = random.Random(f"{variant} {team.size} {seed}")
        scene = Scene(team, memory, seed, DTYPES[choose.choice(["bf16", "bf16", "fp16", "fp32"])])
        (source, target), op, half = random_tiles(choose, scene.arrays), choose.choice(OPS), choose.randrange(2)
        target = (source, target)[half]
        tile_allreduce(team, source, target, op, variant=variant).wait()
        result = scene.finish(half, offsets(target))
        assert_reduced(result, scene.before[:, 0][:, offsets(source)], op)
        assert_same_everywhere(team, result)


def test_reduce_and_broadcast(team, memory):
    for seed in examples(team):
        choose = random.Random(seed)
        root, scene = choose.randrange(team.size), Scene(team, memory, seed, DTYPES["bf16"])
        source, target = random_tiles(choose, scene.arrays)
        tile_reduce(team, source, target, "avg", root=root).wait()
        if team.rank == root:
            assert_reduced(scene.finish(1, offsets(target)), scene.before[:, 0][:, offsets(source)], "avg")
        else:
            scene.finish(1, [])
        tile_broadcast(team, source, target, root=root).wait()
        np.testing.assert_array_equal(scene.finish(1, offsets(target)), scene.before[root, 0][offsets(source)])


@pytest.mark.parametrize(("layout", "cut_off"), [(row_major, 0), (column_major, 0), (row_major, 12)])
def test_allgather_stacks_in_rank_order(team, memory, layout, cut_off):
    scene, stacked = Scene(team, memory, 5, DTYPES["fp16"]), 9 * team.size
    source = Tile(Tensor(scene.arrays[0], layout((20, 50))), (3, 1), (9, 43), (20, 50))
    target = Tile(
        Tensor(scene.arrays[1], layout((99, 60), 3)), (2, 5), (stacked, 43), (max(2, 2 + stacked - cut_off), 60)
    )
    tile_allgather(team, source, target).wait()
    expected = np.concatenate(scene.before[:, 0][:, offsets(source)])[: len(offsets(target))]
    np.testing.assert_array_equal(scene.finish(1, offsets(target)), expected)


def test_many_tiles_in_flight_cover_a_tensor(team, memory):
    scene, layout = Scene(team, memory, 6, np.float32), row_major((33, 70))
    pending = [tile_allreduce(team, tile, tile) for tile in tiles(Tensor(scene.arrays[0], layout), (32, 64))]
    for work in pending:
        work.wait()
    assert_reduced(scene.finish(0, np.arange(33 * 70)), scene.before[:, 0, : 33 * 70], "sum")


def test_tile_collectives_can_be_captured(gpu_team, memory):
    team, scene = gpu_team, Scene(gpu_team, memory, 7, np.float32)
    source, target = (tile_at(Tensor(array, row_major((33, 70))), (32, 64), (0, 0)) for array in scene.arrays)
    team.synchronize()
    with team.device.xp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        tile_allreduce(team, source, target).wait()
        graph = stream.end_capture()
        scene.finish(1, [])
        graph.launch(stream)
    assert_reduced(scene.finish(1, offsets(target)), scene.before[:, 0][:, offsets(source)], "sum")


def test_bad_tiles_are_named(team, memory):
    array = memory[0].view(np.float32)
    tensor = Tensor(array, row_major((8, 8)))
    good = tile_at(tensor, (4, 4), (0, 0))
    bad = {
        "spans": good._replace(tensor=Tensor(array, row_major((STORED, 2)))),
        "lie apart": good._replace(tensor=Tensor(array, Layout((8, 8), (4, 1)))),
        "dimensions": good._replace(start=(0,)),
        "negative": good._replace(start=(-1, 0)),
        "of shape": good._replace(shape=(4, 5)),
        "overlap": good._replace(start=(1, 3)),
        "Team.allocate": good._replace(tensor=Tensor(team.device.xp.zeros(64, np.float32), tensor.layout)),
    }
    for message, target in bad.items():
        with pytest.raises(InvalidArgumentError, match=message):
            tile_allreduce(team, good, target)
    tile_allreduce(team, good, tile_at(tensor, (4, 4), (0, 1))).wait()


@triton.jit(do_not_specialize=["team"])
def users_kernel(team, source, target, rows, columns, start: tl.constexpr, wait: tl.constexpr, gather: tl.constexpr):
    """Each block doubles one tile of its own, then starts a collective on it."""
    layout = make_layout(make_shape(rows, columns), make_stride(columns, 1))
    inputs = tile_at(Tensor(source, layout), make_shape(16, 64), make_shape(0, tl.program_id(0)))
    row, column = tl.arange(0, 16)[:, None], inputs.start[1] + tl.arange(0, 64)[None, :]
    own, inside = source.local + row * columns + column, (row < rows) & (column < columns)
    tl.store(own, tl.load(own, inside).to(tl.float32) * 2, inside)
    stacked = row_major(make_shape(16 * len(source.ranks), columns))
    outputs = tile_at(Tensor(target, stacked), make_shape(16, 64), make_shape(0, tl.program_id(0)))
    if gather:
        outputs = all_gather.section(inputs, outputs, team.rank)
    call = tile_call(team, inputs, outputs, channel=tl.program_id(0))
    ticket = start(call)
    wait(call, ticket)


@pytest.mark.parametrize("algorithm", [*FOUR_FORMS, reduce, broadcast, all_gather], ids=lambda module: module.__name__)
def test_from_a_kernel(team, memory, algorithm):
    scene, rows, columns = Scene(team, memory, 8, DTYPES["bf16"]), 13, 75
    arguments = (team.device_team(), *map(team.peers, scene.arrays), rows, columns)
    team.device.bind(users_kernel, (2,), *arguments, algorithm.start, algorithm.wait, algorithm is all_gather)()
    written = np.arange(rows * columns)
    scene.before[:, 0, written] *= 2
    inputs = scene.before[:, 0, written]
    if algorithm is all_gather:
        np.testing.assert_array_equal(scene.finish(1, written + 16 * columns * np.arange(team.size)[:, None]), inputs)
    elif algorithm is broadcast:
        np.testing.assert_array_equal(scene.finish(1, written), inputs[0])
    elif algorithm is reduce and team.rank != 0:
        scene.finish(1, [])
    else:
        assert_reduced(scene.finish(1, written), inputs, "sum")
