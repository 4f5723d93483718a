"""Make a kernel's key in Triton's disk cache the same in every process.

Triton 3.6 adds a callee's global constants to its caller's key only if the callee happens to have been hashed before.
The key then depends on which kernels a process met first, and ranks or later runs compile them all again. A function
keeps its key once it has one, so this must be in force before any is hashed.
"""

from typing import Any

from triton.runtime.jit import DependenciesFinder

_add_callee = DependenciesFinder._update_hash


def _hash_callee_first(finder: Any, callee: Any) -> None:
    hash(callee)
    _add_callee(finder, callee)


DependenciesFinder._update_hash = _hash_callee_first
