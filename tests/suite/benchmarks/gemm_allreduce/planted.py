"""`tilemark`, with each of our layer variants but `auto` made wrong in one way."""

import numpy as np

import tilemark.kernels
from tilemark.suite.cli import main

honest = tilemark.kernels.scaled_mm_allreduce


def faulty(team, *arguments, out, variant, **options):
    honest(team, *arguments, out=out, variant="auto", **options)
    bits = out.view(np.uint16)
    if variant == "unfused":
        tilemark.kernels.scaled_mm(*arguments, out=out, **options)  # the sum is left out
    elif team.rank == 1 and variant == "fused_push":
        bits[2, 7:8] ^= 0x100  # one corrupt element
    elif team.rank == 1 and variant == "fused_owners":
        flat = bits.reshape(-1)
        flat[team.device.xp.argmin(flat & 0x7FFF, keepdims=True)] ^= 1  # within any tolerance, and not the same bits


tilemark.kernels.scaled_mm_allreduce = faulty
main()
