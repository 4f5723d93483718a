"""`Team.allreduce` on arrays that the team did not allocate."""

import numpy as np
import pytest

from tests.on_ranks.support import assert_reduced, bits, draw, on_device, read, require
from tilemark.kernels import InvalidArgumentError
from tilemark.kernels.allreduce.calls import VARIANTS
from tilemark.kernels.allreduce.launching import Geometry, Shape
from tilemark.kernels.allreduce.request import DTYPES, Request
from tilemark.kernels.allreduce.variants import FLAT_VARIANTS
from tilemark.kernels.runtime.arrays import describe
from tilemark.suite.benchmarks.pattern import Pattern, Region, Sources


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_rank_may_lay_its_array_out_differently(team, variant):
    require(team, variant)
    inputs = draw(team, 1, (5, 67), DTYPES["bf16"])
    stored = on_device(team, np.full(1000, 9, inputs.dtype))
    layouts = [
        lambda flat: flat[:335].reshape(5, 67),
        lambda flat: flat[1:336].reshape(5, 67),
        lambda flat: flat[:670].reshape(67, 10)[:, ::-2].T,
    ]
    array = layouts[team.rank % 3](stored)
    bits(array)[...] = bits(on_device(team, inputs[team.rank]))
    assert team.allreduce(array, variant=variant) is array
    after = read(team, stored)
    assert_reduced(layouts[team.rank % 3](after), inputs, "sum")
    layouts[team.rank % 3](after)[...] = 9
    assert np.all(after == 9)


@pytest.mark.parametrize("variant", ["auto", "two_shot_push"])
def test_an_array_larger_than_the_staging_buffer(team, variant):
    require(team, variant)
    count = team.staging.shape[0] // 8 + 5
    inputs = np.random.default_rng(2).integers(-99, 99, count).astype(np.float32)
    out = team.allreduce(on_device(team, inputs + team.rank), "max", out=on_device(team, 0 * inputs), variant=variant)
    np.testing.assert_array_equal(read(team, out), inputs + team.size - 1)


def test_dlpack(team):
    inputs = draw(team, 3, (3, 50), np.float16)
    array = on_device(team, inputs[team.rank])
    team.allreduce(OnlyDlpack(array), "avg")
    assert_reduced(read(team, array), inputs, "avg")


def test_torch_tensors_run_on_torchs_stream(gpu_team):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10_000_000)
        tensor = torch.full((1000,), gpu_team.rank + 1.0, dtype=torch.bfloat16, device="cuda")
        doubled = (2 * gpu_team.allreduce(tensor)).cpu()
    assert doubled.tolist() == [gpu_team.size * (gpu_team.size + 1)] * 1000


def test_calls_on_different_streams_keep_their_order(gpu_team):
    cuda = gpu_team.device.xp.cuda
    array = gpu_team.device.xp.ones(50_000, np.float32)
    gpu_team.synchronize()
    for op in ["sum", "max"] * 6:
        gpu_team.allreduce(array, op, stream=cuda.Stream(non_blocking=True))
    assert np.all(read(gpu_team, array) == gpu_team.size**6)


def test_bad_arguments_are_named(team):
    array = team.device.xp.zeros(8, np.float32)
    bad = {
        "array: expected float32": ((array.view(np.int32),), {}),
        "array: expected a CuPy": (([1.0],), {}),
        "op: expected": ((array, "prod"), {}),
        "variant: expected": ((array,), {"variant": "fastest"}),
        "out: expected float32 of shape": ((array,), {"out": array[:4]}),
        "overlap": ((array[:6],), {"out": array[2:]}),
        "broadcast": ((team.device.xp.broadcast_to(array, (2, 8)),), {}),
        "stream: expected": ((array,), {"stream": "default"}),
    }
    for message, (arguments, keywords) in bad.items():
        with pytest.raises(InvalidArgumentError, match=message):
            team.allreduce(*arguments, **keywords)


def test_beyond_four_gibibytes(gpu_team):
    team, count = gpu_team, 2**31 + 2**20 + 3
    if team.size != 2 or team.world.available_bytes() < 3 * 2**32:
        pytest.skip("needs two ranks with 12 GiB each")
    region, dtype = Region(count + 64, count + 64, 0, 0, 1, count), DTYPES["bf16"]
    with team.allocate(region.total, dtype) as buffer:
        ordinary = team.device.xp.empty(region.total, np.uint16).view(dtype)
        cases = [(ordinary, "auto"), (ordinary, "two_shot_push"), *((buffer.array, name) for name in VARIANTS)]
        for seed, (array, variant) in enumerate(cases):
            if variant.startswith("nvls_") and not team.has_multicast:
                continue
            pattern = Pattern(team.device, team.rank, team.size, seed)
            pattern.fill(describe(array), region)
            team.synchronize()
            team.comm.Barrier()
            free = team.device.free_bytes()
            team.comm.Barrier()
            team.allreduce(array[:count], variant=variant)
            team.synchronize()
            team.comm.Barrier()
            assert free - team.device.free_bytes() <= 2**28
            assert pattern.fault(describe(array), region, Sources(0, team.size)) is None


@pytest.mark.parametrize("turns", [1, 2, 5])
def test_the_relay_fills_and_drains_over_any_number_of_spans(team, turns):
    """Blocks differ by one in their number of spans, and left-over elements follow."""
    require(team, "two_shot_staged")
    shape = Shape(1, 1, 1)
    geometry = Geometry(team, FLAT_VARIANTS["two_shot_staged"].algorithm, shape, 4)
    spans = (turns - 1) * geometry.most_blocks + 1
    inputs = draw(team, turns, (spans * geometry.span_units - 5) * geometry.lanes + 3, np.float32)
    array = on_device(team, inputs[team.rank])
    FLAT_VARIANTS["two_shot_staged"].prepare(team, Request(describe(array), describe(array), "sum"), shape).launch(None)
    assert_reduced(read(team, array), inputs, "sum")
