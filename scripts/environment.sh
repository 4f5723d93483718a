# Sourced from the repository's root. Creates .venv if need be, installs tilemark into it, and activates it.
#   PYTHON            the interpreter for a new environment (default: from PATH, the version in .python-version)
#   TILEMARK_EXTRAS   more extras, separated by commas, such as torch

fail() { echo "tilemark: $*" >&2; exit 2; }

read -r version < .python-version
has_version() { [[ $("$1" --version 2>/dev/null) == "Python $version."* ]]; }

if [ ! -x .venv/bin/pip ]; then
    for python in ${PYTHON:-python$version python3} ""; do
        [ -n "$python" ] || fail "needs Python $version, the latest that its GPU libraries are built for; set PYTHON to one"
        has_version "$python" && break
    done
    "$python" -m venv .venv
fi
has_version .venv/bin/python || fail ".venv was not made with Python $version; delete it and try again"

# Empty without an NVIDIA driver.
cuda_major=$(.venv/bin/python -c '
import ctypes
version = ctypes.c_int()
ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
print(version.value // 1000)' 2>/dev/null || true)

extras=${TILEMARK_EXTRAS:-}
case $cuda_major in
    "") ;;
    12) extras+=,cu12 ;;
    1[3-9]) extras+=,cu13 ;;
    *) fail "the NVIDIA driver supports CUDA $cuda_major, and tilemark needs 12 or later" ;;
esac
# The wheel would hide the machine's own MPI.
command -v mpirun >/dev/null || extras+=,mpich

target=.${extras:+[${extras#,}]}
wanted="$target $(cksum < pyproject.toml)"
if ! grep -qxF -- "$wanted" .venv/installed 2>/dev/null; then
    echo "Installing tilemark${target#.} into .venv"
    .venv/bin/pip install --quiet --editable "$target"
    echo "$wanted" >> .venv/installed
fi
export VIRTUAL_ENV=$PWD/.venv PATH=$PWD/.venv/bin:$PATH
