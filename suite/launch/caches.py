"""Give kernel and font caches a place on the node when asked to, or when the home folder is read-only."""

import os
import stat
import tempfile
from pathlib import Path

from tilemark.suite.errors import UsageError
from tilemark.suite.records import writing_to

# Each library's variable, and where it writes in the home folder when that is not set.
_CACHES = {
    "TRITON_CACHE_DIR": ".triton/cache",
    "CUPY_CACHE_DIR": ".cupy/kernel_cache",
    "CUDA_CACHE_PATH": ".nv/ComputeCache",
    "MPLCONFIGDIR": ".cache/matplotlib",
}
_ROOT = "TILEMARK_CACHE_ROOT"


def require_writable(folder: Path) -> None:
    """Refuse a folder that cannot be written or made, and leave nothing behind. Permission bits do not tell all."""
    with writing_to(folder):
        nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
        tempfile.TemporaryFile(dir=nearest).close()


def _is_writable(folder: Path) -> bool:
    try:
        require_writable(folder)
    except UsageError:
        return False
    return True


def _private_folder() -> Path:
    folder = Path(os.environ.get(_ROOT) or tempfile.gettempdir(), f"tilemark-cache-{os.getuid()}")
    with writing_to(folder):
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
    # Code is loaded from a kernel cache.
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o022:
        raise UsageError(
            f"{folder} is not yours alone, so kernels cannot be cached there; set {_ROOT} to another folder"
        )
    return folder


def place_caches() -> None:
    """The libraries write each entry under a name of its own and then rename it, so ranks can share a cold cache."""
    for variable, usual in _CACHES.items():
        if chosen := os.environ.get(variable):
            if not _is_writable(Path(chosen)):
                raise UsageError(f"cannot write to {chosen}; unset {variable} or give it another folder")
        elif os.environ.get(_ROOT) or not _is_writable(Path.home() / usual):
            os.environ[variable] = str(_private_folder() / variable.lower())
