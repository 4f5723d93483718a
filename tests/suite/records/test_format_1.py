"""`format-1` holds twelve cases of a run by release 0.1.0 on an H100. It is never edited: it must open as it is."""

import io
import json
from pathlib import Path

from tilemark.suite.compare import compare_sides
from tilemark.suite.compare.sides import read_side
from tilemark.suite.exchange.exporting import nccl_tests_text, survey, write_csv
from tilemark.suite.records import read_results
from tilemark.suite.records.cases import read_cases
from tilemark.suite.report import write_report

SAMPLE = Path(__file__).with_name("format-1")


def test_it_reads_whole():
    results = read_results(SAMPLE)
    assert [results.run, *results.cases] == list(map(json.loads, results.path.read_text().splitlines()))
    assert (results.run["format"], len(results.cases)) == (1, 12)


def test_it_reports(tmp_path):
    page, _, *plots = write_report([SAMPLE], tmp_path)
    assert len(plots) == 2 * 7
    for text in ("NVIDIA H100 80GB HBM3", "refuses ranks that share a GPU", ">3.34", ">1.25", ">1.17"):
        assert text in page.read_text(encoding="utf-8")


def test_it_compares():
    assert sum(compare_sides(read_side(SAMPLE), read_side(SAMPLE)).counts.values()) == 10


def test_it_exports():
    table = io.StringIO()
    write_csv(*survey([SAMPLE]), table)
    assert len(table.getvalue().splitlines()) == 13
    assert "415.42   646.17   646.17" in nccl_tests_text([read_cases(SAMPLE)], "two_shot_push", None)
