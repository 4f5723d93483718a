"""`tilemark allreduce`."""

from functools import partial
from typing import Annotated

import typer

from tilemark.suite.cli import options
from tilemark.suite.cli.options import listed


def allreduce(
    minbytes: Annotated[
        str | None, typer.Option("--minbytes", "-b", metavar="SIZE", help="The first size.", show_default="1K")
    ] = None,
    maxbytes: Annotated[
        str | None,
        typer.Option("--maxbytes", "-e", metavar="SIZE", help="The last size.", show_default="32M; 64K on the CPU"),
    ] = None,
    stepfactor: Annotated[
        int | None, typer.Option("--stepfactor", "-f", help="Multiply the size by this.", show_default="2")
    ] = None,
    stepbytes: Annotated[
        str | None, typer.Option("--stepbytes", "-i", metavar="SIZE", help="Add this to the size instead.")
    ] = None,
    iters: Annotated[
        int, typer.Option("--iters", "-n", help="Calls in each timed sample.", show_default="about 1 ms of them")
    ] = 0,
    warmup_iters: Annotated[
        int, typer.Option("--warmup_iters", "--warmup-iters", "-w", help="Warm-up calls, beyond the timer's own.")
    ] = 0,
    dtypes: options.Dtypes = "fp32",
    ops: options.Ops = "sum",
    placement: Annotated[str, typer.Option(metavar="out|in|both", help="Out of place, in place, or both.")] = "out",
    memory: Annotated[str, typer.Option(metavar="A,B", help="symmetric or ordinary arrays.")] = "symmetric",
    variants: options.Variants = "",
    tune: Annotated[
        bool, typer.Option("--tune", help="First tune `auto` for these cases, and keep the table.")
    ] = False,
    ranks_per_domain: options.RanksPerDomain = 0,
    engine: Annotated[
        str, typer.Option(metavar="auto|nccl|nvshmem|mpi", help="What `hierarchical` uses between domains.")
    ] = "auto",
    eager: options.Eager = False,
    out: options.Out = None,
    resume: options.Resume = False,
    backend: options.Backend = "auto",
    timeout: options.Timeout = options.TIMEOUT_S,
) -> None:
    """Time and check allreduce over a sweep of sizes. K, M and G are binary."""
    from tilemark.suite import tuner
    from tilemark.suite.benchmarks.allreduce import Axes
    from tilemark.suite.cli.execution import execute
    from tilemark.suite.measuring.settings import Settings
    from tilemark.suite.plan import Plan

    axes = Axes(
        minbytes=minbytes,
        maxbytes=maxbytes,
        stepfactor=stepfactor,
        stepbytes=stepbytes,
        dtypes=listed(dtypes),
        ops=listed(ops),
        placement=placement,
        memory=listed(memory),
        variants=listed(variants),
    )
    settings = Settings(
        eager=eager, calls_per_sample=iters, warmup_calls=warmup_iters, ranks_per_domain=ranks_per_domain, engine=engine
    )
    first = partial(tuner.tune, axes=axes) if tune else None
    execute(Plan((("allreduce", axes),), settings), out, backend, timeout, first, resume=resume)
