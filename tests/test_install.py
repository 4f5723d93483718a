"""tilemark as users install it: outside the checkout, from a wheel or from a git URL."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.launching import ROOT, mpirun
from tilemark.suite.records import read_results


def pip(*arguments):
    options = ("--quiet", "--no-deps", "--no-build-isolation", "--no-index")
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), *options], check=True)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The sources as they are now, committed to a repository of their own."""
    copy = tmp_path_factory.mktemp("repository")
    for folder in ("kernels", "suite"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, copy)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "sources"]):
        subprocess.run(["git", *identity, *command], cwd=copy, check=True)
    return copy


def test_the_wheel_holds_every_source_file(repository, tmp_path):
    pip("wheel", repository, "--wheel-dir", tmp_path)
    packed = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    sources = subprocess.check_output(["git", "ls-files", "kernels", "suite"], cwd=repository, text=True).split()
    assert {f"tilemark/{path}" for path in sources} <= packed


def test_an_install_from_a_git_url_runs_the_main_job(repository, tmp_path):
    """pip builds the wheel and installs that. The new environment borrows this one's packages, but not its tilemark."""
    environment = tmp_path / "environment"
    venv.create(environment)
    packages = next(environment.glob("lib/*/site-packages"))
    pip("install", f"git+file://{repository}", "--target", packages)
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    for library in Path(sys.prefix).glob("lib/*mpi*"):
        (environment / "lib" / library.name).symlink_to(library)
    command = (environment / "bin/python", packages / "bin/tilemark")
    done = mpirun(2, *command, "run", "quick", "--backend", "cpu", "--out", "out", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    right = {case["benchmark"] for case in read_results(tmp_path / "out").cases if case["status"] == "ok"}
    assert right >= {"allreduce", "gemm"}
    assert {plot.suffix for plot in (tmp_path / "out").rglob("*.*")} >= {".png", ".svg", ".html"}


def stand_in(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def python_of(version, otherwise):
    return f'if [ "$1" = --version ]; then echo Python {version}; else {otherwise}; fi'


def set_up(folder, tools):
    """Run the set-up script in a bare clone, with `tools` as the whole PATH."""
    for name in ("pyproject.toml", ".python-version"):
        shutil.copy(ROOT / name, folder)
    command = [shutil.which("bash"), "-eu", ROOT / "scripts/environment.sh"]
    return subprocess.run(command, cwd=folder, env={"PATH": str(tools)}, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("cuda", "has_mpi", "target"),
    [("", True, "."), ("", False, ".[mpich]"), ("12", True, ".[cu12]"), ("13", False, ".[cu13,mpich]")],
)
def test_the_set_up_script_installs_what_the_machine_lacks_once(cuda, has_mpi, target, tmp_path):
    tools = tmp_path / ".venv/bin"
    stand_in(tools / "pip", 'echo "$4" >> asked')
    stand_in(tools / "python", python_of("3.14.0", f"echo {cuda}"))
    if has_mpi:
        stand_in(tools / "mpirun", "")
    for name in ("cksum", "grep"):
        (tools / name).symlink_to(shutil.which(name))
    assert [set_up(tmp_path, tools).returncode for _ in range(2)] == [0, 0]
    assert (tmp_path / "asked").read_text().split() == [target]


@pytest.mark.parametrize(
    ("pythons", "chosen"),
    [
        ({"python3": "3.15.1", "python3.14": "3.14.8"}, "python3.14"),
        ({"python3": "3.14.0"}, "python3"),
        ({"python3": "3.15.1"}, None),
        ({"python3": "3.13.0"}, None),
    ],
)
def test_the_set_up_script_takes_only_a_python_that_the_libraries_are_built_for(pythons, chosen, tmp_path):
    for name, version in pythons.items():
        stand_in(tmp_path / "tools" / name, python_of(version, f"echo made by {name}"))
    done = set_up(tmp_path, tmp_path / "tools")
    assert done.stdout == (f"made by {chosen}\n" if chosen else "")
    assert ("needs Python 3.14" in done.stderr) == (chosen is None)


def test_the_set_up_script_refuses_an_environment_of_another_python(tmp_path):
    tools = tmp_path / ".venv/bin"
    stand_in(tools / "pip", "echo installing")
    stand_in(tools / "python", python_of("3.11.7", "true"))
    done = set_up(tmp_path, tools)
    assert (done.returncode, done.stdout) == (2, "")
    assert "delete it" in done.stderr
