"""The `tilemark` command. Commands import what they need when they run, so that `--help` is quick."""

import sys
from collections.abc import Callable
from typing import Any

import typer

from tilemark.suite.cli import allreduce, check, commands, gemm, options, stored
from tilemark.suite.errors import Status, UsageError
from tilemark.suite.launch import signals
from tilemark.suite.launch.launcher import find_launcher

# The base of all the parser's complaints, which typer does not export.
_ParserError: Any = typer.BadParameter.__base__
_STORED = "Work on stored results"

_COMMANDS: dict[str, dict[str, Callable[..., None]]] = {
    "Measure (launch with mpirun or srun)": {
        "run": commands.run,
        "allreduce": allreduce.allreduce,
        "tile": commands.tile,
        "gemm": gemm.gemm,
        "gemm-allreduce": gemm.gemm_allreduce,
        "p2p": commands.p2p,
        "check": check.check,
        "topo": commands.topo,
        "list": commands.list_variants,
    },
    _STORED: {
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
    app.command("mpi-plugin", hidden=True)(commands.mpi_plugin)
    return app


def main() -> None:
    # Ranks that measure must end together, so their errors are not left for each one's parser to print.
    measuring = bool(sys.argv[1:]) and sys.argv[1] not in _COMMANDS[_STORED]
    if measuring:
        signals.listen()
    try:
        sys.exit(build_app()(prog_name="tilemark", standalone_mode=not measuring))
    except UsageError as error:
        complaint = str(error)
    except _ParserError as error:
        complaint = error.format_message()
    if measuring and find_launcher().tasks > 1:
        from tilemark.suite.launch.roll_call import launched

        with launched(options.TIMEOUT_S, complaint=complaint):
            pass
    print(f"tilemark: {complaint}", file=sys.stderr)
    sys.exit(Status.BAD_USAGE)
