"""`tilemark gemm`."""

from typing import Annotated

import typer

from tilemark.suite.cli import options
from tilemark.suite.cli.options import listed
from tilemark.suite.errors import UsageError


def _counts(text: str, flag: str) -> tuple[int, ...]:
    try:
        return tuple(int(item[:-1]) * 1024 if item[-1] in "kK" else int(item) for item in listed(text))
    except ValueError:
        raise UsageError(f"{flag}: expected whole numbers such as 1,16,4K, got {text!r}") from None


def gemm(
    recipes: Annotated[str, typer.Option(metavar="A,B", help="Recipes; see `tilemark list`.", show_default="all")] = "",
    shapes: Annotated[
        str, typer.Option(metavar="MxNxK,...", help="N and K are multiples of 16.", show_default="a few")
    ] = "",
    model: Annotated[
        str, typer.Option(metavar="NAME|config.json,...", help="Take the shapes of models' layers.", show_default=False)
    ] = "",
    tp: Annotated[str, typer.Option(metavar="T,...", help="The model's tensor-parallel size.", show_default="1")] = "",
    tokens: Annotated[
        str, typer.Option(metavar="M,...", help="The model's token counts.", show_default="1,16,128,4096")
    ] = "",
    layers: Annotated[str, typer.Option(metavar="A,B", help="Only these of its layers.", show_default="all")] = "",
    groups: Annotated[
        str, typer.Option(metavar="G,...", help="Share the M rows among G weight matrices.", show_default="dense")
    ] = "",
    skew: Annotated[str, typer.Option(metavar="even,skewed", help="The groups' sizes.", show_default="even")] = "",
    data: Annotated[str, typer.Option(metavar="gaussian,outliers", help="The operands' distribution.")] = "gaussian",
    rounding: Annotated[str, typer.Option(metavar="rceil|floor", help="How MX scales are chosen.")] = "rceil",
    variants: options.Variants = "",
    eager: options.Eager = False,
    out: options.Out = None,
    resume: options.Resume = False,
    backend: options.Backend = "auto",
    timeout: options.Timeout = options.TIMEOUT_S,
) -> None:
    """Time and check FP8 and FP4 scaled GEMM, dense or grouped, on each GPU."""
    from tilemark.suite.benchmarks.gemm import Axes
    from tilemark.suite.cli.execution import execute
    from tilemark.suite.measuring.settings import Settings
    from tilemark.suite.plan import Plan

    axes = Axes(
        recipes=listed(recipes.lower()),
        shapes=listed(shapes),
        model=listed(model),
        tp=_counts(tp, "--tp"),
        tokens=_counts(tokens, "--tokens"),
        layers=listed(layers),
        groups=_counts(groups, "--groups"),
        skew=listed(skew),
        data=listed(data),
        rounding=rounding,
        variants=listed(variants),
    )
    execute(Plan((("gemm", axes),), Settings(eager=eager)), out, backend, timeout, resume=resume)
