"""Launch `tilemark` under either MPI, with or without a planted fault, and see what the job leaves behind."""

import os
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.launching import LOOPBACK, ROOT, mpirun_path
from tilemark.suite.records import read_results

# Two problems of two variants. Planted faults strike in the second.
SWEEP = ("allreduce", "-b", "1K", "-e", "4K", "-f", "4", "--variants", "one_shot_pull,mpi")
OPEN_MPI = {"MPI4PY_LIBMPI": "libmpi.so.40", "OMPI_MCA_btl": "self,vader", "OMPI_MCA_oob_tcp_if_include": "lo"}


def planted(fault, rank):
    return (sys.executable, str(ROOT / "tests/suite/launch/planted.py"), fault, str(rank))


WITHOUT_PLOTS = planted("is_healthy", "all")


def mpich_launcher():
    if "HYDRA" not in subprocess.run([mpirun_path(), "--version"], capture_output=True, text=True, check=False).stdout:
        pytest.skip("needs the mpich extra")
    return mpirun_path()


def open_mpi_launcher():
    return shutil.which("mpirun.openmpi") or pytest.skip("needs Debian's Open MPI; .ci/install-cluster installs it")


def wait_until(condition, what, patience_s=300):
    deadline = time.monotonic() + patience_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)
    return found


def statuses(folder):
    return [(row["size_bytes"], row["variant"], row["status"]) for row in read_results(folder).cases]


def complaints(text):
    return [line for line in text.splitlines() if line.startswith("tilemark: ")]


@dataclass
class Launcher:
    """Every process that it starts inherits `mark`, which tells them from those of a test running alongside."""

    path: str
    env: dict
    mark: str = field(default_factory=lambda: uuid.uuid4().hex)

    def start(self, *arguments, env=None):
        return subprocess.Popen(
            [self.path, *map(str, arguments)],
            env=os.environ | LOOPBACK | self.env | {"TILEMARK_TEST_MARK": self.mark} | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, job):
        try:
            out, errors = job.communicate(timeout=300)
        finally:
            job.kill()
        print(out, errors)
        wait_until(lambda: not self.processes(), "the job's processes are gone", 30)
        return subprocess.CompletedProcess(job.args, job.returncode, out, errors)

    def run(self, *arguments, env=None):
        return self.finish(self.start(*arguments, env=env))

    def processes(self):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if self.mark.encode() in (process / "environ").read_bytes():
                    found.append(process)
        return found

    def shared_segments(self):
        """The files in /dev/shm that the job has mapped, and that still have a name."""
        lines = (line for process in self.processes() for line in (process / "maps").read_text().splitlines())
        return {Path(line.split()[-1]) for line in lines if line.split()[-1].startswith("/dev/shm/")}


def launcher_of(mpi="default"):
    if mpi == "default":
        return Launcher(mpirun_path(), {})
    return Launcher(mpich_launcher(), {}) if mpi == "mpich" else Launcher(open_mpi_launcher(), OPEN_MPI)
