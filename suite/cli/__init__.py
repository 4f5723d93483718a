"""The `tilemark` command. Commands import what they need when they run, so that `--help` is quick."""

import os
import sys
from collections.abc import Callable

import typer

from tilemark.suite.cli import allreduce, commands, gemm, stored
from tilemark.suite.errors import Status, UsageError

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")

_COMMANDS: dict[str, dict[str, Callable[..., None]]] = {
    "Measure (launch with mpirun or srun)": {
        "run": commands.run,
        "allreduce": allreduce.allreduce,
        "tile": commands.tile,
        "gemm": gemm.gemm,
        "p2p": commands.p2p,
        "topo": commands.topo,
        "list": commands.list_variants,
    },
    "Work on stored results": {
        "report": stored.report,
        "compare": stored.compare,
        "import": stored.import_log,
        "export": stored.export,
    },
}


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Benchmark and check allreduce and scaled GEMM on GPUs, beside the vendors' own kernels.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for panel, functions in _COMMANDS.items():
        for name, function in functions.items():
            app.command(name, rich_help_panel=panel)(function)
    return app


def main() -> None:
    try:
        build_app()(prog_name="tilemark")
    except UsageError as error:
        if all(os.environ.get(name, "0") == "0" for name in _RANK_VARIABLES):
            print(f"tilemark: {error}", file=sys.stderr)
        sys.exit(Status.BAD_USAGE)
