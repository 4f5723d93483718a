"""The verdicts on real noise: six launches of one unchanged plan, on two ranks sharing an H200."""

import json
from itertools import combinations
from pathlib import Path
from statistics import median

import pytest

from tests.suite.stored_runs import allreduce, store
from tilemark.suite.compare import compare_sides
from tilemark.suite.compare.sides import read_side

LAUNCHES = range(1, 7)


def splits(each):
    """Every way to take `each` launches as old and as many others as new."""
    return [
        (old, new)
        for old in combinations(LAUNCHES, each)
        for new in combinations(sorted(set(LAUNCHES) - set(old)), each)
    ]


@pytest.fixture(scope="module")
def recorded():
    return [json.loads(line) for line in Path(__file__).with_name("h200-launches.jsonl").read_text().splitlines()]


@pytest.fixture
def side(recorded, tmp_path):
    def side(launches, slowed_size=None):
        folder = tmp_path / f"{slowed_size}"
        for launch in launches:
            if not (folder / f"{launch}").exists():
                cases = [
                    allreduce(row["variant"], row["size_bytes"], median(samples), samples_us=samples)
                    for row in recorded
                    if row["launch"] == launch
                    for samples in [
                        [time * (1.1 if row["size_bytes"] == slowed_size else 1) for time in row["samples_us"]]
                    ]
                ]
                store(folder / f"{launch}", cases)
        return read_side(folder / f"[{''.join(map(str, launches))}]")

    return side


@pytest.mark.parametrize("each", [1, 2, 3])
def test_an_unchanged_system_passes_19_times_in_20(side, each):
    alarms = [compare_sides(side(old), side(new)).regressed for old, new in splits(each)]
    assert 20 * sum(alarms) <= len(alarms)


@pytest.mark.parametrize("each", [1, 2, 3])
def test_a_tenth_slower_at_one_size_is_caught_there(side, recorded, each):
    for size in {row["size_bytes"] for row in recorded}:
        for old, new in splits(each):
            findings = compare_sides(side(old), side(new, size)).findings
            assert {dict(finding.axes)["size_bytes"] for finding in findings if finding.verdict == "slower"} == {size}
