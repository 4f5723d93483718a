"""Compile every collective kernel for each architecture, and read the PTX."""

import re

import numpy as np
import pytest
import triton.language as tl

from tests.described_team import DescribedTeam, request
from tests.on_ranks.test_tiles import users_kernel
from tilemark.kernels.allreduce import hierarchical, tiles
from tilemark.kernels.allreduce.algorithms import two_shot_push
from tilemark.kernels.allreduce.launching import Operand
from tilemark.kernels.allreduce.ping import bind_ping
from tilemark.kernels.allreduce.request import DTYPES
from tilemark.kernels.allreduce.variants import FLAT_VARIANTS
from tilemark.kernels.runtime.bridge import Pointer
from tilemark.kernels.runtime.copying import bind_copy, bind_pack
from tilemark.kernels.runtime.device import CompileOnly
from tilemark.kernels.runtime.peer_buffer import Peers

# Each architecture takes another rank count and type.
TARGETS = [(80, 2, "fp16"), (90, 8, "bf16"), (100, 3, "fp32")]
VARIANTS = FLAT_VARIANTS | {
    f"{name} {collective}": variant
    for collective in ("reduce", "allgather", "broadcast")
    for name, variant in tiles.COLLECTIVES[collective].items()
}


def ptx_of(variant, capability, ranks, dtype):
    team = DescribedTeam(CompileOnly(capability=capability), ranks)
    variant.prepare(team, request(4096, DTYPES[dtype]))
    return "".join(binary.ptx for binary in team.device.binaries)


@pytest.mark.parametrize(("capability", "ranks", "dtype"), TARGETS)
@pytest.mark.parametrize("name", [name for name in VARIANTS if not name.startswith("nvls_")])
def test_accesses_are_wide_and_ordered_at_system_scope(name, capability, ranks, dtype):
    ptx = ptx_of(VARIANTS[name], capability, ranks, dtype)
    assert "ld.global.v4.b32" in ptx
    assert "st.global.v4.b32" in ptx
    assert set(re.findall(r"\b(?:ld|st|fence)\.(?:relaxed|acquire|release|acq_rel)\.(\w+)", ptx)) == {"sys"}
    assert ("st.release.sys" in ptx) == ("ld.acquire.sys" in ptx) == (not name.startswith("low_latency"))
    assert "%globaltimer" in ptx
    assert ("griddepcontrol.wait" in ptx) == (capability >= 90)


@pytest.mark.parametrize(("capability", "ranks", "dtype"), [(90, 2, "fp16"), *TARGETS[1:]])
@pytest.mark.parametrize("name", [name for name in VARIANTS if name.startswith("nvls_")])
def test_nvls_variants_use_multimem(name, capability, ranks, dtype):
    ptx = ptx_of(VARIANTS[name], capability, ranks, dtype)
    form = {"fp32": "v4.f32", "fp16": "acc::f32.v4.f16x2", "bf16": "acc::f32.v4.bf16x2"}[dtype]
    reduces = "one_shot_push" not in name and "broadcast" not in name
    stores = "push" in name and not name.endswith(" reduce")
    assert (f"multimem.ld_reduce.relaxed.sys.global.add.{form}" in ptx) == reduces
    assert ("multimem.st.relaxed.sys.global.v4.f32" in ptx) == stores
    assert "fence.proxy.alias" in ptx


@pytest.mark.parametrize(("capability", "ranks", "dtype"), TARGETS)
def test_the_other_kernels_compile(capability, ranks, dtype):
    team, arrays = DescribedTeam(CompileOnly(capability=capability), ranks), request(4096, DTYPES[dtype])
    own, shards = Operand(Peers(arrays.source.pointer())), Operand(team.peers(request(1, np.int32).target))
    scatter, gather = hierarchical.halves(team, ranks, DTYPES[dtype].itemsize)
    scatter.bind(own, shards, (1, 4096))
    gather.bind(shards, own, (1, 4096))
    bind_ping(team, 0, 1, 8, Pointer(4096, tl.int32))
    bind_copy(team.device, arrays.source.pointer(), arrays.target.pointer(), 4096)
    bind_pack(team.device, arrays.source._replace(shape=(64, 64), strides=(1, 64)), 0, arrays.target, packing=True)
    peers = [team.peers(array) for array in (arrays.source, arrays.target)]
    team.device.bind(
        users_kernel, (1,), team.device_team(), *peers, 16, 64, two_shot_push.start, two_shot_push.wait, False
    )
    assert len(set(team.device.binaries)) == 6
    assert "ld.global.v4.b32" in team.device.binaries[-1].ptx


def test_neither_rank_nor_size_nor_operation_recompiles():
    device = CompileOnly()
    for rank, count, op in [(0, 1, "sum"), (1, 16, "avg"), (7, 1001, "max")]:
        FLAT_VARIANTS["two_shot_push"].prepare(DescribedTeam(device, 8, rank), request(count, DTYPES["bf16"], op))
    assert len(set(device.binaries)) == 1
