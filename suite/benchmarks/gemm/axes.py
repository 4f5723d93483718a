"""The benchmark's flags, and the cases that they multiply out to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product

from tilemark.kernels.gemm.baselines.table import BASELINES
from tilemark.kernels.gemm.problem import Split
from tilemark.kernels.gemm.quantized import ROUNDINGS
from tilemark.kernels.gemm.recipes import RECIPES
from tilemark.kernels.gemm.validation import GROUPED_RECIPES, MAX_GROUPS
from tilemark.kernels.gemm.variants import VARIANTS
from tilemark.suite.benchmarks.gemm.cases import Case
from tilemark.suite.benchmarks.gemm.data import DISTRIBUTIONS, SKEWS
from tilemark.suite.benchmarks.gemm.models import Layer, Model, layers, load_model
from tilemark.suite.errors import UsageError, known
from tilemark.suite.measuring.problem import Fields
from tilemark.suite.sizes import MOST_CASES

LARGEST_SIZE = 2**24
_DEFAULT_SHAPES = {True: ("16x4096x4096", "128x4096x4096", "4096x4096x4096"), False: ("16x128x256",)}
_DEFAULT_TOKENS = (1, 16, 128, 4096)
_SHAPE = re.compile(r"\s*[x*\N{MULTIPLICATION SIGN}]\s*".join([r"([0-9]{1,12})(k?)"] * 3), re.IGNORECASE)

# M, N, K, the number of groups, and the fields that say which layer of a model this is.
Size = tuple[int, int, int, int | None, Fields]


def parse_shape(text: str) -> tuple[int, int, int]:
    if (match := _SHAPE.fullmatch(text.strip())) is None:
        raise UsageError(f"shapes: expected MxNxK, such as 16x4096x4096, got {text!r}")
    m, n, k = (int(match[part]) * (1024 if match[part + 1] else 1) for part in (1, 3, 5))
    if not all(1 <= size <= LARGEST_SIZE for size in (m, n, k)):
        raise UsageError(f"shapes: M, N and K must be 1 to {LARGEST_SIZE}, got {text!r}")
    if n % 16 or k % 16:
        raise UsageError(f"shapes: N and K must be multiples of 16, got {text!r}")
    return m, n, k


@dataclass(frozen=True)
class Axes:
    """No `recipes` means all nine, or with `groups` all that can be grouped. No `variants` means all, baselines too.

    `tp`, `tokens` and `layers` apply to `model`. With `groups`, a model gives only its experts' layers.
    """

    recipes: tuple[str, ...] = ()
    shapes: tuple[str, ...] = ()
    model: tuple[str, ...] = ()
    tp: tuple[int, ...] = ()
    tokens: tuple[int, ...] = ()
    layers: tuple[str, ...] = ()
    groups: tuple[int, ...] = ()
    skew: tuple[str, ...] = ()
    data: tuple[str, ...] = ("gaussian",)
    rounding: str = "rceil"
    variants: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for what, names, options in (
            ("recipe", self.recipes, [*RECIPES, "all"]),
            ("variant", self.variants, [*VARIANTS, *BASELINES]),
            ("skew", self.skew, SKEWS),
            ("data", self.data or ("",), DISTRIBUTIONS),
            ("rounding", (self.rounding,), ROUNDINGS),
        ):
            for name in names:
                known(name, options, what)
        for key, most in (("tp", LARGEST_SIZE), ("tokens", LARGEST_SIZE), ("groups", MAX_GROUPS)):
            if wrong := [count for count in getattr(self, key) if not 1 <= count <= most]:
                raise UsageError(f"{key}: expected 1 to {most}, got {wrong[0]}")
        for key, needed in (("tp", "model"), ("tokens", "model"), ("layers", "model"), ("skew", "groups")):
            if getattr(self, key) and not getattr(self, needed):
                raise UsageError(f"{key} applies only with {needed}")
        # Every mistake shows now, before any rank has started.
        self.cases(on_gpu=True)

    def _layers(self) -> list[tuple[Model, int, Layer]]:
        found = []
        for model, tp in product(map(load_model, dict.fromkeys(self.model)), dict.fromkeys(self.tp or (1,))):
            own = [layer for layer in layers(model, tp) if layer.experts or not self.groups]
            if not own:
                raise UsageError(f"groups: {model.origin} has no experts")
            if max(self.groups, default=0) > own[0].experts:
                raise UsageError(f"groups: {model.origin} has only {own[0].experts} experts, not {max(self.groups)}")
            found += [(model, tp, layer) for layer in own]
        for name in self.layers:
            known(name, dict.fromkeys(layer.name for *_, layer in found), "layer")
        return [(model, tp, layer) for model, tp, layer in found if layer.name in self.layers or not self.layers]

    def _sizes(self, on_gpu: bool) -> Iterator[Size]:
        groups = dict.fromkeys(self.groups or (None,))
        shapes = self.shapes if self.shapes or self.model else _DEFAULT_SHAPES[on_gpu]
        for (m, n, k), count in product(dict.fromkeys(map(parse_shape, shapes)), groups):
            yield m, n, k, count, {}
        for (model, tp, layer), tokens, count in product(
            self._layers(), dict.fromkeys(self.tokens or _DEFAULT_TOKENS), groups
        ):
            m = tokens * layer.top_k if count else tokens
            if max(m, layer.n, layer.k) > LARGEST_SIZE or not layer.n * layer.k:
                raise UsageError(
                    f"{model.origin}: {layer.name} is {m}x{layer.n}x{layer.k}; expected 1 to {LARGEST_SIZE}"
                )
            yield m, layer.n, layer.k, count, {"model": model.name, "layer": layer.name, "tp": tp}

    def cases(self, on_gpu: bool) -> list[Case]:
        every = GROUPED_RECIPES[Split.M] if self.groups else tuple(RECIPES)
        recipes = every if not self.recipes or "all" in self.recipes else self.recipes
        others = list(dict.fromkeys(product(recipes, self.data, self.skew or SKEWS[:1])))
        most_sizes = MOST_CASES // len(others)
        sizes = list(islice(self._sizes(on_gpu), most_sizes + 1))
        if len(sizes) > most_sizes:
            raise UsageError(f"these axes give more than {MOST_CASES} cases, which is the limit")
        return [
            Case(RECIPES[recipe], m, n, k, data, self.rounding, groups, skew, origin)
            for (recipe, data, skew), (m, n, k, groups, origin) in product(others, sizes)
        ]
