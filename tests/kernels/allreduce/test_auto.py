from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilemark.kernels.allreduce.auto import by_rule
from tilemark.kernels.allreduce.launching import Shape
from tilemark.kernels.allreduce.tuning import Choice, Kind, TunedTable, read_table, table_path
from tilemark.kernels.allreduce.variants import FLAT_VARIANTS
from tilemark.kernels.errors import InvalidArgumentError
from tilemark.kernels.runtime.topology import Card, Place, Topology

KIND = Kind("float32", "sum", False, True)
SMALL, LARGE = Choice("low_latency", Shape(4, 1, 4)), Choice("two_shot_push", Shape(16, 1, 1))


@given(st.integers(1, 8), st.integers(1, 2**33), st.booleans(), st.booleans(), st.booleans())
def test_rules_pick_only_what_can_run_without_staging(ranks, size, symmetric, shared, multicast):
    variant = FLAT_VARIANTS[by_rule(ranks, size, symmetric, shared, multicast)]
    assert multicast or not variant.multicast
    assert symmetric or not (variant.algorithm.symmetric_source or variant.algorithm.symmetric_target)


def test_a_table_applies_near_what_it_measured(tmp_path):
    TunedTable(tmp_path / "table.json", {(KIND, 1024): SMALL, (KIND, 2**20): LARGE}).save()
    table = read_table(tmp_path / "table.json")
    assert [table.nearest(KIND, size) for size in (600, 2048, 2**15, 2**21, 2**22)] == [SMALL, SMALL, None, LARGE, None]
    assert table.nearest(replace(KIND, symmetric=False), 1024) is None


def test_a_shared_cards_table_is_not_that_of_separate_gpus():
    first, second = (Place("node", 0, card=Card(uuid, "H100", uuid), sm_count=132) for uuid in ("GPU-0", "GPU-1"))
    paths = {table_path(Topology.predicted(places)) for places in ([first, first], [first, second], [first] * 3)}
    assert len(paths) == 3


@pytest.mark.parametrize(
    "damage",
    [lambda text: text[:40], lambda text: text.replace("low_", "no_"), lambda text: text.replace(": 4", ": 3")],
)
def test_a_damaged_table_is_refused(tmp_path, damage):
    path = tmp_path / "table.json"
    TunedTable(path, {(KIND, 1024): SMALL}).save()
    path.write_text(damage(path.read_text()))
    with pytest.raises(InvalidArgumentError, match="delete it"):
        read_table(path)
