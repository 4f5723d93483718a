"""Load and launch compiled kernels. Triton's process-wide driver, which belongs to torch's users, is left alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from triton.backends.nvidia import driver as nvidia
from triton.runtime.build import compile_module_from_src

from tilemark.kernels.errors import CudaError
from tilemark.kernels.runtime.bridge.arguments import Pointer, map_leaves
from tilemark.kernels.runtime.bridge.compiler import Binary


@dataclass(frozen=True)
class _Loaded:
    """A binary on one GPU."""

    run: Callable[..., None]
    settings: tuple[Any, ...]
    descriptors: dict[str, dict[str, Any]]

    def lower(self, name: str, value: Any) -> tuple[Any, ...]:
        """Turn one argument into what the C launcher takes. Plain addresses spare it a driver call each."""
        if name not in self.descriptors:
            return (map_leaves(lambda leaf: leaf.address if type(leaf) is Pointer else leaf, value),)
        layout = self.descriptors[name]
        tensor_map = _utilities().fill_tma_descriptor(
            value.base.data_ptr(),
            layout["swizzle"],
            layout["elem_size"],
            nvidia.TMA_DTYPE_DEVICE_TO_HOST[layout["elem_type"]],
            layout["block_size"],
            [*value.shape[:-1], value.shape[-1] * 2] if layout["fp4_padded"] else value.shape,
            value.strides,
            int(value.padding == "nan"),
        )
        return (tensor_map, *value.shape, *value.strides)


@cache
def _utilities() -> Any:
    return nvidia.CudaUtils()


@cache
def _launcher(source: str) -> Any:
    return compile_module_from_src(
        src=source,
        name="__triton_launcher",
        library_dirs=nvidia.library_dirs(),
        include_dirs=nvidia.include_dirs,
        libraries=nvidia.libraries,
    ).launch


@cache
def _load(binary: Binary, device_index: int) -> _Loaded:
    compiled = binary.compiled
    metadata, signature = compiled.metadata, compiled.src.signature
    if metadata.global_scratch_size:
        raise CudaError(f"{binary.name} needs scratch memory: make its tensor descriptors on the host")
    layouts = getattr(metadata, "tensordesc_meta", None) or []
    _, function, *_ = _utilities().load_binary(binary.name, binary.cubin, binary.shared_bytes, device_index)
    names = [name for name, kind in signature.items() if isinstance(kind, str) and kind.startswith("tensordesc")]
    no_scratch, no_hooks = (None, None), (None, None, None)
    return _Loaded(
        _launcher(nvidia.make_launcher({}, signature, layouts)),
        (
            function,
            metadata.launch_cooperative_grid,
            metadata.launch_pdl,
            *no_scratch,
            compiled.packed_metadata,
            *no_hooks,
        ),
        dict(zip(names, layouts, strict=True)),
    )


class GpuLaunch:
    """A `Launch` whose arguments are lowered once, so that a call costs little more than the driver's own."""

    __slots__ = ("_arguments", "_current_stream", "_flat", "_grid", "_loaded")

    def __init__(
        self,
        loaded: _Loaded,
        grid: tuple[int, ...],
        arguments: dict[str, tuple[Any, ...]],
        current_stream: Callable[[], int],
    ) -> None:
        self._loaded, self._grid, self._arguments, self._current_stream = loaded, grid, arguments, current_stream
        self._flat = sum(arguments.values(), loaded.settings)

    def __call__(self, stream: int | None = None, /) -> None:
        try:
            self._loaded.run(*self._grid, self._current_stream() if stream is None else stream, *self._flat)
        except RuntimeError as error:
            raise CudaError(str(error)) from error

    def with_arguments(self, **arguments: Any) -> "GpuLaunch":
        lowered = {name: self._loaded.lower(name, value) for name, value in arguments.items()}
        return GpuLaunch(self._loaded, self._grid, self._arguments | lowered, self._current_stream)


def load(
    binary: Binary,
    device_index: int,
    grid: tuple[int, ...],
    arguments: dict[str, Any],
    current_stream: Callable[[], int],
) -> GpuLaunch:
    """Load a binary on the current GPU and give it a grid and arguments."""
    loaded = _load(binary, device_index)
    lowered = {name: loaded.lower(name, value) for name, value in arguments.items()}
    return GpuLaunch(loaded, (*grid, 1, 1)[:3], lowered, current_stream)
