import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.suite.stored_runs import allreduce, store, sweep, timed, untimed
from tilemark.suite.compare import compare_sides
from tilemark.suite.compare.plot import draw_comparison
from tilemark.suite.compare.sides import read_side
from tilemark.suite.compare.statistics import LAUNCH_NOISE, MIN_EFFECT, Launch, changes, verdict
from tilemark.suite.compare.summary import markdown
from tilemark.suite.errors import UsageError

CASE = allreduce("ring", 1024, 10.0)
OTHER = allreduce("ring", 2048, 10.0)


@pytest.fixture
def compare(tmp_path_factory):
    def compare(old, new, header=None, **options):
        folder = tmp_path_factory.mktemp("sides")
        return compare_sides(
            read_side(store(folder / "old", old)), read_side(store(folder / "new", new, **header or {})), **options
        )

    return compare


def launches(*times):
    return [Launch(time, 0.001) for time in times]


def verdicts(pairs):
    return [verdict(change, MIN_EFFECT) for change in changes(pairs, [""] * len(pairs), LAUNCH_NOISE)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([10], [12], "slower"),
        ([12], [10], "faster"),
        ([10], [10.1], "same"),
        ([10] * 5, [10.1] * 5, "same"),
        ([10] * 50, [10.3] * 50, "same"),
        ([10], [10.45], "unclear"),
        ([8, 10, 12], [9, 11, 13], "unclear"),
    ],
)
def test_verdicts(old, new, expected):
    assert verdicts([(launches(*old), launches(*new))]) == [expected]


def test_more_cases_widen_the_interval_and_more_launches_narrow_it():
    once, often = (launches(10), launches(10)), (launches(10, 10, 10), launches(10, 10, 10))
    highs = [changes(pairs, [""] * len(pairs), LAUNCH_NOISE)[0].high for pairs in ([often], [once], [once] * 100)]
    assert highs[0] < highs[1] < highs[2]


TIMES = st.lists(st.floats(0.1, 1e6), min_size=1, max_size=5)


@given(TIMES, TIMES)
def test_swapping_the_sides_mirrors_the_verdict(old, new):
    forward, backward = verdicts([(launches(*old), launches(*new)), (launches(*new), launches(*old))])
    assert backward == {"slower": "faster", "faster": "slower"}.get(forward, forward)


def test_false_alarms_stay_rare_when_launches_are_far_noisier_than_assumed():
    noise = random.Random(0)

    def side():
        return launches(*(noise.lognormvariate(0, 0.06) for _ in range(4)))

    assert sum("slower" in verdicts([(side(), side()) for _ in range(50)]) for _ in range(100)) <= 8


@pytest.mark.parametrize(
    ("old", "new", "expected", "regressed"),
    [
        (CASE, allreduce("ring", 1024, 12.0), "slower", True),
        (CASE, None, "missing", True),
        (CASE, untimed(CASE, "skipped", "no memory"), "missing", True),
        (CASE, untimed(CASE, "wrong", "off"), "newly wrong", True),
        (None, untimed(CASE, "error", "hang"), "newly wrong", True),
        (untimed(CASE, "wrong", "off"), None, "missing", True),
        (untimed(CASE, "wrong", "off"), untimed(CASE, "wrong", "off"), "still wrong", False),
        (untimed(CASE, "wrong", "off"), CASE, "fixed", False),
        (untimed(CASE, "skipped", "no memory"), CASE, "added", False),
        (untimed(CASE, "skipped", "no memory"), None, None, False),
    ],
)
def test_one_case_decides_however_fast_the_rest(compare, old, new, expected, regressed):
    comparison = compare([OTHER, *filter(None, [old])], [allreduce("ring", 2048, 1.0), *filter(None, [new])])
    assert set(comparison.counts) == {"faster", expected} - {None}
    assert comparison.regressed == regressed


def test_one_wrong_launch_among_several_is_a_regression(tmp_path):
    for name, case in (("old/1", CASE), ("new/1", CASE), ("new/2", untimed(CASE, "wrong", "off")), ("new/3", CASE)):
        store(tmp_path / name, [case])
    assert compare_sides(read_side(tmp_path / "old"), read_side(tmp_path / "new")).counts == {"newly wrong": 1}
    with pytest.raises(UsageError, match="on both sides"):
        compare_sides(read_side(tmp_path / "new" / "1"), read_side(tmp_path / "new"))


def test_eager_calls_are_allowed_more_noise(compare):
    for mode, time, expected in (("graph", 11.5, "slower"), ("eager", 11.5, "unclear"), ("eager", 15, "slower")):
        assert compare([CASE | {"mode": mode}], [allreduce("ring", 1024, time, mode=mode)]).counts == {expected: 1}


def test_emulated_times_are_not_judged(compare):
    assert compare(sweep(timing="emulated"), sweep(timing="emulated", scale=9)).counts == {"not timed": 12}


def test_an_unknown_benchmark_is_compared(compare):
    old, new = (
        [timed("scan", "tree", time, depth=depth) for depth, time in enumerate(times)] for times in ((1, 2), (1, 4))
    )
    worst = compare(old, new).findings[0]
    assert (worst.verdict, worst.axes, worst.change.ratio) == ("slower", (("depth", 1),), pytest.approx(2))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"ranks": 4}, {}, "rank counts cannot be mixed"),
        ({"timing": "shared-gpu"}, {}, "timing kinds cannot be mixed"),
        ({"timing": "imported"}, {}, "--against-log"),
        ({"timing": "shared-gpu"}, {"against_log": True}, "one imported log and one timed run"),
        ({"timing": "imported", "ranks": 4}, {"against_log": True}, "rank counts"),
        ({"timing": "imported", "variant": "nccl"}, {"against_log": True}, "choose --variant from: ring"),
        ({"timing": "imported", "size_bytes": 4}, {"against_log": True}, "in common"),
    ],
)
def test_mixtures_are_refused(compare, change, options, message):
    with pytest.raises(UsageError, match=message):
        compare([CASE], [CASE | change], **options)


def test_a_log_is_set_against_one_variant_on_the_sizes_in_common(compare):
    log = [allreduce("nccl", size, 20.0, timing="imported", memory=None) for size in (512, 1024)]
    run = [CASE, OTHER, allreduce("nccl", 1024, 40.0)]
    assert compare(log, run, against_log=True).counts == {"slower": 1}
    assert compare(log, run, against_log=True, variant="ring").counts == {"faster": 1}
    assert compare(run, log, against_log=True, variant="ring").counts == {"slower": 1}


def test_the_summary_puts_the_machines_first_and_keeps_text_literal(compare):
    header = {"versions": {"driver": "590.2"}, "environment": {"NCCL_ALGO": "a|`b` @c\n"}}
    new = allreduce("ring", 1024, 15.0, sm_clock_mhz=1400)
    comparison = compare([CASE | {"sm_clock_mhz": 1980}], [new], header)
    assert set(comparison.differences) == {"driver", "$NCCL_ALGO", "median SM clock (MHz)"}
    text = markdown(comparison)
    assert text.index("| `driver` | `580.1` | `590.2` |") < text.index("| **slower** |")
    assert "| `` a\\|`b` @c  `` |" in text
    assert any(list(line.get_ydata()) == [pytest.approx(1.5)] for line in draw_comparison(comparison).axes[0].lines)
