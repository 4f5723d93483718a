"""The scaled-GEMM tables of `tilemark list`: for each name, what it is and why it cannot run on this device."""

from collections.abc import Callable
from functools import partial

from tilemark.kernels.gemm.baselines.table import BASELINES
from tilemark.kernels.gemm.problem import AnyProblem
from tilemark.kernels.gemm.quantize.api import new_array
from tilemark.kernels.gemm.quantized import allocate
from tilemark.kernels.gemm.recipes import BF16, RECIPES, Recipe, Scaling
from tilemark.kernels.gemm.variants import VARIANTS
from tilemark.kernels.runtime.device import Device
from tilemark.suite.benchmarks.gemm.models import MODELS, layers, load_model
from tilemark.suite.benchmarks.gemm.operands import product_of

Line = tuple[str, str, str | None]
_SAMPLE_ROWS, _SAMPLE_SIZE = (16, 1024), 1024


def _sample(recipe: Recipe, m: int, device: Device) -> AnyProblem:
    a, b = (
        allocate(partial(new_array, device, None), (rows, _SAMPLE_SIZE), recipe, side, recipe.operand_types[0][0])
        for rows, side in ((m, "a"), (_SAMPLE_SIZE, "b"))
    )
    return product_of(recipe, a, b, device.xp.empty((m, _SAMPLE_SIZE), BF16))


def _block(scaling: Scaling) -> str:
    return f"{scaling.block_rows}x{scaling.block_k}" if scaling.block_k else "row" if scaling.block_rows else "tensor"


def _summary(recipe: Recipe) -> str:
    blocks = _block(recipe.a) if recipe.a == recipe.b else f"{_block(recipe.a)} of A and {_block(recipe.b)} of B"
    scale = recipe.scale_type.name.removeprefix("float8_")
    return f"{'FP4' if recipe.packed else 'FP8'}, one {scale} scale a {blocks}{', then one float32' * recipe.two_level}"


def listings(device: Device) -> dict[str, list[Line]]:
    """Whether something runs is asked of a few dense problems, which are never launched."""
    samples = {name: [_sample(recipe, m, device) for m in _SAMPLE_ROWS] for name, recipe in RECIPES.items()}

    def reason(unmet: Callable[[AnyProblem, Device], str | None], recipe: str) -> str | None:
        reasons = [unmet(problem, device) for problem in samples[recipe]]
        return reasons[0] if all(reasons) else None

    def verdict(unmet: Callable[[AnyProblem, Device], str | None]) -> str | None:
        reasons = {recipe: reason(unmet, recipe) for recipe in RECIPES}
        if runs := [recipe for recipe in RECIPES if reasons[recipe] is None]:
            return None if len(runs) == len(RECIPES) else f"runs {', '.join(runs)}"
        return reasons["mxfp8"]

    return {
        "Scaled-GEMM recipes": [
            (name, _summary(x), reason(VARIANTS["auto"].unmet, name)) for name, x in RECIPES.items()
        ],
        "Scaled-GEMM variants": [(name, x.summary, verdict(x.unmet)) for name, x in VARIANTS.items()],
        "Scaled-GEMM baselines": [(name, x.summary, verdict(x.unmet)) for name, x in BASELINES.items()],
        "Models for `gemm --model`": [
            (
                name,
                ", ".join(layer.name for layer in layers(load_model(name), 1)),
                None if device.capability else "needs a GPU",
            )
            for name in MODELS
        ],
    }
