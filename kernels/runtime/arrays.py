"""One description of the arrays that callers pass: NumPy, CuPy, torch, or anything else that speaks DLPack."""

import ctypes
import math
import sys
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tilemark.kernels.errors import InvalidArgumentError
from tilemark.kernels.runtime.bridge import Pointer, triton_type
from tilemark.kernels.runtime.device import CPU, Device

# Two e2m1 values in a byte. NumPy has no such type, so a packed operand is described as bytes.
_PACKED_FP4 = np.dtype(np.uint8)

_DLPACK_TYPES: dict[tuple[int, int], np.dtype[Any]] = {
    **{(0, bits): np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{(1, bits): np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{(2, bits): np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    (4, 16): np.dtype(ml_dtypes.bfloat16),
    (10, 8): np.dtype(ml_dtypes.float8_e4m3fn),
    (12, 8): np.dtype(ml_dtypes.float8_e5m2),
    (14, 8): np.dtype(ml_dtypes.float8_e8m0fnu),
    (17, 8): _PACKED_FP4,
}
_TORCH_TYPES = {f"torch.{dtype}": dtype for dtype in _DLPACK_TYPES.values()} | {"torch.float4_e2m1fn_x2": _PACKED_FP4}
_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_LEGACY_DEFAULT_STREAM = 1


class Array(NamedTuple):
    """Where an array's elements are. Strides count elements; `gpu` is a CUDA device index, or None on the host."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    gpu: int | None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def contiguous(self) -> bool:
        """Whether the elements lie in row-major order without gaps."""
        pairs = zip(self.shape, self.strides, row_major_strides(self.shape), strict=True)
        return self.size == 0 or all(extent == 1 or stride == dense for extent, stride, dense in pairs)

    @property
    def device(self) -> Device:
        if self.gpu is None:
            return CPU
        from tilemark.kernels.runtime.gpu import open_gpu

        return open_gpu(self.gpu)

    def pointer(self, dtype: Any = None) -> Pointer:
        """Return the first element's address as a kernel argument, optionally of another NumPy type."""
        return Pointer(self.address, triton_type(self.dtype if dtype is None else dtype))


def row_major_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class _DlpackTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(_DlpackTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _from_dlpack(array: Any, name: str, stream: int | None) -> Array:
    kind, index = array.__dlpack_device__()
    if kind == _DLPACK_CUDA:
        import cupy

        # Naming our stream makes the producer order its pending work before ours.
        ours = cupy.cuda.get_current_stream().ptr if stream is None else stream
        capsule = array.__dlpack__(stream=ours or _LEGACY_DEFAULT_STREAM)
    elif kind == _DLPACK_CPU:
        capsule = array.__dlpack__()
    else:
        raise InvalidArgumentError(f"{name}: expected host or CUDA memory, got DLPack device type {int(kind)}")
    tensor = _capsule_pointer(capsule, b"dltensor").contents
    dtype = _DLPACK_TYPES.get((tensor.code, tensor.bits * tensor.lanes))
    if dtype is None:
        raise InvalidArgumentError(f"{name}: unsupported DLPack type (code {tensor.code}, {tensor.bits} bits)")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else row_major_strides(shape)
    return Array(tensor.data + tensor.byte_offset, shape, strides, dtype, index if kind == _DLPACK_CUDA else None)


def _is_torch(array: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def describe(array: Any, name: str = "array", stream: int | None = None) -> Array:
    """Describe an array without copying it. The caller keeps it alive; `name` is for error messages."""
    if isinstance(array, np.ndarray):
        address, gpu = array.ctypes.data, None
    elif "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray):
        address, gpu = array.data.ptr, array.data.device_id
    elif isinstance(array, Array):
        return array
    elif _is_torch(array) and (dtype := _TORCH_TYPES.get(str(array.dtype))) is not None:
        # These attributes cost a fraction of torch's DLPack export.
        return Array(
            array.data_ptr(), tuple(array.shape), array.stride(), dtype, array.get_device() if array.is_cuda else None
        )
    elif hasattr(array, "__dlpack__"):
        return _from_dlpack(array, name, stream)
    else:
        raise InvalidArgumentError(f"{name}: expected a CuPy, NumPy or DLPack array, got {type(array).__name__}")
    itemsize = array.itemsize
    return Array(address, array.shape, tuple([stride // itemsize for stride in array.strides]), array.dtype, gpu)


def identity(array: Any, name: str, stream: int | None) -> Any:
    """A key that changes whenever `describe` would. CuPy's and torch's arrays give it at a third of the cost."""
    if type(array).__module__ == "cupy":
        return array.data.ptr, array.shape, array.strides, array.dtype
    if hasattr(array, "is_cuda"):
        return array.data_ptr(), array.shape, array.stride(), array.dtype
    if type(array) in (list, tuple):
        return tuple([identity(item, name, stream) for item in array])
    return None if array is None else describe(array, name, stream)


def callers_stream(array: Any) -> int | None:
    """Return torch's current stream for a torch tensor on a GPU, else None, which stands for CuPy's current stream."""
    if _is_torch(array) and array.is_cuda:
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(array.get_device()))
    return None


def pointer(array: Any, dtype: Any = None) -> Pointer:
    """Return an array's first element as a kernel argument, optionally of another NumPy type."""
    return describe(array).pointer(dtype)
