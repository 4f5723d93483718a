"""What a run's header says about the machine and how the run was made."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from tilemark.suite.records import Results, Row
from tilemark.suite.records.labels import TIMES, list_label, printable

_DEVICE_FACTS = {
    "host": "hosts",
    "sm_count": "SMs per rank",
    "memory_bytes": "memory (bytes)",
    "l2_bytes": "L2 cache (bytes)",
    "max_sm_clock_mhz": "highest SM clock (MHz)",
    "power_limit_w": "power limit (W)",
    "cpus": "CPU binding",
    "uuid": "GPU UUIDs",
}


def devices(run: Row) -> list[Row]:
    listed = run.get("devices")
    return [device for device in listed if isinstance(device, dict)] if isinstance(listed, list) else []


def hardware(run: Row, *, counted: bool = True) -> str:
    """The cards by name and count. Ranks that share a card count it once."""
    cards = {
        str(device.get("uuid") or index): str(device["name"])
        for index, device in enumerate(devices(run))
        if device.get("name")
    }
    if not counted or run.get("timing") in ("emulated", "cpu"):
        names = list(dict.fromkeys(cards.values()))
    else:
        names = [name if count == 1 else f"{count} {TIMES} {name}" for name, count in Counter(cards.values()).items()]
    return printable(list_label(names, 3), 120) or "unknown hardware"


def facts(run: Row) -> dict[str, str]:
    """Everything in the header that could explain a change in speed, as names and texts."""
    found = {"hardware": hardware(run)}
    for field, name in _DEVICE_FACTS.items():
        values = [str(device[field]) for device in devices(run) if device.get(field) is not None]
        if values:
            found[name] = "; ".join(dict.fromkeys(values))
    found.update(_flatten("tilemark", run.get("tilemark")))
    if isinstance(run.get("plan"), dict):
        found.update(_flatten("settings", run["plan"].get("settings")))
    for section, prefix in (("versions", ""), ("topology", "topology"), ("environment", "$")):
        found.update(_flatten(prefix, run.get(section)))
    return {printable(name, 120): printable(text, 600) for name, text in found.items()}


def _flatten(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _flatten(f"{name}{key}" if name in ("", "$") else f"{name}.{key}", item)
    elif value is not None:
        yield name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def notes(results: Results[Any]) -> list[str]:
    """What a reader must know before trusting that the run is whole."""
    stored = results.run.get("notes")
    found = [printable(note) for note in stored] if isinstance(stored, list) else []
    if results.torn:
        found.append("The file ends in the middle of a line, so the run was cut short.")
    return found


def launched_as(run: Row) -> str:
    command = run.get("command")
    return printable(shlex.join(map(str, command))) if isinstance(command, list) else ""


def repeat_command(results: Results[Any]) -> str:
    """A shell command that measures the same again, or nothing for an imported log."""
    if results.run.get("timing") == "imported":
        return ""
    plan = results.path.with_name("plan.toml")
    command = shlex.join(["tilemark", "run", str(plan)]) if plan.exists() else launched_as(results.run)
    return printable(f"mpirun -n {shlex.quote(str(results.run.get('ranks', 1)))} {command}") if command else ""
