"""One launch of tilemark, as each of its ranks sees it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tilemark.kernels.errors import TilemarkError
from tilemark.kernels.runtime.device import Device
from tilemark.kernels.runtime.team import Team
from tilemark.suite.errors import UsageError
from tilemark.suite.measuring.settings import Settings
from tilemark.suite.measuring.timer import Timer


@dataclass
class Job:
    """`case` and `phase` say what this rank is doing, for the message that ends a failed job."""

    team: Team
    settings: Settings
    case: str = "no case"
    phase: str = "starting"

    @property
    def device(self) -> Device:
        return self.team.device

    @property
    def gpu(self) -> str | None:
        card = self.team.topology.places[self.team.rank].card
        return card.uuid if card else None

    @property
    def timing(self) -> str:
        """The kind of time that this job's kernels give."""
        if not self.device.capability:
            return "emulated"
        return "shared-gpu" if self.team.topology.shares_cards else "gpu"

    def enter_phase(self, phase: str) -> None:
        self.phase = phase

    def timer(self, *, alone: bool = False) -> Timer:
        """Return a timer for all ranks together, or for this one alone."""
        from mpi4py import MPI

        return Timer(self.device, MPI.COMM_SELF if alone else self.team.comm, self.settings, self.gpu, self.team.check)


@contextmanager
def open_job(settings: Settings, backend: str, timeout_s: float) -> Iterator[Job]:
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
        if team.device.capability:
            # The default stream cannot be captured.
            stack.enter_context(team.device.xp.cuda.Stream(non_blocking=True))
        yield Job(team, settings)
