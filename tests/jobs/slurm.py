"""A private Slurm on loopback, with three nodes on this machine that each claim two GPUs."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.cluster import wait_until
from tests.launching import LOOPBACK, ROOT

_CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd-%n.pid
SlurmctldLogFile=/dev/null
SlurmdLogFile=/dev/null
SlurmctldDebug=error
SlurmdDebug=error
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
MpiDefault=none
MailProg=/bin/true
GresTypes=gpu
NodeName=DEFAULT CPUs=4 RealMemory=4096 Gres=gpu:2
NodeName=first NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]}
NodeName=second NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]}
NodeName=third NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[3]}
PartitionName=main Nodes=first,second Default=YES
PartitionName=spare Nodes=third
"""


@dataclass(frozen=True)
class Slurm:
    env: dict

    def call(self, *command, env=None, check=True):
        environment = self.env | {name: str(value) for name, value in (env or {}).items()}
        return subprocess.run(
            list(map(str, command)), env=environment, cwd=ROOT, capture_output=True, text=True, timeout=100, check=check
        )

    def submit(self, script, log, *arguments, flags=(), env=None):
        options = ("--parsable", "--gpus-per-node=2", f"--output={log}", *flags)
        return self.call("sbatch", *options, f"jobs/{script}.sbatch", *arguments, env=env).stdout.strip()

    def statuses(self, job):
        """Wait for a job, or all the tasks of an array, and return the exit statuses."""
        wait_until(lambda: not self.call("squeue", "--noheader", "--jobs", job).stdout, f"job {job} has ended")
        fields = self.call("scontrol", "show", "job", job).stdout.split()
        return [field.removeprefix("ExitCode=") for field in fields if field.startswith("ExitCode=")]


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def _daemon(*command, env):
    with subprocess.Popen(command, env=env) as process:
        try:
            yield
        finally:
            process.terminate()


@contextmanager
def private_slurm(env):
    if not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))) or os.geteuid():
        pytest.skip("needs root, Slurm and munge; .ci/install-cluster installs them")
    with ExitStack() as stack:
        # The path of a socket must be short.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp")))
        host = socket.gethostname().partition(".")[0]
        (home / "slurm.conf").write_text(_CONFIGURATION.format(home=home, host=host, ports=_free_ports(4)))
        (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-1] Flags=no_gpu_env\n")
        for name in ("gpu0", "gpu1", "munge.key"):
            (home / name).touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        outside = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM_", "SBATCH_"))}
        slurm = Slurm(
            outside | LOOPBACK | env | {"SLURM_CONF": str(home / "slurm.conf"), "TILEMARK_CACHE_ROOT": str(home)}
        )

        files = {"socket": "munge.socket", "key-file": "munge.key", "pid-file": "munge.pid", "seed-file": "munge.seed"}
        munged = ("munged", "--foreground", "--force", *(f"--{flag}={home / name}" for flag, name in files.items()))
        stack.enter_context(_daemon(*munged, env=slurm.env))
        wait_until((home / "munge.socket").exists, "munge has started")
        for command in (("slurmctld", "-D"), *(("slurmd", "-D", "-N", node) for node in ("first", "second", "third"))):
            stack.enter_context(_daemon(*command, env=slurm.env))
        wait_until(lambda: slurm.call("sinfo", "-h", "-o", "%D %t", check=False).stdout == "3 idle\n", "nodes are up")
        try:
            yield slurm
        finally:
            slurm.call("scancel", "--user=root")
            wait_until(lambda: not slurm.call("squeue", "--noheader").stdout, "all jobs have ended")
