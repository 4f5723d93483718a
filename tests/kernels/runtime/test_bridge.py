import sys

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl

from tests.launching import mpirun
from tilemark.kernels.errors import CudaError
from tilemark.kernels.runtime.arrays import pointer
from tilemark.kernels.runtime.bridge import capability
from tilemark.kernels.runtime.device import CompileOnly


@triton.jit
def convert(source, target, count):
    for first in range(0, count, 1024):
        index = first + tl.arange(0, 1024)
        tl.store(target + index, tl.load(source + index, index < count).to(target.dtype.element_ty), index < count)


@triton.jit(do_not_specialize=["pair"])
def add_pair(target, pair):
    tl.store(target, pair[0] + pair[1] + tl.zeros([4], tl.int32).sum())
    tl.store(target + 1, capability())


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_casts_round_to_nearest_even(device, dtype):
    ties = np.arange(-4096, 4096, dtype=np.float32) / 512
    values = np.concatenate([ties, ties / 1000, np.random.default_rng(0).normal(size=999).astype(np.float32) * 50])
    source, target = device.xp.asarray(values), device.xp.zeros(values.size * np.dtype(dtype).itemsize, np.uint8)
    device.bind(convert, (1,), pointer(source), pointer(target, dtype), values.size)()
    np.testing.assert_array_equal(device.to_host(target), values.astype(dtype).view(np.uint8))


def test_arguments_can_be_swapped(device):
    first, second = device.xp.zeros(4, np.int32), device.xp.zeros(4, np.int32)
    launch = device.bind(add_pair, (1,), pointer(first), (1, 16), num_warps=1)
    launch.with_arguments(target=pointer(second), pair=(5, 6))()
    launch()
    assert device.to_host(first).tolist() == [17, device.capability, 0, 0]
    assert device.to_host(second).tolist() == [11, device.capability, 0, 0]


def test_integers_in_a_tuple_do_not_recompile():
    target = CompileOnly()
    launches = [target.bind(add_pair, (1,), pointer(np.zeros(4, np.int32)), (n, n)) for n in (0, 1, 7, 16)]
    assert len(set(target.binaries)) == 1
    with pytest.raises(CudaError, match="cannot be launched"):
        launches[0]()


def test_an_installed_torch_is_not_imported(tmp_path):
    (tmp_path / "torch.py").write_text("print('imported')\nclass Tensor: pass")
    program = "import numpy, tilemark.kernels as k; print(k.Team(backend='cpu').allreduce(numpy.ones(1, 'f')))"
    assert mpirun(1, sys.executable, "-c", program, cwd=tmp_path).stdout == "[1.]\n"


def test_cache_keys_do_not_depend_on_what_was_hashed_first():
    program = "from tilemark.kernels.allreduce.algorithms import ring, reduce; {}; print(ring.start.cache_key)"
    keys = [mpirun(1, sys.executable, "-c", program.format(first)).stdout for first in ("pass", "hash(reduce.start)")]
    assert keys[0] == keys[1] != ""
