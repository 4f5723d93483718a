"""What memory and links can do at best, which sets an allreduce's speed of light."""

from collections.abc import Callable

import numpy as np

from tilemark.kernels.allreduce.ping import bind_ping
from tilemark.kernels.allreduce.request import Request, window
from tilemark.kernels.runtime.arrays import describe, pointer
from tilemark.kernels.runtime.bridge import Launch
from tilemark.kernels.runtime.copying import bind_copy
from tilemark.suite.benchmarks.pattern import Pattern, flat_region
from tilemark.suite.job import Job
from tilemark.suite.records import bus_factor

ROUND_TRIPS = 128
# Many times any L2.
COPY_BYTES = 2**28


def timed(launch: Launch) -> Callable[[int], None]:
    return lambda _: launch()


def _median_us(job: Job, launch: Launch) -> float:
    timer = job.timer()
    return timer.measure([timer.rival(timed(launch))])[0].median_us


def _signal_us(job: Job) -> float:
    heard = job.device.xp.empty(1, np.int32)
    return _median_us(job, bind_ping(job.team, 0, 1, ROUND_TRIPS, pointer(heard))) / (2 * ROUND_TRIPS)


def copy_gbps_of_each_rank(job: Job) -> float:
    """Collective. Bytes read plus bytes written, when all ranks copy at once."""

    def measure() -> float:
        source, target = job.device.xp.empty((2, COPY_BYTES // 4), np.float32)
        whole = flat_region(source.size, guard=0)
        Pattern(job.device, job.team.rank, job.team.size, 0).fill(describe(source), whole)
        copy = bind_copy(job.device, pointer(source), pointer(target), source.size)
        return 2 * COPY_BYTES / _median_us(job, copy) / 1e3

    return job.team.resource("copy_gbps", measure)


def _put_us(job: Job, request: Request) -> float:
    """Every rank writes a ring's share of the traffic to its neighbour. Past the staging buffer, by proportion."""
    team, staging = job.team, describe(job.team.staging.array)
    count = max(1, round(request.count * bus_factor(team.size)))
    measured = min(count, request.count, staging.size // request.dtype.itemsize)
    neighbour = team.peers(window(staging, 0, measured, request.dtype)).ranks[(team.rank + 1) % team.size]
    measured_us = _median_us(job, bind_copy(job.device, request.source.pointer(), neighbour, measured))
    # Scaling a short copy up would scale its launch time too.
    return measured_us * (count / measured if measured_us > 20 else 1)


def allreduce_limit_us(job: Job, request: Request) -> float | None:
    """The longest of: all ranks copying the input to the output at once, one signal, and the traffic between GPUs."""
    team = job.team
    if not job.device.capability or team.topology.why_not_flat:
        return None
    whole = flat_region(request.count, guard=0)
    Pattern(job.device, team.rank, team.size, 0).fill(request.source, whole)
    floors = [_median_us(job, bind_copy(job.device, request.source.pointer(), request.target.pointer(), request.count))]
    if team.size > 1:
        floors.append(team.resource("signal_us", lambda: _signal_us(job)))
    if team.size > 1 and not team.topology.shares_cards:
        floors.append(_put_us(job, request))
    return max(floors)
