"""The public calls: check the arguments, allocate the result, and bind the passes."""

import sys
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from tilemark.kernels.errors import InvalidArgumentError
from tilemark.kernels.gemm.prepared import Prepared
from tilemark.kernels.gemm.quantize.launches import Request, bind_passes
from tilemark.kernels.gemm.quantized import ROUNDINGS, Quantized, allocate, scaling_of
from tilemark.kernels.gemm.recipes import BF16, E2M1_PAIR, FP16, FP32, RECIPES, Recipe
from tilemark.kernels.gemm.validation import MAX_GROUPS
from tilemark.kernels.runtime.arrays import Array, callers_stream, describe
from tilemark.kernels.runtime.device import Device


def _require(holds: bool, name: str, expected: str, got: object) -> None:
    if not holds:
        raise InvalidArgumentError(f"{name}: expected {expected}, got {got}")


def _check_source(source: Array, recipe: Recipe) -> None:
    shape, multiple = source.shape, 16 * recipe.values_per_byte
    _require(source.dtype in (BF16, FP16, FP32), "source", "bfloat16, float16 or float32", source.dtype.name)
    _require(len(shape) in (2, 3), "source", "shape (rows, K) or (groups, rows, K)", shape)
    _require(len(shape) == 2 or 1 <= shape[0] <= MAX_GROUPS, "source", f"1 to {MAX_GROUPS} groups", shape[0])
    _require(shape[-1] > 0 and shape[-1] % multiple == 0, "source", f"K to be a positive multiple of {multiple}", shape)
    _require(source.size == 0 or source.strides[-1] == 1, "source", "K to be contiguous", f"strides {source.strides}")


def _check_offs(offs: Array, source: Array, recipe: Recipe, side: str) -> None:
    _require(len(source.shape) == 2, "offs", "None with a source of 3 dimensions", f"an array of shape {offs.shape}")
    _require(scaling_of(recipe, side).block_rows == 1, "offs", "None when rows share a scale", recipe.name)
    well_formed = offs.dtype == np.int32 and len(offs.shape) == 1 and offs.contiguous and 1 <= offs.size <= MAX_GROUPS
    _require(well_formed, "offs", f"1 to {MAX_GROUPS} contiguous int32", f"{offs.dtype.name} of shape {offs.shape}")
    _require(offs.gpu == source.gpu, "offs", "an array on the source's device", "one elsewhere")


def _element_type(element_type: Any, recipe: Recipe) -> np.dtype[Any]:
    allowed = {pair[0].name: pair[0] for pair in recipe.operand_types}
    if element_type is None:
        return recipe.operand_types[0][0]
    name = getattr(element_type, "__name__", str(element_type)).removeprefix("torch.")
    _require(name in allowed, "element_type", f"{' or '.join(allowed)} for {recipe.name}", name)
    return allowed[name]


def new_array(device: Device, like: Any, shape: tuple[int, ...], dtype: np.dtype[Any], zeroed: bool = False) -> Any:
    """A torch tensor if `like` is one, else an array of the device's own kind."""
    if hasattr(like, "new_empty"):
        name = "float4_e2m1fn_x2" if dtype == E2M1_PAIR else dtype.name
        return (like.new_zeros if zeroed else like.new_empty)(shape, dtype=getattr(sys.modules["torch"], name))
    # CuPy allocates no FP8 array, but it views bytes as one.
    return (device.xp.zeros if zeroed else device.xp.empty)(shape, f"u{dtype.itemsize}").view(dtype)


def _current(array: Array) -> Any:
    """A context in which the array's GPU is the current one."""
    return nullcontext() if array.gpu is None else array.device.xp.cuda.Device(array.gpu)


def prepare_quantize(
    source: Any,
    recipe: Recipe | str,
    side: str = "a",
    *,
    rounding: str = "rceil",
    element_type: Any = None,
    offs: Any = None,
    device: Device | None = None,
) -> tuple[Quantized, Prepared]:
    """Set `quantize` up without running it. Each call of the plan quantises what `source` and `offs` then hold.

    The plan allocates nothing, so a graph can capture it. `device` is by default the one that holds `source`.
    """
    if not isinstance(recipe, Recipe):
        _require(isinstance(recipe, str) and recipe in RECIPES, "recipe", f"one of {', '.join(RECIPES)}", repr(recipe))
        recipe = RECIPES[recipe]
    _require(side in ("a", "b"), "side", "'a' or 'b'", repr(side))
    _require(rounding in ROUNDINGS, "rounding", " or ".join(map(repr, ROUNDINGS)), repr(rounding))
    matrix, ends = describe(source, "source"), None if offs is None else describe(offs, "offs")
    _check_source(matrix, recipe)
    if ends:
        _check_offs(ends, matrix, recipe, side)
    owner = device or matrix.device

    elements = _element_type(element_type, recipe)
    with _current(matrix):
        result = allocate(
            partial(new_array, owner, source), matrix.shape, recipe, side, elements, ends.size if ends else None
        )
        request = Request(matrix, result.operand(), scaling_of(recipe, side), rounding, ends)
        state = None
        if request.tensor_scales:
            state = new_array(owner, source, (request.tensor_scales.size, 2), np.dtype(np.int32), zeroed=True)
        steps = bind_passes(request, None if state is None else describe(state), owner)
    return result, Prepared("quantize", steps, (source, offs, result, state))


def quantize(
    source: Any,
    recipe: Recipe | str,
    side: str = "a",
    *,
    rounding: str = "rceil",
    element_type: Any = None,
    offs: Any = None,
) -> Quantized:
    """Quantise bf16, fp16 or fp32 values as side "a" or "b" of a recipe, on the caller's current stream.

    `source` is (rows, K) with K contiguous, so weights are (N, K); side "b" comes back transposed, as `scaled_mm` takes
    it. For `scaled_grouped_mm`, give a stack (groups, rows, K), or the groups' end rows as `offs`. `rounding` picks the
    rule for e8m0 scales, and `element_type` may ask for e5m2. A torch tensor gives torch tensors.
    """
    result, plan = prepare_quantize(source, recipe, side, rounding=rounding, element_type=element_type, offs=offs)
    with _current(describe(source)):
        plan(callers_stream(source))
    return result
