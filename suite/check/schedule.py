"""The parts of a cluster that are measured, in rounds whose parts do not compete with each other."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, permutations

from tilemark.kernels.runtime.topology import SWITCH, Place, Topology
from tilemark.suite.records.cases import group_by


@dataclass(frozen=True)
class Test:
    """`figure` is the row's field that is judged. A test of the whole job has no peers."""

    figure: str
    unit: str
    whole_job: bool = False


TESTS = {
    "gemm": Test("tflops", "TFLOP/s"),
    "copy": Test("gbps", "GB/s"),
    "link": Test("gbps", "GB/s"),
    "network": Test("gbps", "GB/s"),
    "soak": Test("busbw_gbps", "bus GB/s", whole_job=True),
    "allreduce": Test("busbw_gbps", "bus GB/s", whole_job=True),
}
# One size for each family that `auto` chooses from. The first is no multiple of any vector width.
_SOAK_BYTES = (1002, 2**17, 2**23)


@dataclass(frozen=True, slots=True)
class Part:
    """One rank, or one direction between two. The parts of one test and `kind` are each other's peers."""

    test: str
    source: int
    target: int
    kind: str
    size_bytes: int


Round = tuple[Part, ...]


def _into_rounds(jobs: Iterable[tuple[Sequence[Hashable], Sequence[Part]]]) -> list[Round]:
    """Each job holds some resources, and goes into the first round in which they are all free."""
    rounds: dict[int, list[Part]] = defaultdict(list)
    busy: dict[Hashable, set[int]] = defaultdict(set)
    for resources, parts in jobs:
        turn = next(turn for turn in count() if not any(turn in busy[resource] for resource in resources))
        rounds[turn] += parts
        for resource in resources:
            busy[resource].add(turn)
    return [tuple(parts) for parts in rounds.values()]


def _model(place: Place) -> str:
    return f"{place.card.name}, {place.sm_count} SMs" if place.card else "CPU"


def _link_kind(topology: Topology, source: int, target: int) -> str:
    ours, theirs = topology.places[source].card, topology.places[target].card
    if target not in topology.reach[source]:
        return "MPI, no peer access"
    if ours is None or theirs is None:
        return "shared memory"
    if ours.uuid == theirs.uuid:
        return f"{ours.name}, one card"
    return (
        f"{ours.name}, {'NVLink' if theirs.pci in ours.nvlinks or SWITCH in ours.nvlinks & theirs.nvlinks else 'PCIe'}"
    )


def _between_nodes(nodes: Sequence[Sequence[int]], size_bytes: int, all_pairs: bool) -> list[Round]:
    """Each node sends to those 1, 2, 4, ... places on: enough partners to tell a bad node from a bad path.

    The i-th ranks of two nodes talk to each other, all at once, so that every network card is used.
    """
    distances = [distance for distance in range(1, len(nodes)) if all_pairs or distance & (distance - 1) == 0]
    jobs = []
    for distance in distances:
        for first, sources in enumerate(nodes):
            second = (first + distance) % len(nodes)
            rails = list(zip(sources, nodes[second], strict=False))
            kind = f"MPI, {len(rails)} at once"
            jobs.append(((first, second), [Part("network", *rail, kind, size_bytes) for rail in rails]))
    return _into_rounds(jobs)


def schedule(topology: Topology, size_bytes: int, all_pairs: bool = False) -> Mapping[str, list[Round]]:
    """Each test's rounds. Ranks on one card take turns, and so do the links of one node; all nodes work at once."""
    places = topology.places
    nodes = group_by(range(len(places)), lambda rank: places[rank].node)
    rounds = {
        test: _into_rounds(
            ([place.card.uuid if place.card else place.node], [Part(test, rank, rank, _model(place), size_bytes)])
            for rank, place in enumerate(places)
        )
        for test in ("gemm", "copy")
    }
    rounds["link"] = _into_rounds(
        ([node], [Part("link", *pair, _link_kind(topology, *pair), size_bytes)])
        for node, ranks in nodes.items()
        for pair in permutations(ranks, 2)
    )
    rounds["network"] = _between_nodes(list(nodes.values()), size_bytes, all_pairs)
    rounds["soak"] = [(Part("soak", 0, 0, f"{size} B", size),) for size in _SOAK_BYTES if size < size_bytes]
    rounds["allreduce"] = [(Part("allreduce", 0, 0, f"{size_bytes} B", size_bytes),)]
    return {test: own for test, own in rounds.items() if own}
