"""Every kernel compiles for each architecture that it claims, to the instructions that it is meant to use."""

import pytest

from tests.kernels.gemm.products import problem_of
from tilemark.kernels.gemm import RECIPES
from tilemark.kernels.gemm.variants import VARIANTS
from tilemark.kernels.runtime.device import CompileOnly

SHARED_BYTES = {80: 163 * 1024, 89: 99 * 1024, 90: 227 * 1024, 100: 227 * 1024}


def compiled(variant, capability, problem):
    device = CompileOnly(capability=capability)
    assert VARIANTS[variant].unmet(problem, device) is None
    VARIANTS[variant].prepare(problem, device)
    assert all(binary.shared_bytes <= SHARED_BYTES[capability] for binary in device.binaries)
    return device.binaries


@pytest.mark.parametrize(
    ("variant", "capability", "name", "m", "groups", "instruction"),
    [
        ("tiled", 80, "nvfp4", 16, 0, "mma.sync"),
        ("tiled", 90, "block_128x128_1x128", 16, 0, "wgmma"),
        ("tiled", 90, "rowwise", 600, 3, "wgmma"),
        ("tiled", 100, "block_1x128_128x128", 600, 3, "tcgen05.mma"),
        ("tiled", 100, "mxfp8", 16, 0, "tcgen05.mma"),
        ("streaming", 80, "nvfp4", 1, 0, "mma.sync"),
        ("streaming", 80, "mxfp4", 24, 3, "mma.sync"),
        ("streaming", 90, "block_1x128_1x128", 16, 0, "mma.sync"),
        ("streaming", 90, "mxfp8", 1, 0, "mma.sync"),
        ("streaming", 100, "tensorwise", 1, 0, "mma.sync"),
        ("streaming", 100, "nvfp4", 16, 0, "mma.sync"),
        ("persistent", 90, "block_1x128_128x128", 16, 0, "wgmma"),
        ("persistent", 90, "block_1x128_1x128", 4096, 0, "wgmma"),
        ("persistent", 90, "rowwise", 4096, 8, "wgmma"),
        ("persistent", 90, "nvfp4", 64, 0, "wgmma"),
        ("predecoded", 80, "mxfp4", 512, 0, "mma.sync"),
        ("predecoded", 89, "nvfp4", 512, 0, "mma.sync"),
        ("predecoded", 90, "mxfp8", 4096, 4, "f32.bf16.bf16"),
        ("predecoded", 90, "mxfp4", 4096, 0, "f32.e4m3.e4m3"),
        ("predecoded", 100, "mxfp4", 512, 0, "tcgen05.mma"),
    ],
)
def test_kernels_use_the_tensor_cores_and_wait_before_they_touch_memory(
    variant, capability, name, m, groups, instruction
):
    binaries = compiled(variant, capability, problem_of(name, m, groups=groups))
    assert any(instruction in binary.ptx for binary in binaries)
    for binary in binaries:
        assert binary.compiled.metadata.launch_pdl == ("griddepcontrol.wait" in binary.ptx) == (capability >= 90)


@pytest.mark.parametrize("groups", [0, 8])
def test_persistent_stores_whole_vectors(groups):
    """The compiler easily loses sight of a tile's alignment, and the result is then right but slow."""
    (binary,) = compiled("persistent", 90, problem_of("rowwise", 16, groups=groups))
    assert "st.global.v4.b32" in binary.ptx and "st.global.b16" not in binary.ptx


@pytest.mark.parametrize(
    ("variant", "sizes"), [("tiled", (1, 7, 16)), ("streaming", (1, 2, 8)), ("persistent", (4081, 4095, 4096))]
)
def test_sizes_are_not_compiled_in(variant, sizes):
    name = "block_128x128_1x128" if variant == "tiled" else "block_1x128_1x128"
    assert len({binary for m in sizes for binary in compiled(variant, 90, problem_of(name, m))}) == 1


@pytest.mark.parametrize("name", RECIPES)
def test_sm_80_runs_the_fp4_recipes_only(name):
    reason = VARIANTS["auto"].unmet(problem_of(name, 16), CompileOnly(capability=80))
    assert (reason is None) == RECIPES[name].packed
    assert reason is None or "sm_89" in reason
