"""`scaled_mm` and `scaled_grouped_mm`.

A call is validated and planned once for each set of layouts and options. After that it costs a look-up, and a change of
addresses if the arrays have moved.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from tilemark.kernels.errors import InvalidArgumentError
from tilemark.kernels.gemm.plan import Plan
from tilemark.kernels.gemm.problem import AnyProblem, Operand, Problem
from tilemark.kernels.gemm.quantize.api import new_array
from tilemark.kernels.gemm.recipes import BF16
from tilemark.kernels.gemm.validation import ALIGNMENT_BYTES, as_tuple, dense_problem, grouped_problem
from tilemark.kernels.gemm.variants import VARIANTS, Variant
from tilemark.kernels.runtime.arrays import Array, callers_stream, describe

MOST_FORMS = 1024
MOST_PLACEMENTS = 512


@dataclass
class _Form:
    """A validated call, and its plans by the addresses of its arrays."""

    problem: AnyProblem
    variant: Variant
    plans: dict[tuple[int, ...], Plan] = field(default_factory=dict)


_forms: dict[tuple[Any, ...], _Form] = {}


def _remember(table: dict[Any, Any], key: Any, value: Any, most: int) -> None:
    if len(table) >= most:
        table.clear()
    table[key] = value


def _validated(problem: AnyProblem, variant: str) -> _Form:
    if not isinstance(variant, str) or variant not in VARIANTS:
        raise InvalidArgumentError(f"variant: expected one of {', '.join(VARIANTS)}, got {variant!r}")
    if reason := VARIANTS[variant].unmet(problem, problem.out.device):
        raise InvalidArgumentError(f"variant: expected one that can run this call, got {variant!r}: {reason}")
    return _Form(problem, VARIANTS[variant])


def _on_device(gpu: int | None) -> AbstractContextManager[Any]:
    if gpu is None:
        return nullcontext()
    import cupy

    return nullcontext() if cupy.cuda.runtime.getDevice() == gpu else cupy.cuda.Device(gpu)


def _moved(problem: AnyProblem, arrays: Sequence[Array], out: Array) -> AnyProblem:
    """`arrays` are A, its scales, B, its scales, and the bias or `offs` if there is one."""
    count = 2 + problem.recipe.two_level
    a, b, extra = Operand(*arrays[:count]), Operand(*arrays[count : 2 * count]), (*arrays[2 * count :], None)[0]
    if isinstance(problem, Problem):
        return replace(problem, a=a, b=b, out=out, bias=extra)
    return replace(problem, a=a, b=b, out=out, offs=extra)


def _run(
    validate: Callable[[], AnyProblem],
    inputs: dict[str, tuple[Any, ...]],
    options: tuple[Any, ...],
    out: Any,
    variant: str,
) -> Any:
    like = inputs["mat_a"][0]
    stream = callers_stream(like)
    arrays = [describe(array, name, stream) for name, given in inputs.items() for array in given]
    target = None if out is None else describe(out, "out", stream)
    with _on_device(arrays[0].gpu):
        if stream is None:
            stream = 0 if arrays[0].gpu is None else sys.modules["cupy"].cuda.get_current_stream().ptr
        layouts = [(array[1:], array[0] % ALIGNMENT_BYTES) for array in (*arrays, *([target] if target else []))]
        key = (*layouts, *map(len, inputs.values()), options, variant, stream)
        try:
            form = _forms[key]
        except (KeyError, TypeError):
            # An option that cannot be hashed is one that the validator refuses.
            form = _validated(validate(), variant)
            _remember(_forms, key, form, MOST_FORMS)
        if target is None:
            out = new_array(form.problem.out.device, like, form.problem.out.shape, form.problem.out.dtype)
            target = describe(out)
        addresses = (*[array[0] for array in arrays], target[0])
        plan = form.plans.get(addresses)
        if plan is None:
            problem, known = _moved(form.problem, arrays, target), next(iter(form.plans.values()), None)
            plan = known.relocated(problem) if known else form.variant.prepare(problem, target.device, stream)
            _remember(form.plans, addresses, plan, MOST_PLACEMENTS)
        plan(stream)
    return out


def _inputs(
    mat_a: Any, scale_a: Any, mat_b: Any, scale_b: Any, bias: Any, offs: Any = None
) -> dict[str, tuple[Any, ...]]:
    return {
        "mat_a": (mat_a,),
        "scale_a": as_tuple(scale_a),
        "mat_b": (mat_b,),
        "scale_b": as_tuple(scale_b),
        "bias": () if bias is None else (bias,),
        "offs": () if offs is None else (offs,),
    }


def scaled_mm(
    mat_a: Any,
    mat_b: Any,
    scale_a: Any,
    scale_recipe_a: Any,
    scale_b: Any,
    scale_recipe_b: Any,
    swizzle_a: Any = None,
    swizzle_b: Any = None,
    bias: Any = None,
    output_dtype: Any = BF16,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
    *,
    out: Any = None,
    variant: str = "auto",
) -> Any:
    """Multiply a scaled (M, K) row-major matrix by a scaled (K, N) column-major one, on the caller's current stream.

    The arguments are those of `torch.nn.functional.scaled_mm`, on CuPy, torch, NumPy or DLPack arrays; host arrays run
    in Triton's interpreter. The result is `out` if given, else a torch tensor for torch tensors and a CuPy or NumPy
    array otherwise. A bad argument raises `InvalidArgumentError`, and nothing is launched.
    """
    operands = mat_a, mat_b, scale_a, scale_recipe_a, scale_b, scale_recipe_b, swizzle_a, swizzle_b
    choices = scale_recipe_a, scale_recipe_b, swizzle_a, swizzle_b, contraction_dim
    return _run(
        lambda: dense_problem(*operands, bias, output_dtype, contraction_dim, use_fast_accum, out=out),
        _inputs(mat_a, scale_a, mat_b, scale_b, bias),
        ("dense", *map(as_tuple, choices), output_dtype, bool(use_fast_accum)),
        out,
        variant,
    )


def scaled_grouped_mm(
    mat_a: Any,
    mat_b: Any,
    scale_a: Any,
    scale_recipe_a: Any,
    scale_b: Any,
    scale_recipe_b: Any,
    swizzle_a: Any = None,
    swizzle_b: Any = None,
    bias: Any = None,
    offs: Any = None,
    output_dtype: Any = BF16,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
    *,
    out: Any = None,
    variant: str = "auto",
) -> Any:
    """One scaled product for each group, like `torch.nn.functional.scaled_grouped_mm` and otherwise like `scaled_mm`.

    `offs` holds the groups' end offsets and is read on the device, so a captured call follows later changes to it.
    Output past the last offset, and the output of an empty group along K, is zero.
    """
    operands = mat_a, mat_b, scale_a, scale_recipe_a, scale_b, scale_recipe_b, swizzle_a, swizzle_b
    choices = scale_recipe_a, scale_recipe_b, swizzle_a, swizzle_b, contraction_dim
    return _run(
        lambda: grouped_problem(*operands, bias, offs, output_dtype, contraction_dim, use_fast_accum, out=out),
        _inputs(mat_a, scale_a, mat_b, scale_b, bias, offs),
        ("grouped", *map(as_tuple, choices), output_dtype, bool(use_fast_accum)),
        out,
        variant,
    )
