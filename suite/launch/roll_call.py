"""Join the ranks, and make sure that they were all asked for the same thing, before anything slow or timed starts."""

import platform
import shlex
import socket
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import TYPE_CHECKING

from tilemark.suite.errors import Status, UsageError
from tilemark.suite.launch.activity import ranks_label
from tilemark.suite.launch.caches import place_caches
from tilemark.suite.launch.launcher import start_mpi, unlink_shared_segments
from tilemark.suite.launch.watchdog import Watchdog
from tilemark.suite.records.labels import printable

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


_SAME_SOFTWARE = "Use the same environment on every node"
_REMEDIES = {"arguments": "Give every rank the same command", "plan": "Keep the plan where all nodes read one copy"}


def on_first_rank[T](comm: "Intracomm", work: Callable[[], T]) -> T:
    """Collective. Do something on rank 0, and give every rank its result or its refusal."""
    outcome: T | UsageError | None = None
    if comm.rank == 0:
        try:
            outcome = work()
        except UsageError as error:
            outcome = error
    shared: T | UsageError = comm.bcast(outcome)
    if isinstance(shared, UsageError):
        raise shared
    return shared


def _facts(plan: str) -> dict[str, str]:
    from mpi4py import MPI

    vendor, release = MPI.get_vendor()
    return {
        "tilemark version": version("tilemark"),
        "Python version": ".".join(platform.python_version_tuple()[:2]),
        "Triton version": version("triton"),
        "MPI library": f"{vendor} {'.'.join(map(str, release))}",
        "arguments": shlex.join(sys.argv[1:]),
        "plan": plan,
    }


def _first_difference(ours: str, theirs: str) -> tuple[str, str]:
    pairs = zip([*ours.splitlines(), "nothing"], [*theirs.splitlines(), "nothing"], strict=False)
    return next((pair for pair in pairs if pair[0] != pair[1]), (ours, theirs))


def require_agreement(answers: Sequence[tuple[str, str | None, Mapping[str, str]]]) -> None:
    """Each rank's answer is its host, its complaint if it has one, and the facts that all ranks must share."""
    for rank, (host, complaint, _) in enumerate(answers):
        if complaint is not None:
            alike = [other for other, answer in enumerate(answers) if answer[1] == complaint]
            where = "" if len(alike) == len(answers) else f"{ranks_label(alike)} (rank {rank} is on {host}): "
            raise UsageError(where + complaint)
    for name, expected in answers[0][2].items():
        for rank, (host, _, facts) in enumerate(answers):
            if facts.get(name) != expected:
                first, other = (printable(line, 300) for line in _first_difference(expected, facts.get(name, "")))
                raise UsageError(
                    f"ranks differ in their {name}: rank 0 on {answers[0][0]} has `{first}`, and rank {rank} on {host} "
                    f"has `{other}`. {_REMEDIES.get(name, _SAME_SOFTWARE)}"
                )


@contextmanager
def launched(timeout_s: float, plan: str = "", complaint: str | None = None) -> Iterator[tuple["Intracomm", Watchdog]]:
    """Run a block on ranks that agree. A rank that was given bad arguments joins too, with its `complaint`.

    A `UsageError` must be raised on every rank, and ends them with one message. Any other exception may be one rank's
    alone, with the others waiting for it, so it aborts the job.
    """
    with Watchdog(timeout_s) as watchdog, watchdog.aborting_on_error():
        comm = start_mpi()
        watchdog.connect(comm)
        unlink_shared_segments()
        try:
            try:
                place_caches()
            except UsageError as error:
                complaint = complaint or str(error)
            answers = comm.gather((socket.gethostname(), complaint, _facts(plan)))
            on_first_rank(comm, lambda: require_agreement(answers or []))
            yield comm, watchdog
        except UsageError as error:
            watchdog.activity.enter(f"refusing to go on ({error})")
            if comm.rank == 0:
                print(f"tilemark: {error}", file=sys.stderr, flush=True)
            # A launcher may kill rank 0 as soon as another has failed.
            comm.Barrier()
            sys.exit(Status.BAD_USAGE)
