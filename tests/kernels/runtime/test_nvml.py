"""NVML's answers, from a stand-in for the library."""

import pynvml
import pytest

from tilemark.kernels.runtime import nvml
from tilemark.kernels.runtime.topology import Card, Fabric


def card_when(monkeypatch, **answer):
    def fabric(handle, pointer):
        if "error" in answer:
            raise pynvml.NVMLError(answer["error"])
        for name, value in answer.items():
            setattr(pointer._obj, name, value)

    def remote(handle, link):
        return pynvml.nvmlPciInfo_t(domain=0, bus=0x3A, device=0)

    monkeypatch.setattr(nvml, "_handle", lambda gpu: "handle")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetGpuFabricInfoV", fabric)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetNvLinkState", lambda handle, link: link < 2)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetNvLinkRemoteDeviceType", lambda handle, link: 2 * link)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetNvLinkRemotePciInfo", remote)
    return nvml.with_nvml_facts(Card("GPU-0", "H100", "0000:18:00", fabric=Fabric("works")))


@pytest.mark.parametrize(
    ("answer", "state"),
    [
        ({"error": pynvml.NVML_ERROR_NOT_SUPPORTED}, "unsupported"),
        ({"error": pynvml.NVML_ERROR_FUNCTION_NOT_FOUND}, "not asked"),
        ({"state": 0}, "unsupported"),
        ({"state": 2, "cliqueId": 5}, "in progress"),
        ({"state": 3, "cliqueId": 5}, "completed"),
    ],
)
def test_no_clique_without_a_completed_cluster(monkeypatch, answer, state):
    card = card_when(monkeypatch, **answer)
    assert (card.fabric.state, card.fabric.clique) == (state, None)
    assert card.nvlinks == {"0000:3a:00", "switch"}


def test_a_completed_fabric_has_its_clique_and_health(monkeypatch):
    card = card_when(monkeypatch, state=3, cliqueId=5, clusterUuid=(0,) * 15 + (1,), healthMask=0b10_01_10_01)
    assert str(card.fabric) == (
        "access works, state completed, status success, cluster 00000000-0000-0000-0000-000000000001, clique 5, "
        "health degraded bandwidth; route unhealthy"
    )
