"""The runs of one report, and their cases sorted into groups that may be drawn and ranked together."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tilemark.suite.records import Axes, Results, find_results
from tilemark.suite.records.cases import Case, group_by, pool, read_cases
from tilemark.suite.records.labels import TIMING_CAVEATS, axes_label, count_label, list_label, printable
from tilemark.suite.records.machine import facts, hardware

# The variant that runs whichever other one suits the problem.
AUTO = "auto"

# The axes that stay fixed within one plot or table. The others vary along it.
_SETTING_AXES: Mapping[str, tuple[str, ...]] = {
    "allreduce": ("dtype", "op", "in_place", "memory"),
    "tile": ("collective", "dtype", "op"),
    "gemm": ("data",),
    "gemm-allreduce": ("data",),
}
# Facts that change from one job to the next on a cluster of like nodes.
_PLACEMENT_FACTS = ("hosts", "GPU UUIDs", "CPU binding", "topology", "$SLURM", "$CUDA_MPS", "$CUDA_VISIBLE_DEVICES")


@dataclass(frozen=True)
class Run:
    """One launch, or several launches of the same set-up that were named by one argument."""

    label: str
    launches: tuple[Results[Case], ...]

    @property
    def hardware(self) -> str:
        return hardware(self.launches[0].run)

    @property
    def cases(self) -> Iterable[Case]:
        return (case for launch in self.launches for case in launch.cases)


@dataclass(frozen=True)
class Group:
    """Cases of one benchmark, timing kind, rank count and setting: one for each run, problem and variant.

    `hardware` gives the cards of every run in the report, and `models` the same without their counts.
    """

    benchmark: str
    timing: str
    ranks: int
    setting: Axes
    cases: tuple[Case, ...]
    hardware: Mapping[str, str]
    models: Mapping[str, str]

    @property
    def timed(self) -> list[Case]:
        return [case for case in self.cases if case.median_us]

    @property
    def runs(self) -> list[str]:
        return list(dict.fromkeys(case.run for case in self.cases))

    @property
    def caveat(self) -> str:
        shares = [count for case in self.cases if (count := case.number("sm_count")) > 0]
        if self.timing == "shared-gpu" and self.benchmark == "gemm" and shares:
            return f"Ranks share one GPU: each product ran on {min(shares):.0f} of its SMs, not on the whole card."
        return TIMING_CAVEATS.get(self.timing, "")

    @property
    def absent_baselines(self) -> str:
        """A sentence naming the baselines that have no time here, without which a speed-up could mislead."""
        timed = {case.variant for case in self.timed}
        absent = [
            name for name in dict.fromkeys(case.variant for case in self.cases if case.baseline) if name not in timed
        ]
        return printable(f" Not timed: {list_label(absent, 5)}.", 120) if absent else ""

    def position(self, case: Case) -> Axes:
        """Where `case` lies along the group."""
        return case.without("rank", *_SETTING_AXES.get(self.benchmark, ()))

    def describe(self, ranks: str = "") -> str:
        """The hardware, the ranks, the timing kind and the setting."""
        runs = self.runs
        is_eager = all(case.fields.get("mode") == "eager" for case in self.timed) and bool(self.timed)
        parts = (
            runs[0] if len(runs) == 1 and len(self.hardware) > 1 else "",
            list_label(list(dict.fromkeys(self.hardware[run] for run in runs)), 2),
            ranks or count_label(self.ranks, "rank"),
            f"{self.timing} timing" + (", eager" if is_eager and self.timing.endswith("gpu") else ""),
            axes_label(self.setting),
        )
        return printable("  ·  ".join(filter(None, parts)), 300)

    def each_run(self) -> list["Group"]:
        return [replace(self, cases=tuple(cases)) for cases in group_by(self.cases, lambda case: case.run).values()]


def read_runs(arguments: Sequence[Path]) -> list[Run]:
    runs: dict[str, Run] = {}
    seen: set[Path] = set()
    for argument in arguments:
        paths = [path for path in find_results(argument) if path.resolve() not in seen]
        seen.update(path.resolve() for path in paths)
        setups = group_by(map(read_cases, paths), _setup)
        for launches in setups.values():
            folder = launches[0].path.resolve().parent
            name = folder.name if len(launches) == 1 or len(setups) > 1 else Path(argument).resolve().name
            label = printable(name, 40)
            if label in runs:
                label = printable(f"{folder.parent.name}/{name}", 40)
            if label in runs:
                label += f" ({len(runs) + 1})"
            runs[label] = Run(label, tuple(launches))
    return list(runs.values())


def _setup(launch: Results[Case]) -> tuple[str, ...]:
    stable = (f"{name}={text}" for name, text in facts(launch.run).items() if not name.startswith(_PLACEMENT_FACTS))
    return str(launch.run.get("ranks")), str(launch.run.get("timing")), *stable


def sort_into_groups(runs: Sequence[Run]) -> list[Group]:
    """Repeated launches, and the GPUs of a per-GPU benchmark, are pooled into one case."""
    cases = (
        replace(pool(repeats), run=run.label)
        for run in runs
        for repeats in group_by(
            run.cases, lambda case: (case.benchmark, case.without("rank"), case.variant, case.timing, case.ranks)
        ).values()
    )
    machines = {run.label: run.hardware for run in runs}
    models = {run.label: hardware(run.launches[0].run, counted=False) for run in runs}
    groups = group_by(
        cases, lambda case: (case.benchmark, case.timing, case.ranks, case.only(*_SETTING_AXES.get(case.benchmark, ())))
    )
    return [Group(*key, tuple(members), machines, models) for key, members in groups.items()]


def problems(group: Group) -> dict[Axes, list[Case]]:
    """The rivals on each problem of a group. Sizes come in rising order."""
    ordered: Sequence[Case] = group.cases
    if group.benchmark == "allreduce":
        ordered = sorted(ordered, key=lambda case: case.fields.get("size_bytes") or 0)
    return group_by(ordered, group.position)


def fastest(cases: Iterable[Case], *, baseline: bool | None = None) -> Case | None:
    """The fastest of the cases that have a speed: of all, of the baselines, or of ours."""
    rivals = (case for case in cases if case.median_us and baseline in (None, case.baseline))
    return min(rivals, key=lambda case: case.median_us, default=None)


def speedup(rivals: Sequence[Case]) -> float | None:
    """How many times faster our best variant is than the best baseline, where there are both."""
    ours, theirs = fastest(rivals, baseline=False), fastest(rivals, baseline=True)
    return theirs.median_us / ours.median_us if ours and theirs else None
