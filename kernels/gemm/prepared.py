"""What setting a quantiser or a baseline up returns."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Prepared:
    """Launches that a graph can capture. It `keeps` their memory alive, so it must outlive such a graph.

    A baseline that cannot work on the problem's own arrays is not charged for that: a call does only its own work.
    `before` brings its private arrays up to date with the operands, and `after` moves its result into `out`.
    """

    route: str
    steps: tuple[Callable[[int | None], None], ...]
    keeps: object = None
    before: tuple[Callable[[], None], ...] = ()
    after: tuple[Callable[[], None], ...] = ()

    def __call__(self, stream: int | None = None, /) -> None:
        for step in self.steps:
            step(stream)

    def complete(self, run: Callable[[], None]) -> None:
        """Go from the operands to `out` on the current stream. `run` makes the call, or replays a graph of it."""
        for step in (*self.before, run, *self.after):
            step()
