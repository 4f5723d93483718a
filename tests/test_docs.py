import re
import sys

import pytest

from scripts import figures
from tests.launching import ROOT, mpirun


@pytest.mark.parametrize("page", ["library.md", "gemm-allreduce.md"])
def test_the_library_pages_examples_run(backend, page, tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    program = "\n".join(examples).replace("Team()", f"Team(backend={backend!r})")
    (tmp_path / "examples.py").write_text(program + "print('finished')")
    done = mpirun(3, sys.executable, "-m", "mpi4py", tmp_path / "examples.py")
    assert (done.returncode, done.stdout.count("finished")) == (0, 3), done.stderr


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


def test_the_performance_pages_tables_are_those_of_the_stored_runs():
    paragraphs = (ROOT / "docs/performance.md").read_text().split("\n\n")
    assert [text for text in paragraphs if text.startswith("|")] == figures.tables()
