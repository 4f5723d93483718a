"""How a command ends."""

from enum import IntEnum


class Status(IntEnum):
    """The exit status."""

    PASSED = 0
    FAILED = 1
    BAD_USAGE = 2
    CUT_SHORT = 3


class UsageError(Exception):
    """Bad flags, a bad input file or a bad launch. The message is printed without a traceback, and the status is 2."""
