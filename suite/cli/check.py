"""`tilemark check`."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from tilemark.suite.cli import options
from tilemark.suite.errors import Status


def _floor(unit: str, what: str) -> Any:
    return typer.Option(metavar=unit, help=f"The lowest acceptable {what}.", rich_help_panel="Floors")


def check(
    seconds: Annotated[
        float | None, typer.Option(help="How long each GPU runs GEMM, and then copies.", show_default="10")
    ] = None,
    soak_seconds: Annotated[
        float | None, typer.Option(help="How long the whole job runs checked allreduces.", show_default="30")
    ] = None,
    size: Annotated[
        str | None, typer.Option("--size", metavar="SIZE", help="The size of each transfer.", show_default="256M")
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(metavar="PERCENT", help="How far a part may trail its peers.", show_default="10")
    ] = None,
    all_pairs: Annotated[
        bool, typer.Option("--all-pairs", help="Test every pair of nodes, not only a few for each.")
    ] = False,
    min_gemm: Annotated[float | None, _floor("TFLOP/s", "bf16 GEMM rate of a GPU")] = None,
    min_copy: Annotated[float | None, _floor("GB/s", "copy rate of a GPU")] = None,
    min_link: Annotated[float | None, _floor("GB/s", "rate between two GPUs of a node")] = None,
    min_network: Annotated[float | None, _floor("GB/s", "rate of one rank to another node")] = None,
    min_allreduce: Annotated[float | None, _floor("GB/s", "bus bandwidth of the whole job")] = None,
    out: options.Out = None,
    resume: options.Resume = False,
    backend: options.Backend = "auto",
    timeout: options.Timeout = options.TIMEOUT_S,
) -> None:
    """Accept a cluster: name any GPU, link or node that is slow or wrong. The status is 0 for a pass alone."""
    from tilemark.suite.check import rounds, summary
    from tilemark.suite.check.verdict import PASS
    from tilemark.suite.cli.execution import Joined, conduct
    from tilemark.suite.measuring.settings import Settings
    from tilemark.suite.sizes import parse_size

    floors = {"gemm": min_gemm, "copy": min_copy, "link": min_link, "network": min_network, "allreduce": min_allreduce}
    chosen = rounds.Options(
        seconds,
        soak_seconds,
        None if size is None else parse_size(size, "--size"),
        tolerance,
        all_pairs,
        {test: floor for test, floor in floors.items() if floor is not None},
    )

    def work(joined: Joined) -> Status:
        job = joined.job
        if not job.device.capability:
            job.settings = Settings(budget_ms=0)
        setup = rounds.set_up(chosen, job)
        buffers = rounds.allocate_buffers(job, setup)
        with joined.recording({"check": asdict(setup)}) as folder:
            verdict = rounds.run_check(job, setup, buffers, folder)
            if job.team.rank == 0:
                summary.print_verdict(verdict, job.timing)
                summary.store_verdict(verdict, job.timing, joined.destination.path)
        return Status.PASSED if verdict.outcome == PASS else Status.FAILED

    conduct(work, Settings(), out, resume, backend, timeout)
