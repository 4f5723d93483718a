import csv
import io
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.suite.stored_runs import allreduce, gemms, store, sweep, timed, untimed
from tilemark.suite.errors import UsageError
from tilemark.suite.exchange.exporting import nccl_tests_text, survey, write_csv
from tilemark.suite.exchange.importing import read_log
from tilemark.suite.records.cases import read_cases


def table_of(folders, variant, memory):
    return nccl_tests_text([read_cases(folder) for folder in folders], variant, memory)


def as_csv(folder):
    text = io.StringIO(newline="")
    write_csv(*survey([folder]), text)
    return list(csv.DictReader(io.StringIO(text.getvalue(), newline="")))


def test_csv_holds_every_field_of_every_benchmark(tmp_path):
    cases = [*sweep(timing="shared-gpu"), gemms()[0], timed("scan", "tree", 2.0, depth=-3)]
    rows = as_csv(store(tmp_path, cases))
    for case, row in zip(cases, rows, strict=True):
        assert {
            name: row[name] if isinstance(value, str) else json.loads(row[name]) for name, value in case.items()
        } == case
    assert "not NVLink" in rows[0]["timing_note"]
    assert rows[0]["depth"] == ""


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t1", "\r1", "  =1"])
def test_csv_text_never_becomes_a_formula(tmp_path, text):
    (row,) = as_csv(store(tmp_path, [timed("scan", text, 2.0, reason='a,"b"\nc', **{text: 1})]))
    assert (row["variant"], row["reason"], row["'" + text]) == ("'" + text, 'a,"b"\nc', "1")


def test_the_table_is_what_parsers_of_nccl_tests_expect(tmp_path):
    cases = sweep(["ring"], scale=1e7, timing="shared-gpu") + sweep(["ring"], in_place=True, timing="shared-gpu")
    text = table_of([store(tmp_path, cases)], None, None)
    lines = text.splitlines()
    rows = [line.split() for line in lines if not line.startswith("#")]
    assert [(len(row), int(row[0]), *row[2:5]) for row in rows] == [
        (13, 1 << power, "float", "sum", "-1") for power in (10, 16, 22, 28)
    ]
    assert all(re.fullmatch(r"\d+(\.\d+)?", cell) for row in rows for cell in row[5:])
    assert next(line for line in lines if "bandwidth" in line.lower()).startswith("# Avg bus bandwidth    : ")
    for expected in ("minBytes 1024 maxBytes 268435456 step: 64(factor)", "values : 0 OK", "not NVLink"):
        assert expected in text
    assert len(re.findall(r"Rank +\d+ Group +0 Pid +\d+ on +node1 device +\d+ \[.*\] Test GPU", text)) == 2


CASES = st.dictionaries(
    st.tuples(
        st.sampled_from(["fp32", "fp16", "bf16"]),
        st.sampled_from(["sum", "max"]),
        st.integers(1, 1 << 31),
        st.booleans(),
    ),
    st.tuples(st.floats(1, 1e8), st.sampled_from(["ok", "unchecked", "wrong"])),
    min_size=1,
    max_size=8,
)


@given(CASES, st.integers(1, 16))
def test_export_then_import_gives_the_same_figures(tmp_path_factory, table, ranks):
    folder = tmp_path_factory.mktemp("run")
    cases = {
        key: allreduce("ring", 4 * key[2], time, dtype=key[0], op=key[1], in_place=key[3], status=status, ranks=ranks)
        for key, (time, status) in table.items()
    }
    (folder / "log").write_text(table_of([store(folder, list(cases.values()))], None, None))
    (run,) = read_log(folder / "log")
    assert (run.variant, run.ranks, len(run.cases)) == ("ring", ranks, len(cases))
    for back in run.cases:
        case = cases[back["dtype"], back["op"], back["size_bytes"] // 4, back["in_place"]]
        assert back["status"] == case["status"]
        for name in ("median_us", "algbw_gbps", "busbw_gbps") if case["status"] != "wrong" else ():
            assert back[name] == pytest.approx(case[name], abs=0.00501)


def test_an_error_fails_the_footer(tmp_path):
    cases = sweep(["ring"])
    text = table_of([store(tmp_path, [*cases[1:], untimed(cases[0], "error", "hang")])], None, None)
    assert "Out of bounds values : 1 FAILED" in text


def test_a_table_holds_one_series(tmp_path):
    paths = [store(tmp_path / "run", sweep() + sweep(["nccl"], memory="ordinary", scale=2))]
    for variant, message in (
        (None, "--variant from low_latency, two"),
        ("ring", "--variant ring"),
        ("nccl", "--memory from"),
    ):
        with pytest.raises(UsageError, match=message):
            table_of(paths, variant, None)
    assert " 16.003 " in table_of(paths, "nccl", "ordinary")
    with pytest.raises(UsageError, match="no allreduce cases"):
        table_of([store(tmp_path / "gemm", gemms())], None, None)
