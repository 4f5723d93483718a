"""`planted.py FAULT,... ARGUMENT...` is `tilemark ARGUMENT...`, with some parts of the job made bad."""

import socket
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

from tilemark.kernels import Team
from tilemark.suite.check import probes, rounds
from tilemark.suite.cli import main
from tilemark.suite.folder import Folder
from tilemark.suite.launch.launcher import find_launcher

RANK = find_launcher().rank


def followed_by(problem, after):
    """The same problem, with `after(launch)` at the end of each call."""

    @contextmanager
    def open_contest():
        def enter(variant):
            entry = contest.enter(variant)
            return replace(entry, launch=lambda call: (entry.launch(call), after(lambda: entry.launch(call))))

        with problem.open() as contest:
            yield replace(contest, enter=enter)

    return replace(problem, open=open_contest)


def dawdle(job):
    """A graph would not capture a sleep, so a GPU does the work twice."""
    return (lambda launch: launch()) if job.device.capability else (lambda _: time.sleep(0.2))


def on_transfer(source, target, fault):
    honest = probes.transfer_problem

    def transfer_problem(job, part, pair, inputs, outputs):
        problem = honest(job, part, pair, inputs, outputs)
        return followed_by(problem, fault(job, outputs)) if (part.source, part.target) == (source, target) else problem

    probes.transfer_problem = transfer_problem


def slow_rank():
    if RANK == 3:
        on_transfer(3, 3, lambda job, _: dawdle(job))


def slow_link():
    if RANK == 0:
        on_transfer(0, 2, lambda job, _: dawdle(job))


def corrupting_link():
    if RANK == 3:
        on_transfer(2, 3, lambda _, outputs: lambda _: outputs.array[9:10].fill(0.3))


def corrupting_rank():
    honest = Team.allreduce

    def allreduce(team, array, *arguments, out, **options):
        honest(team, array, *arguments, out=out, **options)
        if array.nbytes == 1002:
            out[17:18].view("int16").fill(0x4F00)

    if RANK == 1:
        Team.allreduce = allreduce


def two_hosts():
    """MPICH deals ranks to its pretended nodes in turn."""
    socket.gethostname = lambda: ("even", "odd")[RANK % 2]


def ten_times():
    honest = rounds.run_check

    def run_check(job, setup, buffers, folder):
        for _ in range(9):
            outcome = honest(job, setup, buffers, Folder()).outcome
            if RANK == 0:
                print(f"verdict: {outcome}")
        return honest(job, setup, buffers, folder)

    rounds.run_check = run_check


if __name__ == "__main__":
    for name in sys.argv.pop(1).split(","):
        globals()[name]()
    # The tests of the job scripts look at a check's report.
    sys.modules["tilemark.suite.report"] = SimpleNamespace(write_report=lambda *_: None)
    main()
