"""The element types and operations of the collective benchmarks, by the names that users give them."""

from tilemark.kernels.allreduce.primitives.reduction import OPS
from tilemark.kernels.allreduce.request import DTYPES
from tilemark.suite.errors import known

_TYPE_NAMES = {name: name for name in DTYPES} | {
    "float": "fp32",
    "float32": "fp32",
    "half": "fp16",
    "float16": "fp16",
    "bfloat16": "bf16",
}


def _expand(names: tuple[str, ...], meanings: dict[str, str], what: str) -> tuple[str, ...]:
    lowered = [known(name.lower(), [*meanings, "all"], what) for name in names]
    return tuple(dict.fromkeys(meanings.values() if "all" in lowered else map(meanings.__getitem__, lowered)))


def type_names(names: tuple[str, ...]) -> tuple[str, ...]:
    return _expand(names, _TYPE_NAMES, "type")


def op_names(names: tuple[str, ...]) -> tuple[str, ...]:
    return _expand(names, {op: op for op in OPS}, "operation")
