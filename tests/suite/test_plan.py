"""Reading plans, and the flags that make one."""

import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.launching import ROOT
from tilemark.suite.benchmarks.reduction_axes import type_names
from tilemark.suite.cli import execution, main
from tilemark.suite.errors import UsageError
from tilemark.suite.launch import signals
from tilemark.suite.plan import BUILT_IN, built_in_plan, parse_plan, read_plan
from tilemark.suite.sizes import format_size, parse_size

MIB = 2**20


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("on_gpu", [True, False])
def test_a_stored_plan_reads_back_the_same(name, on_gpu):
    plan = built_in_plan(name, on_gpu)
    assert parse_plan(plan.as_toml()) == plan


def test_the_documented_plan_is_valid():
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/plans.md").read_text(), re.DOTALL)
    assert [name for name, _ in parse_plan(text).steps] == ["allreduce", "allreduce", "gemm"]


def test_a_plan_saved_on_windows_with_single_values_and_tables(tmp_path):
    path = tmp_path / "plan.toml"
    path.write_text('[allreduce]\nsizes = "1K"\ndtypes = "BF16"\n', encoding="utf-8-sig", newline="\r\n")
    assert read_plan(path) == parse_plan('[[allreduce]]\nsizes = ["1K"]\ndtypes = ["BF16"]')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[allreduce]]\ndtype = 'bf16'", "unknown allreduce key 'dtype'. Did you mean 'dtypes'?"),
        ("[[alreduce]]", "Did you mean 'allreduce'?"),
        ("[settings]\nbudget = 1\n[[p2p]]", "Did you mean 'budget_ms'?"),
        ("[[allreduce]]\nstepfactor = '2'", "allreduce.stepfactor: expected an integer, got '2'"),
        ("[[allreduce]]\nsizes = [true]", "allreduce.sizes: expected a string or an integer"),
        ("[[allreduce]]\nsizes = 1K", "line 2"),
        ("allreduce = 3", "expected a table"),
        ("[settings]", "no benchmark is named"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("[[allreduce]]\nminbytes = 4\nmaxbytes = 8000\nstepbytes = 4\ndtypes = 'all'\nops = 'all'", "20000 cases"),
        # The mistake at the end is never reached.
        ("[[allreduce]]\nminbytes = 4\nmaxbytes = 8000\nstepbytes = 4\n" * 5000 + "typo = 1", "20000 cases"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_plan_is_refused_with_its_cause(text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        parse_plan(text)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no plan"), (b"#" * (MIB + 1), "1 MiB"), ("[[p2p]]".encode("utf-16"), "not UTF-8")],
    ids=["missing", "huge", "utf-16"],
)
def test_a_bad_file_is_refused(content, message, tmp_path):
    if content:
        (tmp_path / "plan.toml").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_plan(tmp_path / "plan.toml")


@pytest.fixture
def allreduce(monkeypatch):
    """Run the command as far as its plan. Return the exit status and the axes."""

    def parse(flags):
        plans = []
        monkeypatch.setattr(signals, "listen", lambda: None)
        monkeypatch.setattr(execution, "execute", lambda plan, *_, **__: plans.append(plan))
        monkeypatch.setattr(sys, "argv", ["tilemark", "allreduce", *flags.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, plans[0].steps[0][1] if plans else None

    return parse


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        ("-b 64M -e 70M -i 2M", [64 * MIB, 66 * MIB, 68 * MIB, 70 * MIB]),
        *((f"-b {size}", [1024 * MIB]) for size in ("1g", "1GB", "1GiB")),
        ("--minbytes 1.5M --maxbytes 5M --stepfactor 3", [3 * MIB // 2, 9 * MIB // 2]),
        ("-b 8B -e 8B", [8]),
    ],
)
def test_sizes_are_read_as_meant(flags, sizes, allreduce):
    assert allreduce(flags)[1].all_sizes(on_gpu=True) == sizes


@pytest.mark.parametrize(("name", "meant"), [("bf16", "bf16"), ("bfloat16", "bf16"), ("HALF", "fp16")])
def test_types_are_read_as_meant(name, meant, allreduce):
    assert type_names(allreduce(f"-d {name}")[1].dtypes) == (meant,)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("-b 1Gbit", "1Gbit"),
        ("-b 0", "(-b)"),
        ("-f 1", "(-f)"),
        ("-f two", "--stepfactor"),
        ("-b 2M -e 1M", "above maxbytes"),
        ("--bogus", "--bogus"),
        ("-d int4", "int4"),
        ("--variants one_shot_pul", "Did you mean 'one_shot_pull'"),
        ("-b 4 -e 1G -i 4", "limit"),
    ],
)
def test_a_bad_flag_gives_status_2_and_is_named(flags, named, allreduce, capsys):
    assert allreduce(flags) == (2, None)
    assert named in capsys.readouterr().err


@given(st.integers(1, 2**12), st.sampled_from([1, 2**8, 2**18, 2**28]))
def test_a_printed_size_reads_back_exactly(count, unit):
    assert parse_size(format_size(count * unit), "size") == count * unit
