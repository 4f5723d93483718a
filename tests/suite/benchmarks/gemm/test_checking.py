"""The check must pass a right result and fail each kind of wrong one."""

import numpy as np
import pytest

from tilemark.kernels.gemm import reference
from tilemark.kernels.gemm.quantized import Quantized
from tilemark.kernels.gemm.recipes import BF16, RECIPES
from tilemark.suite.benchmarks.gemm.cases import Case
from tilemark.suite.benchmarks.gemm.checking import ACCURATE_ACCUMULATION, Checker
from tilemark.suite.benchmarks.gemm.operands import Operands


def on_host(device, operand):
    def fetch(array):
        if not array.flags.c_contiguous:
            return fetch(array.swapaxes(-1, -2)).swapaxes(-1, -2)
        return device.to_host(array.view(np.uint8)).view(array.dtype)

    return Quantized(*map(fetch, (operand.data, *operand.scales)))


def loaded(device, case):
    """A function that judges a result, and the right result as the reference finds it."""
    operands = Operands(case, device)
    checker = Checker(operands)
    checker.load(1)
    a = reference.decode(on_host(device, operands.activations(case.m).a), case.recipe, offs=case.ends)
    b = reference.decode(on_host(device, operands.weights[0][0]), case.recipe, "b").reshape(-1, case.n, case.k)
    exact = np.concatenate([a[start:end] @ b[group].T for group, (start, end) in enumerate(case.row_ranges)])
    return lambda out: checker.judge(device.xp.asarray(out.astype(BF16)), ACCURATE_ACCUMULATION), exact


@pytest.mark.parametrize("data", ["gaussian", "outliers"])
@pytest.mark.parametrize(
    ("name", "groups"), [*((name, None) for name in RECIPES), ("rowwise", 14), ("block_1x128_128x128", 3), ("nvfp4", 3)]
)
def test_the_rounded_product_passes_with_both_errors(device, name, groups, data):
    judge, exact = loaded(device, Case(RECIPES[name], 37, 144, 160, data, groups=groups, skew="skewed"))
    verdict = judge(exact)
    assert verdict.fault is None
    rounding = np.linalg.norm(exact.astype(BF16).astype(np.float64) - exact) / np.linalg.norm(exact)
    assert verdict.fields["rel_error"] == pytest.approx(rounding, rel=1e-6)
    low, high = (0.1, 0.3) if RECIPES[name].packed else (0.02, 0.05)
    assert low < verdict.fields["recipe_error"] < high


def test_one_element_is_seen_where_the_norm_does_not_move(device):
    judge, exact = loaded(device, Case(RECIPES["rowwise"], 300, 144, 512))
    right, cost = judge(exact).fields.values()
    assert 0.035 < cost < 0.04
    for place in ((0, 0), (299, 143), (130, 128)):
        planted = exact.copy()
        planted[place] += 0.05 * exact.std()
        verdict = judge(planted)
        assert verdict.fault.startswith(f"1 of 43200 elements are wrong: {place}")
        assert verdict.fields["rel_error"] < 1.02 * right


def test_a_nan_and_a_small_bias_are_seen(device):
    judge, exact = loaded(device, Case(RECIPES["mxfp8"], 20, 48, 256))
    noise = np.random.default_rng(0).choice([-1, 1], exact.shape) * 2.4e-3 * exact.std()
    assert "relative error" in judge(exact + noise).fault
    assert judge(exact * 1.004).fault
    exact[7, 9] = np.nan
    assert "(7, 9) is nan" in judge(exact).fault
