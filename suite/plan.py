"""Plans: which benchmarks to run, on which axes. A plan is a TOML file, or is made from a command's flags."""

import json
import math
import tomllib
import types
import typing
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, fields
from importlib import resources
from pathlib import Path
from typing import Any

from tilemark.suite.benchmarks.reduction_axes import op_names, type_names
from tilemark.suite.benchmarks.table import BENCHMARKS
from tilemark.suite.errors import UsageError, known
from tilemark.suite.measuring.settings import Settings
from tilemark.suite.sizes import MOST_CASES

BUILT_IN = ("quick", "full")
_MOST_BYTES = 2**20
_TYPE_WORDS = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}


def require_within_limit(cases: int) -> None:
    if cases > MOST_CASES:
        raise UsageError(f"the plan has more than {MOST_CASES} cases, which is the limit; split it into several runs")


def _count_cases(name: str, axes: Any) -> int:
    """The points on a step's axes, or fewer where the number depends on the ranks. The runner counts those exactly."""
    if name in ("gemm", "gemm-allreduce"):
        return len(axes.cases(on_gpu=True))
    lists = {key: values for key, values in vars(axes).items() if isinstance(values, tuple) and key != "variants"}
    if name == "allreduce":
        lists |= {"sizes": tuple(axes.all_sizes(on_gpu=True)), "dtypes": type_names(axes.dtypes)}
        lists |= {"ops": op_names(axes.ops), "placement": ("in", "out") if axes.placement == "both" else ()}
    return math.prod(len(set(values)) or 1 for values in lists.values())


def _within_limit(steps: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Pass steps on one at a time, so that a huge plan is refused before the rest of it is built."""
    cases = 0
    for step in steps:
        cases += _count_cases(*step)
        require_within_limit(cases)
        yield step


@dataclass(frozen=True)
class Plan:
    """`steps` pairs a benchmark's name with its `Axes`."""

    steps: tuple[tuple[str, Any], ...]
    settings: Settings = Settings()  # noqa: RUF009 (frozen)

    def __post_init__(self) -> None:
        tuple(_within_limit(self.steps))

    def as_dict(self) -> dict[str, Any]:
        tables: dict[str, Any] = {"settings": asdict(self.settings)}
        for name, axes in self.steps:
            tables.setdefault(name, []).append({key: value for key, value in asdict(axes).items() if value is not None})
        return tables

    def as_toml(self) -> str:
        """JSON's strings, numbers and arrays are TOML's too."""
        text = ""
        for name, tables in self.as_dict().items():
            for table in tables if isinstance(tables, list) else [tables]:
                text += f"[[{name}]]\n" if isinstance(tables, list) else f"[{name}]\n"
                text += (
                    "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in table.items()) + "\n"
                )
        return text


def _value(value: Any, kind: Any, where: str) -> Any:
    if typing.get_origin(kind) is tuple:
        items = value if isinstance(value, list) else [value]
        return tuple(_value(item, typing.get_args(kind)[0], where) for item in items)
    allowed = [option for option in typing.get_args(kind) or [kind] if option is not types.NoneType]
    if typing.get_origin(allowed[0]) is tuple:
        return _value(value, allowed[0], where)
    if type(value) not in allowed and not (type(value) is int and float in allowed):
        raise UsageError(f"{where}: expected {' or '.join(_TYPE_WORDS[option] for option in allowed)}, got {value!r}")
    return value


def _build[T](kind: type[T], table: Any, where: str) -> T:
    if not isinstance(table, dict):
        raise UsageError(f"{where}: expected a table, got {table!r}")
    hints = typing.get_type_hints(kind)
    keys = [field.name for field in fields(kind) if field.init]  # type: ignore[arg-type]
    return kind(
        **{
            key: _value(value, hints[known(key, keys, f"{where} key")], f"{where}.{key}")
            for key, value in table.items()
        }
    )


def parse_plan(text: str) -> Plan:
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"not valid TOML: {error}") from error
    except (RecursionError, ValueError):
        raise UsageError("a value is nested too deeply, or is a number too long to read") from None
    settings = _build(Settings, tables.pop("settings", {}), "settings")
    named = (
        (name, _build(BENCHMARKS[known(name, [*BENCHMARKS, "settings"], "table")].module.Axes, table, name))
        for name, group in tables.items()
        for table in (group if isinstance(group, list) else [group])
    )
    if not (steps := tuple(_within_limit(named))):
        raise UsageError(f"no benchmark is named; add a table such as [[{next(iter(BENCHMARKS))}]]")
    return Plan(steps, settings)


def built_in_plan(name: str, on_gpu: bool) -> Plan:
    """The interpreter runs small sizes only, so each built-in plan has a twin for it."""
    file = resources.files("tilemark.suite") / "plans" / f"{name}{'' if on_gpu else '-cpu'}.toml"
    return parse_plan(file.read_text(encoding="utf-8"))


def read_plan(path: Path) -> Plan:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_BYTES + 1)
        if len(text) > _MOST_BYTES:
            raise UsageError("larger than 1 MiB, the limit for a plan")
        return parse_plan(text)
    except FileNotFoundError:
        raise UsageError(f"no plan {str(path)!r}: give {', '.join(BUILT_IN)} or a TOML file") from None
    except UnicodeError:
        raise UsageError(f"{path}: not UTF-8 text, which TOML must be") from None
    except (OSError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from error
