"""Tables of the fastest variant by size, each tied to the machine and team that measured it."""

import hashlib
import json
import math
import os
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path

from tilemark.kernels.allreduce.launching import Shape
from tilemark.kernels.allreduce.variants import FLAT_VARIANTS
from tilemark.kernels.errors import InvalidArgumentError
from tilemark.kernels.runtime.agreement import together
from tilemark.kernels.runtime.team import Team
from tilemark.kernels.runtime.topology import Topology


@dataclass(frozen=True)
class Kind:
    """Everything about a request, but its size, that was checked when it was tuned."""

    dtype: str
    op: str
    in_place: bool
    symmetric: bool


@dataclass(frozen=True)
class Choice:
    variant: str
    shape: Shape


@dataclass
class TunedTable:
    path: Path
    choices: dict[tuple[Kind, int], Choice] = field(default_factory=dict)

    def nearest(self, kind: Kind, size_bytes: int) -> Choice | None:
        """Return the choice at the nearest tuned size, if one is within a factor of two."""
        distances = {size: abs(math.log2(size / size_bytes)) for tuned, size in self.choices if tuned == kind}
        size = min(distances, key=distances.__getitem__, default=None)
        return None if size is None or distances[size] > 1 else self.choices[kind, size]

    def save(self) -> None:
        rows = [
            {"kind": asdict(kind), "size_bytes": size, **asdict(best)} for (kind, size), best in self.choices.items()
        ]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(rows, indent=1))
        draft.replace(self.path)


def table_path(topology: Topology) -> Path:
    """Name a table by each rank's GPU and SMs, so one from a shared card never fits separate GPUs."""
    ranks = [(place.card.uuid if place.card else place.host, place.sm_count) for place in topology.places]
    identity = hashlib.sha256(json.dumps([version("tilemark"), version("triton"), ranks]).encode()).hexdigest()[:16]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "tilemark" / f"allreduce-{identity}.json"


def read_table(path: Path) -> TunedTable:
    table = TunedTable(path)
    if not os.access(path, os.F_OK):
        return table
    try:
        for row in json.loads(path.read_text(encoding="utf-8-sig")):
            if row["variant"] not in FLAT_VARIANTS or row["size_bytes"] <= 0:
                raise ValueError(f"no such case: {row['variant']} at {row['size_bytes']} bytes")
            table.choices[Kind(**row["kind"]), row["size_bytes"]] = Choice(row["variant"], Shape(**row["shape"]))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InvalidArgumentError(f"{path} is not a tuning table ({error}); delete it, and tune again") from error
    return table


def load_table(team: Team) -> TunedTable:
    """Collective. Rank 0 reads the file, because ranks that chose differently would wait for each other."""
    table = None
    with together(team.comm):
        if team.rank == 0:
            table = read_table(table_path(team.topology))
    shared: TunedTable = team.comm.bcast(table)
    return shared
