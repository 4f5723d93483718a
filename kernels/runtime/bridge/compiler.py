"""Compile a Triton or Gluon kernel for any target. No GPU is needed."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.experimental.gluon._runtime import GluonASTSource
from triton.runtime.jit import create_function_from_signature

from tilemark.kernels.runtime.bridge.arguments import keep_torch_out, map_leaves


@dataclass(frozen=True, eq=False)
class Binary:
    """One specialisation of a kernel."""

    compiled: Any

    @property
    def name(self) -> str:
        return str(self.compiled.name)

    @property
    def ptx(self) -> str:
        return str(self.compiled.asm["ptx"])

    @property
    def cubin(self) -> bytes:
        return bytes(self.compiled.kernel)

    @property
    def shared_bytes(self) -> int:
        return int(self.compiled.metadata.shared)


_binaries: dict[tuple[Any, ...], Binary] = {}


@cache
def _binder(kernel: Any, capability: int) -> tuple[Any, Any]:
    keep_torch_out()
    backend = make_backend(GPUTarget("cuda", capability, 32))
    return backend, create_function_from_signature(kernel.signature, kernel.params, backend)


def _unremarkable(value: Any) -> Any:
    """An integer of the same width that is neither 1 nor a multiple of 16, the two cases Triton specialises on."""
    if type(value) is not int:
        return value
    return 3 if -(2**31) <= value < 2**31 else 2**32 + 3


def compile_kernel(
    kernel: Any, capability: int, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Binary, dict[str, Any]]:
    """Return the binary for these arguments, and the arguments by name. `kwargs` may hold options like `num_warps`."""
    backend, binder = _binder(kernel, capability)
    arguments, specialization, options = binder(*args, **kwargs)
    # Triton's `do_not_specialize` does not reach the integers inside a tuple.
    general = {
        parameter.name: map_leaves(_unremarkable, arguments[parameter.name])
        for parameter in kernel.params
        if parameter.do_not_specialize and isinstance(arguments[parameter.name], tuple)
    }
    if general:
        _, specialization, _ = binder(**(arguments | general))
    key = (kernel, capability, tuple(specialization), tuple(sorted(options.items())))
    if key not in _binaries:
        parsed, signature, constants, attributes = kernel._pack_args(
            backend, options, arguments, specialization, options
        )
        source = (GluonASTSource if kernel.is_gluon() else ASTSource)(kernel, signature, constants, attributes)
        _binaries[key] = Binary(triton.compile(source, target=backend.target, options=parsed.__dict__))
    return _binaries[key], arguments
