"""A script that runs a private MPS daemon until its standard input closes.

The rank that starts it holds the other end of that pipe, so the daemon goes however the rank ends, SIGKILL included.
It prints one line: `ready DIRECTORY` or `failed REASON`.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time

CONTROL = "nvidia-cuda-mps-control"
_PATIENCE_S = 20


def _tell(command: str) -> bool:
    try:
        done = subprocess.run([CONTROL], input=f"{command}\n", capture_output=True, text=True, timeout=2 * _PATIENCE_S)
    except subprocess.TimeoutExpired:
        return False
    return done.returncode == 0


def daemon_answers() -> bool:
    """Whether a daemon listens where the environment says."""
    return _tell("get_server_list")


def _keep(directory: str) -> None:
    os.environ.update(CUDA_MPS_PIPE_DIRECTORY=directory, CUDA_MPS_LOG_DIRECTORY=directory)
    # In the daemon's environment this would cap every client.
    os.environ.pop("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", None)
    with tempfile.TemporaryFile("w+") as log:
        daemon = subprocess.Popen([CONTROL, "-f"], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + _PATIENCE_S
            while not daemon_answers():
                if daemon.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    print("failed", *log.read().split() or ["no answer"], flush=True)
                    return
                time.sleep(0.02)
            print("ready", directory, flush=True)
            sys.stdin.read()
        finally:
            # The daemon lets its clients finish first.
            if not _tell(f"quit -t {_PATIENCE_S}"):
                daemon.terminate()
            daemon.wait()


if __name__ == "__main__":
    # Slurm signals every process of a step, and the ranks still need the daemon to stop cleanly.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    # The daemon's socket path must be short, which a job's TMPDIR often is not.
    with tempfile.TemporaryDirectory(prefix="tilemark-mps-", dir="/tmp") as private:
        _keep(private)
