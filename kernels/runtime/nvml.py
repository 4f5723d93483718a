"""What NVML knows about a GPU. An answer that it cannot give is left out; none of them is needed to run."""

import ctypes
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import pynvml

from tilemark.kernels.runtime.topology import NOT_ASKED, SWITCH, UNSUPPORTED, Card, Fabric

_FABRIC_STATES = {0: UNSUPPORTED, 1: "not started", 2: "in progress", 3: "completed"}
# Two bits each in the health mask, from bit 0 up; the value 1 means that the condition holds.
_HEALTH_CONDITIONS = ("degraded bandwidth", "route recovery", "route unhealthy", "access timeout recovery")
_THROTTLE_REASONS = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x10: "sync boost",
    0x20: "software thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
}


@dataclass(frozen=True)
class Telemetry:
    sm_clock_mhz: int | None
    power_w: float | None
    throttle: tuple[str, ...]


def _ask(query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


@cache
def _handle(gpu: str) -> Any:
    _ask(pynvml.nvmlInit)
    return _ask(pynvml.nvmlDeviceGetHandleByUUID, gpu)


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000


def _fabric(handle: Any, fabric: Fabric) -> Fabric:
    info = pynvml.c_nvmlGpuFabricInfo_v2_t()
    try:
        pynvml.nvmlDeviceGetGpuFabricInfoV(handle, ctypes.byref(info))
    except pynvml.NVMLError as error:
        return replace(fabric, state=UNSUPPORTED if error.value == pynvml.NVML_ERROR_NOT_SUPPORTED else NOT_ASKED)
    fabric = replace(fabric, state=_FABRIC_STATES.get(info.state, str(info.state)))
    if fabric.state != "completed":
        return fabric
    if info.status:
        return replace(fabric, status=str(pynvml.NVMLError(info.status)))
    troubles = [name for index, name in enumerate(_HEALTH_CONDITIONS) if info.healthMask >> 2 * index & 3 == 1]
    fabric = replace(fabric, status="success", health="; ".join(troubles) or "no fault reported")
    # A fabric that ends at the node's edge has an all-zero cluster UUID, and its clique ids mean nothing outside.
    cluster = uuid.UUID(bytes=bytes(info.clusterUuid))
    return replace(fabric, cluster=str(cluster), clique=info.cliqueId) if cluster.int else fabric


def _nvlinks(handle: Any) -> frozenset[str]:
    ends = set()
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if _ask(pynvml.nvmlDeviceGetNvLinkState, handle, link):
            kind = _ask(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link)
            if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
                ends.add(SWITCH)
            elif remote := _ask(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link):
                ends.add(pci_address(remote.domain, remote.bus, remote.device))
    return frozenset(ends)


def pci_address(domain: int, bus: int, device: int) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}"


def with_nvml_facts(card: Card) -> Card:
    """Add the links, fabric state and limits to what CUDA said."""
    if (handle := _handle(card.uuid)) is None:
        return card
    return replace(
        card,
        nvlinks=_nvlinks(handle),
        fabric=_fabric(handle, card.fabric),
        max_sm_clock_mhz=_ask(pynvml.nvmlDeviceGetMaxClockInfo, handle, pynvml.NVML_CLOCK_SM),
        power_limit_w=_watts(_ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle)),
    )


def driver_version() -> str | None:
    version: str | None = _ask(pynvml.nvmlSystemGetDriverVersion)
    return version


def telemetry(gpu: str) -> Telemetry:
    """Read a GPU's clock, power and throttle reasons now."""
    if (handle := _handle(gpu)) is None:
        return Telemetry(None, None, ())
    reasons = _ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons, handle) or 0
    return Telemetry(
        _ask(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM),
        _watts(_ask(pynvml.nvmlDeviceGetPowerUsage, handle)),
        tuple(name for bit, name in _THROTTLE_REASONS.items() if reasons & bit),
    )
