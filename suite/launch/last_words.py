"""Say what a rank was doing if it dies without a chance to: a crash, the out-of-memory killer, SIGKILL."""

import subprocess
from contextlib import suppress


class LastWords:
    """A child that prints the last line it was given when this process is gone.

    It stays in the rank's process group, so a launcher that kills the other ranks silences theirs. It inherits the
    rank's connection to the launcher, so MPICH's does not see the death, and kill the job, before the line is out.
    """

    def __init__(self) -> None:
        command = ["/bin/sh", "-c", "trap '' INT TERM USR1; exec tail -n 1 >&2"]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, close_fds=False)

    def set(self, line: str) -> None:
        assert self._child.stdin is not None
        with suppress(BrokenPipeError):
            self._child.stdin.write(f"{line}\n".encode(errors="replace"))

    def withdraw(self) -> None:
        self._child.kill()
        self._child.wait()
