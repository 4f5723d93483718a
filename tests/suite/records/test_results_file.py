import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.suite.stored_runs import allreduce, gemms, store, timed, untimed
from tilemark.suite import records
from tilemark.suite.errors import UsageError
from tilemark.suite.records import ResultsWriter, find_results, identity, read_results
from tilemark.suite.records.cases import pool, summarise
from tilemark.suite.records.labels import axes_label, number_label, printable, size_label
from tilemark.suite.records.machine import hardware

CASE = allreduce("ring", 1024, 5.0)


def test_each_row_is_on_disk_as_soon_as_it_is_appended(tmp_path):
    with ResultsWriter(tmp_path / "new" / "folder", {"ranks": 2}) as writer:
        writer.append(CASE)
        results = read_results(tmp_path / "new" / "folder")
    assert results.run == {"kind": "run", "format": 1, "ranks": 2}
    assert results.cases == ({"kind": "case", **CASE},)


def test_rows_are_strict_json(tmp_path):
    extras = {"a": math.inf, "b": [np.float32("nan"), np.int64(3)], "c": np.arange(2), "d": {"e": Path("f")}}
    store(tmp_path, [CASE | extras])
    line = (tmp_path / "results.jsonl").read_text().splitlines()[1]
    row = json.loads(line, parse_constant=pytest.fail)
    assert [row[name] for name in extras] == [None, [None, 3], [0, 1], {"e": "f"}]


def test_earlier_results_are_never_overwritten(tmp_path):
    before = (store(tmp_path, [CASE]) / "results.jsonl").read_bytes()
    with pytest.raises(UsageError, match="already holds results"):
        ResultsWriter(tmp_path, {})
    assert (tmp_path / "results.jsonl").read_bytes() == before


def test_a_folder_that_cannot_be_made_is_bad_usage(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="cannot write to"):
        ResultsWriter(tmp_path / "file", {})


@pytest.mark.parametrize("ending", ["", "\n\n"])
def test_a_torn_last_line_loses_only_itself(tmp_path, ending):
    path = store(tmp_path, [CASE, CASE]) / "results.jsonl"
    assert not read_results(path).torn
    path.write_text(path.read_text()[:-40] + ending)
    results = read_results(path)
    assert results.torn
    assert len(results.cases) == 1


def test_line_ends_marks_and_blank_lines_change_nothing(tmp_path):
    path = store(tmp_path, [CASE, CASE]) / "results.jsonl"
    clean = read_results(path)
    path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b" \r\n\r\n"))
    assert read_results(path) == clean


def test_unknown_fields_are_kept_and_unknown_lines_passed_over(tmp_path):
    path = store(tmp_path, [CASE | {"novelty": {"x": 1}}]) / "results.jsonl"
    path.write_text(path.read_text() + '{"kind": "verdict"}\n')
    assert [case["novelty"] for case in read_results(path).cases] == [{"x": 1}]


RUN = '{"kind": "run", "format": 1}\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "is empty"),
        ("size,time\n", "not a tilemark results file"),
        ("[" * 100_000, "not a tilemark results file"),
        ('{"kind": "run", "format": 2}\n', "format 2.*upgrade"),
        (RUN + "{torn\n" + json.dumps(CASE), "line 2: not a JSON object"),
        (RUN + RUN, "line 2: a second run"),
        (RUN + json.dumps(CASE | {"variant": None}), "line 2: `variant`"),
        (RUN + json.dumps(CASE | {"ranks": "2"}), "`ranks`"),
        (RUN + json.dumps(CASE | {"size_bytes": "1K"}), "`size_bytes`"),
        (RUN + json.dumps(CASE | {"dtype": ["fp32"]}), "`dtype`"),
        (RUN + json.dumps(CASE | {"median_us": -1}), "`median_us`"),
        (RUN + json.dumps(CASE | {"samples_us": ["1"]}), "`samples_us`"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_file_is_refused_with_the_reason(tmp_path, text, message):
    (tmp_path / "results.jsonl").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_results(tmp_path)


def test_input_past_a_limit_is_refused(tmp_path):
    path = tmp_path / "results.jsonl"
    for size, message in (
        (records.MAX_FILE_BYTES + 1, "larger than"),
        (records.MAX_LINE_CHARACTERS + 1, "longer than"),
    ):
        with path.open("wb") as file:
            file.truncate(size)
        with pytest.raises(UsageError, match=message):
            read_results(path)


def test_an_argument_names_a_file_a_run_a_folder_of_runs_or_a_pattern(tmp_path):
    first, second = (store(tmp_path / name, [CASE]) / "results.jsonl" for name in ("run[1]", "run2"))
    assert find_results(first) == find_results(first.parent) == [first]
    assert set(find_results(tmp_path)) == set(find_results(tmp_path / "run*")) == {first, second}
    with pytest.raises(UsageError, match="does not exist"):
        find_results(tmp_path / "other")


def test_identity_follows_the_axes_and_ignores_outcomes():
    assert identity(CASE) == identity(untimed(CASE, "skipped", "no memory") | {"route": "other"})
    for change in ({"in_place": True}, {"size_bytes": 8}, {"variant": "auto"}, {"memory": "ordinary"}):
        assert identity(CASE) != identity(CASE | change)
    gemm = gemms()[0]
    assert identity(gemm | {"gpu": "a"}) == identity(gemm | {"gpu": "b"}) != identity(gemm | {"rank": 1})


def test_an_unknown_benchmark_has_its_words_and_whole_numbers_as_axes():
    case = timed("scan", "tree", 2.0, depth=3, order="up", gbps=1.5, calls_per_sample=8)
    assert identity(case) == ("scan", (("depth", 3), ("order", "up")), "tree")


def test_a_wrong_case_has_no_speed_and_spoils_its_repeats():
    wrong = summarise(CASE | {"status": "wrong"})
    assert wrong.median_us == 0
    assert pool([summarise(CASE), wrong, summarise(CASE)]) is wrong


def test_repeats_pool_into_the_middle_one_with_a_band_over_all():
    pooled = pool([summarise(allreduce("ring", 8, time, spread=0)) for time in (9.0, 2.0, 3.0)])
    assert (pooled.low_us, pooled.median_us, pooled.high_us) == (2, 3, 9)


def test_the_standard_error_matches_the_scatter_of_real_medians():
    launches = np.exp(np.random.default_rng(0).normal(0, 0.05, (400, 101)))
    errors = [summarise(CASE | {"samples_us": samples.tolist()}).error for samples in launches]
    assert np.mean(errors) == pytest.approx(np.log(np.median(launches, axis=1)).std(), rel=0.1)


@given(st.floats(1e-6, 1e12))
def test_a_number_label_keeps_three_digits_without_an_exponent(value):
    assert "e" not in number_label(value)
    assert float(number_label(value).replace(",", "")) == pytest.approx(value, rel=0.0051)


def test_labels():
    assert [size_label(size) for size in (8, 1536, 66 << 20, 1 << 33)] == ["8 B", "1.5 KiB", "66 MiB", "8 GiB"]
    assert axes_label(identity(CASE)[1]) == "fp32, sum, out of place, symmetric memory, 1 KiB"
    assert printable("a\x1b[2Jb\n\udc80") == "a [2Jb  "


def test_a_shared_card_is_counted_once():
    assert hardware({"devices": [{"name": "H200", "uuid": "a"}] * 4}) == "H200"
    assert hardware({"devices": [{"name": "H200", "uuid": uuid} for uuid in "ab"]}) == "2 \N{MULTIPLICATION SIGN} H200"
