"""cuBLASLt's descriptors, heuristics and calls, for out = A @ B with A row-major and B column-major.

cuBLASLt is column-major, so it is asked for the transpose: its first operand is our B, and its second our A.
"""

import math
import re
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from tilemark.kernels.errors import CudaError
from tilemark.kernels.gemm.plan import Workspace
from tilemark.kernels.gemm.recipes import BF16, E2M1_PAIR, E4M3, E5M2, FP16, FP32
from tilemark.kernels.runtime.arrays import Array
from tilemark.kernels.runtime.device import Device

# What NVIDIA recommends from Hopper on.
WORKSPACE_BYTES = 32 * 2**20
MOST_ALGORITHMS = 8
_CUDA_TYPES = {FP32: 0, FP16: 2, BF16: 14, E4M3: 28, E5M2: 29, E2M1_PAIR: 33}
_COMPUTE_32F = 68
_TRANSPOSED = 1
# How the heuristic says no: CUBLAS_STATUS_INVALID_VALUE, ARCH_MISMATCH and NOT_SUPPORTED.
_REFUSALS = (7, 8, 15)
_WIDEST_ALIGNMENT = 256
_ONE_AND_ZERO = np.array([1, 0], FP32)


@cache
def library() -> Any:
    return import_module("nvmath.bindings.cublasLt")


@cache
def _installed() -> bool:
    return find_spec("nvmath") is not None


def missing(device: Device) -> str | None:
    """Why cuBLASLt cannot be called at all, or None."""
    if not device.capability:
        return "cuBLASLt needs a GPU"
    return None if _installed() else "nvmath-python is not installed"


@dataclass(frozen=True)
class Matrix:
    """All that cuBLASLt's choice of kernel reads from a matrix: `lines` runs of `length` values, `stride` apart."""

    dtype: np.dtype[Any]
    length: int
    lines: int
    stride: int
    alignment: int

    @staticmethod
    def of(array: Array, contiguous_axis: int) -> "Matrix":
        per_element = 2 if array.dtype == E2M1_PAIR else 1
        length, lines = array.shape[contiguous_axis], array.shape[1 - contiguous_axis]
        stride = array.strides[1 - contiguous_axis] if lines > 1 else length
        bits = array.address | _WIDEST_ALIGNMENT
        return Matrix(array.dtype, length * per_element, lines, stride * per_element, bits & -bits)


@dataclass(frozen=True)
class Form:
    """A product without its addresses. Scale modes are names in `MatmulMatrixScale`, for our A and our B."""

    gpu: int | None
    a: Matrix
    b: Matrix
    out: Matrix
    scale_modes: tuple[str, str] | None = None
    bias_type: np.dtype[Any] | None = None
    fast_accum: bool = False
    alpha_on_device: bool = False


@dataclass(frozen=True)
class Addresses:
    """`alpha` is the address of two f32 on the device, alpha and then a zero beta."""

    a: int
    b: int
    out: int
    scale_a: int = 0
    scale_b: int = 0
    bias: int = 0
    alpha: int = 0


class _Descriptor:
    """A `matmul_desc`, `matrix_layout` or `matmul_preference`, destroyed with its last reference."""

    def __init__(self, kind: str, *arguments: int) -> None:
        self.kind, self.handle = kind, getattr(library(), f"{kind}_create")(*arguments)
        weakref.finalize(self, getattr(library(), f"{kind}_destroy"), self.handle)

    def set(self, names: Any, attributes: Mapping[str, int]) -> "_Descriptor":
        for name, value in attributes.items():
            cell = np.array([int(value)], getattr(library(), f"get_{self.kind}_attribute_dtype")(names[name]))
            getattr(library(), f"{self.kind}_set_attribute")(self.handle, names[name], cell.ctypes.data, cell.nbytes)
        return self


@cache
def _handle(gpu: int) -> int:
    return int(library().create())


def _operation(form: Form, addresses: Addresses) -> _Descriptor:
    lt = library()
    attributes = {"TRANSA": _TRANSPOSED, "FAST_ACCUM": int(form.fast_accum)}
    if form.scale_modes:
        attributes |= {"A_SCALE_POINTER": addresses.scale_b, "B_SCALE_POINTER": addresses.scale_a}
        # The scalar mode is the default, and libraries before 12.8 lack the attribute.
        modes = zip(("B_SCALE_MODE", "A_SCALE_MODE"), form.scale_modes, strict=True)
        attributes |= {name: lt.MatmulMatrixScale[mode] for name, mode in modes if mode != "SCALAR_32F"}
    if form.bias_type is not None:
        attributes |= {"EPILOGUE": lt.Epilogue.BIAS, "BIAS_POINTER": addresses.bias}
        attributes |= {"BIAS_DATA_TYPE": _CUDA_TYPES[form.bias_type]}
    if form.alpha_on_device:
        attributes["POINTER_MODE"] = lt.PointerMode.DEVICE
    return _Descriptor("matmul_desc", _COMPUTE_32F, _CUDA_TYPES[FP32]).set(lt.MatmulDescAttribute, attributes)


class Kernel(NamedTuple):
    """The library's suggestion number `choice`: its tile, or zeros if it names none, its parts of K and its cluster."""

    choice: int
    m: int
    n: int
    splits: int
    cluster: int


def _describe(choice: int, algorithm: int) -> Kernel:
    lt = library()

    def read(name: str) -> int:
        attribute = lt.MatmulAlgoConfigAttribute[name]
        cell, written = np.zeros(1, lt.get_matmul_algo_config_attribute_dtype(attribute)), np.zeros(1, np.uint64)
        lt.matmul_algo_config_get_attribute(algorithm, attribute, cell.ctypes.data, cell.nbytes, written.ctypes.data)
        return int(cell[0])

    def extents(names: Any, attribute: str) -> list[int]:
        """They are in names like TILE_128x160 and SHAPE_2x4x1. A newer library has numbers that have no name here."""
        name = {int(member): member.name for member in names}.get(read(attribute), "")
        return list(map(int, re.findall(r"\d+", name)))

    n, m = extents(lt.MatmulTile, "TILE_ID") or (0, 0)
    return Kernel(choice, m, n, read("SPLITK_NUM"), math.prod(extents(lt.ClusterShape, "CLUSTER_SHAPE_ID")))


@dataclass(frozen=True)
class Algorithms:
    """The kernels that cuBLASLt offers for a form, in its own order of preference. There may be none."""

    form: Form
    layouts: tuple[_Descriptor, ...]
    results: Any
    workspace_bytes: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.workspace_bytes)

    @cached_property
    def kernels(self) -> list[Kernel]:
        return [_describe(choice, self.results[choice].ptr) for choice in range(len(self))]

    def bind(self, choice: int, addresses: Addresses, workspace: Workspace) -> Callable[[int | None], None]:
        """Return a capturable call of one algorithm, which keeps the workspace alive."""
        lt, operation = library(), _operation(self.form, addresses)
        scratch = workspace.array("cublaslt", (self.workspace_bytes[choice],), np.uint8)
        first, second, unread, out = (layout.handle for layout in self.layouts)
        alpha = addresses.alpha if self.form.alpha_on_device else _ONE_AND_ZERO.ctypes.data
        arguments = (
            *(_handle(self.form.gpu), operation.handle, alpha, addresses.b, first, addresses.a, second),
            *(alpha + FP32.itemsize, addresses.out, unread, addresses.out, out),
            *(self.results[choice].ptr, scratch.address, scratch.size),
        )
        current_stream = workspace.device.xp.cuda.get_current_stream

        def call(stream: int | None = None, _alive: object = (self, operation, workspace)) -> None:
            try:
                lt.matmul(*arguments, current_stream().ptr if stream is None else stream)
            except lt.cuBLASLtError as error:
                raise CudaError(f"cublasLtMatmul: {error}") from error

        return call


@lru_cache(maxsize=1024)
def algorithms(form: Form) -> Algorithms:
    """Ask cuBLASLt's heuristic. Split-K kernels that would sum in the output's precision are ruled out."""
    lt = library()
    # The addend C is never read, but its type may not be FP8.
    addend = form.out.dtype if form.out.dtype.itemsize > 1 else BF16 if form.bias_type is None else form.bias_type
    matrices = {"A": form.b, "B": form.a, "C": form.out, "D": form.out}
    layouts = tuple(
        _Descriptor("matrix_layout", _CUDA_TYPES[addend if name == "C" else x.dtype], x.length, x.lines, x.stride)
        for name, x in matrices.items()
    )
    wishes = {"MAX_WORKSPACE_BYTES": WORKSPACE_BYTES, "REDUCTION_SCHEME_MASK": lt.ReductionScheme.COMPUTE_TYPE}
    wishes |= {f"MIN_ALIGNMENT_{name}_BYTES": matrix.alignment for name, matrix in matrices.items()}
    preference = _Descriptor("matmul_preference").set(lt.MatmulPreferenceAttribute, wishes)
    # The heuristic looks at whether the scales and the bias are set and aligned, and reads none of them.
    operation = _operation(form, Addresses(0, 0, 0, scale_a=16, scale_b=16, bias=16))
    results, found = lt.MatmulHeuristicResult(MOST_ALGORITHMS), np.zeros(1, np.int32)
    handles = (item.handle for item in (operation, *layouts, preference))
    try:
        lt.matmul_algo_get_heuristic(_handle(form.gpu), *handles, MOST_ALGORITHMS, results.ptr, found.ctypes.data)
    except lt.cuBLASLtError as error:
        if error.status not in _REFUSALS:
            raise CudaError(f"cublasLtMatmulAlgoGetHeuristic: {error}") from error
    return Algorithms(form, layouts, results, tuple(map(int, results.workspace_size[: found[0]])))
