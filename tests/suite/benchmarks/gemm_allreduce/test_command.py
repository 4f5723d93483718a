"""`tilemark gemm-allreduce`, from its flags to its rows."""

import json
import sys
from pathlib import Path

import pytest

from tests.launching import ROOT
from tests.suite.test_collective_commands import run
from tilemark.suite.benchmarks.gemm_allreduce import Axes
from tilemark.suite.errors import UsageError
from tilemark.suite.plan import parse_plan, read_plan


def test_a_model_is_cut_over_the_ranks_and_each_part_is_timed(backend, tmp_path):
    config = {"hidden_size": 96, "num_attention_heads": 3, "intermediate_size": 192}
    (tmp_path / "tiny.json").write_text(json.dumps(config))
    flags = ("--model", tmp_path / "tiny.json", "--tokens", 5, "--recipes", "block_1x128_128x128")
    rows = run(3, backend, tmp_path / "out", "gemm-allreduce", *flags)
    assert {(row["layer"], row["tp"], row["n"], row["k"]) for row in rows} == {("o", 3, 96, 32), ("down", 3, 96, 64)}
    for row in rows:
        if row["baseline"] and backend == "cpu":
            assert (row["status"], row["reason"]) == ("skipped", "cuBLASLt needs a GPU")
            continue
        assert row["status"] == "ok" and 1e-3 < row["rel_error"] < 6e-3
        hidden_us = row["gemm_us"] + row["allreduce_us"] - row["median_us"]
        assert row["hidden_share"] == pytest.approx(hidden_us / row["allreduce_us"])
        assert row["variant"] == "bf16" or 0.02 < row["recipe_error"] < 0.05
    assert len({row["gemm_us"] for row in rows if not row["baseline"] and row["layer"] == "o"}) == 1
    assert read_plan(tmp_path / "out" / "plan.toml").steps[0][1].tokens == (5,)


def test_planted_faults_are_wrong_and_have_no_speed(backend, tmp_path):
    flags = ("--shapes", "5x64x64", "--recipes", "rowwise", "--variants", "auto,unfused,fused_push,fused_owners")
    command = (sys.executable, Path(__file__).with_name("planted.py"))
    right, unsummed, corrupt, unlike = run(2, backend, tmp_path, "gemm-allreduce", *flags, command=command, status=1)
    assert right["status"] == "ok"
    assert "of 320 elements are wrong" in unsummed["reason"]
    assert "not the same bits" in corrupt["reason"] and "1 more of the ranks" in corrupt["reason"]
    assert "not the same bits" in unlike["reason"]
    assert all(row["status"] == "wrong" and "median_us" not in row for row in (unsummed, corrupt, unlike))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('variants = ["fused"]', "unknown variant 'fused'"),
        ('model = "llama-3-8b"\nlayers = ["qkv"]', "no allreduce follows qkv"),
        ('model = "llama-3-8b"\ntp = 0', "tp: expected 1"),
        ('shapes = ["1x24x32"]', "multiples of 16"),
        ("tokens = [4]", "tokens applies only with model"),
    ],
)
def test_mistakes_are_refused_before_any_rank_starts(keys, message):
    with pytest.raises(UsageError, match=message):
        parse_plan(f"[[gemm-allreduce]]\n{keys}")


def test_the_ranks_must_divide_the_model():
    with pytest.raises(UsageError, match="does not divide the 64 attention heads"):
        Axes(model=("llama-3-70b",)).cases(True, ranks=3)
    with pytest.raises(UsageError, match="it is 2 here, not 8"):
        Axes(model=("llama-3-70b",), tp=8).cases(True, ranks=2)


def test_the_speed_plan_has_the_layers_that_split_k():
    cases = [
        case for _, axes in read_plan(ROOT / "jobs/gemm-allreduce-speed.toml").steps for case in axes.cases(True, 4)
    ]
    assert {(case.n, case.k) for case in cases} == {(8192, 2048), (8192, 7168), (7168, 4096), (7168, 4608)}
