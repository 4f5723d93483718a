import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilemark.kernels.gemm.recipes import RECIPES
from tilemark.kernels.runtime.device import CPU, CompileOnly
from tilemark.suite.benchmarks.gemm import Axes
from tilemark.suite.benchmarks.gemm.cases import Case
from tilemark.suite.benchmarks.gemm.data import SKEWS, draw, group_ends
from tilemark.suite.errors import UsageError


def test_axes_multiply_without_repeats():
    axes = Axes(
        recipes=("mxfp4", "rowwise", "mxfp4"), shapes=("1x4Kx32", "1 X 4096 X 32", "3x16x16"), data=("outliers",)
    )
    found = [(case.recipe.name, case.m, case.n, case.k, case.data) for case in axes.cases(True)]
    assert found == [
        (name, *shape, "outliers") for name in ("mxfp4", "rowwise") for shape in ((1, 4096, 32), (3, 16, 16))
    ]
    assert {case.recipe.name for case in Axes().cases(False)} == set(RECIPES)


def test_a_model_with_groups_gives_its_experts_with_top_k_rows_a_token():
    (case,) = Axes(
        ("rowwise",), model=("deepseek-v3",), tp=(8,), tokens=(16,), layers=("expert_down",), groups=(32,)
    ).cases(True)
    origin = {"model": "deepseek-v3", "layer": "expert_down", "tp": 8}
    sizes = {"m": 128, "n": 7168, "k": 256, "groups": 32, "skew": "even", "data": "gaussian"}
    assert case.fields == {"benchmark": "gemm", "recipe": "rowwise", **origin, **sizes}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"recipes": ("mxfp6",)}, "unknown recipe 'mxfp6'"),
        ({"variants": ("cublas",)}, "Did you mean 'cublaslt'"),
        ({"shapes": ("16x64",)}, "expected MxNxK"),
        ({"shapes": ("0x64x64",)}, "must be 1 to"),
        ({"shapes": ("1x64x99999999999",)}, "must be 1 to"),
        ({"shapes": ("16x64x360",)}, "multiples of 16, got '16x64x360'"),
        ({"groups": (1024,)}, "groups: expected 1 to 1023, got 1024"),
        ({"tp": (8,)}, "tp applies only with model"),
        ({"skew": ("skewed",)}, "skew applies only with groups"),
        ({"data": ("zeros",)}, "unknown data 'zeros'"),
        ({"model": ("qwen3-8b",), "tokens": (0,)}, "tokens: expected 1 to"),
        ({"model": ("qwen3-8b",), "layers": ("kv_b",)}, "unknown layer 'kv_b'"),
        ({"model": ("qwen3-8b",), "groups": (8,)}, "has no experts"),
        ({"model": ("mixtral-8x7b",), "groups": (16,)}, "only 8 experts"),
        ({"model": ("qwen3-8b",), "tokens": tuple(range(1, 10**5))}, "more than 20000 cases"),
    ],
)
def test_bad_axes_are_named(keys, message):
    with pytest.raises(UsageError, match=message):
        Axes(**keys)


def test_cases_that_nothing_can_run_say_why():
    gpu, down = CompileOnly(), Axes(("rowwise",), model=("gpt-oss-20b",), tp=(8,), tokens=(1,)).cases(True)[-1]
    assert down.k == 360 and "K of 16" in down.unmet(gpu)
    assert "K of 32" in Case(RECIPES["mxfp4"], 1, 16, 48).unmet(gpu)
    assert "no grouped form" in Case(RECIPES["tensorwise"], 8, 16, 16, groups=2).unmet(gpu)
    large = Case(RECIPES["rowwise"], 1, 4096, 4096)
    assert large.unmet(gpu) is None and "needs a GPU" in large.unmet(CPU)


def test_bytes_and_the_rotation_count_only_what_is_read():
    assert Case(RECIPES["nvfp4"], 2, 64, 128).moved_bytes == (2 + 64) * (64 + 8) + 2 * 64 * 2
    sparse = Case(RECIPES["rowwise"], 2, 1024, 1020, groups=8)
    assert sparse.weight_bytes == 2 * 2**20
    assert sparse.weight_copies(50 * 2**20) == 50
    assert Case(RECIPES["rowwise"], 1, 2**14, 2**14).weight_copies(50 * 2**20) == 1


@given(st.integers(1, 2**24), st.integers(1, 1023), st.sampled_from(SKEWS))
def test_groups_cover_the_rows(rows, groups, skew):
    sizes = np.diff([0, *group_ends(rows, groups, skew)])
    assert len(sizes) == groups and sizes.sum() == rows and sizes.min() >= 0
    if skew == "even":
        assert np.ptp(sizes) <= 1
    else:
        assert abs(sizes.max() - groups * sizes.min()) <= groups + 1


def test_data_is_seeded_and_has_the_stated_tails(device):
    def drawn(data, seed, first=0):
        values = device.xp.empty(2**16)
        draw(device, values, data, seed, first)
        return device.to_host(values)

    plain, heavy = drawn("gaussian", 1), drawn("outliers", 1)
    assert abs(plain.mean()) < 0.02 and abs(plain.std() - 1) < 0.02
    assert set(heavy / plain) == {1, 32} and 200 < np.count_nonzero(heavy != plain) < 312
    assert abs(np.corrcoef(plain, drawn("gaussian", 2))[0, 1]) < 0.02
    np.testing.assert_array_equal(drawn("gaussian", 1, 100)[:-100], plain[100:])
