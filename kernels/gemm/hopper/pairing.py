"""Two blocks of a cluster that share their left operand: each loads half of it, and TMA delivers it to both.

This Gluon has no multicast and does not give out addresses in shared memory, so these few instructions are PTX. They
rely on the left operand's buffer, which also holds a paired ring's barriers, being the largest allocation: Triton puts
that one first.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def meet_partner() -> None:
    """Every warp of both blocks calls this once, so that neither uses the other's barriers before they exist."""
    gl.inline_asm_elementwise(
        "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait; // $0",
        "=r",
        [],
        gl.int32,
        False,
        1,
    )


@gluon.jit
def copy_to_both(data_offset: gl.tensor, barrier_offset: gl.tensor, row: gl.tensor, column: gl.tensor) -> None:
    """Load a box of the left operand. The offsets are bytes into its buffer, and hold in both blocks."""
    gl.inline_asm_elementwise(
        """{
        .reg .pred chosen; .reg .b16 both; .reg .b32 data, barrier; .reg .b64 map;
        mov.u32 data, global_smem; add.u32 barrier, data, $2; add.u32 data, data, $1; mov.b16 both, 3;
        mov.b64 map, persistent_gemm_param_0; cvta.param.u64 map, map;
        elect.sync _|chosen, 0xffffffff;
        @chosen cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
            [data], [map, {$4, $3}], [barrier], both;
        } // $0""",
        "=r,r,r,r,r",
        [data_offset, barrier_offset, row, column],
        gl.int32,
        False,
        1,
    )


@gluon.jit
def arrive_at_partner(barrier_offset: gl.tensor, wanted: gl.tensor) -> None:
    """One thread of the warpgroup arrives on the other block's barrier."""
    gl.inline_asm_elementwise(
        """{
        .reg .pred chosen; .reg .b32 thread, partner, barrier;
        mov.u32 thread, %tid.x; and.b32 thread, thread, 127;
        setp.ne.u32 chosen, $2, 0; setp.eq.and.u32 chosen, thread, 32, chosen;
        mov.u32 partner, %cluster_ctarank; xor.b32 partner, partner, 1;
        mov.u32 barrier, global_smem; add.u32 barrier, barrier, $1;
        mapa.shared::cluster.u32 barrier, barrier, partner;
        @chosen mbarrier.arrive.shared::cluster.b64 _, [barrier];
        } // $0""",
        "=r,r,r",
        [barrier_offset, wanted.to(gl.int32)],
        gl.int32,
        False,
        1,
    )
