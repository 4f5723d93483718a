import numpy as np
import pytest

from tilemark.kernels.gemm import reference
from tilemark.kernels.gemm.baselines import cublaslt, dot_scaled
from tilemark.kernels.gemm.baselines.table import BASELINES
from tilemark.kernels.gemm.quantize import prepare_quantize
from tilemark.kernels.gemm.recipes import BF16, E4M3, E5M2, FP16, FP32, RECIPES
from tilemark.kernels.gemm.validation import dense_problem, grouped_problem
from tilemark.kernels.runtime.arrays import pointer
from tilemark.kernels.runtime.device import CPU, CompileOnly

F32_SCALED = [name for name, recipe in RECIPES.items() if recipe.scale_type == FP32]
ON_HOPPER = {"cublaslt": F32_SCALED, "torch": F32_SCALED, "bf16": list(RECIPES), "dot_scaled": ["mxfp8", "mxfp4"]}


class Product:
    """A problem on a device whose operands can be drawn again."""

    def __init__(self, device, name, m, n, k, *, ends=None, bias=False, dtype=BF16, element_type=None):
        self.device, self.recipe, self.ends, self.rng = device, RECIPES[name], ends, np.random.default_rng(0)
        xp, self.element_type = device.xp, element_type
        self.sources = [xp.zeros((m, k), FP32), xp.zeros((len(ends), n, k) if ends else (n, k), FP32)]
        self.offs = xp.asarray(np.array(ends, np.int32)) if ends else None
        a, plan_a = prepare_quantize(self.sources[0], name, "a", offs=self.offs, element_type=element_type)
        b, plan_b = prepare_quantize(self.sources[1], name, "b")
        self.plans, self.out = (plan_a, plan_b), xp.zeros((m, n), dtype)
        self.added = self.rng.normal(size=n).astype(dtype) * np.array(30 * bias, dtype)
        self.bias = xp.asarray(self.added) if bias else None
        arguments = {
            "scale_a": a.scales,
            "scale_b": b.scales,
            "out": self.out,
            "output_dtype": dtype,
            "bias": self.bias,
        }
        make, grouping = (grouped_problem, {"offs": self.offs}) if ends else (dense_problem, {})
        self.problem = make(a.data, b.data, **arguments, **grouping, **self.recipe.keywords())

    def draw(self):
        """Load new operands, poison the output, and return the exact result."""
        decoded = []
        for source, plan, side in zip(self.sources, self.plans, "ab", strict=True):
            values = (self.rng.normal(size=source.shape) * self.rng.uniform(0.2, 2, (*source.shape[:-1], 1))).astype(
                FP32
            )
            source.set(values)
            plan()
            offs, element_type = (self.ends, self.element_type) if side == "a" else (None, None)
            quantized = reference.quantize(values, self.recipe, side, offs=offs, element_type=element_type)
            decoded.append(reference.decode(quantized, self.recipe, side, offs=offs))
        self.out.view(np.uint8).fill(255)
        a, b = decoded
        if self.ends:
            return np.concatenate(
                [rows @ weights.T for rows, weights in zip(np.split(a, self.ends[:-1]), b, strict=True)]
            )
        return a @ b.T + self.added.astype(np.float64)

    def assert_right(self, plan, limit):
        """Once eagerly and once as a graph, each on operands that the plan has not seen."""
        with self.device.xp.cuda.Stream() as stream:
            for captured in (False, True):
                run = plan
                if captured:
                    stream.begin_capture()
                    plan(stream.ptr)
                    run = stream.end_capture().launch
                expected = self.draw()
                plan.complete(run)
                got = self.out.view(np.uint8).get().view(self.out.dtype).astype(np.float64)
                assert np.linalg.norm(got - expected) < limit * np.linalg.norm(expected)


@pytest.fixture
def gpu():
    from tilemark.kernels.runtime.gpu import open_gpu

    return open_gpu(0)


def assert_every_setting_is_right(baseline, product):
    if baseline == "torch":
        pytest.importorskip("torch")
    reason = BASELINES[baseline].unmet(product.problem, product.device)
    if reason and product.device.capability != 90:
        pytest.skip(reason)
    assert reason is None
    plans = [plan for (plan,) in BASELINES[baseline].settings([product.problem], product.device)]
    assert plans
    for plan in plans:
        # The bf16 baseline rounds both operands as well as the result.
        product.assert_right(plan, 5e-3 if baseline == "bf16" else 3e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(4, 80, 672), (100, 144, 416), (260, 400, 1280)])
@pytest.mark.parametrize(("baseline", "name"), [(b, name) for b, names in ON_HOPPER.items() for name in names])
def test_dense_products(gpu, baseline, name, shape):
    assert_every_setting_is_right(baseline, Product(gpu, name, *shape))


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in RECIPES if name not in F32_SCALED])
@pytest.mark.parametrize("baseline", ["cublaslt", "torch", "dot_scaled"])
def test_blackwell_s_native_modes(gpu, baseline, name):
    if gpu.capability < 100:
        pytest.skip("needs sm_100 or later")
    assert_every_setting_is_right(baseline, Product(gpu, name, 260, 400, 1280))


@pytest.mark.gpu
@pytest.mark.parametrize("baseline", ["cublaslt", "torch"])
@pytest.mark.parametrize("name", ["tensorwise", "rowwise"])
@pytest.mark.parametrize(
    "options", [{"bias": True}, {"bias": True, "dtype": FP16}, {"dtype": FP32}, {"element_type": E5M2}]
)
def test_bias_and_other_types(gpu, baseline, name, options):
    assert_every_setting_is_right(baseline, Product(gpu, name, 33, 144, 256, **options))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("baseline", "name"), [("torch", "rowwise"), ("bf16", "block_1x128_128x128"), ("bf16", "nvfp4")]
)
def test_groups_along_m(gpu, baseline, name):
    assert_every_setting_is_right(baseline, Product(gpu, name, 200, 144, 256, ends=[162, 162, 165, 200]))


@pytest.mark.gpu
def test_cublaslt_accumulates_accurately_and_refuses_what_it_cannot_run(gpu):
    product = Product(gpu, "tensorwise", 16, 16, 32768, dtype=FP32)
    if reason := cublaslt.unmet(product.problem, gpu):
        pytest.skip(reason)
    for source, plan in zip(product.sources, product.plans, strict=True):
        source.fill(448)
        plan()
    cublaslt.prepare(product.problem, gpu)()
    np.testing.assert_allclose(product.out.get(), 32768 * 448**2, rtol=1e-3)
    assert "multiple of 4" in cublaslt.unmet(Product(gpu, "block_1x128_128x128", 1, 128, 128).problem, gpu)


@pytest.mark.parametrize("baseline", BASELINES)
def test_without_a_gpu_each_baseline_gives_its_reason(baseline):
    reason = BASELINES[baseline].unmet(Product(CPU, "mxfp8", 4, 16, 32).problem, CPU)
    assert "GPU" in reason or "interpreter" in reason


def test_two_level_scales_become_cublaslt_s_alpha(device):
    scales, result = device.xp.asarray(np.array([3, 0.5], FP32)), device.xp.ones(2, FP32)
    device.bind(cublaslt.global_factor, (1,), pointer(scales), pointer(scales) + 1, pointer(result))()
    assert device.to_host(result).tolist() == [1.5, 0]


@pytest.mark.parametrize(
    ("capability", "name", "instruction"),
    [(80, "mxfp4", "mma.sync"), (90, "mxfp8", "wgmma"), (100, "mxfp8", "block_scale"), (100, "nvfp4", "block_scale")],
)
def test_dot_scaled_compiles_to_tensor_core_code(capability, name, instruction):
    target, problem = CompileOnly(capability=capability), Product(CPU, name, 256, 128, 256).problem
    assert dot_scaled.unmet(problem, target) is None
    dot_scaled.prepare(problem, target)
    assert instruction in target.binaries[0].ptx


def test_dot_scaled_declines_nvfp4_before_blackwell():
    problem = Product(CPU, "nvfp4", 4, 16, 32).problem
    assert problem.a.scale.dtype == E4M3
    assert "sm_100" in dot_scaled.unmet(problem, CompileOnly())
