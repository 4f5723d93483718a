"""List the GPUs that CUDA would show this process, without starting CUDA in it.

Whether ranks need MPS must be known before CUDA starts, so this file also runs as a script that asks the driver.
"""

import ctypes
import subprocess
import sys
import uuid

_NO_DEVICE = 100


def ask_driver() -> tuple[str, ...]:
    """Start CUDA here and return its devices' UUIDs in order. Raises OSError when the driver cannot be used."""
    cuda = ctypes.CDLL("libcuda.so.1")
    status = cuda.cuInit(0)
    if status == _NO_DEVICE:
        return ()
    if status:
        text = ctypes.c_char_p()
        cuda.cuGetErrorString(status, ctypes.byref(text))
        raise OSError(f"the CUDA driver does not start: {(text.value or b'unknown').decode()} (error {status})")
    count, identity = ctypes.c_int(), ctypes.create_string_buffer(16)
    cuda.cuDeviceGetCount(ctypes.byref(count))
    found = []
    for index in range(count.value):
        cuda.cuDeviceGetUuid_v2(identity, index)
        found.append(f"GPU-{uuid.UUID(bytes=identity.raw)}")
    return tuple(found)


def visible_gpus() -> tuple[str, ...]:
    """Return what `ask_driver` gives in a child process."""
    child = subprocess.run([sys.executable, "-I", "-S", __file__], capture_output=True, text=True, check=False)
    if child.returncode:
        raise OSError(child.stderr.strip())
    return tuple(child.stdout.split())


if __name__ == "__main__":
    try:
        print(*ask_driver())
    except OSError as error:
        sys.exit(str(error))
