import pytest

from tests.suite.stored_runs import BASELINES, OURS, allreduce, gemms, pairs, store, sweep, tiles, timed, untimed
from tilemark.suite.records.cases import summarise
from tilemark.suite.records.labels import TIMES
from tilemark.suite.report.plots import plan_plots
from tilemark.suite.report.plots.canvas import save
from tilemark.suite.report.plots.styles import STYLES, style_of
from tilemark.suite.report.study import read_runs, sort_into_groups

EVERY_VARIANT = list(OURS | BASELINES)


def plots_of(*folders):
    return {plot.name: plot for plot in plan_plots(sort_into_groups(read_runs(folders)))}


def heights(panel):
    return [pytest.approx(list(line.get_ydata())) for line in panel.lines]


def texts(holder):
    return [text.get_text() for text in holder.texts]


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    shared = {"timing": "shared-gpu"}
    cases = sweep(EVERY_VARIANT) + gemms() + tiles() + pairs() + [timed("scan", "tree", 2.0, depth=3)]
    return plots_of(store(tmp_path_factory.mktemp("run"), [case | shared for case in cases]))


NAMES = [
    *("allreduce-speedup", "allreduce-latency", "allreduce-bandwidth"),
    *("gemm-speedup", "gemm-throughput", "gemm-roofline", "gemm-error"),
    *("tile-heatmap", "p2p-matrix", "p2p-bandwidth", "scan-time"),
]


def test_each_benchmark_gives_its_plots(everything):
    assert list(everything) == NAMES


@pytest.mark.parametrize("name", NAMES)
def test_a_plot_names_its_conditions_and_fits_its_frame(everything, name, tmp_path):
    drawn = []
    save(lambda: drawn.append(everything[name].draw()) or drawn[0], tmp_path / name)
    (figure,) = drawn
    for fact in ("Test GPU", "2 ranks", "shared-gpu timing", "not NVLink"):
        assert fact in " ".join(texts(figure))
    content = figure.get_tightbbox()
    assert figure.bbox_inches.contains(*content.min)
    assert figure.bbox_inches.contains(*content.max)


def test_every_variant_is_in_the_legend_with_a_look_of_its_own(everything):
    assert set(texts(everything["allreduce-latency"].draw().legends[0])) >= {*EVERY_VARIANT, "speed of light"}
    assert len({(STYLES[name].colour, STYLES[name].marker) for name in EVERY_VARIANT}) == len(EVERY_VARIANT)


def test_an_unknown_variant_has_a_style_that_depends_on_its_name_alone():
    styles = [style_of(summarise(timed(benchmark, name, 1.0))) for benchmark, name in ("ax", "bx", "ay")]
    assert styles[0] == styles[1] != styles[2]


def test_curves_show_the_stored_figures(tmp_path):
    times = {"ring": (2, 10), "nccl": (4, 40), "mpi": (6, 30)}
    cases = [
        allreduce(name, size, time, limit_us=size / 4000, ranks=4)
        for name, row in times.items()
        for size, time in zip((4000, 16000), row, strict=True)
    ]
    plots = plots_of(store(tmp_path, [*cases, untimed(allreduce("auto", 4000, 1, ranks=4), "wrong", "off")]))
    assert heights(plots["allreduce-latency"].draw().axes[0]) == [[2, 10], [4, 40], [6, 30], [1, 4]]
    assert heights(plots["allreduce-bandwidth"].draw().axes[0]) == [[3, 2.4], [1.5, 0.6], [1, 0.8], [6, 6]]
    assert [2, 3] in heights(plots["allreduce-speedup"].draw().axes[0])


def test_a_plot_says_what_would_otherwise_mislead(tmp_path):
    shared = {"timing": "shared-gpu", "sm_count": 66}
    skipped = untimed(allreduce("mpi", 1024, 1, **shared), "skipped", "absent")
    plots = plots_of(store(tmp_path, [*sweep(mode="eager", **shared), skipped, *gemms(**shared)]))
    for name, words in (("allreduce", "Not timed: mpi"), ("allreduce", "timing, eager"), ("gemm", "66 of its SMs")):
        assert words in " ".join(" ".join(texts(plots[f"{name}-speedup"].draw())).split())


def test_cells_show_the_stored_figures(tmp_path):
    shape = {"recipe": "rowwise", "m": 1, "n": 2, "k": 3}
    cases = [
        timed("gemm", name, time, **shape) for name, time in (("auto", 4), ("other", 8), ("cublaslt", 5), ("bf16", 9))
    ]
    cases += [timed("p2p", "put", 1, source=0, target=1, size_bytes=size, gbps=size) for size in (700, 8)]
    cases.append(timed("tile", "ring", 1, rows=4, columns=8, layout="padded", algbw_gbps=12.5))
    plots = plots_of(store(tmp_path, cases))
    assert texts(plots["gemm-speedup"].draw().axes[0]) == [f"1.25{TIMES}"]
    assert texts(plots["tile-heatmap"].draw().axes[0]) == ["12.5"]
    (cell,) = plots["p2p-matrix"].draw().axes[0].texts
    assert (cell.get_text(), cell.get_position()) == ("700", (1.5, 0.5))


def test_error_against_speed_shows_the_fastest_of_each_recipe_and_rounding(tmp_path):
    rows = (
        ("auto", "rceil", 4, 0.1),
        ("tiled", "rceil", 8, 0.1),
        ("auto", "floor", 2, 0.2),
        ("bf16", "floor", 1, None),
    )
    cases = [
        timed("gemm", name, time, recipe="mxfp4", rounding=rounding, tflops=8 / time, recipe_error=error)
        for name, rounding, time, error in rows
    ]
    *points, unquantised = plots_of(store(tmp_path, cases))["gemm-error"].draw().axes[0].lines
    assert [line.get_xydata().tolist() for line in points] == [[[2, 10]], [[4, 20]]]
    assert list(unquantised.get_xdata()) == [8, 8]


def test_runs_overlay_and_split_into_panels_when_crowded(tmp_path):
    for variants, panels in ((["ring"], 1), (EVERY_VARIANT[:5], 5)):
        folders = [store(tmp_path / f"{panels}" / name, sweep(variants)) for name in ("before", "after")]
        figure = plots_of(*folders)["allreduce-latency"].draw()
        assert len(figure.axes) == panels
        assert all(name in " ".join(texts(figure.legends[0])) for name in ("before", "after"))


def test_rank_counts_give_a_scaling_plot_within_one_timing_kind(tmp_path):
    runs = ((2, "gpu"), (4, "gpu"), (8, "shared-gpu"))
    folders = [
        store(tmp_path / f"{ranks}", [allreduce("ring", 8, 3 * ranks, ranks=ranks, timing=timing)])
        for ranks, timing in runs
    ]
    plots = plots_of(*folders)
    assert heights(plots["allreduce-scaling"].draw().axes[0]) == [[6, 12]]
    assert "allreduce-latency-8ranks-shared-gpu" in plots
    assert "allreduce-scaling" not in plots_of(*folders[1:])


def test_rows_with_only_the_required_fields_still_plot(tmp_path):
    cases = [timed(name, "auto", 2.0, samples_us=None, ranks=1) for name in ("tile", "p2p", "gemm", "unheard-of")]
    cases += [timed("allreduce", "auto", 2.0, size_bytes=size, ranks=1) for size in (0, 12)]
    plots = plots_of(store(tmp_path, cases))
    assert list(plots) == ["gemm-throughput", "unheard-of-time", "allreduce-latency", "allreduce-bandwidth"]
    assert all(plot.draw().axes for plot in plots.values())
