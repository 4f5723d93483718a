"""Remember calls.

A call is validated and planned once for each set of layouts and options. Arrays at new addresses cost a relocation of
that plan, and a call that has been seen before costs a look-up.
"""

import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tilemark.kernels.errors import InvalidArgumentError
from tilemark.kernels.gemm.plan import Plan
from tilemark.kernels.gemm.problem import AnyProblem, Operand, Problem
from tilemark.kernels.gemm.quantize.api import new_array
from tilemark.kernels.gemm.validation import ALIGNMENT_BYTES, as_tuple
from tilemark.kernels.gemm.variants import Variant
from tilemark.kernels.runtime.arrays import Array, callers_stream, describe, identity

# Bounds on the host memory that remembered calls hold.
MOST_CALLS = 4096
MOST_OUTPUTS = 32
_INPUTS = ("mat_a", "scale_a", "mat_b", "scale_b", "bias", "offs")


@dataclass
class _Form:
    """A validated call, and its first plan, of which the others are relocations."""

    problem: AnyProblem
    prepare: Callable[[AnyProblem], Plan]
    plan: Plan | None = None


@dataclass
class _Site:
    """A call on particular inputs: how to allocate its result, and its plans by the result's address."""

    form: _Form
    inputs: list[Array]
    allocate: Callable[[], Any] | None = None
    plans: dict[Any, Plan] = field(default_factory=dict)


@dataclass
class Remembered:
    """The calls that have been made with a table of variants."""

    variants: Mapping[str, Variant]
    forms: dict[tuple[Any, ...], _Form] = field(default_factory=dict)
    sites: dict[tuple[Any, ...], _Site] = field(default_factory=dict)


_enqueueing = threading.Lock()


def _remember(table: dict[Any, Any], key: Any, value: Any, most: int = MOST_CALLS) -> None:
    if len(table) >= most:
        table.clear()
    table[key] = value


def _cupy_stream(array: Any, key: Any) -> int:
    """CuPy's current stream on the GPU that holds an array, or 0 for one on the host."""
    gpu = key.gpu if isinstance(key, Array) else array.data.device_id if type(array).__module__ == "cupy" else None
    return 0 if gpu is None else int(sys.modules["cupy"].cuda.get_current_stream(gpu).ptr)


def _new_site(
    known: Remembered,
    validate: Callable[[], AnyProblem],
    arrays: tuple[Any, ...],
    options: tuple[Any, ...],
    stream: int | None,
) -> _Site:
    """`arrays` are the inputs and `out`; `options` end with the variant and the stream's handle."""
    described = [
        [describe(x, name, stream) for x in as_tuple(given)]
        for name, given in zip((*_INPUTS, "out"), arrays, strict=True)
    ]
    layouts = [tuple([(array[1:], array.address % ALIGNMENT_BYTES) for array in given]) for given in described]
    try:
        form = known.forms[*layouts, options]
    except (KeyError, TypeError):
        # An option that cannot be hashed is one that is refused here.
        problem, (variant, handle) = validate(), options[-2:]
        if not isinstance(variant, str) or variant not in known.variants:
            raise InvalidArgumentError(
                f"variant: expected one of {', '.join(known.variants)}, got {variant!r}"
            ) from None
        if reason := known.variants[variant].unmet(problem, problem.out.device):
            raise InvalidArgumentError(
                f"variant: expected one that can run this call, got {variant!r}: {reason}"
            ) from None
        form = _Form(problem, partial(known.variants[variant].prepare, device=problem.out.device, stream=handle))
        _remember(known.forms, (*layouts, options), form)
    return _Site(form, [array for given in described[:-1] for array in given])


def _new_plan(site: _Site, out: Array) -> Plan:
    form, count = site.form, 2 + site.form.problem.recipe.two_level
    a, b = Operand(*site.inputs[:count]), Operand(*site.inputs[count : 2 * count])
    last = site.inputs[-1] if len(site.inputs) > 2 * count else None
    if isinstance(form.problem, Problem):
        problem: AnyProblem = replace(form.problem, a=a, b=b, out=out, bias=last)
    else:
        problem = replace(form.problem, a=a, b=b, out=out, offs=last)
    if form.plan is not None:
        return form.plan.relocated(problem)
    form.plan = form.prepare(problem)
    return form.plan


def _allocate(site: _Site, like: Any) -> Any:
    """The first result shows what kind of array to make, and with which type object."""
    if site.allocate is not None:
        return site.allocate()
    wanted = site.form.problem.out
    site.allocate = partial(new_array, wanted.device, None, wanted.shape, wanted.dtype)
    out = new_array(wanted.device, like, wanted.shape, wanted.dtype)
    if hasattr(out, "is_cuda"):
        site.allocate = partial(sys.modules["torch"].empty, out.shape, dtype=out.dtype, device=out.device)
    return out


def run(
    known: Remembered, validate: Callable[[], AnyProblem], inputs: tuple[Any, ...], options: tuple[Any, ...], out: Any
) -> Any:
    """Enqueue a call and return its result. `options` are all that is not an array, and end with the variant."""
    stream = callers_stream(inputs[0])
    identities = [identity(array, name, stream) for name, array in zip(_INPUTS, inputs, strict=True)]
    target = identity(out, "out", stream)
    handle = _cupy_stream(inputs[0], identities[0]) if stream is None else stream
    key = (*identities, target, options, handle)
    try:
        site = known.sites[key]
    except (KeyError, TypeError):
        site = _new_site(known, validate, (*inputs, out), (*options, handle), stream)
        _remember(known.sites, key, site)
    gpu = site.form.problem.out.gpu
    if gpu is not None and (cupy := sys.modules["cupy"]).cuda.runtime.getDevice() != gpu:
        with cupy.cuda.Device(gpu):
            return run(known, validate, inputs, options, out)
    if out is None:
        out = _allocate(site, inputs[0])
        target = out.data_ptr() if stream is not None else describe(out).address
    plan = site.plans.get(target)
    if plan is None:
        plan = _new_plan(site, describe(out, "out", stream))
        _remember(site.plans, target, plan, MOST_OUTPUTS)
    # A plan's launches share scratch memory with every other plan on the stream, so no other may come between them.
    with _enqueueing:
        plan(handle)
    return out
