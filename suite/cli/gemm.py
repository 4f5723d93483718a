"""`tilemark gemm` and `gemm-allreduce`."""

from typing import Annotated

import typer

from tilemark.suite.cli import options
from tilemark.suite.cli.options import listed
from tilemark.suite.errors import UsageError

Recipes = Annotated[str, typer.Option(metavar="A,B", help="Recipes, or all; see `tilemark list`.")]
Model = Annotated[
    str, typer.Option(metavar="NAME|config.json,...", help="Take the shapes of models' layers.", show_default=False)
]
Tokens = Annotated[str, typer.Option(metavar="M,...", help="The model's token counts.", show_default="1,16,128,4096")]
Layers = Annotated[str, typer.Option(metavar="A,B", help="Only these of its layers.", show_default="all")]
Data = Annotated[str, typer.Option(metavar="gaussian,outliers", help="The operands' distribution.")]
Rounding = Annotated[str, typer.Option(metavar="rceil|floor", help="How MX scales are chosen.")]


def _counts(text: str, flag: str) -> tuple[int, ...]:
    try:
        return tuple(int(item[:-1]) * 1024 if item[-1] in "kK" else int(item) for item in listed(text))
    except ValueError:
        raise UsageError(f"{flag}: expected whole numbers such as 1,16,4K, got {text!r}") from None


def gemm(
    recipes: Recipes = "all",
    shapes: Annotated[
        str, typer.Option(metavar="MxNxK,...", help="N and K are multiples of 16.", show_default="a few")
    ] = "",
    model: Model = "",
    tp: Annotated[str, typer.Option(metavar="T,...", help="The model's tensor-parallel size.", show_default="1")] = "",
    tokens: Tokens = "",
    layers: Layers = "",
    groups: Annotated[
        str, typer.Option(metavar="G,...", help="Share the M rows among G weight matrices.", show_default="dense")
    ] = "",
    skew: Annotated[str, typer.Option(metavar="even,skewed", help="The groups' sizes.", show_default="even")] = "",
    data: Data = "gaussian",
    rounding: Rounding = "rceil",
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


def gemm_allreduce(
    recipes: Recipes = "tensorwise,rowwise,block_1x128_128x128",
    shapes: Annotated[
        str, typer.Option(metavar="MxNxK,...", help="Each rank's product: K is its slice.", show_default="a few")
    ] = "",
    model: Model = "",
    tp: Annotated[
        int | None, typer.Option(metavar="T", help="The model's tensor-parallel size.", show_default="the ranks")
    ] = None,
    tokens: Tokens = "",
    layers: Layers = "",
    data: Data = "gaussian",
    rounding: Rounding = "rceil",
    variants: options.Variants = "",
    eager: options.Eager = False,
    ranks_per_domain: options.RanksPerDomain = 0,
    out: options.Out = None,
    resume: options.Resume = False,
    backend: options.Backend = "auto",
    timeout: options.Timeout = options.TIMEOUT_S,
) -> None:
    """Time and check a tensor-parallel layer: scaled GEMM and allreduce, fused or in turn."""
    from tilemark.suite.benchmarks.gemm_allreduce import Axes
    from tilemark.suite.cli.execution import execute
    from tilemark.suite.measuring.settings import Settings
    from tilemark.suite.plan import Plan

    sizes = listed(shapes), listed(model), tp, _counts(tokens, "--tokens"), listed(layers)
    axes = Axes(listed(recipes.lower()), *sizes, listed(data), rounding, listed(variants))
    settings = Settings(eager=eager, ranks_per_domain=ranks_per_domain)
    execute(Plan((("gemm-allreduce", axes),), settings), out, backend, timeout, resume=resume)
