"""Which launcher started this process, and whether the MPI library can work with it."""

import os
import re
import socket
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from tilemark.suite.errors import Status

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

OPEN_MPI, HYDRA, SRUN = "Open MPI's mpirun", "an MPICH-style mpirun", "srun"
# The variables that hold the task count, the rank and the rank on its node. An mpirun inside a Slurm step leaves the
# step's variables in place, so its own come first. SLURM_NTASKS is also set where no task has been launched.
_VARIABLES = {
    OPEN_MPI: ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
    HYDRA: ("PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID"),
    SRUN: ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"),
}


@dataclass(frozen=True)
class Launcher:
    name: str
    tasks: int
    rank: int
    local_rank: int


def find_launcher(environment: Mapping[str, str] = os.environ) -> Launcher:
    for name, variables in _VARIABLES.items():
        values = [environment.get(variable, "") for variable in variables]
        if all(value.isdecimal() for value in values):
            return Launcher(name, *map(int, values))
    return Launcher("the launcher", 1, 0, 0)


def would_abort(launcher: Launcher, vendor: str, version: str, environment: Mapping[str, str]) -> bool:
    """Whether MPI_Init would end the process before it could explain. `version` is the library's own text."""
    offers_pmix = "PMIX_RANK" in environment
    if vendor == "Open MPI":
        # Releases up to 4 can be built for Slurm's older interfaces, and OMPI_MCA_pmix picks one.
        return launcher.name == SRUN and launcher.tasks > 1 and not offers_pmix and "OMPI_MCA_pmix" not in environment
    built_without_pmix = "MPICH configure" in version and "pmix" not in version.lower()
    return built_without_pmix and offers_pmix and "PMI_RANK" not in environment


def slurm_plugin(vendor: str, version: str) -> str:
    """The value of `srun --mpi` that fits a library."""
    if "CRAY MPICH" in version:
        return "cray_shasta"
    return "pmix" if vendor == "Open MPI" or "--with-pmix" in version else "pmi2"


def _remedy(launcher: Launcher, vendor: str, version: str) -> str:
    if launcher.name == SRUN:
        plugin = slurm_plugin(vendor, version)
        return f"Use `srun --mpi={plugin}` (`srun --mpi=list` shows the choices), or {vendor}'s own mpirun"
    return (
        f"Use {vendor}'s own mpirun, or set MPI4PY_LIBMPI to the launcher's libmpi.so. "
        "An MPI wheel in the Python environment hides the cluster's library"
    )


def _give_up(message: str, speaks: bool) -> NoReturn:
    """These tasks cannot wait for each other, and a launcher kills them all when one fails. So only a speaker fails."""
    if speaks:
        print(f"tilemark: {message}", file=sys.stderr)
    sys.exit(Status.BAD_USAGE if speaks else 0)


def load_mpi() -> tuple[str, str]:
    """Load the library without starting it, and return its vendor and its version text."""
    import mpi4py

    mpi4py.rc(initialize=False, finalize=True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "suspicious MPI execution environment")
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        _give_up(
            f"no MPI library on {socket.gethostname()} ({str(error).splitlines()[0]}). Load the cluster's MPI module, "
            "set MPI4PY_LIBMPI to its libmpi.so, or install tilemark's mpich extra",
            speaks=find_launcher().local_rank == 0,
        )
    return MPI.get_vendor()[0], MPI.Get_library_version()


def start_mpi() -> "Intracomm":
    """Return the communicator of all the launcher's tasks, or end the process."""
    launcher, (vendor, version) = find_launcher(), load_mpi()
    from mpi4py import MPI

    if not MPI.Is_initialized():
        if would_abort(launcher, vendor, version, os.environ):
            cause = f"the MPI library is {vendor}, which cannot start under {launcher.name} as launched"
            _give_up(f"{cause}. {_remedy(launcher, vendor, version)}", speaks=launcher.rank == 0)
        MPI.Init_thread(MPI.THREAD_MULTIPLE)
    if MPI.COMM_WORLD.size < launcher.tasks:
        cause = (
            f"{launcher.name} started {launcher.tasks} tasks, but {vendor} made each a separate job with its own rank 0"
        )
        _give_up(f"{cause}. {_remedy(launcher, vendor, version)}", speaks=launcher.rank == 0)
    return MPI.COMM_WORLD


def unlink_shared_segments() -> None:
    """Call once all ranks have started. MPICH names a segment until MPI_Finalize, so a failed job would leak it."""
    for path in set(re.findall(r"/dev/shm/mpich_shm_\w+$", Path("/proc/self/maps").read_text(), re.MULTILINE)):
        Path(path).unlink(missing_ok=True)
