import base64
import shlex
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from tests.suite.stored_runs import allreduce, gemms, store, sweep, timed, untimed
from tilemark.suite.errors import UsageError
from tilemark.suite.report import write_report
from tilemark.suite.report.study import read_runs, sort_into_groups
from tilemark.suite.report.winners import is_ranked, stretches


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def page_of(*folders, plots=0):
    return Page(write_report(folders, folders[0] / "out", plots)[0])


def groups_of(*folders):
    return sort_into_groups(read_runs(folders))


def test_the_page_stands_alone_and_puts_failures_first(tmp_path):
    cases = sweep()
    cases[0] = untimed(cases[0], "wrong", "rank 1, element 7")
    cases[1] = untimed(cases[1], "skipped", "needs multicast")
    page_path, _, png, svg = write_report([store(tmp_path, cases)], tmp_path, max_plots=1)
    page = Page(page_path)
    places = [page.text.index(text) for text in ("rank 1, element 7", "needs multicast", "Fastest, with ties", "580.1")]
    assert places == sorted(places)
    assert "2 more plots were not drawn" in page.text
    links = [value for _, attributes in page.tags for name, value in attributes.items() if name in ("src", "href")]
    (image,) = (link for link in links if not link.startswith("#"))
    assert base64.b64decode(image.removeprefix("data:image/svg+xml;base64,")) == svg.read_bytes()
    assert png.read_bytes().startswith(b"\x89PNG")


def test_users_text_stays_text(tmp_path):
    text = "<script>alert(1)</script>$\\frac$ & ../x -->"
    devices = [{"rank": 0, "host": text, "name": text + "\udc80"}]
    cases = [timed(text, "_" + text, 2.0, place=text), timed(text, "b", 3.0, place=text)]
    cases.append(untimed(timed(text, text, 1.0), "error", text))
    page_path, _, svg = write_report([store(tmp_path, cases, devices=devices, environment={text: text})], tmp_path)
    page = Page(page_path)
    assert "script" not in [tag for tag, _ in page.tags]
    assert page.texts.count(text) >= 5
    assert svg.parent == tmp_path / "plots"
    assert ElementTree.parse(svg).getroot().tag.endswith("svg")


def test_the_command_repeats_the_stored_plan(tmp_path):
    folder = store(tmp_path / "a b; c", sweep())
    assert "mpirun -n 2 tilemark run quick" in page_of(folder).texts
    (folder / "plan.toml").touch()
    command = next(text for text in page_of(folder).texts if text.startswith("mpirun"))
    assert shlex.split(command) == ["mpirun", "-n", "2", "tilemark", "run", str(folder / "plan.toml")]


def test_winners_join_into_ranges_and_keep_their_ties(tmp_path):
    times = {
        "ring": (2, 2, 9, 9),
        "auto": (2.03, 2.03, 5, 5),
        "low_latency": (2.02, 3, 5.05, 5.05),
        "nccl": (4, 8, 6, 2.5),
    }
    cases = [allreduce(name, 8 << step, time) for name, row in times.items() for step, time in enumerate(row)]
    (group,) = groups_of(store(tmp_path, cases[::-1]))
    found = [
        ([size for ((_, size),) in stretch.positions], stretch.winners, stretch.speedups)
        for stretch in stretches(group)
    ]
    assert found == [
        ([8, 16], ("ring", "auto"), (2, 4)),
        ([32], ("auto", "low_latency"), (1.2,)),
        ([64], ("nccl",), (0.5,)),
    ]


@pytest.mark.parametrize(("spread", "winners"), [(0.01, ("ring",)), (0.2, ("ring", "auto"))])
def test_noise_makes_a_tie(tmp_path, spread, winners):
    (group,) = groups_of(
        store(tmp_path, [allreduce("ring", 8, 10, spread=spread), allreduce("auto", 8, 11, spread=spread)])
    )
    assert stretches(group)[0].winners == winners


def test_a_variant_that_is_wrong_on_one_gpu_cannot_win(tmp_path):
    shape = {"recipes": {"rowwise": 0.03}, "shapes": [(8, 8, 8)]}
    first, second = gemms(**shape), gemms(**shape, rank=1)
    first[0]["median_us"] = 0.001
    second[0] = untimed(second[0], "wrong", "off")
    (stretch,) = stretches(*groups_of(store(tmp_path, first + second)))
    assert first[0]["variant"] not in stretch.winners


def test_timing_kinds_are_never_ranked_together_and_emulated_not_at_all(tmp_path):
    folder = store(tmp_path, sweep(["ring", "auto"], timing="emulated") + sweep(["mpi"], timing="cpu"))
    assert [(group.timing, is_ranked(group)) for group in groups_of(folder)] == [("emulated", False), ("cpu", False)]
    text = page_of(folder).text
    assert "Nothing to rank" in text
    assert text.count("measure nothing") == 2


def test_like_launches_in_one_argument_pool_and_others_overlay(tmp_path):
    for name, scale, driver in (("a", 1, "1"), ("b", 3, "1"), ("c", 2, "1"), ("d", 1, "2")):
        store(tmp_path / name, [allreduce("ring", 8, scale)], versions={"driver": driver})
    assert [(case.run, case.median_us) for case in groups_of(tmp_path)[0].cases] == [("a", 2), ("d", 1)]
    assert [run.label for run in read_runs([tmp_path / name for name in "aba"])] == ["a", "b"]


def test_a_run_that_was_cut_short_says_so(tmp_path):
    path = store(tmp_path, sweep()[:1]) / "results.jsonl"
    path.write_text(path.read_text()[:-9])
    text = page_of(tmp_path, plots=9).text
    assert "cut short" in text
    assert "hold no cases" in text


def test_an_unwritable_place_is_bad_usage(tmp_path):
    with pytest.raises(UsageError, match="cannot write to"):
        write_report([store(tmp_path, sweep())], tmp_path / "results.jsonl")
