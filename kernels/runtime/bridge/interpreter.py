"""Run kernels on host memory in Triton's interpreter, with the GPU's arithmetic.

The interpreter is switched on for one launch at a time, not by `TRITON_INTERPRET`, so a process can both interpret
and compile. Programs run one after another: block i may wait only for block i of another rank.
"""

import dataclasses
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import MethodType
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from tilemark.kernels.runtime.bridge.arguments import NUMPY_TYPES, keep_torch_out, map_leaves

_builder = interpreter.interpreter_builder
_one_launch_at_a_time = threading.Lock()


def _values(handle: Any) -> Any:
    """The interpreter holds bf16 and FP8 as unsigned integers; view them as numbers."""
    return handle.data.view(NUMPY_TYPES.get(handle.dtype.scalar, handle.data.dtype))


def _handle(values: Any, dtype: Any) -> Any:
    stored = values.astype(NUMPY_TYPES.get(dtype.scalar, np.bool_)).view(interpreter._get_np_dtype(dtype))
    return interpreter.TensorHandle(stored, dtype.scalar)


def _cast(source: Any, dtype: Any, rounding: Any = None) -> Any:
    """Round to nearest, ties to even. FP8 saturates, as `cvt.rn.satfinite` does."""
    if rounding == ir.ROUNDING_MODE.RTZ:
        raise NotImplementedError("the interpreter rounds to nearest only")
    values = _values(source)
    if dtype.scalar.is_fp8():
        largest = float(ml_dtypes.finfo(NUMPY_TYPES[dtype.scalar]).max)
        values = np.clip(values.astype(np.float32), -largest, largest)
    return _handle(values, dtype)


def _binary(left: Any, right: Any, operation: Callable[[Any, Any], Any]) -> Any:
    result = (
        operation(_values(left), _values(right)) if left.dtype.scalar.is_bf16() else operation(left.data, right.data)
    )
    if result.dtype == np.bool_:
        # Triton would label a comparison with its operands' type, and a later cast would misread the bytes.
        return interpreter.TensorHandle(result, tl.int1)
    if left.dtype.scalar.is_bf16():
        return _handle(result, tl.bfloat16)
    return interpreter.InterpreterBuilder.binary_op(_builder, left, right, lambda *_: result)


def _extremum(pick: Callable[[Any, Any], Any], tie_takes_negative: bool) -> Callable[[Any, Any], Any]:
    """The GPU orders -0.0 below +0.0; NumPy returns either."""

    def operation(left: Any, right: Any) -> Any:
        tie = np.where(np.signbit(left) == tie_takes_negative, left, right)
        return np.where(left == right, tie, pick(left, right))

    return lambda left, right: _binary(left, right, operation)


def _dot(left: Any, right: Any, accumulator: Any, *_precision: Any) -> Any:
    wide = accumulator.data.dtype
    return _handle(_values(left).astype(wide) @ _values(right).astype(wide) + accumulator.data, accumulator.dtype)


@cache
def _interpreted(function: Callable[..., Any]) -> Any:
    return interpreter.FunctionRewriter(function).rewrite_ast()


@cache
def _patches() -> list[tuple[Any, str, Any]]:
    """Everything to replace during a launch. Triton's own search for its builtins is too slow to repeat."""
    scope = interpreter._patch_lang(type("Both", (), {"__globals__": {"tl": tl, "core": tl.core}}))
    patches = [(owner, name, getattr(owner, name)) for owner, name, _ in scope._changes if name != "T"]
    patches.append((tl.tensor, "T", vars(tl.tensor)["T"]))
    scope.restore()
    return [
        *patches,
        (tl.tensor, "__index__", lambda self: int(self.handle.data.item())),
        (JITFunction, "__call__", lambda self, *args, **kwargs: _interpreted(self.fn)(*args, **kwargs)),
        (JITFunction, "__get__", lambda self, owner, _: self if owner is None else MethodType(self, owner)),
        (_builder, "options", dataclasses.replace(_builder.options, sanitize_overflow=False)),
        (_builder, "cast_impl", _cast),
        (_builder, "create_fp_to_fp", _cast),
        (_builder, "binary_op", _binary),
        (_builder, "create_dot", _dot),
        (_builder, "get_bf16", lambda value: _handle(np.array([value]), tl.bfloat16)),
        (_builder, "create_minimumf", _extremum(np.minimum, True)),
        (_builder, "create_maximumf", _extremum(np.maximum, False)),
        (_builder, "create_minnumf", _extremum(np.fmin, True)),
        (_builder, "create_maxnumf", _extremum(np.fmax, False)),
    ]


@contextmanager
def _interpreting() -> Iterator[None]:
    with _one_launch_at_a_time, np.errstate(all="ignore"):
        scope = interpreter._LangPatchScope()
        try:
            for owner, name, replacement in _patches():
                scope.set_attr(owner, name, replacement)
            yield
        finally:
            scope.restore()


def _to_tensor(value: Any) -> Any:
    if isinstance(value, float | bool):
        return interpreter.interpreter_semantic.to_tensor(value)
    return interpreter._implicit_cvt(value)


@dataclasses.dataclass(frozen=True)
class InterpretedLaunch:
    """A `Launch` that has finished when it returns."""

    kernel: Any
    grid: tuple[int, ...]
    arguments: dict[str, Any]

    def __call__(self, stream: int | None = None, /) -> None:
        grid = (*self.grid, 1, 1)[:3]
        with _interpreting():
            arguments = {
                parameter.name: value if parameter.is_constexpr else map_leaves(_to_tensor, value)
                for parameter, value in zip(self.kernel.params, self.arguments.values(), strict=True)
            }
            _builder.set_grid_dim(*grid)
            for index in itertools.product(*map(range, grid)):
                _builder.set_grid_idx(*index)
                self.kernel(**arguments)

    def with_arguments(self, **arguments: Any) -> "InterpretedLaunch":
        return dataclasses.replace(self, arguments=self.arguments | arguments)


def interpret(kernel: Any, grid: tuple[int, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> InterpretedLaunch:
    """Bind a kernel for the interpreter, dropping compiler options such as `num_warps`."""
    keep_torch_out()
    bound = kernel.signature.bind(*args, **{name: kwargs[name] for name in kwargs if name in kernel.arg_names})
    bound.apply_defaults()
    return InterpretedLaunch(kernel, grid, dict(bound.arguments))
