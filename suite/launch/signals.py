"""The signals that ask a job to stop.

Python runs handlers on the main thread only, and not while that blocks in MPI or CUDA. The wake-up pipe is written at
once, so any thread can tell that a signal came.
"""

import os
import signal
from contextlib import suppress
from functools import cache

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class Signals:
    def __init__(self) -> None:
        self._pipe, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._first: str | None = None
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in _STOPPING:
            signal.signal(number, lambda *_: None)
            # Libraries that are starting up do not all retry an interrupted system call.
            signal.siginterrupt(number, False)

    def received(self) -> str | None:
        """The name of the first signal that asked this process to stop, if any has."""
        with suppress(BlockingIOError):
            while self._first is None:
                if (number := os.read(self._pipe, 1)[0]) in _STOPPING:
                    self._first = signal.Signals(number).name
        return self._first


@cache
def listen() -> Signals:
    """From the first call on, which the main thread must make, the signals are noted and no longer end the process."""
    return Signals()
