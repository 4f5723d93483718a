"""How the persistent kernel shares out an SM's registers. The loaders and the courier make up one warpgroup."""

from typing import Any

from triton.experimental import gluon

_LOADER_REGISTERS = 40


@gluon.constexpr_function
def registers_at_launch(shape: Any) -> int:
    """Registers a thread."""
    return min(168, 512 // (shape.resident * (shape.warpgroups + 1)) // 8 * 8)


@gluon.constexpr_function
def helper_registers(shape: Any) -> int:
    """A courier gets what the sums, and one step's part of them, leave over."""
    launch = registers_at_launch(shape)
    spare = launch * (shape.warpgroups + 1) - shape.warpgroups * ((shape.slabs + 1) * shape.width // 2 + 40)
    return int(max(_LOADER_REGISTERS, min(launch, spare // 8 * 8) * shape.courier))


@gluon.constexpr_function
def multiplier_registers(shape: Any) -> int:
    pool = registers_at_launch(shape) * (shape.warpgroups + 1) - helper_registers(shape)
    return int(min(248, pool // shape.warpgroups // 8 * 8))
