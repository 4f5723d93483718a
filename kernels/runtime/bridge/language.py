"""The few words that tilemark adds to Triton's language. Each also works in the interpreter."""

import time
from collections.abc import Callable
from typing import Any, cast

import triton.language as tl
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language._semantic import GluonSemantic
from triton.runtime.jit import JITFunction


def _builtin(function: Callable[..., Any]) -> Any:
    """Make the compiler call a function with its `_semantic`. The interpreter and the host call it without."""
    setattr(function, tl.core.TRITON_BUILTIN, True)
    return function


@_builtin
def capability(_semantic: Any = None) -> Any:
    """The compute capability being compiled for, such as 90, as a constant. It is 0 in the interpreter."""
    return 0 if _semantic is None else tl.constexpr(int(_semantic.builder.options.arch.removeprefix("sm")))


def _warps(semantic: Any, generator: Any) -> int:
    if semantic is None:
        return 1
    return int((generator.caller_context or semantic.builder.options).num_warps)


@_builtin
def threads(_semantic: Any = None, _generator: Any = None) -> Any:
    """The threads in a block, or in a role of `specialize`, as a constant. The interpreter counts one warp."""
    return 32 if _semantic is None else tl.constexpr(32 * _warps(_semantic, _generator))


def _arange(count: Any, layout: Any, semantic: Any) -> Any:
    if isinstance(semantic, GluonSemantic):
        return gl.arange(0, count, layout, _semantic=semantic)
    return tl.arange(0, count, _semantic=semantic)


@_builtin
def thread_ids(_semantic: Any = None, _generator: Any = None) -> Any:
    """One element for each of `threads()`, in Triton or in Gluon."""
    warps = _warps(_semantic, _generator)
    return _arange(32 * warps, gl.BlockedLayout([1], [32], [warps], [0]), _semantic)


@_builtin
def row_ranges(rows: Any, columns: Any, _semantic: Any = None, _generator: Any = None) -> Any:
    """The two ranges that index a matrix of which each thread holds whole rows, in Triton or in Gluon."""
    layout = gl.BlockedLayout([1, columns.__index__()], [32, 1], [_warps(_semantic, _generator), 1], [1, 0])
    return _arange(rows, gl.SliceLayout(1, layout), _semantic), _arange(columns, gl.SliceLayout(0, layout), _semantic)


@_builtin
def laid_like(value: Any, like: Any, _semantic: Any = None) -> Any:
    """In Gluon, give a tensor the layout of another, in which each thread holds the same elements."""
    if isinstance(_semantic, GluonSemantic):
        return _semantic.convert_layout(value, like.type.layout, assert_trivial=True)
    return value


@_builtin
def specialize(*roles: Any, _semantic: Any = None, _generator: Any = None) -> None:
    """Gluon's `warp_specialize` for roles of (warps, registers, function, arguments). One with no warps is left out."""
    first, *workers = (role for role in roles if role[0].__index__())
    warps, registers = ([role[field] for role in workers] for field in (0, 1))
    work = [(role[2], role[3]) for role in (first, *workers)]
    gl.warp_specialize(work, warps, registers, _semantic=_semantic, _generator=_generator)


@_builtin
def clock_ns(_semantic: Any = None) -> Any:
    """Nanoseconds from an arbitrary start, for deadlines."""
    if _semantic is not None:
        return tl.extra.cuda.globaltimer(_semantic=_semantic)
    # Only a waiting rank reads the clock, and the rank that it waits for may need this core.
    time.sleep(0.0003)
    return tl.full((), time.monotonic_ns(), tl.int64)


@_builtin
def make_tuple(*items: Any, _semantic: Any = None) -> tuple[Any, ...]:
    """Gather integers, known at compile time or not, on the host or in a kernel."""
    return items


class _HostAndDevice(JITFunction):  # type: ignore[misc]
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)


def host_and_device[F: Callable[..., Any]](function: F) -> F:
    """Like `triton.jit`, for plain arithmetic on numbers and tuples that host code may call too."""
    return cast(F, _HostAndDevice(function))
