"""How a command ends."""

import difflib
from collections.abc import Collection
from enum import IntEnum


class Status(IntEnum):
    """The exit status."""

    PASSED = 0
    FAILED = 1
    BAD_USAGE = 2
    CUT_SHORT = 3


class UsageError(Exception):
    """Bad flags, a bad input file or a bad launch. The message is printed without a traceback, and the status is 2."""


def known(name: str, choices: Collection[str], what: str) -> str:
    """Return the name if it is one of the choices, else refuse it and suggest the nearest."""
    if name not in choices:
        nearest = difflib.get_close_matches(name, choices, n=1)
        hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
        raise UsageError(f"unknown {what} {name!r}. {hint}Known: {', '.join(choices)}")
    return name
