"""The machine as the ranks see it, and the two levels that follow. Plain data: probing is elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tilemark.kernels.errors import InvalidArgumentError

# Kernels unroll their loops over peers, and their flags and inboxes are laid out for this many.
MAX_PEERS = 8

NOT_ASKED, UNSUPPORTED = "not asked", "unsupported"
SWITCH = "switch"


@dataclass(frozen=True)
class Fabric:
    """A GPU's place in an NVLink fabric.

    `access` is "works" after a real allocate, export and import of fabric memory, else "unsupported" or the failure.
    `state` is NVML's, or "unsupported", or "not asked" where NVML could not be; the rest is known once "completed".
    """

    access: str = NOT_ASKED
    state: str = NOT_ASKED
    status: str | None = None
    cluster: str | None = None
    clique: int | None = None
    health: str | None = None

    def __str__(self) -> str:
        known = {name: value for name, value in vars(self).items() if value is not None}
        return ", ".join(f"{name} {value}" for name, value in known.items())


@dataclass(frozen=True)
class Card:
    """One GPU. `peers` are the UUIDs that CUDA can map; `nvlinks` lead to a PCI address or to "switch"."""

    uuid: str
    name: str
    pci: str
    peers: frozenset[str] = frozenset()
    nvlinks: frozenset[str] = frozenset()
    fabric: Fabric = Fabric()
    memory_bytes: int | None = None
    max_sm_clock_mhz: int | None = None
    power_limit_w: float | None = None


@dataclass(frozen=True)
class Place:
    """Where a rank runs. Ranks with the same `node` share host memory; `card` is None on the CPU back end."""

    host: str
    node: int
    cpus: str = ""
    card: Card | None = None
    sm_count: int = 0


@dataclass(frozen=True)
class Level:
    """How many ranks take part at one level, and the kinds of link between them: mesh, switch, ring or pairwise."""

    ranks: int
    links: frozenset[str]


def should_reach(source: Place, target: Place) -> bool:
    """Whether the driver says that one rank can map the other's memory."""
    if source.card is None or target.card is None:
        return source.node == target.node
    if source.node == target.node:
        return target.card.uuid == source.card.uuid or target.card.uuid in source.card.peers
    ours, theirs = source.card.fabric, target.card.fabric
    in_one_clique = ours.clique is not None and (ours.cluster, ours.clique) == (theirs.cluster, theirs.clique)
    return in_one_clique and ours.access == theirs.access == "works"


def _link_kinds(places: Sequence[Place]) -> frozenset[str]:
    cards = {place.card.pci: place.card for place in places if place.card}
    if len({place.card.uuid for place in places if place.card}) <= 1:
        # One card or one host's memory: every rank touches every other directly.
        return frozenset({"mesh"} if len(places) > 1 else ())
    if all(SWITCH in card.nvlinks for card in cards.values()):
        return frozenset({SWITCH})
    neighbours = {pci: card.nvlinks & cards.keys() for pci, card in cards.items()}
    if all(len(near) == len(cards) - 1 for near in neighbours.values()):
        return frozenset({"mesh"})
    # Some pairs have no NVLink between them, and meet at a PCIe switch or the root complex.
    kinds = {SWITCH}
    if _has_ring(neighbours):
        kinds.add("ring")
    elif any(neighbours.values()):
        kinds.add("pairwise")
    return frozenset(kinds)


def _has_ring(neighbours: dict[str, frozenset[str]]) -> bool:
    def extend(path: tuple[str, ...]) -> bool:
        if len(path) == len(neighbours):
            return path[0] in neighbours[path[-1]]
        return any(extend((*path, near)) for near in neighbours[path[-1]] if near not in path)

    return extend((min(neighbours),))


@dataclass(frozen=True)
class Topology:
    """`reach[i]` holds the ranks whose memory rank i can write, itself included."""

    places: tuple[Place, ...]
    reach: tuple[frozenset[int], ...]
    ranks_per_domain: int | None = None

    def __post_init__(self) -> None:
        if self.ranks_per_domain is not None and not 1 <= self.ranks_per_domain <= MAX_PEERS:
            raise InvalidArgumentError(f"ranks_per_domain: expected 1 to {MAX_PEERS}, got {self.ranks_per_domain}")

    @staticmethod
    def predicted(places: Sequence[Place], ranks_per_domain: int | None = None) -> "Topology":
        """The topology that the driver's answers imply, before any write has confirmed it."""
        reach = (
            frozenset(rank for rank, target in enumerate(places) if should_reach(source, target)) for source in places
        )
        return Topology(tuple(places), tuple(reach), ranks_per_domain)

    def among(self, ranks: Sequence[int]) -> "Topology":
        """The topology of a sub-team, renumbered in the order given."""
        number = {rank: index for index, rank in enumerate(ranks)}
        reach = tuple(frozenset(number[peer] for peer in self.reach[rank] if peer in number) for rank in ranks)
        return replace(self, places=tuple(self.places[rank] for rank in ranks), reach=reach)

    @cached_property
    def islands(self) -> tuple[tuple[int, ...], ...]:
        """Groups in which every rank reaches every other. Each rank joins the first group that it can."""
        groups: list[list[int]] = []
        for rank, reach in enumerate(self.reach):
            fitting = (group for group in groups if all(peer in reach and rank in self.reach[peer] for peer in group))
            if (group := next(fitting, None)) is None:
                groups.append([rank])
            else:
                group.append(rank)
        return tuple(map(tuple, groups))

    @cached_property
    def domains(self) -> tuple[tuple[int, ...], ...]:
        """The islands, cut into equal parts that a kernel can serve, or into parts of the forced size."""
        domains: list[tuple[int, ...]] = []
        for island in self.islands:
            fewest = -(-len(island) // MAX_PEERS)
            size = self.ranks_per_domain or -(-len(island) // fewest)
            by_node = sorted(island, key=lambda rank: self.places[rank].node)
            domains += [tuple(sorted(by_node[first : first + size])) for first in range(0, len(island), size)]
        return tuple(domains)

    def domain_of(self, rank: int) -> tuple[int, ...]:
        return next(domain for domain in self.domains if rank in domain)

    def inside(self, rank: int) -> Level:
        """The level inside a rank's peer domain."""
        domain = self.domain_of(rank)
        return Level(len(domain), _link_kinds([self.places[member] for member in domain]))

    @property
    def between(self) -> Level:
        """The level between domains. Nothing tells a network's shape, so it counts as a switch."""
        if len(self.islands) > 1:
            return Level(len(self.domains), frozenset({SWITCH}))
        return Level(len(self.domains), _link_kinds([self.places[domain[0]] for domain in self.domains]))

    def sharers(self, rank: int) -> tuple[int, ...]:
        """The ranks on the same card as this one, or in the same host memory on the CPU back end."""
        return tuple(other for other, home in enumerate(self._homes) if home == self._homes[rank])

    @cached_property
    def _homes(self) -> tuple[str | int, ...]:
        return tuple(place.card.uuid if place.card else place.node for place in self.places)

    @cached_property
    def shares_cards(self) -> bool:
        return self.places[0].card is not None and len(set(self._homes)) < len(self.places)

    @cached_property
    def why_not_flat(self) -> str | None:
        """Why one kernel cannot address every rank, or None if it can."""
        for rank, reach in enumerate(self.reach):
            if len(reach) < len(self.places):
                peer = min(set(range(len(self.places))) - reach)
                here, there = self.places[rank], self.places[peer]
                where = "on the same node" if here.node == there.node else "on another node"
                return f"needs peer pointers, and rank {rank} ({here.host}) has none to rank {peer} {where}"
        if len(self.places) > MAX_PEERS:
            return f"serves up to {MAX_PEERS} ranks, and the team has {len(self.places)}"
        return None
