"""Time rivals in turn until each one's median is stable or its budget is spent.

Every sample is the slowest rank's, so all ranks hold the same numbers and take the same decisions.
"""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from tilemark.kernels.runtime.device import Device
from tilemark.kernels.runtime.nvml import Telemetry, telemetry
from tilemark.suite.measuring.settings import Settings

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# A sample is long enough to hide the gap between two graph launches, and short enough to take many.
_SAMPLE_US = 1000
_MOST_CALLS = 256
# Launching a graph takes up to 30 us where ranks share a card, which matters only beside a shorter call than this.
_BRIEF_US = 250
# A sample this long needs no lead-in to line the ranks up, and is taken one at a time.
_LONG_US = 5_000
_SAMPLES_A_TURN = 5
# A GPU at its power cap changes its clock within milliseconds, so even a small budget is spread over this many turns.
_FEWEST_TURNS = 4
_FEWEST_SAMPLES, _ENOUGH_SAMPLES, _MOST_SAMPLES = 3, 15, 200
_STABLE = 0.01


def is_stable(samples: Sequence[float]) -> bool:
    """Whether the 95% interval of the median, from order statistics, lies within 1% of it on average."""
    if len(samples) < _ENOUGH_SAMPLES:
        return False
    ordered = sorted(samples)
    low = math.floor(len(ordered) / 2 - 0.98 * math.sqrt(len(ordered)))
    return ordered[-1 - low] - ordered[low] <= 2 * _STABLE * statistics.median(ordered)


@dataclass(frozen=True)
class Rival:
    """Something to time. `run_once` makes call 0 in its mode."""

    launch: Callable[[int], None]
    mode: str
    run_once: Callable[[], None]


@dataclass
class Timing:
    """One rival's measurement. `run` makes the calls of one sample."""

    mode: str
    calls: int
    run: Callable[[], None]
    sample_us: float
    samples_us: list[float] = field(default_factory=list)
    readings: list[Telemetry] = field(default_factory=list)

    @property
    def median_us(self) -> float:
        return statistics.median(self.samples_us)


@dataclass(frozen=True)
class Timer:
    """`gpu` is this rank's UUID, if it has one. `beat` is called after each wait, and may raise to stop."""

    device: Device
    comm: "Intracomm"
    settings: Settings
    gpu: str | None
    beat: Callable[[], None]

    def rival(self, launch: Callable[[int], None], capturable: bool = True) -> Rival:
        mode = "graph" if capturable and self.device.capability and not self.settings.eager else "eager"
        if mode == "graph":
            # A library may set itself up in its first call, which cannot happen during capture.
            launch(0)
            self.device.synchronize()
        return Rival(launch, mode, self.batch(launch, 1, mode))

    def batch(self, launch: Callable[[int], None], calls: int, mode: str) -> Callable[[], None]:
        """Return a function that makes calls 0 to `calls - 1`."""

        def eagerly() -> None:
            for index in range(calls):
                launch(index)

        if mode == "eager":
            return eagerly
        stream = self.device.xp.cuda.get_current_stream()
        stream.begin_capture()
        try:
            eagerly()
        finally:
            graph = stream.end_capture()
        graph.upload(stream)
        return lambda: graph.launch(stream)

    def _sample(self, timing: Timing, count: int, lead_in: bool) -> list[float]:
        """Return the time of one call in each of `count` samples."""
        self.comm.Barrier()
        if lead_in:
            timing.run()
        if timing.mode == "graph":
            cuda = self.device.xp.cuda
            events = [cuda.Event() for _ in range(count + 1)]
            events[0].record()
            for event in events[1:]:
                timing.run()
                event.record()
            self._read_clocks(timing)
            self.device.synchronize()
            times = [1e3 * cuda.get_elapsed_time(*events[index : index + 2]) for index in range(count)]
        else:
            times = []
            for _ in range(count):
                self.device.synchronize()
                began = time.perf_counter()
                timing.run()
                self.device.synchronize()
                times.append(1e6 * (time.perf_counter() - began))
            self._read_clocks(timing)
        self.beat()
        return [float(slowest) / timing.calls for slowest in np.max(self.comm.allgather(times), axis=0)]

    def _read_clocks(self, timing: Timing) -> None:
        if self.gpu is not None:
            timing.readings.append(telemetry(self.gpu))

    def _calls(self, call_us: float, cycle: int) -> int:
        calls = self.settings.calls_per_sample or min(_MOST_CALLS, math.ceil(_SAMPLE_US / call_us))
        return math.ceil(calls / cycle) * cycle

    def _batched(self, rival: Rival, call_us: float, cycle: int) -> Timing:
        calls = self._calls(call_us, cycle)
        run = rival.run_once if calls == 1 else self.batch(rival.launch, calls, rival.mode)
        return Timing(rival.mode, calls, run, calls * call_us)

    def _calibrate(self, rival: Rival, cycle: int) -> Timing:
        """Warm up, and find how many calls make a sample."""
        single = Timing(rival.mode, 1, rival.run_once, 0)
        (call_us,) = self._sample(single, 1, lead_in=False)
        if call_us < _LONG_US:
            call_us = min(self._sample(single, _SAMPLES_A_TURN, lead_in=True))
        if self.settings.warmup_calls:
            self.batch(rival.launch, self.settings.warmup_calls, "eager")()
        timing = self._batched(rival, call_us, cycle)
        if call_us < _BRIEF_US:
            # A lone call's time may be mostly that of launching its graph. Samples would then be short, and each rival
            # would bear a different share of that.
            call_us = min(self._sample(timing, 1, lead_in=True))
            if self._calls(call_us, cycle) > 1.1 * timing.calls:
                timing = self._batched(rival, call_us, cycle)
        return timing

    def _is_done(self, timing: Timing) -> bool:
        samples = timing.samples_us
        spent = sum(samples) * timing.calls >= 1e3 * self.settings.budget_ms
        return len(samples) >= _MOST_SAMPLES or is_stable(samples) or (spent and len(samples) >= _FEWEST_SAMPLES)

    def _take_turn(self, timing: Timing) -> None:
        short = timing.sample_us < _LONG_US
        sample_us = timing.samples_us[-1] * timing.calls if timing.samples_us else timing.sample_us
        count = min(_SAMPLES_A_TURN if short else 1, int(1e3 * self.settings.budget_ms / _FEWEST_TURNS / sample_us))
        timing.samples_us += self._sample(timing, max(1, count), lead_in=short)

    def measure(self, rivals: Sequence[Rival], cycle: int = 1) -> list[Timing]:
        """Rivals take turns, so that drift in the clocks hits them alike.

        At the power cap a rival's clock depends on the one before it, so the order changes, alike on every rank.
        """
        timings = [self._calibrate(rival, cycle) for rival in rivals]
        # With a fixed seed, the same rival would go first in every case.
        order = random.Random(sum(timing.sample_us for timing in timings))
        while waiting := [index for index, timing in enumerate(timings) if not self._is_done(timing)]:
            for index in order.sample(waiting, len(waiting)):
                timing = timings[index]
                self._take_turn(timing)
                # Calibration times a long call only once, and a rank may have been held up in it.
                timed_once = timing.sample_us >= _LONG_US * timing.calls
                if timed_once and timing.samples_us[-1] * timing.calls < _SAMPLE_US:
                    timings[index] = self._calibrate(rivals[index], cycle)
        return timings

    def conditions(self, timing: Timing) -> dict[str, Any]:
        """Collective. The lowest clock, the highest power and every throttle reason that any rank saw."""
        readings = [reading for rank in self.comm.allgather(timing.readings) for reading in rank]
        if not readings:
            return {}
        return {
            "sm_clock_mhz": min((seen.sm_clock_mhz for seen in readings if seen.sm_clock_mhz), default=None),
            "power_w": max((seen.power_w for seen in readings if seen.power_w), default=None),
            "throttle": sorted({reason for seen in readings for reason in seen.throttle}),
        }
