"""The schedule and the verdict, on simulated clusters of up to 512 GPUs."""

import random
import tracemalloc
from collections import Counter
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilemark.kernels.runtime.topology import SWITCH, Card, Place, Topology
from tilemark.suite.check.schedule import schedule
from tilemark.suite.check.verdict import Criteria, Reading, examine

RATES = {"gemm": 700, "copy": 1500, "link": 370, "network": 48, "soak": 100, "allreduce": 350}


@cache
def cluster(*sizes, old_nodes=()):
    """A node for each size. Its ranks have a GPU each, and reach each other."""
    places, reach = [], []
    for node, size in enumerate(sizes):
        ranks = range(len(places), len(places) + size)
        model = "A100" if node in old_nodes else "H100"
        for rank in ranks:
            card = Card(f"GPU-{rank}", model, f"bus{rank - ranks[0]}", nvlinks=frozenset({SWITCH}))
            places.append(Place(f"node{node}", ranks[0], card=card, sm_count=132))
            reach.append(frozenset(ranks))
    return Topology(tuple(places), tuple(reach))


LARGE = (8,) * 64


def simulate(speed=lambda part, number: 1, sizes=LARGE, floors=None, seed=0, all_pairs=False, **more):
    """`speed` gives a part's share of the usual rate in one pass, or a whole reading. The noise is 1.5%."""
    noise, topology, measured = random.Random(seed), cluster(*sizes, **more), Counter()

    def read(part, number):
        share = speed(part, number)
        if isinstance(share, Reading):
            return share
        return Reading("ok", RATES[part.test] * share * noise.gauss(1, 0.015), 1000 / share)

    def measure(parts, number):
        measured[parts[0].test, number] += 1
        return {part: read(part, number) for part in parts}

    verdict = examine(topology.places, schedule(topology, 2**28, all_pairs), measure, Criteria(0.1, floors or {}))
    return verdict, measured


def named(verdict):
    return [
        (own.outcome, own.test, own.culprit.kind, own.culprit.ranks or own.culprit.hosts) for own in verdict.findings
    ]


def slow(test, condition, share=0.7):
    return lambda part, _: share if part.test == test and condition(part.source, part.target) else 1


@pytest.mark.parametrize("seed", range(10))
def test_a_healthy_cluster_passes(seed):
    assert simulate(seed=seed)[0].outcome == "pass"


@pytest.mark.parametrize(
    ("test", "condition", "kind", "who"),
    [
        ("gemm", lambda source, _: source == 300, "gpu", (300,)),
        ("gemm", lambda source, _: source // 8 == 5, "node", ("node5",)),
        ("link", lambda *ends: ends == (17, 22), "link", (17, 22)),
        ("link", lambda *ends: set(ends) == {17, 22}, "link", (17, 22)),
        ("link", lambda *ends: 17 in ends, "gpu", (17,)),
        ("link", lambda _, target: target == 17, "gpu", (17,)),
        ("link", lambda source, _: source // 8 == 63, "node", ("node63",)),
        ("network", lambda *ends: 99 in ends, "gpu", (99,)),
        ("network", lambda source, target: 40 in (source // 8, target // 8), "node", ("node40",)),
        ("network", lambda source, target: (source // 8, target // 8) == (3, 7), "path", ("node3", "node7")),
        ("network", lambda *ends: ends == (2, 10), "link", (2, 10)),
    ],
)
def test_the_one_bad_part_of_512_gpus_is_named(test, condition, kind, who):
    verdict, measured = simulate(slow(test, condition))
    assert named(verdict) == [("fail", test, kind, who)]
    assert verdict.findings[0].shortfall == pytest.approx(0.3, abs=0.04)
    assert {rerun for rerun, number in measured if number > 1} == {test}


@pytest.mark.parametrize(
    ("sizes", "test", "rank", "kind", "who"),
    [
        ((3,), "link", 1, "gpu", (1,)),
        ((3, 3), "link", 4, "gpu", (4,)),
        ((2,), "gemm", 0, "gpu", (0,)),
        ((1, 1, 1), "network", 2, "node", ("node2",)),
        ((8, 8), "network", 3, "link", (3, 11)),
    ],
)
def test_a_small_job_names_no_more_than_it_can_know(sizes, test, rank, kind, who):
    assert named(simulate(slow(test, lambda *ends: rank in ends), sizes)[0]) == [("fail", test, kind, who)]


@pytest.mark.parametrize(("slow_passes", "outcome", "passes"), [(1, "pass", 2), (2, "cannot tell", 3), (3, "fail", 3)])
def test_a_rerun_decides(slow_passes, outcome, passes):
    verdict, _ = simulate(
        lambda part, number: 0.5 if (part.test, part.source) == ("copy", 7) and number <= slow_passes else 1
    )
    assert verdict.outcome == outcome
    assert f"in {slow_passes} of {passes} passes" in verdict.findings[0].text


def test_no_rerun_excuses_a_wrong_result():
    wrong = Reading("wrong", detail="rank 9: first at index 4: expected 1, got 2")
    verdict, _ = simulate(lambda part, number: wrong if (part.test, part.source, number) == ("copy", 9, 1) else 1)
    assert named(verdict) == [("fail", "copy", "gpu", (9,))]
    assert verdict.findings[0].text == f"copy: wrong in 1 of 2 passes: {wrong.detail}"


def test_only_a_floor_catches_a_cluster_that_is_slow_throughout():
    everything = slow("network", lambda *_: True, 0.5)
    assert simulate(everything)[0].outcome == "pass"
    assert named(simulate(everything, floors={"network": 40})[0]) == [("fail", "network", "job", ())]
    assert named(simulate(floors={"allreduce": 400, "gemm": 600})[0]) == [("fail", "allreduce", "job", ())]


def test_an_older_model_is_compared_with_its_own_kind():
    assert simulate(slow("gemm", lambda source, _: source < 16, 0.4), old_nodes=(0, 1))[0].outcome == "pass"


def test_a_part_that_was_not_measured_or_has_no_peer_cannot_pass():
    skipped = Reading("skipped", detail="no memory")
    verdict, _ = simulate(lambda part, _: skipped if (part.test, part.source) == ("gemm", 1) else 1, (8,))
    assert named(verdict) == [("cannot tell", "gemm", "gpu", (1,))]
    assert simulate(sizes=(1,))[0].outcome == "cannot tell"
    assert simulate(sizes=(1,), floors={"gemm": 600, "copy": 1000})[0].outcome == "pass"


def test_rounds_grow_with_the_logarithm_of_the_nodes_and_memory_with_the_parts():
    def cost(nodes):
        cluster(*(8,) * nodes)
        tracemalloc.start()
        verdict, measured = simulate(sizes=(8,) * nodes)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return {test: rounds for (test, number), rounds in measured.items() if number == 1}, len(verdict.readings), peak

    (few, few_parts, few_bytes), (many, many_parts, many_bytes) = cost(8), cost(64)
    assert few == {"gemm": 1, "copy": 1, "link": 56, "network": 6, "soak": 3, "allreduce": 1}
    assert many == few | {"network": 12}
    assert many_parts == 512 * (2 + 7 + 6) + 4
    assert many_bytes / many_parts < 1.5 * few_bytes / few_parts


@given(st.lists(st.integers(1, 4), min_size=1, max_size=9), st.booleans())
def test_rounds_cover_the_job_and_never_use_a_rank_twice(sizes, all_pairs):
    topology = cluster(*sizes)
    tests = schedule(topology, 2**20, all_pairs)
    for parts in (parts for rounds in tests.values() for parts in rounds):
        assert max(Counter(rank for part in parts for rank in {part.source, part.target}).values()) == 1

    def pairs(test):
        return [(part.source, part.target) for parts in tests.get(test, ()) for part in parts]

    assert sorted(pairs("gemm")) == [(rank, rank) for rank in range(sum(sizes))]
    assert len(set(pairs("link"))) == sum(size * (size - 1) for size in sizes)
    hosts = {tuple(topology.places[rank].host for rank in pair) for pair in pairs("network")}
    assert len({source for source, _ in hosts}) == len({target for _, target in hosts}) == len(sizes) * (len(sizes) > 1)
    assert not all_pairs or len(hosts) == len(sizes) * (len(sizes) - 1)
