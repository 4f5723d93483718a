"""The settings of a plan that apply to all of its benchmarks."""

from dataclasses import dataclass

from tilemark.suite.errors import UsageError

_MOST_CALLS = 100_000


@dataclass(frozen=True)
class Settings:
    """Zero leaves `calls_per_sample` to the timer, and `ranks_per_domain` to the topology."""

    eager: bool = False
    calls_per_sample: int = 0
    warmup_calls: int = 0
    budget_ms: int = 60
    ranks_per_domain: int = 0
    engine: str = "auto"

    def __post_init__(self) -> None:
        for name in ("calls_per_sample", "warmup_calls", "budget_ms", "ranks_per_domain"):
            if not 0 <= getattr(self, name) <= _MOST_CALLS:
                raise UsageError(f"{name}: expected 0 to {_MOST_CALLS}, got {getattr(self, name)}")
