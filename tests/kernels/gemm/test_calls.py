"""What the public calls add to the kernels: arrays of each kind, remembered plans, streams and graphs."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests.kernels.gemm.products import Memory, assert_close, assert_exact, dense, grouped, only_on_gpu
from tilemark.kernels.gemm import RECIPES, ScalingType, calls, scaled_grouped_mm, scaled_mm
from tilemark.kernels.gemm.baselines import cublaslt
from tilemark.kernels.gemm.recipes import BF16
from tilemark.kernels.gemm.variants import VARIANTS


@pytest.mark.parametrize("name", ["rowwise", "nvfp4"])
def test_the_back_ends_own_arrays_go_in_and_come_out(device, name):
    product, xp = dense(name, 5, 32, 64, integers=True), device.xp

    def own(array):
        return xp.asarray(array.view(f"u{array.itemsize}")).view(array.dtype)

    a, b = own(product.a.data), own(product.b.data.T).T
    scale_a, scale_b = ([own(scale) for scale in held.scales] for held in (product.a, product.b))
    result = scaled_mm(a, b, scale_a=scale_a, scale_b=scale_b, **product.recipe.keywords())
    assert isinstance(result, xp.ndarray) and result.dtype == BF16
    assert_exact(device.to_host(result), product.expected)


def test_single_scales_and_recipes_need_no_list():
    product = dense("rowwise", 2, 16, 16, integers=True)
    a, b, rowwise = product.a, product.b, ScalingType.RowWise
    assert_exact(scaled_mm(a.data, b.data, a.scale, rowwise, b.scale, rowwise), product.expected)


@pytest.mark.parametrize(
    ("name", "variant", "m"), [("rowwise", "auto", 3), ("rowwise", "auto", 300), ("mxfp4", "predecoded", 3)]
)
def test_a_remembered_plan_follows_its_arrays(device, monkeypatch, name, variant, m):
    memory = Memory(device)
    products = [dense(name, m, 32, 64, integers=True, seed=seed).with_bias() for seed in (0, 10)]
    placed = [product.place(memory, variant=variant) for product in products]
    scaled_mm(**placed[0][0])
    monkeypatch.setattr(calls, "dense_problem", None)
    for index in (1, 0, 1):
        arguments, read = placed[index]
        scaled_mm(**arguments)
        assert_exact(read(), products[index].expected)


def test_split_sums_have_the_same_bits_every_time(device):
    product = dense("block_1x128_128x128", 24, 32, 8192 if device.capability else 640)
    results = {product.run(device, output_dtype=np.float32).tobytes() for _ in range(20 if device.capability else 2)}
    assert len(results) == 1


@only_on_gpu
@pytest.mark.parametrize("name", ["block_1x128_128x128", "rowwise", "mxfp4", "nvfp4"])
@pytest.mark.parametrize(("m", "n"), [(8, 256), (64, 256), (1024, 256), (48, 4096)])
def test_a_captured_call_reads_what_the_kernel_before_it_wrote(device, name, m, n):
    """Each replay copies other activations in just before each product, so an early read gives a stale result.

    With the larger weights, a product admits the next one part-way through.
    """
    xp, memory = device.xp, Memory(device)
    first, second = (dense(name, m, n, 4096, integers=True, seed=seed) for seed in (0, 10))
    (arguments, read), (other, read_other) = first.place(memory), second.place(memory)
    sources = [xp.asarray(product.a.data.view(np.uint8)) for product in (first, second)]
    shared = xp.empty_like(sources[0])
    for call in (arguments, other):
        call["mat_a"] = call["mat_a"]._replace(address=shared.data.ptr)
    device.synchronize()
    with xp.cuda.Stream(non_blocking=True) as stream:
        xp.bitwise_or(sources[0], sources[0], out=shared)
        scaled_mm(**arguments)
        stream.begin_capture()
        for source, call in [(sources[0], arguments), (sources[1], other)] * 4:
            xp.bitwise_or(source, source, out=shared)
            scaled_mm(**call)
            scaled_mm(**call)
        graph = stream.end_capture()
        for _ in range(3):
            graph.launch(stream)
            assert_exact(read(), first.expected)
            assert_exact(read_other(), second.expected)


@only_on_gpu
@pytest.mark.parametrize("sm_count", [14, 32, 66])
@pytest.mark.parametrize("m", [9, 100, 700])
def test_a_share_of_the_card_is_enough(device, monkeypatch, sm_count, m):
    monkeypatch.setattr(device, "sm_count", sm_count)
    product = dense("block_1x128_128x128", m, 2112, 2880, integers=True)
    memory = Memory(device)
    arguments, read = product.place(memory)
    problem = product.problem(arguments)
    for variant in VARIANTS.values():
        if not variant.unmet(problem, device):
            variant.prepare(problem, device)()
            assert_exact(read(), product.expected)


def as_tensor(torch, array):
    rows_last = array if array.flags.c_contiguous else array.swapaxes(-1, -2)
    tensor = torch.from_numpy(rows_last.view(np.uint8)).cuda().view(getattr(torch, array.dtype.name))
    return tensor.as_strided(array.shape, [stride // array.itemsize for stride in array.strides])


def tensors_of(torch, product):
    return [as_tensor(torch, x) for x in (product.a.data, product.b.data, product.a.scale, product.b.scale)]


def as_array(tensor):
    return tensor.double().cpu().numpy()


@only_on_gpu
@pytest.mark.parametrize("name", [name for name, recipe in RECIPES.items() if not recipe.a.swizzled])
@pytest.mark.parametrize("m", [16, 260])
@pytest.mark.parametrize("variant", ["auto", "persistent"])
def test_torch_agrees_on_the_same_tensors(device, name, m, variant):
    torch = pytest.importorskip("torch")
    if device.capability != 90:
        pytest.skip("torch runs all five of these recipes on sm_90 only")
    functional, product = torch.nn.functional, dense(name, m, 640, 1792)
    kinds = [getattr(functional.ScalingType, scaling.type.name) for scaling in (product.recipe.a, product.recipe.b)]
    a, b, scale_a, scale_b = tensors_of(torch, product)
    ours, theirs = (
        call(a, b, scale_a, kinds[0], scale_b, kinds[1], output_dtype=torch.bfloat16)
        for call in (partial(scaled_mm, variant=variant), functional.scaled_mm)
    )
    assert (ours.dtype, ours.shape, ours.device) == (theirs.dtype, theirs.shape, theirs.device)
    assert_close(as_array(ours), as_array(theirs), 1e-3)
    assert_close(as_array(ours), product.expected)


@only_on_gpu
@pytest.mark.parametrize("split", ["m", "n", "k", "none"])
def test_torch_agrees_on_the_same_grouped_tensors(device, split):
    torch = pytest.importorskip("torch")
    if device.capability != 90:
        pytest.skip("torch runs grouped rowwise products on sm_90 only")
    functional, product = torch.nn.functional, grouped("rowwise", split, [48, 176, 32], 256, 256, 256)
    a, b, scale_a, scale_b = tensors_of(torch, product)
    offs, rowwise = None if product.offs is None else as_tensor(torch, product.offs), functional.ScalingType.RowWise
    ours, theirs = (
        call(a, b, scale_a, rowwise, scale_b, rowwise, offs=offs)
        for call in (scaled_grouped_mm, functional.scaled_grouped_mm)
    )
    assert_close(as_array(ours), as_array(theirs), 1e-3)


@only_on_gpu
def test_a_first_call_on_a_stream_can_be_captured_by_torch(device):
    torch = pytest.importorskip("torch")
    product, rowwise = dense("rowwise", 24, 64, 4096, integers=True), ScalingType.RowWise
    a, b, scale_a, scale_b = tensors_of(torch, product)
    scaled_mm(a, b, scale_a, rowwise, scale_b, rowwise)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = scaled_mm(a, b, scale_a, rowwise, scale_b, rowwise)
    for _ in range(2):
        result.fill_(float("nan"))
        graph.replay()
        assert_exact(as_array(result), product.expected.astype(BF16))


def test_the_examples_in_the_documentation_run():
    page = Path(__file__).parents[3] / "docs" / "scaled-gemm.md"
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    x, experts = names["x"].astype(np.float64), names["experts"]
    assert_close(names["y"], x @ names["w"].T, 0.05)
    assert_close(names["z"], np.concatenate([x[:10] @ experts[0].T, x[10:] @ experts[2].T]), 0.2)


@only_on_gpu
def test_a_plan_that_calls_cublaslt_follows_its_arrays(device):
    memory = Memory(device)
    products = [dense("tensorwise", 256, 128, 256, integers=True, seed=seed).with_bias() for seed in (0, 10)]
    for product in products:
        arguments, read = product.place(memory, use_fast_accum=True)
        problem = product.problem(arguments)
        if reason := cublaslt.unmet(problem, device):
            pytest.skip(reason)
        assert VARIANTS["auto"].prepare(problem, device).route == "cublaslt"
        scaled_mm(**arguments)
        assert_exact(read(), product.expected)
