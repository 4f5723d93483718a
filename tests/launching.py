"""Start real MPI ranks from a test."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
TILEMARK = (sys.executable, "-c", "from tilemark.suite.cli import main; main()")
LOOPBACK = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "FI_TCP_IFACE": "lo",
    "OPENBLAS_NUM_THREADS": "1",
}


def mpirun_path():
    """The environment's own launcher comes first, as its MPI library does."""
    return shutil.which("mpirun", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))


def mpirun(ranks, *command, options=(), env=None, timeout=300, cwd=ROOT):
    return subprocess.run(
        ["timeout", str(timeout), mpirun_path(), *options, "-n", str(ranks), *map(str, command)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | LOOPBACK | (env or {}),
        stdin=subprocess.DEVNULL,
        check=False,
    )


def pytest_on_ranks(ranks, backend, *arguments, env=None, **launch):
    """Run the tests of `tests/on_ranks` on every rank of a job."""
    command = (
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-p",
        "no:xdist",
        "--capture=sys",
        *arguments,
    )
    done = mpirun(ranks, *command, env={"TILEMARK_TEST_BACKEND": backend, **(env or {})}, **launch)
    print(done.stdout[-6000:], done.stderr[-6000:])
    assert done.returncode == 0
    assert " passed" in done.stdout
