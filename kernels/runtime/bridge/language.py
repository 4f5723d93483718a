"""The few words that tilemark adds to Triton's language. Each also works in the interpreter."""

import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

import triton.language as tl
from triton.runtime.jit import JITFunction

F = TypeVar("F", bound=Callable[..., Any])


def _builtin(function: Callable[..., Any]) -> Any:
    """Make the compiler call a function with its `_semantic`. The interpreter and the host call it without."""
    setattr(function, tl.core.TRITON_BUILTIN, True)
    return function


@_builtin
def capability(_semantic: Any = None) -> Any:
    """The compute capability being compiled for, such as 90, as a constant. It is 0 in the interpreter."""
    return 0 if _semantic is None else tl.constexpr(int(_semantic.builder.options.arch.removeprefix("sm")))


@_builtin
def threads(_semantic: Any = None) -> Any:
    """The number of threads in a block, as a constant. The interpreter counts one warp."""
    return 32 if _semantic is None else tl.constexpr(32 * _semantic.builder.options.num_warps)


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


def host_and_device(function: F) -> F:
    """Like `triton.jit`, for plain arithmetic on numbers and tuples that host code may call too."""
    return cast(F, _HostAndDevice(function))
