"""One look for each variant, the same in every plot.

The hues are Okabe and Ito's and Paul Tol's, which stay distinct under colour blindness, and no two variants of a
benchmark share both hue and marker. Baselines are grey, dashed and hollow.
"""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tilemark.suite.records.cases import Case

INK = "#1c2330"
MUTED = "#5d6675"
GRID = "#e6e9ee"
WASH = "#f4f5f7"

BLUE = "#0072b2"
SKY = "#56b4e9"
VERMILION = "#d55e00"
ORANGE = "#e69f00"
GREEN = "#009e73"
PINK = "#cc79a7"
WINE = "#882255"
OLIVE = "#999933"
INDIGO = "#332288"
HUES = (BLUE, VERMILION, GREEN, ORANGE, PINK, SKY, WINE, OLIVE)
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "p", "h")

Dashes = tuple[float, ...]
_SOLID: Dashes = ()
_DASHED: Dashes = (4, 2)
_DOTTED: Dashes = (1, 1.4)
_DASH_DOT: Dashes = (6, 1.5, 1, 1.5)
RUN_DASHES = (_SOLID, _DASHED, _DOTTED, _DASH_DOT, (9, 3), (4, 1.5, 1, 1.5, 1, 1.5))


@dataclass(frozen=True)
class Style:
    colour: str
    marker: str
    dashes: Dashes = _SOLID
    hollow: bool = False


def _baseline(grey: str, marker: str) -> Style:
    return Style(grey, marker, _DASHED, hollow=True)


STYLES: Mapping[str, Style] = {
    "auto": Style(INDIGO, "*", (1.5, 2.5)),
    "low_latency": Style(GREEN, "o"),
    "low_latency_two_shot": Style(GREEN, "D", _DOTTED),
    "one_shot_push": Style(BLUE, "^"),
    "one_shot_pull": Style(SKY, "v"),
    "two_shot_push": Style(VERMILION, "s"),
    "two_shot_pull": Style(ORANGE, "D"),
    "two_shot_gated": Style(VERMILION, "h", _DOTTED),
    "two_shot_staged": Style(WINE, "p"),
    "nvls_one_shot_push": Style(BLUE, ">", _DASH_DOT),
    "nvls_one_shot_pull": Style(SKY, "<", _DASH_DOT),
    "nvls_two_shot_push": Style(VERMILION, "P", _DASH_DOT),
    "nvls_two_shot_pull": Style(ORANGE, "X", _DASH_DOT),
    "ring": Style(PINK, "o"),
    "halving_doubling": Style(OLIVE, "h"),
    "hierarchical": Style(WINE, "d", _DOTTED),
    "tiled": Style(SKY, "s"),
    "streaming": Style(GREEN, "o"),
    "persistent": Style(VERMILION, "^"),
    "predecoded": Style(ORANGE, "D"),
    "fused_push": Style(GREEN, "o"),
    "fused_owners": Style(VERMILION, "s"),
    "unfused": Style(SKY, "v"),
    "put": Style(BLUE, "^"),
    "get": Style(VERMILION, "v"),
    "signal": Style(GREEN, "o"),
    "copy": Style(OLIVE, "s"),
    "nccl": _baseline("#000000", "o"),
    "rccl": _baseline("#000000", "h"),
    "torch_one_shot": _baseline("#454545", "^"),
    "torch_two_shot": _baseline("#454545", "s"),
    "nvshmem": _baseline("#777777", "D"),
    "mpi": _baseline("#999999", "v"),
    "cublaslt": _baseline("#000000", "o"),
    "torch": _baseline("#454545", "s"),
    "dot_scaled": _baseline("#777777", "^"),
    "bf16": _baseline("#999999", "D"),
}
RECIPE_STYLES: Mapping[str, Style] = {
    "tensorwise": Style(BLUE, "o"),
    "rowwise": Style(SKY, "s"),
    "block_128x128_1x128": Style(GREEN, "<"),
    "block_1x128_128x128": Style(GREEN, ">"),
    "block_1x128_1x128": Style(OLIVE, "^"),
    "mxfp8": Style(INDIGO, "P"),
    "nvfp4": Style(VERMILION, "D"),
    "nvfp4_single_scale": Style(ORANGE, "d"),
    "mxfp4": Style(WINE, "X"),
}
_ORDER = {name: index for index, name in enumerate(STYLES)}


def style_of(case: Case) -> Style:
    return STYLES.get(case.variant) or style_from_name(case.variant, case.baseline)


def style_from_name(name: str, baseline: bool = False) -> Style:
    """A style for a name that no table has, the same in every process."""
    marker, hue = divmod(zlib.crc32(ascii(name).encode()), len(HUES))
    shape = MARKERS[marker % len(MARKERS)]
    return _baseline("#606060", shape) if baseline else Style(HUES[hue], shape)


def in_legend_order(cases: Iterable[Case]) -> list[Case]:
    """Ours before the baselines, and each in the table's order."""
    return sorted(cases, key=lambda case: (case.baseline, _ORDER.get(case.variant, len(_ORDER)), case.variant))
