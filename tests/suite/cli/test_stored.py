import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tests.suite.stored_runs import store, sweep, untimed
from tilemark.suite.cli import build_app
from tilemark.suite.errors import UsageError


@pytest.fixture
def tilemark(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = build_app()
    return lambda line: CliRunner().invoke(app, line, catch_exceptions=False)


def test_report_writes_beside_one_run_and_apart_from_several(tilemark, tmp_path):
    store("a", sweep()), store("b", sweep())
    assert tilemark("report a --max-plots 1").stdout.split() == [
        "a/report.html",
        "a/winners.json",
        "a/plots/allreduce-speedup.png",
    ]
    assert tilemark("report a b --max-plots 0").stdout.split() == ["report/report.html", "report/winners.json"]
    assert (tmp_path / "report" / "report.html").exists()


def test_compare_fails_on_a_regression_and_writes_its_files(tilemark, tmp_path):
    store("old", sweep()), store("new", sweep(scale=1.2), versions={"driver": "[bold]590"})
    result = tilemark("compare old new --out change")
    assert result.exit_code == 1
    assert (
        result.stdout.index("[bold]590") < result.stdout.index("1.200") < result.stdout.index("Regression: 12 slower")
    )
    assert {path.name for path in (tmp_path / "change").iterdir()} == {"compare.md", "compare.png", "compare.svg"}
    for line in ("compare new old", "compare old new --min-effect 30", "compare old new --launch-noise 20"):
        assert tilemark(line).exit_code == 0


def test_a_run_goes_out_as_a_log_and_comes_back_comparable(tilemark):
    store("run", sweep())
    assert tilemark("export run --format nccl-tests --variant nccl --out run.log").exit_code == 0
    result = tilemark("import run.log --out back")
    assert (result.exit_code, "2 ranks, 4 rows" in result.stdout) == (0, True)
    assert tilemark("compare back run --against-log --all").stdout.count(" 1.000 ") == 4


def test_importing_a_wrong_result_stores_it_and_fails(tilemark):
    first, *others = sweep(["ring"])
    store("run", [untimed(first, "wrong", "off"), *others])
    tilemark("export run --format nccl-tests --out run.log")
    assert tilemark("import run.log --out back").exit_code == 1
    assert ",wrong," in tilemark("export back").stdout


def test_export_overwrites_nothing(tilemark, tmp_path):
    before = (store(tmp_path / "run", sweep()) / "results.jsonl").read_bytes()
    with pytest.raises(UsageError, match="File exists"):
        tilemark("export run --out run/results.jsonl")
    assert (tmp_path / "run" / "results.jsonl").read_bytes() == before


@pytest.mark.parametrize("form", ["csv", "nccl-tests"])
def test_export_says_that_a_run_was_cut_short(tilemark, tmp_path, form):
    path = store(tmp_path / "run", sweep(["ring"])) / "results.jsonl"
    path.write_text(path.read_text()[:-9])
    assert "cut short" in tilemark(f"export run --format {form}").stderr


def imported_by(statement):
    script = f"import sys\n{statement}\nprint(*sys.modules)"
    return subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()


def test_stored_results_need_no_mpi_cuda_or_triton():
    modules = imported_by(
        "import importlib, pkgutil, tilemark.suite.cli.stored\n"
        "for name in ('records', 'report', 'compare', 'exchange'):\n"
        "    package = importlib.import_module('tilemark.suite.' + name)\n"
        "    for module in pkgutil.walk_packages(package.__path__, package.__name__ + '.'):\n"
        "        importlib.import_module(module.name)"
    )
    assert "tilemark.suite.report.plots.gemm" in modules
    banned = ("mpi4py", "cupy", "cuda", "triton", "torch", "nvshmem", "pynvml", "tilemark.kernels")
    assert [name for name in modules if name.startswith(banned)] == []


def test_declaring_the_commands_loads_nothing_heavy():
    assert not {"numpy", "matplotlib", "scipy", "jinja2"} & set(imported_by("import tilemark.suite.cli.stored"))
