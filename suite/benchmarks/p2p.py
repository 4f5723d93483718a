"""The point-to-point benchmark: put and get bandwidth and signal latency between peers, and the local copy rate."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import permutations

import numpy as np

from tilemark.kernels.allreduce.ping import bind_ping
from tilemark.kernels.runtime.arrays import describe, pointer
from tilemark.kernels.runtime.copying import bind_copy
from tilemark.kernels.runtime.team import Team
from tilemark.suite.benchmarks.collective_check import CollectiveCheck
from tilemark.suite.benchmarks.links import ROUND_TRIPS, timed
from tilemark.suite.benchmarks.pattern import Sources, flat_region
from tilemark.suite.errors import known
from tilemark.suite.job import Job
from tilemark.suite.measuring.problem import Contest, Entry, Problem, Verdict
from tilemark.suite.sizes import parse_size

VARIANTS = {
    "put": "the source writes the target's memory",
    "get": "the target reads the source's memory",
    "signal": "one-way time of a release and acquire",
    "copy": "one rank copies its own memory",
}
_SIGNAL_BYTES = 4


@dataclass(frozen=True)
class Axes:
    """No `sizes` means 256 MiB, or 64 KiB in the interpreter."""

    sizes: tuple[str | int, ...] = ()
    variants: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.counts(on_gpu=True)
        for variant in self.variants:
            known(variant, VARIANTS, "variant")

    def counts(self, on_gpu: bool) -> list[int]:
        sizes = [parse_size(size, "sizes") for size in self.sizes] or [2**28 if on_gpu else 2**16]
        return list(dict.fromkeys(-(-size // 4) for size in sizes))


def _idle(_: int) -> None:
    """The ranks outside a pair stay off the links."""


@contextmanager
def _open_transfer(team: Team, source: int, target: int, count: int) -> Iterator[Contest]:
    region = flat_region(count)
    with team.allocate(region.total, np.float32) as inputs, team.allocate(region.total, np.float32) as outputs:
        sources = Sources(source, 1 if team.rank == target else 0)
        check = CollectiveCheck(team, describe(inputs.array), region, describe(outputs.array), region, sources)

        def enter(variant: str) -> Entry:
            if team.rank != (target if variant == "get" else source):
                return Entry(_idle, check)
            launch = bind_copy(team.device, pointer(inputs.peer(source)), pointer(outputs.peer(target)), count)
            return Entry(timed(launch), check)

        yield Contest(enter, lambda median_us: {"gbps": 4 * count / median_us / 1e3})


@contextmanager
def _open_signal(team: Team, source: int, target: int) -> Iterator[Contest]:
    domain = team.topology.domain_of(team.rank)
    heard = team.device.xp.empty(1, np.int32)
    trips = ROUND_TRIPS if team.device.capability else 2

    def check(run: Callable[[], None]) -> Verdict:
        heard.fill(-1)
        run()
        team.synchronize()
        arrived = int(team.device.to_host(heard)[0])
        return Verdict(f"{arrived} of {trips} signals arrived" if team.rank == target and arrived != trips else None)

    def enter(_: str) -> Entry:
        if source not in domain:
            return Entry(_idle, check)
        return Entry(
            timed(bind_ping(team.inside, domain.index(source), domain.index(target), trips, pointer(heard))), check
        )

    yield Contest(enter, lambda _: {}, repeats=2 * trips)


def problems(axes: Axes, job: Job) -> list[Problem]:
    """Pairs are taken inside each peer domain, one at a time."""
    team, found = job.team, []
    chosen = axes.variants or tuple(VARIANTS)
    pairs = [pair for domain in team.topology.domains for pair in permutations(domain, 2)]

    def add(pair: tuple[int, ...], size_bytes: int, variants: tuple[str, ...], opener: Callable[..., object]) -> None:
        case = {"benchmark": "p2p", "source": pair[0], "target": pair[1], "size_bytes": size_bytes}
        if wanted := tuple(variant for variant in variants if variant in chosen):
            found.append(Problem(case, wanted, frozenset(), 2 * size_bytes, partial(opener, team, *pair)))  # type: ignore[arg-type]

    for count in axes.counts(bool(job.device.capability)):
        for pair in sorted([*pairs, *((rank, rank) for rank in range(team.size))]):
            add(
                pair,
                4 * count,
                ("copy",) if pair[0] == pair[1] else ("put", "get"),
                partial(_open_transfer, count=count),
            )
    for pair in pairs:
        add(pair, _SIGNAL_BYTES, ("signal",), _open_signal)
    return found
