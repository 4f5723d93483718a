"""A bad launch gives status 2 and one message with its cause and fix, and leaves no results."""

import sys

import pytest

from tests.cluster import OPEN_MPI, SWEEP, Launcher, complaints, launcher_of, mpich_launcher, open_mpi_launcher, planted
from tests.launching import TILEMARK
from tilemark.suite.errors import UsageError
from tilemark.suite.launch import caches
from tilemark.suite.launch.launcher import HYDRA, SRUN, find_launcher, slurm_plugin, would_abort

SLURM_STEP = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "1", "SLURM_LOCALID": "1"}


def assert_refused(done, out, *words):
    (message,) = complaints(done.stderr)
    assert done.returncode == 2
    assert [word for word in words if word not in message] == []
    assert "Traceback" not in done.stderr
    assert not out.exists()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_open_mpi_launcher_with_the_mpich_library(out):
    mpich_launcher()
    done = Launcher(open_mpi_launcher(), OPEN_MPI | {"MPI4PY_LIBMPI": f"{sys.prefix}/lib/libmpi.so.12"}).run(
        "-n", 2, *TILEMARK, "run", "--out", out
    )
    assert_refused(done, out, "library is MPICH", "Open MPI's mpirun", "MPI4PY_LIBMPI")


def test_mpich_launcher_with_the_open_mpi_library(out):
    open_mpi_launcher()
    done = Launcher(mpich_launcher(), OPEN_MPI).run("-n", 2, *TILEMARK, "run", "--out", out)
    assert_refused(done, out, "started 2 tasks", "its own rank 0", "Use Open MPI's own mpirun")


def test_no_mpi_library(out):
    done = launcher_of().run("-n", 2, *TILEMARK, "run", "--out", out, env={"MPI4PY_LIBMPI": str(out / "libmpi.so")})
    assert_refused(done, out, "no MPI library", "mpich extra")


def test_an_unknown_flag_is_named_once(out):
    done = launcher_of().run("-n", 3, *TILEMARK, "allreduce", "--itres", 5, "--out", out)
    assert_refused(done, out, "tilemark: No such option", "--itres")


def test_a_bad_argument_on_one_rank(out):
    rank = ("-n", 1, *TILEMARK, "allreduce", "--out", out)
    assert_refused(launcher_of("open_mpi").run(*rank, ":", *rank, "-b", "1Gbit"), out, "rank 1", "1Gbit")


def test_different_arguments(out):
    rank = ("-n", 1, *TILEMARK, "allreduce", "--out", out, "-e")
    done = launcher_of().run(*rank, "4K", ":", *rank, "8K")
    assert_refused(done, out, "differ in their arguments", "-e 4K", "rank 1", "-e 8K", "same command")


def test_different_copies_of_a_plan(tmp_path, out):
    ranks = []
    for size in ("1K", "2K"):
        (tmp_path / size).mkdir()
        (tmp_path / size / "plan.toml").write_text(f'[[allreduce]]\nsizes = ["{size}"]')
        ranks += [":", "-n", 1, "-wdir", tmp_path / size, *TILEMARK, "run", "plan.toml", "--out", out]
    assert_refused(launcher_of().run(*ranks[1:]), out, "differ in their plan", '["1K"]', '["2K"]')


@pytest.mark.parametrize(
    ("fault", "rank", "env", "words"),
    [
        ("has_another_version", 1, {}, ("differ in their tilemark version", "rank 1", "0.0.1")),
        ("sees_only_its_own_gpu", "all", {}, ("rank 0", "cannot see GPU-of-task-1", "--gpus-per-node")),
        ("has_a_gpu", "all", {"CC": "no-such-compiler"}, ("no C compiler", "set CC")),
    ],
)
def test_an_unfit_rank(fault, rank, env, words, out):
    assert_refused(launcher_of().run("-n", 2, *planted(fault, rank), *SWEEP, "--out", out, env=env), out, *words)


def test_an_unwritable_folder_is_refused_before_the_gpus_start(tmp_path):
    (tmp_path / "file").touch()
    out = tmp_path / "file" / "out"
    done = launcher_of().run("-n", 2, *planted("sees_only_its_own_gpu", "all"), *SWEEP, "--out", out)
    assert_refused(done, out, f"cannot write to {out}")


def test_a_cold_cache_and_a_read_only_home(tmp_path, out, monkeypatch):
    for variable in ("TRITON_CACHE_DIR", "TRITON_HOME", "MPLCONFIGDIR"):
        monkeypatch.delenv(variable, raising=False)
    # Not even root can write in /proc.
    env = {"HOME": "/proc/self", "TMPDIR": str(tmp_path)}
    done = launcher_of().run(
        "-n", 4, *planted("compiles_first", "all"), *SWEEP[:5], "--variants", "mpi", "--out", out, env=env
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert len(list(tmp_path.glob("tilemark-cache-*/triton_cache_dir/*/*.cubin"))) == 1
    assert list(out.glob("plots/*.png"))


def test_a_cache_folder_that_others_can_write_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", {"TILEMARK_CACHE_ROOT": str(tmp_path)})
    caches.place_caches()
    (folder,) = tmp_path.iterdir()
    folder.chmod(0o777)
    monkeypatch.setattr("os.environ", {"TILEMARK_CACHE_ROOT": str(tmp_path)})
    with pytest.raises(UsageError, match="not yours alone"):
        caches.place_caches()


@pytest.mark.parametrize(
    ("environment", "name", "tasks"),
    [
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}, "the launcher", 1),
        (SLURM_STEP | {"PMI_SIZE": "4", "PMI_RANK": "1"}, SRUN, 4),
        (SLURM_STEP | {"PMI_SIZE": "2", "PMI_RANK": "1", "MPI_LOCALRANKID": "1"}, HYDRA, 2),
    ],
)
def test_the_innermost_launcher_gives_the_task_count(environment, name, tasks):
    launcher = find_launcher(environment)
    assert (launcher.name, launcher.tasks) == (name, tasks)


@pytest.mark.parametrize(
    ("vendor", "version", "offered", "aborts", "plugin"),
    [
        ("MPICH", "MPICH configure: --with-pm=hydra", {"PMIX_RANK": "1"}, True, "pmi2"),
        ("MPICH", "MPICH configure: --with-pmix=/usr", {"PMIX_RANK": "1"}, False, "pmix"),
        ("MPICH", "MPI VERSION : CRAY MPICH version 8.1", {}, False, "cray_shasta"),
        ("Open MPI", "Open MPI v4.1.4", {"PMI_RANK": "1"}, True, "pmix"),
        ("Open MPI", "Open MPI v4.1.4", {"PMI_RANK": "1", "OMPI_MCA_pmix": "s2"}, False, "pmix"),
    ],
)
def test_which_libraries_can_start_under_srun(vendor, version, offered, aborts, plugin):
    assert would_abort(find_launcher(SLURM_STEP), vendor, version, SLURM_STEP | offered) == aborts
    assert slurm_plugin(vendor, version) == plugin
