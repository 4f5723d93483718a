"""How the warpgroups of a shape that `take_turns` pass the tensor cores on."""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.constexpr_function
def _baton_instruction(verb: str, group: int, shape: Any) -> str:
    """Triton's own barriers count up from 0, so these count down from the last of the sixteen."""
    return f"bar.{verb} {15 - group % shape.warpgroups}, 256; // $0"


@gluon.jit
def baton(VERB: gl.constexpr, GROUP: gl.constexpr, SHAPE: gl.constexpr) -> None:
    """Take (sync) or hand over (arrive) a warpgroup's turn on the tensor cores."""
    if SHAPE.take_turns:
        gl.inline_asm_elementwise(_baton_instruction(VERB, GROUP, SHAPE), "=r", [], gl.int32, False, 1)
