"""The one check of every collective, ours or a library's."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from tilemark.kernels.runtime.arrays import Array
from tilemark.kernels.runtime.team import Team
from tilemark.suite.benchmarks.pattern import Pattern, Region, Sources
from tilemark.suite.measuring.problem import Verdict


def run_in_step(team: Team, run: Callable[[], None]) -> None:
    """Meet before and after a call. Some libraries expect every rank's output to be ready before any rank calls."""
    team.synchronize()
    team.comm.Barrier()
    run()
    team.synchronize()
    team.comm.Barrier()


@dataclass(frozen=True)
class CollectiveCheck:
    """Fresh inputs and a poisoned output. The result must be right, its surroundings and the input untouched."""

    team: Team
    source: Array
    source_region: Region
    target: Array
    target_region: Region
    sources: Sources
    op: str = "sum"

    def __call__(self, run: Callable[[], None]) -> Verdict:
        team = self.team
        pattern = Pattern(team.device, team.rank, team.size, team.comm.bcast(random.getrandbits(31)))
        in_place = self.source.address == self.target.address
        pattern.fill(self.source, self.source_region)
        if not in_place:
            pattern.fill(self.target, self.target_region, poison=True)
        run_in_step(team, run)
        if fault := pattern.fault(self.target, self.target_region, self.sources, self.op):
            return Verdict(fault)
        fault = None if in_place else pattern.fault(self.source, self.source_region, Sources(team.rank, 1))
        return Verdict(fault and f"the input was changed: {fault}")
