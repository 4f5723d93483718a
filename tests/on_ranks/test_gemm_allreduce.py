"""`scaled_mm_allreduce`, against the float64 sum of every rank's product."""

import time
from functools import lru_cache

import numpy as np
import pytest

from tests.kernels.gemm.products import POISON, Memory, assert_close, dense
from tests.on_ranks.support import assert_same_everywhere, bits, read
from tilemark.kernels import InvalidArgumentError, scaled_mm_allreduce
from tilemark.kernels.fused.variants import EXCHANGES, SUMMARIES, variants_of
from tilemark.kernels.gemm.recipes import BF16, E4M3, FP16, FP32

BLOCKS = "block_1x128_128x128"
# Rows and columns around the output, which must stay as they were.
MARGIN = 16


@pytest.fixture(scope="module")
def memory(team):
    with team.allocate(2**25 if team.device.capability else 2**19, np.uint8) as buffer:
        yield buffer.array


class Layer:
    """Each rank has a slice of K of its own length, and knows every rank's product."""

    def __init__(self, team, name, m, n, k, *, integers=True, seed=0):
        self.team, self.memory = team, Memory(team.device)
        self.own = dense(name, m, n, k + 32 * team.rank, integers=integers, seed=seed + 10 * team.rank)
        self.parts = team.comm.allgather(self.own.expected.astype(np.float32 if integers else np.float64))

    def with_bias(self, dtype):
        self.own = self.own.with_bias(dtype)
        self.parts[0] = self.parts[0] + self.own.bias.astype(np.float32)
        return self

    def place(self, storage, variant, dtype=BF16):
        """Return the call's arguments. The output lies inside a larger matrix, which `result` checks."""
        arguments, _ = self.own.place(self.memory, dtype)
        m, n = self.own.expected.shape
        self.frame = storage[: (m + 1) * (n + MARGIN) * dtype.itemsize].view(dtype).reshape(m + 1, n + MARGIN)
        self.poison()
        arguments["out"] = self.frame[:m, :n]
        if reason := variants_of(self.team)[variant].unmet(self.own.problem(arguments), self.team.device):
            pytest.skip(reason)
        return arguments | {"variant": variant}

    def poison(self):
        self.frame.view(np.uint8).fill(POISON)

    def result(self):
        whole, (m, n) = read(self.team, self.frame), self.own.expected.shape
        assert (whole[m:].view(np.uint8) == POISON).all() and (whole[:, n:].copy().view(np.uint8) == POISON).all()
        assert_same_everywhere(self.team, whole)
        return whole[:m, :n]

    def assert_exact(self, result):
        """Each rank's product is exact. It is rounded to the output's type, and so is their sum."""
        total = sum(part.astype(result.dtype).astype(np.float64) for part in self.parts)
        np.testing.assert_array_equal(
            bits(result + result.dtype.type(0)), bits(total.astype(result.dtype) + result.dtype.type(0))
        )


shared_layer = lru_cache(1)(Layer)


def ragged_sizes(team):
    """Blocks take one tile or several, whole or cut short on either side."""
    if team.device.capability:
        return [(1, 2112, 288), (19, 7184, 160), (61, 1040, 1056), (131, 4112, 288), (1500, 4240, 160)]
    return [(3, 208, 160), (131, 144, 32)] if team.size <= 3 else [(3, 208, 32)]


@pytest.mark.parametrize("variant", SUMMARIES)
@pytest.mark.parametrize("name", ["tensorwise", "rowwise", BLOCKS])
@pytest.mark.parametrize("case", range(5))
def test_ragged_layers_are_exact_on_small_integers(team, memory, variant, name, case):
    sizes = ragged_sizes(team)
    if case >= len(sizes) or (not team.device.capability and name != BLOCKS and (case or variant not in EXCHANGES)):
        pytest.skip("needs a GPU")
    layer = shared_layer(team, name, *sizes[case])
    scaled_mm_allreduce(team, **layer.place(memory, variant))
    layer.assert_exact(layer.result())


@pytest.mark.parametrize(("variant", "m"), [("fused_push", 11), ("fused_owners", 11), ("fused_owners", 517)])
def test_the_kernel_for_other_gpus_runs_on_hopper_too(team, memory, monkeypatch, variant, m):
    if team.device.capability != 90:
        pytest.skip("every other test runs it here")
    monkeypatch.setattr("tilemark.kernels.fused.launch.is_hopper", lambda _: False)
    layer = Layer(team, BLOCKS, m, 4368, 160)
    scaled_mm_allreduce(team, **layer.place(memory, variant))
    layer.assert_exact(layer.result())


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("block_128x128_1x128", "fused_push"),
        ("block_1x128_1x128", "fused_owners"),
        ("mxfp4", "auto"),
        ("nvfp4", "auto"),
    ],
)
def test_the_other_recipes_agree_with_float64(team, memory, name, variant):
    layer = Layer(team, name, 13, 80, 1024 if team.device.capability else 64, integers=False)
    scaled_mm_allreduce(team, **layer.place(memory, variant))
    assert_close(layer.result(), sum(layer.parts))


@pytest.mark.parametrize(
    ("variant", "dtype"),
    [("fused_push", FP16), ("fused_owners", BF16), ("unfused", BF16), ("fused_push", FP32), ("fused_owners", FP32)],
)
def test_output_types_and_a_bias_that_is_added_once(team, memory, variant, dtype):
    for seed in (0, 100):
        layer = Layer(team, "rowwise", 5, 48, 32, seed=seed)
        layer = layer if dtype == FP32 else layer.with_bias(dtype)
        scaled_mm_allreduce(team, **layer.place(memory[16 * seed :], variant, dtype))
        layer.assert_exact(layer.result())


@pytest.mark.parametrize("variant", ["fused_push", "auto"])
def test_an_ordinary_output_or_none(team, memory, variant):
    layer = Layer(team, "rowwise", 4, 96, 64)
    for storage in (memory, team.device.xp.empty(2**12, np.uint8)):
        arguments = layer.place(storage, variant)
        scaled_mm_allreduce(team, **arguments)
        layer.assert_exact(layer.result())
    layer.assert_exact(read(team, scaled_mm_allreduce(team, **arguments | {"out": None})))


def test_bad_arguments_are_refused_and_nothing_is_launched(team, memory):
    layer = Layer(team, "tensorwise", 4, 32, 32)
    good = layer.place(memory, "auto")
    empty = {"mat_a": good["mat_a"]._replace(shape=(4, 0)), "mat_b": good["mat_b"]._replace(shape=(0, 32))}
    wrongs = [
        ({"variant": "fused"}, "variant: expected one of fused_push"),
        ({"out": None, "output_dtype": E4M3}, "output_dtype: expected float32"),
        (empty, "every rank to hold some of K"),
    ]
    if not team.topology.why_not_flat:
        wrongs.append(({"out": None, "variant": "fused_owners"}, "needs an `out` from Team.allocate"))
    for wrong, message in wrongs:
        with pytest.raises(InvalidArgumentError, match=message):
            scaled_mm_allreduce(team, **good | wrong)
    assert np.isnan(layer.result().astype(np.float32)).all()


def test_calls_back_to_back_with_ranks_delayed(team, memory):
    """Every variant and the plain allreduce share channels. On a GPU they are replayed from one graph."""
    if team.topology.why_not_flat:
        pytest.skip(team.topology.why_not_flat)
    on_gpu, xp = bool(team.device.capability), team.device.xp
    sizes = [(7, 2112), (700, 4240), (16, 1040), (40, 7184), (9, 528)] if on_gpu else [(2, 144), (3, 80), (2, 32)]
    variants = ["fused_push", "fused_owners", "fused_push", "fused_owners", "unfused"]
    layers = [Layer(team, BLOCKS, m, n, 64, seed=index) for index, (m, n) in enumerate(sizes)]
    storages = [memory[len(memory) // 5 // 16 * 16 * index :] for index in range(5)]
    calls = [layer.place(*where) for layer, *where in zip(layers, storages, variants, strict=False)]
    counted = xp.zeros(1000, np.float32)

    def run():
        for layer, arguments in zip(layers, calls, strict=True):
            layer.poison()
            for _ in range(2 if on_gpu else 1):
                scaled_mm_allreduce(team, **arguments)
            counted.fill(1)
            team.allreduce(counted, variant="low_latency")

    if on_gpu:
        team.synchronize()
        with xp.cuda.Stream(non_blocking=True) as stream:
            run()
            stream.begin_capture()
            run()
            graph = stream.end_capture()
    for lap in range(3 * team.size if on_gpu else 2):
        time.sleep(0.01 * (lap % team.size == team.rank))
        for _ in range(20 if on_gpu else 1):
            graph.launch(stream) if on_gpu else run()
        for layer in layers:
            layer.assert_exact(layer.result())
        assert (read(team, counted) == team.size).all()
