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


@pytest.mark.parametrize(
    ("cuda", "has_mpi", "target"),
    [("", True, "."), ("", False, ".[mpich]"), ("12", True, ".[cu12]"), ("13", False, ".[cu13,mpich]")],
)
def test_the_set_up_script_installs_what_the_machine_lacks_once(cuda, has_mpi, target, tmp_path):
    tools = tmp_path / ".venv/bin"
    tools.mkdir(parents=True)
    stand_ins = {"pip": 'echo "$4" >> asked', "python": f"echo {cuda}"} | ({"mpirun": ""} if has_mpi else {})
    for name, body in stand_ins.items():
        (tools / name).write_text(f"#!/bin/sh\n{body}\n")
        (tools / name).chmod(0o755)
    for name in ("cksum", "grep"):
        (tools / name).symlink_to(shutil.which(name))
    (tmp_path / "pyproject.toml").touch()
    for _ in range(2):
        command = [shutil.which("bash"), "-eu", ROOT / "scripts/environment.sh"]
        subprocess.run(command, cwd=tmp_path, env={"PATH": str(tools)}, check=True)
    assert (tmp_path / "asked").read_text().split() == [target]
