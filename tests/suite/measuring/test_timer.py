"""The timer's decisions, on a clock that the test drives."""

import itertools

import numpy as np
import pytest

from tilemark.kernels.runtime.device import CPU
from tilemark.suite.measuring import timer
from tilemark.suite.measuring.settings import Settings


class SlowerTwin:
    """A communicator whose other rank takes twice as long."""

    def Barrier(self):
        pass

    def allgather(self, times):
        return [times, [2 * time for time in times]]


@pytest.fixture
def measure(monkeypatch):
    now, order = [0.0], []
    monkeypatch.setattr(timer.time, "perf_counter", lambda: now[0])

    def rival(name, call_us):
        def launch(index):
            order.append(name)
            now[0] += call_us() * 1e-6

        return launch

    def run(costs, cycle=1, **settings):
        clock = timer.Timer(CPU, SlowerTwin(), Settings(**settings), None, lambda: None)
        return clock.measure([clock.rival(rival(*pair)) for pair in enumerate(costs)], cycle), order

    return run


def test_steady_rivals_take_turns_and_stop_early(measure):
    timings, order = measure([lambda: 5, lambda: 20], cycle=7)
    assert [timing.median_us for timing in timings] == pytest.approx([10, 40])
    assert [(len(timing.samples_us), timing.calls % 7) for timing in timings] == [(15, 0), (15, 0)]
    assert np.count_nonzero(np.diff(order)) > 3


def test_a_clock_that_drops_within_a_small_budget_hits_equal_rivals_alike(measure):
    ratios = []
    for drop_us in range(12_000, 44_000, 500):
        spent = itertools.accumulate(itertools.repeat(500))

        def cost(spent=spent, drop_us=drop_us):
            return 500 + drop_us / 1e6 if next(spent) < drop_us else 600

        (first, second), _ = measure([cost, cost], calls_per_sample=1, budget_ms=10)
        ratios.append(np.mean(first.samples_us) / np.mean(second.samples_us))
    assert abs(np.mean(np.log(ratios))) < 0.005
    assert np.max(np.abs(np.log(ratios))) < 0.06


def test_no_rival_always_follows_the_same_one(measure):
    noise = np.random.default_rng(0)
    _, order = measure([lambda: noise.uniform(100, 400)] * 3, calls_per_sample=1, budget_ms=40)
    assert {(a, b) for a, b in itertools.pairwise(order) if a != b} == set(itertools.permutations(range(3), 2))


def test_a_noisy_rival_runs_until_its_budget_ends(measure):
    noise = np.random.default_rng(0)
    ((timing,), _) = measure([lambda: noise.uniform(100, 400)], calls_per_sample=1, budget_ms=30)
    assert 30_000 <= sum(timing.samples_us) < 34_000
    assert not timer.is_stable(timing.samples_us)


def test_a_slow_rival_still_gets_three_samples(measure):
    ((timing,), _) = measure([lambda: 1e6])
    assert (timing.calls, len(timing.samples_us)) == (1, 3)


def test_a_hiccup_during_calibration_does_not_shorten_the_samples(measure):
    costs = iter([9_000])
    ((timing,), _) = measure([lambda: next(costs, 5)])
    assert (timing.calls, len(timing.samples_us)) == (pytest.approx(100, abs=1), 15)


def test_a_sample_is_full_length_however_long_its_launch_takes(monkeypatch):
    """Otherwise the same work would measure differently, by the share of the launch in each sample."""
    now = [0.0]
    monkeypatch.setattr(timer.time, "perf_counter", lambda: now[0])

    def rival(first_us):
        def launch(index):
            now[0] += 1e-6 * (1 if index else first_us)

        return clock.rival(launch)

    clock = timer.Timer(CPU, SlowerTwin(), Settings(), None, lambda: None)
    timings = clock.measure([rival(10), rival(15)])
    assert [timing.calls for timing in timings] == [256, 256]
    assert [timing.median_us for timing in timings] == pytest.approx([2, 2], rel=0.06)


def test_a_long_sample_of_calls_that_are_cheaper_together_is_kept(monkeypatch):
    now, samples = [0.0], itertools.count()
    monkeypatch.setattr(timer.time, "perf_counter", lambda: now[0])

    def launch(index):
        # As in a graph, only the first call pays for the launch.
        now[0] += 0.25e-6 if index else 5e-6

    def beat():
        assert next(samples) < 100, "the timer keeps calibrating"

    clock = timer.Timer(CPU, SlowerTwin(), Settings(calls_per_sample=1000), None, beat)
    (timing,) = clock.measure([clock.rival(launch)])
    assert (timing.calls, len(timing.samples_us)) == (1000, 15)
    assert timing.median_us == pytest.approx(2 * (5 + 999 * 0.25) / 1000)
