"""The CUDA driver, for the few calls that CuPy does not offer."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_RELAXED_CAPTURE = 2


@cache
def driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


@contextmanager
def outside_any_capture() -> Iterator[None]:
    """Let this thread allocate while a graph is being captured, which torch's capture mode would forbid."""
    exchange, mode = driver().cuThreadExchangeStreamCaptureMode, ctypes.c_int(_RELAXED_CAPTURE)
    exchange(ctypes.byref(mode))
    try:
        yield
    finally:
        exchange(ctypes.byref(mode))
