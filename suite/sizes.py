"""Sizes in bytes, as users write them. K, M, G and T are binary, as in nccl-tests."""

import re
from fractions import Fraction

from tilemark.suite.errors import UsageError

MOST_SIZES = 10_000
# In a plan, however its axes multiply out.
MOST_CASES = 20_000
_LARGEST = 2**42
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20}) ?(?:([kmgt])i?)?b?", re.IGNORECASE | re.ASCII)


def parse_size(text: str | int, name: str) -> int:
    """Read `8`, `8B`, `1.5M`, `1g`, `1GB` or `1GiB`."""
    if (match := _SIZE.fullmatch(str(text).strip())) is None:
        raise UsageError(f"{name}: expected a size such as 512, 64K or 1.5GiB, got {text!r}")
    size = int(Fraction(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower()))
    if not 1 <= size <= _LARGEST:
        raise UsageError(f"{name}: expected 1 byte to 4 TiB, got {text!r}")
    return size


def format_size(size_bytes: int) -> str:
    """Write a size exactly, in the largest unit that needs at most two decimals."""
    for power, unit in ((3, "GiB"), (2, "MiB"), (1, "KiB")):
        if size_bytes >= 1024**power and 4 * size_bytes % 1024**power == 0:
            return f"{size_bytes / 1024**power:.10g} {unit}"
    return f"{size_bytes} B"


def sweep_sizes(first: int, last: int, factor: int | None, step: int | None) -> list[int]:
    """From `first` up to `last`, adding `step` or else multiplying by `factor`, which defaults to 2."""
    if first > last:
        raise UsageError(f"minbytes (-b) {format_size(first)} is above maxbytes (-e) {format_size(last)}")
    if factor is not None and step is not None:
        raise UsageError("give stepfactor (-f) or stepbytes (-i), not both")
    if factor is not None and factor < 2:
        raise UsageError(f"stepfactor (-f): expected 2 or more, got {factor}")
    if step is not None:
        sizes = range(first, last + 1, step)
        if len(sizes) > MOST_SIZES:
            raise UsageError(f"stepbytes (-i) gives {len(sizes)} sizes, and the limit is {MOST_SIZES}")
        return list(sizes)
    grown = [first]
    while (size := grown[-1] * (factor or 2)) <= last:
        grown.append(size)
    return grown
