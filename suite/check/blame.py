"""Name the fewest things that explain a set of bad measurements: a node, a GPU, the path between two nodes, a link."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from tilemark.kernels.runtime.topology import Place
from tilemark.suite.check.schedule import TESTS, Part
from tilemark.suite.records.cases import group_by

# The share of a thing's measurements that must be bad. One bad GPU among three spoils 4 of its node's 6 links.
_MOST = 0.75


@dataclass(frozen=True)
class Culprit:
    """`kind` is job, node, gpu, path or link. `ranks` are those of a GPU or a link."""

    kind: str
    name: str
    hosts: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()


def _gpu(places: Sequence[Place], rank: int) -> Culprit:
    place = places[rank]
    card = f" ({place.card.uuid}, {place.card.pci})" if place.card else ""
    return Culprit("gpu", f"rank {rank} on {place.host}{card}", (place.host,), (rank,))


def _node(places: Sequence[Place], rank: int) -> Culprit:
    return Culprit("node", f"node {places[rank].host}", (places[rank].host,))


def _path(places: Sequence[Place], part: Part) -> Culprit:
    first, second = sorted((places[part.source].host, places[part.target].host))
    return Culprit("path", f"the path between nodes {first} and {second}", (first, second))


def _itself(places: Sequence[Place], part: Part) -> Culprit:
    if TESTS[part.test].whole_job:
        return Culprit("job", "the whole job")
    if part.source == part.target:
        return _gpu(places, part.source)
    ranks = tuple(sorted((part.source, part.target)))
    name = " and ".join(_gpu(places, rank).name for rank in ranks)
    return Culprit("link", f"the link between {name}", tuple(dict.fromkeys(places[rank].host for rank in ranks)), ranks)


def _candidates(places: Sequence[Place], parts: Sequence[Part]) -> Iterator[tuple[Culprit, list[Part]]]:
    """What could be at fault, the largest first, with the parts that it would spoil. Sending can fail alone."""
    across = parts[0].test == "network"
    ends: tuple[tuple[Callable[[Part], int], ...], ...] = (
        (lambda part: part.source, lambda part: part.target),
        (lambda part: part.target, lambda part: part.source),
    )
    several_nodes = len({place.node for place in places}) > 1
    for name, owner in ((_node, lambda rank: places[rank].node), (_gpu, lambda rank: rank))[
        0 if several_nodes else 1 :
    ]:
        for near, far in ends:
            for members in group_by(parts, lambda part: owner(near(part))).values():  # noqa: B023 (used at once)
                # With a single partner, nothing tells which end is at fault.
                if len({places[far(part)].node if across else far(part) for part in members}) > 1:
                    yield name(places, near(members[0])), members
    if across:
        for members in group_by(parts, lambda part: (places[part.source].node, places[part.target].node)).values():
            yield _path(places, members[0]), members


def blame(places: Sequence[Place], parts: Sequence[Part], bad: Collection[Part]) -> dict[Culprit, list[Part]]:
    """Share out the bad ones of one test's parts."""
    if len(bad) == len(parts) > 2:
        return {Culprit("job", "every part"): list(bad)}
    found: dict[Culprit, list[Part]] = {}
    left = dict.fromkeys(bad)
    for culprit, members in _candidates(places, parts) if bad else ():
        explained = [part for part in members if part in left]
        if len(explained) > 1 and sum(part in bad for part in members) >= _MOST * len(members):
            found.setdefault(culprit, []).extend(explained)
            for part in explained:
                del left[part]
    for part in left:
        found.setdefault(_itself(places, part), []).append(part)
    return found
