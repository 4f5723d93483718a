"""Topology logic on described machines."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilemark.kernels.errors import InvalidArgumentError
from tilemark.kernels.runtime.topology import MAX_PEERS, Card, Fabric, Level, Place, Topology


def node(index, gpus, nvlinks=lambda gpu: (), sees=lambda gpu, peer: True, fabric=None):
    def card(gpu):
        peers = frozenset(f"GPU-{index}-{peer}" for peer in range(gpus) if peer != gpu and sees(gpu, peer))
        links = frozenset(str(end) for end in nvlinks(gpu))
        return Card(f"GPU-{index}-{gpu}", "H100", str(gpu), peers, links, fabric or Fabric())

    return [Place(f"node{index}", index, card=card(gpu)) for gpu in range(gpus)]


def switched(index, gpus=8, **others):
    return node(index, gpus, lambda gpu: ["switch"], **others)


def level(ranks, *links):
    return Level(ranks, frozenset(links))


@pytest.mark.parametrize(
    ("places", "inside"),
    [
        pytest.param(switched(0), level(8, "switch"), id="8 GPUs on a switch"),
        pytest.param(node(0, 4, lambda gpu: set(range(4)) - {gpu}), level(4, "mesh"), id="4-GPU mesh"),
        pytest.param(node(0, 4), level(4, "switch"), id="PCIe with peer access"),
        pytest.param(node(0, 4, lambda gpu: [gpu ^ 1]), level(4, "pairwise", "switch"), id="bridged pairs"),
        pytest.param(
            node(0, 8, lambda gpu: [gpu ^ 1, gpu ^ 2, gpu ^ 3, gpu ^ 4]), level(8, "ring", "switch"), id="cube"
        ),
        pytest.param(node(0, 1) * 4, level(4, "mesh"), id="one shared card"),
    ],
)
def test_one_domain(places, inside):
    topology = Topology.predicted(places)
    assert topology.domains == (tuple(range(len(places))),)
    assert (topology.inside(0), topology.between) == (inside, level(1))
    assert topology.why_not_flat is None
    assert topology.shares_cards == (places[0] == places[1])


def test_pcie_without_peer_access():
    topology = Topology.predicted(node(0, 4, sees=lambda gpu, peer: False))
    assert (topology.inside(2), topology.between) == (level(1), level(4, "switch"))
    assert "rank 0 (node0) has none to rank 1 on the same node" in topology.why_not_flat


def test_two_nodes_with_interleaved_ranks():
    topology = Topology.predicted(
        [place for pair in zip(switched(0, 4), switched(1, 4), strict=True) for place in pair]
    )
    assert topology.domains == ((0, 2, 4, 6), (1, 3, 5, 7))
    assert (topology.inside(3), topology.between) == (level(4, "switch"), level(2, "switch"))
    assert "on another node" in topology.why_not_flat
    assert topology.among([1, 5]).why_not_flat is None


@pytest.mark.parametrize(
    ("second", "islands"),
    [
        (Fabric("works", "completed", "success", "rack", 7), 1),
        (Fabric("works", "completed", "success", "rack", 8), 2),
        (Fabric("works", "completed", "success", "other rack", 7), 2),
        (Fabric("advertised, but not permitted", "completed", "success", "rack", 7), 2),
        (Fabric("works", "unsupported"), 2),
    ],
)
def test_one_clique_spans_nodes_only_when_fabric_memory_works(second, islands):
    first = Fabric("works", "completed", "success", "rack", 7)
    topology = Topology.predicted(switched(0, 4, fabric=first) + switched(1, 4, fabric=second))
    assert len(topology.islands) == len(topology.domains) == islands


def test_a_large_clique_is_cut_into_domains_that_a_kernel_can_serve():
    fabric = Fabric("works", "completed", "success", "rack", 7)
    topology = Topology.predicted([place for index in range(18) for place in switched(index, 4, fabric=fabric)])
    assert [len(domain) for domain in topology.domains] == [8] * 9
    assert "up to 8 ranks" in topology.why_not_flat


def test_one_hidden_peer():
    topology = Topology.predicted(switched(0, 4, sees=lambda gpu, peer: (gpu, peer) != (1, 2)))
    assert topology.domains == ((0, 1, 3), (2,))
    assert "rank 1 (node0) has none to rank 2" in topology.why_not_flat


def test_unsupported_is_not_the_same_as_not_asked():
    assert str(Fabric()) == "access not asked, state not asked"
    assert "state unsupported" in str(Fabric(state="unsupported"))


def test_a_forced_split_keeps_the_peer_pointers():
    topology = Topology.predicted(switched(0, 5), ranks_per_domain=2)
    assert topology.domains == ((0, 1), (2, 3), (4,))
    assert topology.why_not_flat is None
    with pytest.raises(InvalidArgumentError, match="ranks_per_domain"):
        Topology.predicted(switched(0), ranks_per_domain=9)


@given(st.integers(1, 20), st.sets(st.tuples(st.integers(0, 19), st.integers(0, 19))), st.none() | st.integers(1, 8))
def test_domains_partition_the_ranks_into_mutual_peers(gpus, blocked, forced):
    topology = Topology.predicted(node(0, gpus, sees=lambda gpu, peer: (gpu, peer) not in blocked), forced)
    assert sorted(rank for domain in topology.domains for rank in domain) == list(range(gpus))
    for domain in topology.domains:
        assert len(domain) <= (forced or MAX_PEERS)
        assert all(topology.reach[rank] >= set(domain) for rank in domain)
