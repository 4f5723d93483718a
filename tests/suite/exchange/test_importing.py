import re

import pytest

from tilemark.suite.errors import UsageError
from tilemark.suite.exchange import importing
from tilemark.suite.exchange.importing import read_log, store_runs
from tilemark.suite.records import find_results, read_results

BANNER = """\
# nThread 1 nGpus 4 minBytes 4096 maxBytes 4194304 step: 32(factor) warmup iters: 5 iters: 20 validation: 1
#
# Using devices
#  Rank  0 Group  0 Pid     71 on     gpu-a1 device  0 [0000:18:00] Test GPU
#  Rank  1 Group  0 Pid     71 on     gpu-a1 device  1 [0000:2a:00] Test GPU
#  Rank  2 Group  0 Pid     71 on     gpu-a1 device  2 [0000:3a:00] Test GPU
#  Rank  3 Group  0 Pid     71 on     gpu-a1 device  3 [0000:5d:00] Test GPU
#
"""
HEADER = """\
#                                                   out-of-place                       in-place
#     size    count   type  redop  root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
#      (B)  (elements)                      (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)
"""
ROWS = """\
      4096     1024  float    sum    -1    10.24    0.40    0.60      0     8.19    0.50    0.75      0
    131072    32768  float    sum    -1    16.38    8.00   12.00      0    13.11   10.00   15.00      0
   4194304  1048576  float    sum    -1    41.94  100.00  150.00      0    34.95  120.00  180.00      0
"""
FOOTER = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 59.725\n#\n"
LOG = BANNER + HEADER + ROWS + FOOTER
TIMES = [10.24, 8.19, 16.38, 13.11, 41.94, 34.95]
ERROR_LOG = re.sub(
    r" 0(?=  |\n)(?<=     0)", " 2e-07", LOG.replace("root", "").replace(" -1 ", " ").replace("#wrong", "error")
)
FAILED = "3 FAILED"
OSU = """\
# OSU MPI-CUDA Allreduce Latency Test v7.4
# Datatype: MPI_INT.
# Size       Avg Latency(us)   Min Latency(us)   Max Latency(us)  Iterations        Validation
1000                    2.00              1.50              2.50        1000              Pass
8000                    4.00              3.00              5.00        1000              Pass
"""


@pytest.fixture
def read(tmp_path):
    def read(text, ranks=None):
        (tmp_path / "log").write_bytes(text.encode())
        return read_log(tmp_path / "log", ranks)

    return read


def column(run, name):
    return [case.get(name) for case in run.cases]


def test_a_row_gives_a_case_for_each_half(read):
    (run,) = read(LOG)
    assert (run.variant, run.ranks, run.rows, run.notes) == ("nccl", 4, 3, [])
    assert run.devices[3] == {"rank": 3, "host": "gpu-a1", "name": "Test GPU"}
    problem = {"size_bytes": 4194304, "count": 1048576, "dtype": "fp32", "op": "sum", "in_place": True}
    assert run.cases[-1] == problem | {"status": "ok", "median_us": 34.95, "algbw_gbps": 120, "busbw_gbps": 180}


def prefixed(prefix):
    return "".join(prefix + line for line in LOG.splitlines(keepends=True))


FORMS = {
    "srun labels": prefixed(" 0: "),
    "hydra labels": prefixed("[0] "),
    "tagged output": prefixed("[1,0]<stdout>:"),
    "timestamps and colour": prefixed("2026-03-01T10:00:00.123Z \x1b[32m"),
    "saved on Windows": "\ufeff" + LOG.replace("\n", "\r\n\r\n"),
    "pasted from a page": LOG.replace(" ", "\N{NO-BREAK SPACE}"),
    "no marks": re.sub("^#", "", LOG, flags=re.MULTILINE),
    "no banner or footer": HEADER + ROWS,
    "rows alone": ROWS,
    "shortened device list": re.sub("#  Rank  [123].*\n", "", LOG),
    "numbers after the footer": LOG + "4096 1024 float sum -1 1 4.10 6.14 0 1 4.10 6.14 0\n1 2 3\n",
    "exponents": LOG.replace("100.00  150.00", "1e+02 1.5e+02"),
    "error column": ERROR_LOG,
    "cputime": LOG.replace(" time ", " cputime "),
    "more columns": re.sub(r"(#wrong|     0)(?=  |\n)", lambda m: m[0] + (" i_max" if "#" in m[0] else " 7.5"), LOG),
    "timestamp column": re.sub(r"     0\n", " 0 2026-03-01 10:00:00\n", LOG).replace("#wrong\n", "#wrong timestamp\n"),
    "debug lines": LOG.replace("\n    131072", "\ngpu-a1:71:71 [0] NCCL INFO 16 coll channels\n    131072"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_log_reads_alike(read, form):
    assert FORMS[form] != LOG
    (run,) = read(FORMS[form])
    assert (run.ranks, column(run, "median_us"), column(run, "status"), run.notes) == (4, TIMES, ["ok"] * 6, [])


def test_rccl_tests(read):
    text = LOG.replace("# Using", "rccl-tests: Version develop:abc\n# Using").replace(
        "# Out", "# Errors with asterisks\n# Out"
    )
    (run,) = read(text)
    assert (run.variant, run.versions, column(run, "median_us")) == ("rccl", {"rccl-tests": "develop:abc"}, TIMES)


def test_nccl_1_prints_milliseconds(read):
    (run,) = read(
        "# Using devices\n#   Device  0 ->  0 [0x04] Old GPU\n#   Device  1 ->  1 [0x05] Old GPU\n"
        "#  bytes        N  type   op   time  algbw  busbw    res   time  algbw  busbw    res\n"
        " 8000000  4000000  half  max  2.000   4.00   4.00  0e+00  1.600   5.00   5.00  0e+00\n"
    )
    assert (run.ranks, column(run, "median_us"), column(run, "dtype"), run.notes) == (2, [2000, 1600], ["fp16"] * 2, [])


def test_unchecked_is_not_right_whatever_the_footer_says(read):
    (run,) = read(LOG.replace("      0", "    N/A"))
    assert set(column(run, "status")) == {"unchecked"}


@pytest.mark.parametrize(
    "text",
    [
        LOG.replace("12.00      0", "12.00  1.3e+06").replace("0 OK", FAILED),
        ERROR_LOG.replace("12.00      2e-07", "12.00 5e-01").replace("0 OK", FAILED),
        ERROR_LOG.replace("12.00      2e-07", "12.00 5e-01").replace(FOOTER, ""),
        ERROR_LOG.replace("12.00      2e-07", "12.00 3e-07*"),
        ERROR_LOG.replace("12.00      2e-07", "12.00 nan"),
    ],
    ids=["count", "error", "error and no footer", "asterisk", "nan"],
)
def test_wrong_elements_are_wrong_and_have_no_speed(read, text):
    (run,) = read(text)
    assert column(run, "status") == ["ok", "ok", "wrong", "ok", "ok", "ok"]
    assert "median_us" not in run.cases[2]
    assert "line 13" in run.cases[2]["reason"]


def test_a_failed_footer_is_never_lost(read):
    assert set(column(read(ERROR_LOG.replace("0 OK", FAILED))[0], "status")) == {"wrong"}
    assert "counts 3 failures" in read(LOG.replace("0 OK", FAILED))[0].notes[0]


def test_a_row_torn_by_a_debug_message_is_joined(read):
    (run,) = read(LOG.replace("-1    16.38", "-1gpu-a1:71:90 [2] NCCL INFO AllReduce: count 32768\nother text\n 16.38"))
    assert column(run, "median_us") == TIMES
    assert re.match("line 13: .*131072.*torn.*line 15", run.notes[0])


@pytest.mark.parametrize("tear", ["8.00 12.\n", "8.00[gpu-a1:71] warning\n", "800.00 12.00 0"])
def test_a_torn_row_is_named_and_the_others_kept(read, tear):
    (run,) = read(LOG.replace("8.00   12.00      0", tear))
    assert column(run, "median_us") == TIMES[:2] + TIMES[4:]
    assert run.notes == ["line 13: the row for 131072 bytes is torn, and was left out"]


def test_a_log_cut_anywhere_gives_only_true_figures(read):
    for end in range(len(BANNER + HEADER) + 80, len(LOG) - len(FOOTER), 3):
        (run,) = read(LOG[:end])
        assert column(run, "median_us") == TIMES[: len(run.cases)]
        assert "cut off" in run.notes[-1]


def other(*changes):
    text = LOG
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        text = re.sub(old, new, text)
    return text


SAME_BANDWIDTHS = (r"(\S+) +\S+(?=      0)", r"\1 \1")
OTHER_COLLECTIVES = {
    "named": "# Collective test starting: reduce_scatter_perf\n" + LOG,
    "echoed": "+ mpirun ./all_gather_perf -b 4K\n" + LOG,
    "all-gather": other("sum", "none"),
    "reduce": other("-1", "0"),
    "reduce-scatter": other(" 1024 ", " 256 "),
    "sendrecv": other(*SAME_BANDWIDTHS, "     0\n", " N/A\n"),
    "osu": OSU.replace("Allreduce", "Non-blocking Allreduce"),
}


@pytest.mark.parametrize("name", OTHER_COLLECTIVES)
def test_only_allreduce_tables_are_taken(read, name):
    runs = read(LOG + OTHER_COLLECTIVES[name] + LOG)
    assert [run.rows for run in runs if run.cases] == [3, 3]
    assert ["not allreduce" in note for run in runs for note in run.notes] == [True]
    with pytest.raises(UsageError, match=r"no allreduce rows.*not allreduce"):
        read(OTHER_COLLECTIVES[name])


def test_the_rank_count_is_asked_for_only_when_it_cannot_be_known(read):
    vague = HEADER + "8 2 float sum -1 10.0 0.00 0.00 0 10.0 0.00 0.00 0\n"
    for text in (vague, OSU):
        with pytest.raises(UsageError, match="give --ranks"):
            read(text)
        assert read(text, 6)[0].ranks == 6
    with pytest.raises(UsageError, match="shows 4 ranks, not --ranks 8"):
        read(LOG, 8)


@pytest.mark.parametrize(
    "text",
    [
        "$ mpirun -np 6 ./osu_allreduce -f\n" + OSU,
        "".join(f"[0] MPI startup(): {rank}  900  node1  {{{rank}}}\n" for rank in range(6)) + OSU,
        OSU + '{"name":"shell.start","context":{"taskmap":{"version":1,"map":[[0,3,2,1]]}}}\n',
    ],
    ids=["command", "Intel MPI", "Flux"],
)
def test_osu_takes_the_rank_count_from_its_launcher(read, text):
    assert read(text)[0].ranks == 6


def test_osu_columns_come_from_the_header(read):
    (run,) = read(OSU.replace("5.00        1000              Pass", "5.00 1000 Fail"), 4)
    problem = {"size_bytes": 1000, "dtype": "int32", "op": "sum", "in_place": False}
    assert run.cases[0] == problem | {"status": "ok", "median_us": 2, "algbw_gbps": 0.5, "busbw_gbps": 0.75}
    assert run.cases[1]["status"] == "wrong"


def test_osu_names_torn_rows_and_cut_off_runs(read):
    top = "# OSU MPI Allreduce Latency Test v5.8\n# Size       Avg Latency(us)\n"
    first, second = read(top + "4   12.50\n8   13.1\n" + top, 2)
    assert (column(first, "median_us"), column(first, "status")) == ([12.5], ["unchecked"])
    assert first.notes == ["line 4: the row for 8 bytes is torn, and was left out"]
    assert second.notes == ["line 5: the run is cut off before its first row"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("\0\1\2 PK", "no nccl-tests or rccl-tests table"),
        (BANNER + "gpu-a1: Test NCCL failure common.cu:1 'unhandled system error'\n", "unhandled system error"),
        (BANNER + HEADER + ROWS[:50], "line 12: the row for 4096 bytes is torn"),
    ],
    ids=["empty", "binary", "failed", "torn"],
)
def test_a_file_with_no_rows_says_why(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_an_oversized_log_is_refused(tmp_path):
    with (tmp_path / "log").open("wb") as file:
        file.truncate(importing.MAX_LOG_BYTES + 1)
    with pytest.raises(UsageError, match="larger than the limit of 64 MiB"):
        read_log(tmp_path / "log")


def test_an_overlong_log_is_refused(read):
    with pytest.raises(UsageError, match="limit of 500,000 lines"):
        read(LOG + "x\n" * importing.MAX_LOG_LINES)


def test_several_runs_get_a_folder_each_and_keep_their_notes(read, tmp_path):
    runs = read(LOG + BANNER + HEADER + ROWS + LOG + BANNER)
    folders = store_runs(runs, tmp_path / "log", tmp_path / "out")
    stored = [read_results(path) for path in find_results(tmp_path / "out")]
    assert [folder.name for folder in folders] == ["run-1", "run-2", "run-3"]
    assert [(len(results.cases), len(results.run["notes"])) for results in stored] == [(6, 0), (6, 1), (6, 1)]
    assert {case["timing"] for results in stored for case in results.cases} == {"imported"}
    with pytest.raises(UsageError, match="already holds results"):
        store_runs(runs[:1], tmp_path / "log", tmp_path / "out")
