"""Choose a variant and a launch shape: from a table tuned on this machine, else by rule."""

from tilemark.kernels.allreduce.launching import Shape
from tilemark.kernels.allreduce.request import Request
from tilemark.kernels.allreduce.tuning import Kind, TunedTable
from tilemark.kernels.runtime.team import Team

KIB, MIB = 2**10, 2**20


def by_rule(ranks: int, size_bytes: int, symmetric: bool, shared_card: bool, multicast: bool) -> str:
    """The barrier-free kernels win until their extra traffic costs more than two barriers."""
    if shared_card:
        # All ranks' traffic meets in one L2. Ordinary arrays have dearer barriers to beat.
        budget = 4 * MIB if not symmetric else 2 * MIB if ranks <= 4 else 3 * MIB // 2
        one_shot_limit, two_shot_limit = (MIB if ranks <= 2 else 2 * MIB // ranks**2), budget // ranks
    else:
        one_shot_limit = 2 * MIB if ranks <= 2 else 384 * KIB if ranks <= 4 else 128 * KIB
        two_shot_limit = 512 * KIB
    if size_bytes <= one_shot_limit:
        return "low_latency"
    if size_bytes <= two_shot_limit and (ranks > 2 or not symmetric):
        return "low_latency_two_shot"
    if not symmetric:
        return "two_shot_staged"
    if multicast and ranks > 4:
        return "nvls_two_shot_push"
    return "two_shot_gated" if ranks <= 4 and size_bytes >= 12 * MIB else "two_shot_push"


def choose(team: Team, table: TunedTable, request: Request, symmetric: bool) -> tuple[str, Shape | None]:
    """Every rank makes the same choice. A shape of None is the variant's default."""
    if len(team.topology.domains) > 1:
        return "hierarchical", None
    if tuned := table.nearest(Kind(request.dtype.name, request.op, request.in_place, symmetric), request.size_bytes):
        return tuned.variant, tuned.shape
    return by_rule(team.size, request.size_bytes, symmetric, team.topology.shares_cards, team.has_multicast), None
