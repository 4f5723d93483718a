"""What the readers of other tools' logs produce."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Lines = list[tuple[int, str]]

# Our names for the types that nccl-tests and MPI call something else.
DTYPES: Mapping[str, str] = {
    "float": "fp32",
    "half": "fp16",
    "bfloat16": "bf16",
    "double": "fp64",
    "int": "int32",
    "char": "int8",
}


@dataclass(frozen=True)
class LoggedRun:
    """One run of a log, which begins on `line` and has `rows` table rows.

    `ranks` is None when the log does not tell. A run with no cases has `notes` that say why.
    """

    tool: str
    variant: str
    line: int
    ranks: int | None
    rows: int
    cases: list[dict[str, Any]]
    notes: list[str]
    versions: Mapping[str, str] = field(default_factory=dict)
    devices: list[dict[str, Any]] = field(default_factory=list)


def element_bytes(dtype: str) -> int:
    """The width of a type, by either of its names."""
    bits = re.search(r"64|32|16|8", DTYPES.get(dtype, dtype))
    return int(bits[0]) // 8 if bits else 1
