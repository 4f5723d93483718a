"""Print the tables of docs/performance.md from the runs in results/."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from statistics import geometric_mean

from tilemark.suite.records.cases import Case, group_by, read_cases

RESULTS = Path(__file__).parents[1] / "results"
KIB, MIB, GIB = 2**10, 2**20, 2**30
RANKS = (2, 4, 8)
DECODE, PREFILL = (1, 16, 64, 128), (1024, 4096)
FP8 = ("tensorwise", "rowwise", "block_1x128_128x128", "block_128x128_1x128", "block_1x128_1x128")
MICROSCALED = ("mxfp8", "mxfp4", "nvfp4", "nvfp4_single_scale")
ODD_SIZES = (1004, 100_004, 700_004, 3_000_004, 50_000_004)
# For n ranks: rounds of signals, and bytes of traffic for each byte of the message.
COST_MODELS: dict[str, tuple[str, str, Callable[[int], tuple[float, float]]]] = {
    "ring": ("2n", "2 + 4f", lambda n: (2 * n, 2 + 4 * (n - 1) / n)),
    "halving_doubling": ("2 log2(n) + 2", "2 + 6f + 3/n", lambda n: (2 * math.log2(n) + 2, 2 + (6 * n - 3) / n)),
    "hierarchical": ("4", "3 + 2f + 1/n", lambda n: (4, 3 + (2 * n - 1) / n)),
}

# The timed variants of one problem, by name.
Rivals = dict[str, Case]


@cache
def _problems(run: str) -> list[Rivals]:
    timed = (case for case in read_cases(RESULTS / f"h200-{run}").cases if case.median_us)
    grouped = group_by(timed, lambda case: (case.benchmark, case.axes))
    return [{case.variant: case for case in cases} for cases in grouped.values()]


def select(run: str, **axes: object) -> list[Rivals]:
    """A run's problems that have these values. A tuple gives a choice, and None asks that the axis be absent."""
    wanted = {name: value if isinstance(value, tuple) else (value,) for name, value in axes.items()}
    return [
        rivals
        for rivals in _problems(run)
        if all(next(iter(rivals.values())).fields.get(name) in values for name, values in wanted.items())
    ]


def one(run: str, **axes: object) -> Rivals:
    (rivals,) = select(run, **axes)
    return rivals


def best_us(rivals: Rivals, *, baseline: bool) -> float:
    return min(case.median_us for case in rivals.values() if case.baseline == baseline)


def ratios(problems: Iterable[Rivals], ours: str = "auto", against: str | None = None) -> list[float]:
    """The time of `against`, by default the best baseline, over that of `ours`, wherever both ran."""
    return [
        (rivals[against].median_us if against else best_us(rivals, baseline=True)) / rivals[ours].median_us
        for rivals in problems
        if ours in rivals and (against is None or against in rivals)
    ]


def mean(values: Sequence[float]) -> str:
    return f"{geometric_mean(values):.2f}" if values else ""


def spread(values: Sequence[float]) -> str:
    return f"**{mean(values)}** ({min(values):.2f}\N{EN DASH}{max(values):.2f})" if values else ""


def time_us(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def table(heads: Sequence[object], rows: Iterable[Sequence[object]], labels: int = 1) -> str:
    """The columns after the first `labels` hold figures."""

    def line(cells: Sequence[object]) -> str:
        return "|" + "".join(f" {cell} |" if cell != "" else " |" for cell in cells)

    return "\n".join([line(heads), "|" + "---|" * labels + "--:|" * (len(heads) - labels), *map(line, rows)])


def _doublings(first: int, last: int) -> tuple[int, ...]:
    return tuple(2**power for power in range(first.bit_length() - 1, last.bit_length()))


def allreduce() -> Iterable[str]:
    runs, large = [f"allreduce-{n}-ranks" for n in RANKS], _doublings(64 * MIB, GIB)
    bands = {
        "1 to 128 KiB": _doublings(KIB, 128 * KIB),
        "256 KiB to 32 MiB": _doublings(256 * KIB, 32 * MIB),
        "64 MiB to 1 GiB": large,
        "Five odd sizes, 1 kB to 50 MB": ODD_SIZES,
    }
    rows = [
        [band * (dtype == "fp32"), dtype, *(spread(ratios(select(run, dtype=dtype, size_bytes=sizes))) for run in runs)]
        for band, sizes in bands.items()
        for dtype in ("fp32", "bf16")
    ]
    shares = [[rivals["auto"].number("limit_share") for rivals in select(run, size_bytes=large)] for run in runs]
    rows.append(["64 MiB to 1 GiB", "share of the copy limit", *(f"{min(x):.0%} to {max(x):.0%}" for x in shares)])
    lags = [max(rivals["auto"].median_us / best_us(rivals, baseline=False) for rivals in select(run)) for run in runs]
    rows.append(["All", "`auto` over our fastest, at worst", *(f"{lag - 1:+.0%}" for lag in lags)])
    yield table(["Sizes", "Type", *(f"{n} ranks" for n in RANKS)], rows, labels=2)

    sizes = {"1 KiB": KIB, "8 KiB": 8 * KIB, "128 KiB": 128 * KIB, "1 MiB": MIB, "8 MiB": 8 * MIB}
    sizes |= {"32 MiB": 32 * MIB, "256 MiB": 256 * MIB, "1 GiB": GIB}
    times = [[one(run, dtype="fp32", size_bytes=size)["auto"].median_us for size in sizes.values()] for run in runs]
    yield table(["fp32, us", *sizes], ([f"{n} ranks", *map(time_us, x)] for n, x in zip(RANKS, times, strict=True)))


def stepwise() -> Iterable[str]:
    ends = {n: [one(f"quick-{n}-ranks", size_bytes=size) for size in (KIB, 256 * MIB)] for n in RANKS}
    heads = [f"{n} ranks" for n in RANKS]

    def against_baselines(name: str, n: int) -> str:
        return ", ".join(f"{ratio:.2f}" for ratio in ratios(ends[n], name))

    def against_model(name: str, n: int) -> str:
        (small, large), (rounds, traffic) = ends[n], COST_MODELS[name][2](n)
        small_us, large_us = rounds * small["two_shot_push"].median_us / 2, traffic * large[name].number("limit_us") / 2
        return f"{small[name].median_us / small_us:.2f}, {large[name].median_us / large_us:.2f}"

    yield table(["Variant", *heads], ([f"`{x}`", *(against_baselines(x, n) for n in RANKS)] for x in COST_MODELS))
    rows = ([f"`{x}`", *model[:2], *(against_model(x, n) for n in RANKS)] for x, model in COST_MODELS.items())
    yield table(["Variant", "Rounds", "Traffic", *heads], rows, labels=3)


def _interface_us(variant: str, **axes: object) -> str:
    return time_us(one("interfaces", **axes)[variant].median_us)


def interfaces() -> Iterable[str]:
    sizes = {"3 kB": 3_000, "300 kB": 300_000, "3 MB": 3_000_000, "300 MB": 300_000_000}
    rows = [
        [f"{memory.title()} array, us", *(_interface_us("auto", memory=memory, size_bytes=x) for x in sizes.values())]
        for memory in ("symmetric", "ordinary")
    ]
    yield table(["`auto`, in place", *sizes], rows)

    layouts = {"row_major": "Row-major", "column_major": "Column-major", "padded": "Rows not aligned to 16 bytes"}
    shapes = [(64, 64), (64, 4096), (4096, 64), (4096, 4096)]
    rows = [
        [label, *(_interface_us("two_shot_push", layout=layout, rows=m, columns=n) for m, n in shapes)]
        for layout, label in layouts.items()
    ]
    yield table(["`two_shot_push` on a strided tile, us", *(f"{m}\N{MULTIPLICATION SIGN}{n}" for m, n in shapes)], rows)


def eager() -> Iterable[str]:
    calls = [one("eager", size_bytes=size) for size in (KIB, MIB, 64 * MIB)] + [one("eager", m=m) for m in (16, 1024)]
    rows = [
        [name, *(time_us(best_us(rivals, baseline=name == "torch")) for rivals in calls)]
        for name in ("`auto`", "torch")
    ]
    yield table(["us", "allreduce, 1 KiB", "1 MiB", "64 MiB", "`rowwise`, M = 16", "M = 1024"], rows)


def _dense(recipe: str, m: object, against: str, ours: str = "auto") -> list[float]:
    return ratios(select("gemm", recipe=recipe, m=m, groups=None), ours, against)


def gemm() -> Iterable[str]:
    rows = [
        [
            f"`{recipe}`",
            *(mean(_dense(recipe, m, "cublaslt")) for m in DECODE),
            *(spread(_dense(recipe, phase, "cublaslt")) for phase in (DECODE, PREFILL)),
            mean(_dense(recipe, PREFILL, "cublaslt", ours="persistent")),
        ]
        for recipe in FP8
    ]
    phases = ["Decode: all four", "Prefill: 1024 and 4096", "`persistent` in prefill"]
    yield table(["Recipe", "M = 1", *DECODE[1:], *phases], rows)

    rows = [
        [
            f"`{recipe}`",
            spread(_dense(recipe, (1, 16), "bf16")),
            *(mean(_dense(recipe, m, "bf16")) for m in (64, 128)),
            spread(_dense(recipe, 4096, "bf16")),
            spread(_dense(recipe, DECODE, "dot_scaled")),
        ]
        for recipe in MICROSCALED
    ]
    yield table(["Recipe", "`bf16`: M = 1 and 16", 64, 128, 4096, "`dot_scaled`: M = 1 to 128"], rows)


def grouped() -> Iterable[str]:
    def row(tp: int) -> list[object]:
        few, many = (select("gemm", tp=tp, groups=(8, 32, 64), m=m) for m in ((128, 512), (8192, 32768)))
        shares = [100 * rivals["auto"].number("gbps") / rivals["auto"].number("copy_gbps") for rivals in few]
        share = f"{geometric_mean(shares):.0f}% ({min(shares):.0f}\N{EN DASH}{max(shares):.0f})"
        return [tp, spread(ratios(few)), share, spread(ratios(many))]

    heads = ["Tensor-parallel size", "128 and 512 rows", "Share of the copy rate", "8,192 and 32,768 rows"]
    yield table(heads, map(row, (1, 8)))


def held_out() -> Iterable[str]:
    tokens = (4, 48, 100, 320, 3000)

    def row(recipe: str, against: str) -> list[str]:
        columns = [ratios(select("gemm-held-out", recipe=recipe, m=m, groups=None)) for m in tokens]
        return [f"`{recipe}`", against, *map(mean, columns), f"{min(map(min, columns)):.2f}"]

    rows = [*(row(recipe, "cuBLASLt") for recipe in FP8[:3]), row("mxfp4", "`bf16`")]
    yield table(["Recipe", "Against", "M = 4", *tokens[1:], "Lowest"], rows, labels=2)


def quantisers() -> Iterable[str]:
    cases = {recipe: select("gemm", recipe=recipe)[0]["auto"] for recipe in FP8 + MICROSCALED}
    shares = {recipe: case.number("quantize_gbps") / case.number("copy_gbps") for recipe, case in cases.items()}
    yield table(["Recipe", "Share"], ([f"`{recipe}`", f"{share:.0%}"] for recipe, share in shares.items()))


def fused() -> Iterable[str]:
    runs = {n: f"gemm-allreduce-{n}-ranks" for n in (2, 4)}
    rows: list[list[object]] = [
        [f"`{x}`", *(spread(ratios(select(run, recipe=x, m=m))) for run in runs.values() for m in (DECODE, PREFILL))]
        for x in FP8[:3]
    ]
    yield table(["Recipe", "2 ranks: M = 1 to 128", "1024 and 4096", "4 ranks: M = 1 to 128", "1024 and 4096"], rows)

    rows = [
        [f"`{name}`" * (n == 2), n, *(mean(ratios(select(run, m=m), name, "unfused")) for m in DECODE + PREFILL)]
        for name in ("fused_push", "fused_owners")
        for n, run in runs.items()
    ]
    yield table(["Variant", "Ranks", "M = 1", *DECODE[1:], *PREFILL], rows)


def tables() -> list[str]:
    """In the page's order."""
    sections = (allreduce, stepwise, interfaces, eager, gemm, grouped, held_out, quantisers, fused)
    return [text for section in sections for text in section()]


if __name__ == "__main__":
    print(*tables(), sep="\n\n")
