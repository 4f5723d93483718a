"""What `tilemark topo` and `tilemark list` print."""

from collections.abc import Iterable, Sequence

import numpy as np
from rich import box
from rich.table import Table
from rich.text import Text

from tilemark.kernels.allreduce import calls
from tilemark.kernels.allreduce.baselines.table import BASELINES
from tilemark.kernels.allreduce.request import Request, window
from tilemark.kernels.fused import variants as fused
from tilemark.kernels.gemm.baselines.cublaslt_calls import missing
from tilemark.kernels.runtime.arrays import describe
from tilemark.kernels.runtime.topology import Level, Topology
from tilemark.suite.benchmarks import p2p
from tilemark.suite.job import Job
from tilemark.suite.records.labels import count_label, printable

_LARGEST_MATRIX = 32


def _table(title: str, headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    table = Table(*headings, title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def _links(level: Level) -> str:
    return ", ".join(sorted(level.links)) or "none"


def topology_tables(topology: Topology, multicast: bool) -> list[Table]:
    places, ranks = topology.places, range(len(topology.places))
    seats = [
        (
            rank,
            place.host,
            place.cpus,
            *((card.uuid, card.name, place.sm_count) if (card := place.card) else ("none", "", "")),
        )
        for rank, place in enumerate(places)
    ]
    levels = [
        (
            f"inside domain {index}",
            count_label(len(domain), "rank"),
            _links(topology.inside(domain[0])),
            " ".join(map(str, domain)),
        )
        for index, domain in enumerate(topology.domains)
    ]
    levels.append(("between domains", count_label(topology.between.ranks, "domain"), _links(topology.between), ""))
    tables = [
        _table("Ranks", ("rank", "host", "CPUs", "GPU", "name", "SMs"), seats),
        _table(f"Levels (multicast: {'yes' if multicast else 'no'})", ("level", "size", "links", "ranks"), levels),
    ]
    if len(places) <= _LARGEST_MATRIX:
        access = [(rank, *("x" if peer in topology.reach[rank] else "." for peer in ranks)) for rank in ranks]
        tables.append(_table("Peer writes", ("from, to", *map(str, ranks)), access))
    if cards := {place.card.uuid: place.card.fabric for place in places if place.card}:
        tables.append(_table("NVLink fabric", ("GPU", "fabric"), cards.items()))
    return tables


def variant_tables(job: Job) -> list[Table]:
    """Collective."""
    from tilemark.suite.benchmarks.gemm.listing import listings
    from tilemark.suite.benchmarks.gemm_allreduce.axes import BASELINES as VENDOR_PATHS

    team = job.team
    staging = describe(team.staging.array)
    source, target = (window(staging, first, 1024, np.dtype(np.float32)) for first in (0, 1024))
    sample = Request(source, target, "sum")
    allreduce = [(name, summary, calls.unmet(team, name)) for name, summary in calls.VARIANTS.items()]
    baselines = [(name, baseline.summary, baseline.unmet(team, sample)) for name, baseline in BASELINES.items()]
    groups: dict[str, Sequence[tuple[str, str, str | None]]] = {
        "Allreduce variants (the first eight are the tile algorithms too)": allreduce,
        "Allreduce baselines": baselines,
        "Point to point": [(name, summary, None) for name, summary in p2p.VARIANTS.items()],
        **listings(job.device),
        "GEMM-allreduce variants": [
            (name, summary, team.topology.why_not_flat if name in fused.EXCHANGES else calls.unmet(team, "auto"))
            for name, summary in fused.SUMMARIES.items()
        ],
        "GEMM-allreduce baselines": [(name, summary, missing(job.device)) for name, summary in VENDOR_PATHS.items()],
    }
    return [
        _table(title, ("name", "what it is", "here"), [(name, what, why_not or "runs") for name, what, why_not in rows])
        for title, rows in groups.items()
    ]
