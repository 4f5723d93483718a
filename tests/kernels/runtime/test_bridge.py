import re
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl

from tests.kernels.gemm.products import only_on_gpu, problem_of
from tests.launching import mpirun
from tilemark.kernels.errors import CudaError
from tilemark.kernels.gemm.variants import VARIANTS
from tilemark.kernels.runtime.arrays import pointer
from tilemark.kernels.runtime.bridge import capability
from tilemark.kernels.runtime.bridge.parameters import parameters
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


@triton.jit
def copy_scalars(target, wide, unsigned, fraction, flag):
    tl.store(target, wide)
    tl.store(target + 1, unsigned)
    tl.store(target + 2, fraction)
    tl.store(target + 3, flag)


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


@pytest.mark.parametrize(("variant", "name"), [("persistent", "block_1x128_128x128"), ("streaming", "nvfp4")])
def test_packed_arguments_have_the_sizes_that_the_kernel_declares(variant, name):
    device = CompileOnly()
    VARIANTS[variant].prepare(problem_of(name, 16), device)
    device.bind(copy_scalars, (1,), pointer(np.zeros(4)), 2**40, 2**63, 0.5, True)
    for binary in device.binaries:
        declared = re.findall(r"\.param .*?\.[buf](\d+) [^,]*?_param_\d+(?:\[(\d+)\])?", binary.ptx)
        sizes = [struct.calcsize(code) for parameter in parameters(binary).values() for code in parameter.codes]
        assert [*sizes, 8, 8] == [int(bits) // 8 * int(count or 1) for bits, count in declared]


def test_scalars_of_every_width_arrive_whole(device):
    target = device.xp.zeros(4, np.float64)
    device.bind(copy_scalars, (1,), pointer(target), -(2**40) - 3, 2**63 + 2**20, 0.25, True)()
    assert device.to_host(target).tolist() == [-(2**40) - 3, 2**63 + 2**20, 0.25, 1]


@only_on_gpu
def test_a_new_thread_can_launch_and_an_empty_grid_does_nothing(device):
    target = device.xp.zeros(4, np.int32)
    device.bind(add_pair, (0,), pointer(target), (1, 2))()
    assert not device.to_host(target).any()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(device.bind(add_pair, (1,), pointer(target), (1, 2)), 0).result()
    assert device.to_host(target)[0] == 3


@only_on_gpu
def test_a_refused_launch_names_the_kernel(device):
    with pytest.raises(CudaError, match="launching add_pair: invalid"):
        device.bind(add_pair, (1, 2**20), pointer(device.xp.zeros(4, np.int32)), (1, 2))()
