"""Let ranks share a card under CUDA MPS. Without it they take turns, and every barrier lasts a time slice."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tilemark.kernels.errors import CudaError
from tilemark.kernels.runtime.agreement import together
from tilemark.kernels.runtime.mps_keeper import CONTROL, daemon_answers

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# The keeper stops the daemon when its standard input closes, so its pipe must stay open until this process ends.
_keepers: list["subprocess.Popen[str]"] = []


def _start_private_daemon(gpus: Sequence[str]) -> dict[str, str]:
    """Return the environment that leads clients to a new daemon."""
    # UUIDs mean the same to the daemon and its clients; MPS renumbers indices.
    visible = {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
    # The keeper inherits standard error, and launchers wait for that to close: the daemon is gone when they return.
    keeper = subprocess.Popen(
        [sys.executable, "-I", "-S", str(Path(__file__).with_name("mps_keeper.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | visible,
        start_new_session=True,
    )
    _keepers.append(keeper)
    assert keeper.stdout is not None
    outcome, _, detail = keeper.stdout.readline().strip().partition(" ")
    if outcome != "ready":
        raise CudaError(f"ranks outnumber GPUs and an MPS daemon did not start ({detail}). Launch one rank per GPU")
    return visible | {"CUDA_MPS_PIPE_DIRECTORY": detail}


def share_cards(comm: "Intracomm", node: "Intracomm", gpus: Sequence[str]) -> None:
    """Put this node's ranks under MPS if any two of their `gpus` are the same. Collective, before CUDA starts."""
    shared = len(set(gpus)) < len(gpus)
    environment: dict[str, str] = {}
    with together(comm):
        if shared and node.rank == 0:
            if shutil.which(CONTROL) is None:
                raise CudaError(
                    f"{len(gpus)} ranks would share {len(set(gpus))} GPU(s), which needs MPS, "
                    f"and {CONTROL} is not on PATH. Install the driver's MPS tools, or launch one rank per GPU"
                )
            if not daemon_answers():
                environment = _start_private_daemon(list(dict.fromkeys(gpus)))
    os.environ.update(node.bcast(environment))
    if shared:
        # NVSHMEM's collectives need the shares of one card to add up to no more than 100.
        share = 1000 // gpus.count(gpus[node.rank]) / 10
        os.environ.setdefault("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", f"{share:g}")
