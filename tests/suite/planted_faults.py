"""The `tilemark` command, with one allreduce variant for each kind of fault. Each is wrong on rank 1 alone."""

import numpy as np

from tilemark.kernels import Team
from tilemark.suite.cli import main

honest = Team.allreduce
results = {}
calls = {}


def faulty(team, array, op, *, out, variant):
    calls[variant] = calls.get(variant, 0) + 1
    scratch = results.setdefault("scratch", team.device.xp.empty_like(out))
    previous = results.setdefault(variant, team.device.xp.zeros_like(out))
    honest(team, array, op, out=scratch, variant="low_latency")
    victim = team.rank == 1
    if victim and variant == "one_shot_pull":
        return  # an unwritten output
    out[...] = scratch
    if victim and variant == "one_shot_push":
        out.view(np.int32)[-1:] ^= 1  # one corrupt element
    if victim and variant == "two_shot_push" and calls[variant] > 1:
        out[...] = previous  # the result of the call before
    if victim and variant == "two_shot_pull":
        array[:1] += 1  # a damaged input
    previous[...] = scratch


Team.allreduce = faulty
main()
