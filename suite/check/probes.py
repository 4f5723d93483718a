"""What each part runs. Every probe is a problem for the benchmarks' own timer and checker."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tilemark.kernels.allreduce.baselines.mpi import is_cuda_aware
from tilemark.kernels.runtime.arrays import describe, pointer
from tilemark.kernels.runtime.copying import bind_copy
from tilemark.suite.benchmarks import allreduce, gemm
from tilemark.suite.benchmarks.collective_check import CollectiveCheck
from tilemark.suite.benchmarks.links import timed
from tilemark.suite.benchmarks.pattern import Sources, flat_region
from tilemark.suite.check.schedule import Part
from tilemark.suite.job import Job
from tilemark.suite.measuring.problem import Contest, Entry, Problem, Skip, Verdict
from tilemark.suite.measuring.timer import Rival, Timer, Timing

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

    from tilemark.kernels.runtime.peer_buffer import PeerBuffer

Check = Callable[[Callable[[], None]], Verdict]


def _time_is_up(job: Job, comm: "Intracomm", deadline: float) -> bool:
    """Collective over `comm`. After a signal the caller's next phase stops the job, and this result is dropped."""
    return any(comm.allgather(time.monotonic() >= deadline or job.signal() is not None))


@dataclass(frozen=True)
class SustainedTimer(Timer):
    """Measures again and again until `done`, and keeps the last result: that of a hot card."""

    done: Callable[[float], bool]

    def measure(self, rivals: Sequence[Rival], cycle: int = 1) -> list[Timing]:
        began = time.monotonic()
        while True:
            timings = super().measure(rivals, cycle)
            if self.done(began):
                return timings


def sustained_timer(job: Job, comm: "Intracomm", seconds: float) -> Timer:
    return SustainedTimer(
        job.device, comm, job.settings, job.gpu, job.beat, lambda began: _time_is_up(job, comm, began + seconds)
    )


def gemm_problem(job: Job) -> Problem:
    """cuBLASLt in bf16 runs on every supported card, and owes nothing to our kernels."""
    shape, variant = ("8192x8192x8192", "bf16") if job.device.capability else ("16x32x128", "auto")
    return gemm.problems(gemm.Axes(recipes=("tensorwise",), shapes=(shape,), variants=(variant,)), job)[0]


def _message(job: Job, pair: "Intracomm", array: Any, check: Check) -> Entry:
    """Rank 0 of the pair sends. Where MPI cannot read GPU memory, host memory is timed and the staging is not."""
    on_gpu = bool(job.device.capability)
    staged = on_gpu and not is_cuda_aware()
    buffer = np.empty(array.shape, array.dtype) if staged else array

    def launch(_: int) -> None:
        if pair.rank == 0:
            pair.Send(buffer, 1)
        else:
            pair.Recv(buffer, 0)

    def through_host(run: Callable[[], None]) -> None:
        array.get(out=buffer)
        run()
        array.set(buffer)

    judge: Check = (lambda run: check(partial(through_host, run))) if staged else check
    return Entry(launch, judge, False, {"route": "CUDA-aware" if on_gpu and not staged else "host memory"})


def transfer_problem(job: Job, part: Part, pair: "Intracomm", inputs: "PeerBuffer", outputs: "PeerBuffer") -> Problem:
    """A copy, a put or a message. Only the part's ranks, which are those of `pair`, take part."""
    team, count = job.team, part.size_bytes // 4
    mapped = part.test != "network" and part.target in team.topology.reach[part.source]

    def enter(_: str) -> Entry:
        # The same ranks and memory, meeting only their partner.
        partners = copy.copy(team)
        partners.comm = pair
        region = flat_region(count)
        sources = Sources(part.source, int(team.rank == part.target))
        check = CollectiveCheck(partners, describe(inputs.array), region, describe(outputs.array), region, sources)
        if not mapped:
            return _message(job, pair, (inputs if team.rank == part.source else outputs).array[:count], check)
        if team.rank != part.source:
            return Entry(lambda _: None, check)
        return Entry(
            timed(bind_copy(team.device, pointer(inputs.array), pointer(outputs.peer(part.target)), count)), check
        )

    @contextmanager
    def open_contest() -> Iterator[Contest]:
        yield Contest(enter, lambda median_us: {"gbps": 4 * count / median_us / 1e3})

    fields = {"benchmark": "p2p", "source": part.source, "target": part.target, "size_bytes": 4 * count}
    variant = "copy" if part.test == "copy" else "put" if mapped else "mpi"
    return Problem(fields, (variant,), frozenset(), 0, open_contest)


def soak_problem(job: Job, size_bytes: int, seconds: float) -> Problem:
    """An allreduce whose checks, before and after timing, each go on with fresh inputs for half of the time."""
    (problem,) = allreduce.problems(allreduce.Axes(sizes=(size_bytes,), dtypes=("bf16",), variants=("auto",)), job)
    comm, calls = job.team.comm, 0

    def soak(check: Check, run: Callable[[], None]) -> Verdict:
        nonlocal calls
        deadline = time.monotonic() + seconds / 2
        while True:
            fault = check(run).fault
            calls += 1
            job.beat()
            if any(comm.allgather(fault)) or _time_is_up(job, comm, deadline):
                return Verdict(fault, {"checked_calls": calls})

    @contextmanager
    def open_contest() -> Iterator[Contest]:
        def enter(variant: str) -> Entry | Skip:
            entry = contest.enter(variant)
            return entry if isinstance(entry, Skip) else replace(entry, check=partial(soak, entry.check))

        with problem.open() as contest:
            yield replace(contest, enter=enter)

    return replace(problem, open=open_contest)
