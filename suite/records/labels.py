"""The words and numbers that stored results are shown with."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilemark.suite.records import Axes, Row

TIMING_CAVEATS: Mapping[str, str] = {
    "shared-gpu": "Ranks share one GPU: these figures measure protocol cost and HBM, not NVLink.",
    "emulated": "Kernels ran in an interpreter on the CPU: these times measure nothing.",
    "cpu": "Timed on the CPU: these figures say nothing about a GPU.",
    "imported": "Imported from another tool's log, and timed by that tool's rules.",
}

# The one GEMM baseline whose operands are not quantised.
UNQUANTISED = "bf16"

_JOINED_AXES = {"m": ("m", "n", "k"), "rows": ("rows", "columns")}
_AXIS_FORMATS = {
    "memory": "{} memory",
    "data": "{} data",
    "groups": "{} groups",
    "rounding": "{} rounding",
    "tp": "TP {}",
    "source": "from rank {}",
    "target": "to rank {}",
}
_SELF_EXPLAINING_AXES = frozenset(("dtype", "op", "collective", "layout", "recipe", "model", "layer", "skew"))
TIMES = "\N{MULTIPLICATION SIGN}"


def printable(value: Any, limit: int = 2000) -> str:
    """`value` on one line of bounded length, with nothing in it that a terminal or a font would act on."""
    text = str(value)
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)


def size_label(size_bytes: float) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.6g} {unit}"
    return f"{size_bytes:g} B"


def number_label(value: float) -> str:
    """At least three significant digits, and never an exponent."""
    if value >= 99.95 or value == 0:
        return f"{value:,.0f}"
    decimals = 2 - int(f"{value:.2e}".partition("e")[2])
    return f"{value:.{decimals}f}"


def count_label(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def list_label(items: Sequence[str], most: int) -> str:
    """The first `most` items, and how many follow."""
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def recipe_label(case: Row) -> str:
    """The recipe, with the rule for rounding its scales where that is not the usual one."""
    recipe, rounding = case.get("recipe", ""), case.get("rounding")
    return printable(recipe if rounding in (None, "rceil") else f"{recipe}_{rounding}", 30)


def axes_label(axes: Axes) -> str:
    """Axes in words, such as `bf16 sum in place 1 MiB`."""
    values = dict(axes)
    words = []
    for name, value in axes:
        if name not in values:
            continue
        if name in _JOINED_AXES and all(part in values for part in _JOINED_AXES[name]):
            words.append(TIMES.join(str(values.pop(part)) for part in _JOINED_AXES[name]))
        elif name == "size_bytes" and isinstance(value, int) and value < 1 << 64:
            words.append(size_label(value))
        elif name == "in_place":
            words.append("in place" if value else "out of place")
        elif name in _SELF_EXPLAINING_AXES:
            words.append(str(value))
        else:
            words.append(_AXIS_FORMATS[name].format(value) if name in _AXIS_FORMATS else f"{name} {value}")
    return printable(", ".join(words), 200)
