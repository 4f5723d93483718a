"""The flags that every measuring command takes."""

from pathlib import Path
from typing import Annotated

import typer

TIMEOUT_S = 120.0

Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A folder for the results and plots.", show_default="tilemark-results/DATE-TIME"),
]
Resume = Annotated[bool, typer.Option("--resume", help="Run only what --out does not hold yet.")]
Variants = Annotated[
    str, typer.Option(metavar="A,B", help="Variants and baselines; see `tilemark list`.", show_default="all")
]
Backend = Annotated[str, typer.Option(metavar="auto|gpu|cpu", help="auto takes the GPU if the machine has one.")]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="The longest that a rank waits for the others.")]
Eager = Annotated[bool, typer.Option("--eager", help="Time calls from Python, not CUDA-graph replays.")]
RanksPerDomain = Annotated[
    int, typer.Option(metavar="N", help="Cut peer domains to this size, to run two levels.", show_default=False)
]
Dtypes = Annotated[
    str, typer.Option("--datatype", "-d", metavar="A,B", help="fp32, fp16, bf16, float, half, bfloat16 or all.")
]
Ops = Annotated[str, typer.Option("--op", "-o", metavar="A,B", help="sum, min, max, avg or all.")]


def listed(text: str) -> tuple[str, ...]:
    """Split a flag's comma-separated values."""
    return tuple(item.strip() for item in text.split(",") if item.strip())
