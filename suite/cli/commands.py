"""`tilemark run`, `tile`, `p2p`, `topo` and `list`."""

from pathlib import Path
from typing import Annotated

import typer

from tilemark.suite.cli import options
from tilemark.suite.cli.options import listed
from tilemark.suite.launch.launcher import load_mpi, slurm_plugin


def run(
    plan: Annotated[str, typer.Argument(metavar="[quick|full|PLAN.toml]", help="What to measure.")] = "quick",
    variants: options.Variants = "",
    out: options.Out = None,
    resume: options.Resume = False,
    backend: options.Backend = "auto",
    timeout: options.Timeout = options.TIMEOUT_S,
) -> None:
    """Run a whole plan, then write its report."""
    from tilemark.suite.cli.execution import execute
    from tilemark.suite.plan import BUILT_IN, read_plan

    execute(
        plan if plan in BUILT_IN else read_plan(Path(plan)), out, backend, timeout, only=listed(variants), resume=resume
    )


def tile(
    shapes: Annotated[
        str, typer.Option(metavar="RxC,...", help="Tile shapes.", show_default="16 to 4096 on each side")
    ] = "",
    layouts: Annotated[
        str, typer.Option(metavar="A,B", help="How the matrix is stored.")
    ] = "row_major,column_major,padded",
    collectives: Annotated[
        str, typer.Option(metavar="A,B", help="allreduce, reduce, allgather or broadcast.")
    ] = "allreduce",
    dtypes: options.Dtypes = "bf16",
    ops: options.Ops = "sum",
    variants: options.Variants = "",
    eager: options.Eager = False,
    out: options.Out = None,
    resume: options.Resume = False,
    backend: options.Backend = "auto",
    timeout: options.Timeout = options.TIMEOUT_S,
) -> None:
    """Time and check tile collectives by tile shape, layout and algorithm."""
    from tilemark.suite.benchmarks.tile import Axes
    from tilemark.suite.cli.execution import execute
    from tilemark.suite.measuring.settings import Settings
    from tilemark.suite.plan import Plan

    axes = Axes(*map(listed, (shapes, layouts, collectives, dtypes, ops, variants)))
    execute(Plan((("tile", axes),), Settings(eager=eager)), out, backend, timeout, resume=resume)


def p2p(
    sizes: Annotated[str, typer.Option(metavar="SIZE,...", help="Transfer sizes.", show_default="256M")] = "",
    variants: options.Variants = "",
    eager: options.Eager = False,
    out: options.Out = None,
    resume: options.Resume = False,
    backend: options.Backend = "auto",
    timeout: options.Timeout = options.TIMEOUT_S,
) -> None:
    """Measure put and get bandwidth and signal latency between peers, and the local copy rate."""
    from tilemark.suite.benchmarks.p2p import Axes
    from tilemark.suite.cli.execution import execute
    from tilemark.suite.measuring.settings import Settings
    from tilemark.suite.plan import Plan

    execute(
        Plan((("p2p", Axes(listed(sizes), listed(variants))),), Settings(eager=eager)),
        out,
        backend,
        timeout,
        resume=resume,
    )


def topo(
    ranks_per_domain: options.RanksPerDomain = 0,
    backend: options.Backend = "auto",
    timeout: options.Timeout = options.TIMEOUT_S,
) -> None:
    """Show the machine as the ranks see it."""
    from tilemark.suite.cli.execution import show
    from tilemark.suite.measuring.settings import Settings
    from tilemark.suite.overview import topology_tables

    settings = Settings(ranks_per_domain=ranks_per_domain)
    show(lambda job: topology_tables(job.team.topology, job.team.has_multicast), settings, backend, timeout)


def list_variants(backend: options.Backend = "auto", timeout: options.Timeout = options.TIMEOUT_S) -> None:
    """List the variants, baselines and recipes, and why any cannot run here."""
    from tilemark.suite.cli.execution import show
    from tilemark.suite.measuring.settings import Settings
    from tilemark.suite.overview import variant_tables

    show(variant_tables, Settings(), backend, timeout)


def mpi_plugin() -> None:
    """Print the value of `srun --mpi` that fits the MPI library. The job scripts ask it."""
    typer.echo(slurm_plugin(*load_mpi()))
