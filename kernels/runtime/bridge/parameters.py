"""Pack a kernel's arguments into the bytes that the CUDA driver takes."""

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from triton.backends.nvidia import driver as nvidia
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from tilemark.kernels.runtime.bridge.compiler import Binary

_TENSOR_MAP_BYTES = 128
_CODES = {"i1": "b", "u1": "B", "i32": "i", "u32": "I", "i64": "q", "u64": "Q", "fp32": "f", "fp64": "d"}


@dataclass
class ShortDescriptor(TensorDescriptor):  # type: ignore[misc]
    """Its copies fill only the first `rows` rows of a block, which need not be a power of two."""

    rows: int = 0


@dataclass(frozen=True)
class Parameter:
    """One argument: the `struct` codes of the kernel parameters that it becomes, and how to make their bytes."""

    codes: tuple[str, ...]
    pack: Callable[[Any], bytes]


@cache
def utilities() -> Any:
    return nvidia.CudaUtils()


def _leaves(kind: Any, value: Any) -> list[tuple[str, Any]]:
    """The type and the value of all that is not compiled in."""
    if isinstance(kind, tuple):
        return [leaf for pair in zip(kind, value, strict=True) for leaf in _leaves(*pair)]
    return [] if kind == "constexpr" else [(kind, value)]


def _plain(kind: Any) -> Parameter:
    codes = tuple("Q" if leaf[0] == "*" else _CODES[leaf] for leaf, _ in _leaves(kind, kind))
    pack = struct.Struct("=" + "".join(codes)).pack
    return Parameter(
        codes, lambda value: pack(*[x.data_ptr() if leaf[0] == "*" else x for leaf, x in _leaves(kind, value)])
    )


def _descriptor(layout: dict[str, Any]) -> Parameter:
    """A tensor map, then the shape and the strides."""
    rank = len(layout["block_size"])
    codes = (f"{_TENSOR_MAP_BYTES}s", *"i" * rank, *"q" * rank)

    def pack(value: Any) -> bytes:
        box = layout["block_size"]
        encoded = utilities().fill_tma_descriptor(
            value.base.data_ptr(),
            layout["swizzle"],
            layout["elem_size"],
            nvidia.TMA_DTYPE_DEVICE_TO_HOST[layout["elem_type"]],
            [value.rows, *box[1:]] if isinstance(value, ShortDescriptor) else box,
            [*value.shape[:-1], value.shape[-1] * 2] if layout["fp4_padded"] else value.shape,
            value.strides,
            int(value.padding == "nan"),
        )
        # The map is the last field of Triton's object, which has no accessor for it.
        tensor_map = ctypes.string_at(id(encoded) + type(encoded).__basicsize__ - _TENSOR_MAP_BYTES, _TENSOR_MAP_BYTES)
        return struct.pack("=" + "".join(codes), tensor_map, *value.shape, *value.strides)

    return Parameter(codes, pack)


def parameters(binary: Binary) -> dict[str, Parameter]:
    """In the kernel's order. Triton ends every kernel with two pointers to scratch memory, which are not here."""
    layouts = iter(getattr(binary.compiled.metadata, "tensordesc_meta", None) or [])
    return {
        name: _descriptor(next(layouts)) if isinstance(kind, str) and kind.startswith("tensordesc") else _plain(kind)
        for name, kind in binary.compiled.src.signature.items()
    }
