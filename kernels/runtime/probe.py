"""Ask CUDA about this rank's GPU. Importing this module imports CuPy."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import cupy
from cuda.bindings import driver

from tilemark.kernels.errors import CudaError
from tilemark.kernels.runtime.nvml import pci_address, with_nvml_facts
from tilemark.kernels.runtime.topology import UNSUPPORTED, Card, Fabric


def _call(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise CudaError(f"{function.__name__} gave {status.name}")
    return results[0] if results else None


def _fabric_access(index: int) -> str:
    """The attribute alone is not enough: it is also set where no IMEX channel lets a process share the memory."""
    supported = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED
    status, answer = driver.cuDeviceGetAttribute(supported, index)
    if status != driver.CUresult.CUDA_SUCCESS or not answer:
        return UNSUPPORTED
    kind = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_FABRIC
    request = driver.CUmemAllocationProp()
    request.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    request.requestedHandleTypes = kind
    request.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    request.location.id = index
    smallest = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
    try:
        with ExitStack() as handles:
            size = _call(driver.cuMemGetAllocationGranularity, request, smallest)
            memory = _call(driver.cuMemCreate, size, request, 0)
            handles.callback(driver.cuMemRelease, memory)
            exported = _call(driver.cuMemExportToShareableHandle, memory, kind, 0)
            imported = _call(driver.cuMemImportFromShareableHandle, exported.getPtr(), kind)
            handles.callback(driver.cuMemRelease, imported)
    except CudaError as error:
        return f"advertised, but {error}"
    return "works"


def describe_card(index: int, visible: Sequence[str]) -> Card:
    """Describe CUDA device `index`, given the UUIDs of all visible devices."""
    runtime = cupy.cuda.runtime
    properties = runtime.getDeviceProperties(index)
    peers = (gpu for other, gpu in enumerate(visible) if other != index and runtime.deviceCanAccessPeer(index, other))
    card = Card(
        uuid=visible[index],
        name=properties["name"].decode(),
        pci=pci_address(properties["pciDomainID"], properties["pciBusID"], properties["pciDeviceID"]),
        peers=frozenset(peers),
        fabric=Fabric(access=_fabric_access(index)),
        memory_bytes=properties["totalGlobalMem"],
    )
    return with_nvml_facts(card)
