"""`scaled_mm` and `scaled_grouped_mm`."""

from collections.abc import Sequence
from typing import Any

from tilemark.kernels.gemm.recipes import BF16
from tilemark.kernels.gemm.remembering import Remembered, run
from tilemark.kernels.gemm.validation import as_tuple, dense_problem, grouped_problem
from tilemark.kernels.gemm.variants import VARIANTS

_known = Remembered(VARIANTS)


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
    return run(
        _known,
        lambda: dense_problem(*operands, bias, output_dtype, contraction_dim, use_fast_accum, out=out),
        (mat_a, scale_a, mat_b, scale_b, bias, None),
        ("dense", *map(as_tuple, choices), output_dtype, bool(use_fast_accum), variant),
        out,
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
    return run(
        _known,
        lambda: grouped_problem(*operands, bias, offs, output_dtype, contraction_dim, use_fast_accum, out=out),
        (mat_a, scale_a, mat_b, scale_b, bias, offs),
        ("grouped", *map(as_tuple, choices), output_dtype, bool(use_fast_accum), variant),
        out,
    )
