"""What setting a variant up returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Plan:
    """A problem ready to run. Calling it enqueues all of its work and allocates nothing, so a graph can capture it.

    `route` names the variant or library that does the work. The plan owns its `workspace`, so it must outlive any
    graph that captured it, and two of its calls must not run at the same time.
    """

    route: str
    steps: tuple[Callable[[int | None], None], ...]
    workspace: tuple[Any, ...] = ()

    def __call__(self, stream: int | None = None, /) -> None:
        for step in self.steps:
            step(stream)
