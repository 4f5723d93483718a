import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from tests.suite.report.test_report import Page, groups_of
from tests.suite.stored_runs import store, sweep, timed, untimed
from tilemark.suite.cli import build_app
from tilemark.suite.errors import UsageError
from tilemark.suite.records.cases import summarise
from tilemark.suite.report import write_report
from tilemark.suite.report.advice import advise
from tilemark.suite.report.study import Group

ERRORS = {"rowwise": 0.037, "mxfp4": 0.16}


def layer(recipe, variant, tokens, median_us, **fields):
    place = {"model": "<m>", "layer": "down", "tp": 2, "m": tokens, "n": 64, "k": 32, "data": "gaussian"}
    parts = {"gemm_us": 0.9 * median_us, "allreduce_us": 0.2 * median_us, "hidden_share": 0.5}
    error = {} if variant == "bf16" else {"recipe_error": ERRORS[recipe]}
    return timed("gemm-allreduce", variant, median_us, recipe=recipe, **place | parts | error | fields)


def measured():
    times = {
        ("mxfp4", "unfused"): (10, 11, 60, 150),
        ("mxfp4", "auto"): (10, 11, 60, 150),
        ("rowwise", "fused_push"): (20, 11.1, 40, 200),
        ("rowwise", "fused_owners"): (22, 20, 40.4, 101),
        ("rowwise", "cublaslt"): (30, 33, 80, 100),
        ("rowwise", "bf16"): (25, 44, 90, 190),
    }
    return [
        layer(*choice, tokens, time)
        for choice, row in times.items()
        for tokens, time in zip((1, 16, 128, 4096), row, strict=True)
    ]


def test_each_token_range_has_its_winners_errors_and_lead(tmp_path):
    small, large = advise(*groups_of(store(tmp_path, measured()[::-1])))
    assert (small.tokens, small.winners) == ((1, 16), {("mxfp4", "unfused"): 0.16})
    assert small.vendors == (("bf16", "bf16"), ("rowwise", "cublaslt"))
    assert small.speedups == pytest.approx((2.5, 3))
    assert (large.tokens, large.winners) == ((128, 4096), {("rowwise", "fused_owners"): 0.037})
    assert large.speedups == (pytest.approx(80 / 40.4), 1)


def test_the_page_calls_a_tie_a_tie_and_the_json_agrees(tmp_path):
    cases = [case for case in measured() if case["m"] == 4096]
    page, winners, *plots = write_report([store(tmp_path, cases)], tmp_path)
    text = " ".join(Page(page).text.split())
    assert (
        "<m>, down, TP 2 4,096 tie: rowwise cublaslt (3.7%) rowwise fused_owners (3.7%) 100 rowwise cublaslt tie"
        in text
    )
    assert "fused_owners 101 90.9 20.2 50%" in text
    assert {plot.stem for plot in plots} == {"gemm-allreduce-speedup", "gemm-allreduce-time"}
    ((found,),) = (table["ranges"] for table in json.loads(winners.read_text())["tables"])
    assert (found["layer"], found["tokens"], found["speedup"]) == ("down", [4096, 4096], [1, 1])
    assert [winner["variant"] for winner in found["winners"]] == ["cublaslt", "fused_owners"]


def test_wrong_and_emulated_cases_win_nothing(tmp_path):
    cases = [untimed(case, "wrong", "planted") if case["recipe"] == "mxfp4" else case for case in measured()]
    assert all(
        choice.recipe != "mxfp4" for item in advise(*groups_of(store(tmp_path / "a", cases))) for choice in item.winners
    )
    emulated = store(tmp_path / "b", [case | {"timing": "emulated"} for case in measured()])
    assert not list(advise(*groups_of(emulated)))
    with pytest.raises(UsageError, match="no winners"):
        CliRunner().invoke(build_app(), ["export", str(emulated), "--format", "winners"], catch_exceptions=False)


def test_export_gives_allreduce_winners_by_size_range(tmp_path):
    result = CliRunner().invoke(build_app(), ["export", str(store(tmp_path, sweep())), "--format", "winners"])
    (table,) = json.loads(result.stdout)["tables"]
    assert (table["benchmark"], table["ranks"], table["dtype"]) == ("allreduce", 2, "fp32")
    assert [(found["size_bytes"], found["winners"]) for found in table["ranges"]] == [
        ([2**10, 2**16], [{"variant": "low_latency"}]),
        ([2**22, 2**28], [{"variant": "two_shot_push"}]),
    ]


@given(
    st.dictionaries(
        st.tuples(st.sampled_from(list(ERRORS)), st.sampled_from(["auto", "unfused", "cublaslt"]), st.integers(1, 5)),
        st.floats(10, 11),
        min_size=1,
    )
)
def test_ranges_cover_the_tokens_once_and_every_winner_leads_throughout(times):
    cases = tuple(summarise(layer(*key, time, spread=0)) for key, time in times.items())
    found = list(advise(Group("gemm-allreduce", "gpu", 2, (), cases, {}, {})))
    rivals = len({key[:2] for key in times}) > 1
    assert [tokens for item in found for tokens in item.tokens] == sorted({key[2] for key in times if rivals})
    for item in found:
        for tokens in item.tokens:
            best = min(time for key, time in times.items() if key[2] == tokens)
            assert item.winners and all(times[*choice, tokens] <= 1.0201 * best for choice in item.winners)
