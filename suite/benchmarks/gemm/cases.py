"""One point on the benchmark's axes, and the least work that it takes."""

from dataclasses import dataclass, field
from itertools import pairwise

from tilemark.kernels.gemm.problem import Split
from tilemark.kernels.gemm.recipes import BF16, E8M0, Recipe, Scaling, ceil_div
from tilemark.kernels.gemm.validation import GROUPED_RECIPES
from tilemark.kernels.runtime.device import Device
from tilemark.suite.benchmarks.gemm.data import group_ends
from tilemark.suite.measuring.problem import Fields

# Each copy of the weights costs a plan for every variant, so very small weights stay in L2, and the row says so.
MOST_WEIGHT_COPIES = 1024
# In tiles of 128 by 128 by 128. The interpreter takes some milliseconds for each, in every call.
MOST_INTERPRETED_TILES = 128


def stored_bytes(recipe: Recipe, scaling: Scaling, rows: int, k: int) -> int:
    """A quantised matrix and its scales, without padding."""
    across, along = scaling.blocks(rows, k)
    return rows * k // recipe.values_per_byte + across * along * recipe.scale_type.itemsize


@dataclass(frozen=True)
class Case:
    """With `groups`, the M rows are shared out among that many weight matrices. `origin` names a model's layer."""

    recipe: Recipe
    m: int
    n: int
    k: int
    data: str = "gaussian"
    rounding: str = "rceil"
    groups: int | None = None
    skew: str = "even"
    origin: Fields = field(default_factory=dict)

    @property
    def fields(self) -> Fields:
        sizes = {"benchmark": "gemm", "recipe": self.recipe.name, **self.origin, "m": self.m, "n": self.n, "k": self.k}
        grouping = {"groups": self.groups, "skew": self.skew} if self.groups else {}
        rounding = {"rounding": self.rounding} if self.recipe.scale_type == E8M0 else {}
        return {**sizes, **grouping, "data": self.data, **rounding}

    def unmet(self, device: Device) -> str | None:
        """Why no variant can run this case."""
        if self.groups and self.recipe.name not in GROUPED_RECIPES[Split.M]:
            return f"{self.recipe.name} has no grouped form"
        if self.n % 16 or self.k % (16 * self.recipe.values_per_byte):
            return f"{self.recipe.name} needs N a multiple of 16 and K of {16 * self.recipe.values_per_byte}"
        tiles = (ceil_div(self.m, 128) + (self.groups or 1) - 1) * ceil_div(self.n, 128) * ceil_div(self.k, 128)
        if not device.capability and tiles > MOST_INTERPRETED_TILES:
            return f"needs a GPU: {tiles} tiles of 128x128x128, and the interpreter's limit is {MOST_INTERPRETED_TILES}"
        return None

    @property
    def ends(self) -> list[int] | None:
        return group_ends(self.m, self.groups, self.skew) if self.groups else None

    @property
    def row_ranges(self) -> list[tuple[int, int]]:
        return list(pairwise([0, *(self.ends or [self.m])]))

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    @property
    def weight_bytes(self) -> int:
        """What a call must read: the weights of an empty group are not needed."""
        used = sum(end > start for start, end in self.row_ranges)
        return used * stored_bytes(self.recipe, self.recipe.b, self.n, self.k)

    @property
    def moved_bytes(self) -> int:
        activations = stored_bytes(self.recipe, self.recipe.a, self.m, self.k)
        return activations + self.weight_bytes + self.m * self.n * BF16.itemsize

    def rates(self, time_us: float) -> dict[str, float]:
        return {"tflops": self.flops / time_us / 1e6, "gbps": self.moved_bytes / time_us / 1e3}

    def weight_copies(self, l2_bytes: int) -> int:
        return min(max(ceil_div(2 * l2_bytes, self.weight_bytes), 1), MOST_WEIGHT_COPIES)

    def is_cold(self, l2_bytes: int) -> bool:
        return self.weight_copies(l2_bytes) * self.weight_bytes >= 2 * l2_bytes

    def bytes_needed(self, l2_bytes: int) -> int:
        """An upper bound, in bytes for each value of A, of B and of the result."""
        weights = (self.groups or 1) * self.n * self.k
        # Each copy is held quantised and as the bf16 baseline's. Beside them: the original, and variants' scratch.
        held = weights * (4 * self.weight_copies(l2_bytes) + 2 + 4)
        # The check holds the float64 product, and one group's operands in float64.
        return held + 8 * self.n * self.k + 24 * self.m * self.k + 24 * self.m * self.n
