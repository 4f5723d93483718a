"""The fused kernels' grids, and the code that they compile to."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.described_team import DescribedTeam
from tests.kernels.gemm.products import problem_of
from tilemark.kernels.fused import launch, routing, shared_card
from tilemark.kernels.fused.launch import OWNERS, PUSH
from tilemark.kernels.gemm.arguments import most_tiles
from tilemark.kernels.gemm.plan import Workspace
from tilemark.kernels.gemm.recipes import BF16, FP32
from tilemark.kernels.runtime.device import CompileOnly
from tilemark.kernels.runtime.workspace import MAILBOX_HALF

BLOCKS = "block_1x128_128x128"
teams = st.builds(
    DescribedTeam,
    st.sampled_from([CompileOnly(capability=90), CompileOnly(capability=100)]),
    st.integers(1, 8),
    sm_count=st.sampled_from([1, 14, 32, 66, 114, 132]),
    shares_card=st.booleans(),
)


@settings(max_examples=200)
@given(
    teams,
    st.sampled_from(["tensorwise", "rowwise", BLOCKS, "block_1x128_1x128"]),
    st.integers(1, 130) | st.integers(1, 5000),
    st.integers(1, 600),
    st.sampled_from([BF16, FP32]),
    st.sampled_from([PUSH, OWNERS]),
)
def test_a_grid_fits_the_sms_and_is_the_same_for_any_slice_of_k(team, name, m, units, dtype, exchange):
    short, long = (problem_of(name, m, 16 * units, k, output_dtype=dtype) for k in (16, 16384))
    assert routing.preferred(team, short) == routing.preferred(team, long)
    tiling = launch.choose(team, short, exchange)
    assert tiling == launch.choose(team, long, exchange)
    if tiling is None:
        assert exchange is PUSH
        return
    tile, blocks = tiling
    tiles = most_tiles(short, tile.m, tile.n)
    assert 1 <= blocks <= min(tiles, team.channels, shared_card.dependable_sms(team) * getattr(tile, "resident", 1))
    assert shared_card.dependable_sms(team) <= team.sm_count
    posted = -(-tiles // blocks) * tile.m * tile.n * dtype.itemsize * team.size
    assert exchange is OWNERS or posted <= MAILBOX_HALF.value


@pytest.mark.parametrize(
    ("capability", "ranks", "name", "m", "exchange", "instruction"),
    [
        (90, 2, "tensorwise", 1, PUSH, "wgmma"),
        (90, 8, BLOCKS, 16, PUSH, "wgmma"),
        (90, 3, "rowwise", 64, OWNERS, "wgmma"),
        (90, 8, BLOCKS, 4096, OWNERS, "wgmma"),
        (89, 2, "rowwise", 4096, OWNERS, "mma.sync"),
        (100, 4, BLOCKS, 16, PUSH, "tcgen05.mma"),
    ],
)
def test_one_kernel_multiplies_and_exchanges_at_system_scope(capability, ranks, name, m, exchange, instruction):
    team, problem = DescribedTeam(CompileOnly(capability=capability), ranks), problem_of(name, m, 8192)
    tiling = launch.choose(team, problem, exchange)
    launch.steps(team, problem, Workspace(team.device), exchange, tiling)
    (binary,) = team.device.binaries
    assert instruction in binary.ptx
    assert "ld.global.v4.b32" in binary.ptx and "%globaltimer" in binary.ptx
    assert set(re.findall(r"\b(?:ld|st)\.(?:relaxed|acquire|release)\.(\w+)", binary.ptx)) == {"sys"}
    assert ("st.release.sys" in binary.ptx) == ("ld.acquire.sys" in binary.ptx) == (exchange is OWNERS)
    room = 100 * 1024 if capability == 89 else 228 * 1024
    assert getattr(tiling.tile, "resident", 1) * (binary.shared_bytes + 1024) <= room
