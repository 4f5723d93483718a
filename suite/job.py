"""One launch of tilemark, as each of its ranks sees it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tilemark.kernels.errors import TilemarkError
from tilemark.kernels.runtime.device import Device
from tilemark.kernels.runtime.team import Team
from tilemark.suite.errors import UsageError
from tilemark.suite.launch import signals
from tilemark.suite.launch.activity import Activity
from tilemark.suite.measuring.settings import Settings
from tilemark.suite.measuring.timer import Timer


class StoppedError(Exception):
    """A signal asked the job to stop. All ranks raise it together, so they can still close the team."""


@dataclass
class Job:
    """`activity` is what the watchdog sees. `signal` names the signal that has asked this rank to stop, if any."""

    team: Team
    settings: Settings
    activity: Activity = field(default_factory=Activity)
    signal: Callable[[], str | None] = lambda: None
    # The rows of the case in hand, for marking if the job ends before they are stored.
    open_rows: list[dict[str, Any]] = field(default_factory=list)

    @property
    def case(self) -> str:
        return self.activity.case

    @property
    def device(self) -> Device:
        return self.team.device

    @property
    def gpu(self) -> str | None:
        card = self.team.topology.places[self.team.rank].card
        return card.uuid if card else None

    @cached_property
    def first_rank_of_each_gpu(self) -> frozenset[int]:
        """With no GPU, of each node."""
        return frozenset(self.team.topology.sharers(rank)[0] for rank in range(self.team.size))

    @property
    def timing(self) -> str:
        """The kind of time that this job's kernels give."""
        if not self.device.capability:
            return "emulated"
        return "shared-gpu" if self.team.topology.shares_cards else "gpu"

    def enter_phase(self, phase: str) -> None:
        """Collective. Every rank raises `StoppedError` here if any has had a signal."""
        if signal := next(filter(None, self.team.comm.allgather(self.signal())), None):
            raise StoppedError(signal)
        self.activity.enter(phase)

    def beat(self) -> None:
        """Call after each wait: it shows progress, and raises if a kernel gave up."""
        self.activity.beat()
        self.team.check()

    def timer(self, *, alone: bool = False) -> Timer:
        """Return a timer for all ranks together, or for this one alone."""
        from mpi4py import MPI

        return Timer(self.device, MPI.COMM_SELF if alone else self.team.comm, self.settings, self.gpu, self.beat)


@contextmanager
def open_job(settings: Settings, backend: str, timeout_s: float, activity: Activity) -> Iterator[Job]:
    try:
        team = Team(
            backend=backend,
            timeout_s=timeout_s,
            ranks_per_domain=settings.ranks_per_domain or None,
            engine=settings.engine,
        )
    except TilemarkError as error:
        raise UsageError(str(error)) from error
    with team, ExitStack() as stack:
        if team.device.capability and not settings.eager:
            # The default stream cannot be captured. Eager calls stay on it, which spares torch a change of stream.
            stack.enter_context(team.device.xp.cuda.Stream(non_blocking=True))
        try:
            yield Job(team, settings, activity, signals.listen().received)
        except UsageError as error:
            # Every rank refuses, and MPI_Finalize may fail with the team's windows open.
            activity.enter(f"refusing to go on ({error})")
            stack.close()
            team.close()
            raise
        activity.enter("closing", slow=True)
