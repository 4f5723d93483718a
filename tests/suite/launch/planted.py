"""`planted.py FAULT RANK ARGUMENT...` is `tilemark ARGUMENT...` with a fault on one rank.

The faults of an allreduce strike at 4 KiB and above, so a sweep from 1 KiB has finished rows before them.
"""

import os
import signal
import sys
import time
from functools import partial
from types import SimpleNamespace

from tilemark.suite.cli import main
from tilemark.suite.launch import launcher, signals

STRUCK_BYTES = 4096


def in_allreduce(fault):
    from tilemark.kernels import Team

    honest = Team.allreduce

    def allreduce(team, array, *arguments, **options):
        if array.nbytes < STRUCK_BYTES or fault() == "go on":
            honest(team, array, *arguments, **options)

    Team.allreduce = allreduce


def in_mpi_allreduce(fault):
    """The other ranks wait in MPI, where no kernel's deadline can help."""
    from tilemark.kernels.allreduce.baselines import mpi

    honest = mpi._reduce

    def reduce(team, op, source, target):
        if source.nbytes >= STRUCK_BYTES:
            fault()
        honest(team, op, source, target)

    mpi._reduce = reduce


def raise_an_error():
    raise ZeroDivisionError("planted")


def await_a_signal():
    if signals.listen().received() is None and not os.environ.get("SLURM_RESTART_COUNT"):
        print(f"process {os.getpid()} awaits a signal", flush=True)
        while signals.listen().received() is None:
            time.sleep(0.05)
    return "go on"


def hang_through_a_signal():
    from tilemark.suite.launch import watchdog

    watchdog.STOP_GRACE_S = 0.5
    await_a_signal()
    time.sleep(600)


def have_little_memory():
    from tilemark.kernels.runtime.device import Cpu

    Cpu.free_bytes = lambda _: 2**25


def have_another_version():
    from tilemark.suite.launch import roll_call

    installed = roll_call.version
    roll_call.version = lambda name: "0.0.1" if name == "tilemark" else installed(name)


def see_only_its_own_gpu():
    from tilemark.kernels.runtime import world

    world.usable_gpus = lambda _: (f"GPU-of-task-{launcher.find_launcher().rank}",)


def have_a_gpu():
    from tilemark.kernels.runtime import placement

    placement.visible_gpus = lambda: ("GPU-0", "GPU-1")
    placement.importlib = type("Installed", (), {"util": type("Anything", (), {"find_spec": str})})


def compile_first():
    """The interpreter needs no cache, so compile for a GPU too."""
    import numpy as np

    from tilemark.kernels.runtime.arrays import pointer
    from tilemark.kernels.runtime.copying import bind_copy
    from tilemark.kernels.runtime.device import CompileOnly
    from tilemark.suite.cli import execution

    honest = execution.run_problems

    def run_problems(job, *arguments):
        job.team.comm.Barrier()
        bind_copy(CompileOnly(), *[pointer(np.zeros(64, np.float32))] * 2, 64)
        return honest(job, *arguments)

    execution.run_problems = run_problems


def work_slowly_alone():
    """A GEMM case that takes several seconds, in steps of half a second."""
    from tilemark.suite.measuring.timer import Timer

    honest = Timer.measure

    def measure(timer, *arguments):
        for _ in range(10):
            time.sleep(0.5)
            timer.beat()
        return honest(timer, *arguments)

    Timer.measure = measure


FAULTS = {
    "is_healthy": lambda: None,
    "raises": partial(in_allreduce, raise_an_error),
    "is_killed": partial(in_allreduce, lambda: os.kill(os.getpid(), signal.SIGKILL)),
    "stops": partial(in_mpi_allreduce, lambda: os.kill(os.getpid(), signal.SIGSTOP)),
    "hangs": partial(in_mpi_allreduce, lambda: time.sleep(600)),
    "skips_its_kernel": partial(in_allreduce, lambda: None),
    "awaits_a_signal": partial(in_allreduce, await_a_signal),
    "hangs_through_a_signal": partial(in_allreduce, hang_through_a_signal),
    "has_little_memory": have_little_memory,
    "has_another_version": have_another_version,
    "sees_only_its_own_gpu": see_only_its_own_gpu,
    "has_a_gpu": have_a_gpu,
    "compiles_first": compile_first,
    "works_slowly_alone": work_slowly_alone,
}

if __name__ == "__main__":
    fault, victim = sys.argv[1:3]
    del sys.argv[1:3]
    if victim in ("all", str(launcher.find_launcher().rank)):
        FAULTS[fault]()
    # Drawing would take longer than the rest of most tests.
    if fault != "compiles_first":
        sys.modules["tilemark.suite.report"] = SimpleNamespace(write_report=lambda *_: None)
    main()
