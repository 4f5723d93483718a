"""`tilemark gemm` from its flags to its rows."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tilemark.suite.plan import read_plan

HERE = Path(__file__).parent
PLANTS = ("one_corrupt_element", "one_unwritten_element", "stale")


def run(tmp_path, backend, flags):
    command = [
        sys.executable,
        HERE / "planted.py",
        "gemm",
        *flags.split(),
        "--backend",
        backend,
        "--out",
        tmp_path / "out",
    ]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    results = tmp_path / "out" / "results.jsonl"
    return ended, [json.loads(line) for line in results.read_text().splitlines()[1:]] if results.exists() else []


def test_planted_faults_are_wrong_and_have_no_speed(tmp_path, backend):
    ended, rows = run(tmp_path, backend, f"--recipes rowwise --shapes 5x1024x128 --variants tiled,{','.join(PLANTS)}")
    assert ended.returncode == 1, ended.stderr
    assert {row["variant"]: row["status"] for row in rows} == {"tiled": "ok"} | dict.fromkeys(PLANTS, "wrong")
    right, corrupt, unwritten, stale = rows
    assert "1 of 5120 elements are wrong: (4, 1023)" in corrupt["reason"]
    assert "(0, 5) is nan" in unwritten["reason"]
    assert "is nan" not in stale["reason"]
    assert not any("median_us" in row or "tflops" in row for row in (corrupt, unwritten, stale))
    assert right["tflops"] == pytest.approx(2 * 5 * 1024 * 128 / right["median_us"] / 1e6, rel=1e-3)
    assert right["tflops"] / right["gbps"] * 1000 == pytest.approx(right["intensity"])
    assert 1e-3 < right["rel_error"] < 2e-3 < 0.02 < right["recipe_error"] < 0.05
    assert right["with_quantize_us"] > 0 and right["route"] == "tiled"


def test_a_model_s_experts_as_skewed_groups(tmp_path, backend):
    config = {
        "hidden_size": 64,
        "num_attention_heads": 2,
        "intermediate_size": 48,
        "num_experts": 4,
        "num_experts_per_tok": 2,
    }
    (tmp_path / "tiny.json").write_text(json.dumps(config))
    flags = f"--recipes mxfp4 --model {tmp_path / 'tiny.json'} --tokens 9 --groups 3 --skew skewed --data outliers"
    ended, rows = run(tmp_path, backend, f"{flags} --variants auto,cublaslt")
    assert ended.returncode == 0, ended.stderr
    assert [(row["model"], row["layer"], row["m"], row["groups"], row["baseline"], row["status"]) for row in rows] == [
        ("tiny", "expert_gate_up", 18, 3, False, "ok"),
        ("tiny", "expert_gate_up", 18, 3, True, "skipped"),
        ("tiny", "expert_down", 18, 3, False, "skipped"),
        ("tiny", "expert_down", 18, 3, True, "skipped"),
    ]
    assert "K of 32" in rows[2]["reason"]


@pytest.mark.gpu
def test_baselines_run_at_a_padded_m_on_cold_weights_under_the_roofline(tmp_path):
    ended, rows = run(tmp_path, "gpu", "--recipes block_1x128_128x128 --shapes 1x4096x4096 --variants cublaslt,bf16")
    assert ended.returncode == 0, ended.stderr
    cublaslt, bf16 = rows
    if cublaslt["status"] == "skipped":
        pytest.skip(cublaslt["reason"])
    assert (cublaslt["m"], cublaslt["padded_m"], cublaslt["route"]) == (1, 4, "cublaslt, M padded to 4")
    assert "padded_m" not in bf16 and "recipe_error" not in bf16
    for row in rows:
        assert row["cold_weights"] and row["roofline_share"] == pytest.approx(row["gbps"] / row["copy_gbps"])
        assert row["peak_tflops"] > 0 and row["quantize_gbps"] > 0


def test_bad_flags_end_with_status_2_and_no_results(tmp_path):
    ended, rows = run(tmp_path, "cpu", "--model llama-3-8b --tokens 1,many")
    assert (ended.returncode, rows) == (2, [])
    assert "--tokens" in ended.stderr and "Traceback" not in ended.stderr


def test_the_speed_plan_covers_every_recipe_and_only_cases_that_can_run():
    steps = read_plan(HERE.parents[3] / "jobs" / "gemm-speed.toml").steps
    cases = [case for _, axes in steps for case in axes.cases(on_gpu=True)]
    assert len({case.recipe.name for case in cases}) == 9
    assert all(case.n % 16 == 0 and case.k % 32 == 0 for case in cases)
