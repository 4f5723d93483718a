"""Set-up steps that fail on every rank or on none, so that no rank is left waiting for one that gave up."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tilemark.kernels.errors import TilemarkError

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


@contextmanager
def together(comm: "Intracomm") -> Iterator[None]:
    """Run a block that makes no collective call. If it raises one of our errors on any rank, all ranks raise it."""
    own = None
    try:
        yield
    except TilemarkError as error:
        own = error
    failures = comm.allgather(own and (type(own), str(own)))
    for rank, failure in enumerate(failures):
        if failure:
            kind, message = failure
            raise kind(message if failures.count(failure) == comm.size else f"rank {rank}: {message}") from own
