"""Peer buffers, sub-teams, deadlines and closing."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.on_ranks.support import assert_reduced, draw, on_device, read
from tilemark.kernels import InvalidArgumentError, NotInitializedError, PeerAccessError, TimedOutError


def test_a_buffer_shows_every_peer_that_can_be_reached(team):
    with team.allocate((2, 3), np.float32) as buffer:
        buffer.array.fill(team.rank)
        team.synchronize()
        team.comm.Barrier()
        for rank in range(team.size):
            if rank in team.topology.reach[team.rank]:
                assert read(team, buffer.peer(rank)).tolist() == [[rank] * 3] * 2
            else:
                with pytest.raises(PeerAccessError):
                    buffer.peer(rank)
    with pytest.raises(NotInitializedError):
        buffer.peer(0)


def test_too_large_a_buffer_is_refused_on_every_rank(team):
    with pytest.raises(InvalidArgumentError, match="are free"):
        team.allocate(2**50 if team.rank == 0 else 1, np.uint8)


def test_sub_teams_reduce_apart_and_release_everything(team):
    blocks = len(team.world.blocks)
    with team.split("halves", team.rank % 2) as half:
        assert team["halves"] is half
        assert half.members == tuple(range(team.rank % 2, team.size, 2))
        inputs = draw(team, 0, 100, np.float32)
        assert_reduced(
            read(team, half.allreduce(on_device(team, inputs[team.rank]))), inputs[list(half.members)], "sum"
        )
        with ThreadPoolExecutor(4) as threads:
            answers = set(
                threads.map(lambda _: (half.topology.inside(half.rank), half.resource("x", object)), range(16))
            )
        assert len(answers) == 1
        assert (half.stream is not None) == (half.event is not None) == bool(team.device.capability)
        half.allocate(10, np.float32)
    assert len(team.world.blocks) == blocks
    assert half.stream is None
    with pytest.raises(NotInitializedError):
        half.allreduce(on_device(team, inputs[0]))


@pytest.mark.parametrize("variant", ["low_latency", "two_shot_staged"])
def test_a_rank_that_never_calls_is_named(team, variant):
    if team.size == 1 or len(team.topology.domains) > 1:
        pytest.skip("needs several ranks in one domain")
    doomed, absent = team.split(variant, 0), team.size - 1
    array = team.device.xp.ones(100, np.float32)
    doomed.timeout_s = 0.3 if team.device.capability else 1.5
    doomed.calls.prepare(*[team.describe(array, "array")] * 2, "sum", variant)
    team.comm.Barrier()
    if team.rank != absent:
        with pytest.raises(TimedOutError, match=f"rank {absent} of team") as raised:
            # Only the first of these waits out its deadline.
            for _ in range(100):
                doomed.allreduce(array, variant=variant)
            doomed.synchronize()
        assert raised.value.ranks == (absent,)
    team.device.synchronize()
    team.comm.Barrier()
    assert np.all(read(team, team.allreduce(team.device.xp.ones(100, np.float32))) == team.size)
