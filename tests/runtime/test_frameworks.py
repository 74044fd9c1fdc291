import gc
import sys
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cuda.bindings.driver import CUstream
from runtime.fake_tensors import on_fake_gpu
from runtime.test_arrays import Exporter
from runtime.test_dlpack import copy

from warploom import runtime
from warploom.runtime import frameworks
from warploom.runtime.frameworks import Buffer


@pytest.mark.parametrize("like", [np.zeros(1), torch.zeros(1)])
def test_a_known_library_allocates_its_own_arrays(like):
    made = runtime.allocate(like, (3, 5), "bfloat16")
    assert type(made) is type(like)
    assert runtime.describe(made)[1:5] == ((3, 5), (5, 1), "bfloat16", None)


def test_the_array_api_allocates_if_it_has_the_type():
    class Standard(Exporter):
        device = "cpu"

        def __array_namespace__(self):
            return np

    owner = runtime.describe(Standard(np.zeros(1))).owner
    assert isinstance(runtime.allocate(owner, (2,), "float32"), np.ndarray)
    assert isinstance(runtime.allocate(owner, (2,), "bfloat16"), Buffer)


@pytest.mark.parametrize("shape", [(3, 4), (0, 4), ()])
def test_a_host_buffer_lives_as_long_as_what_took_it(shape):
    made = runtime.allocate(Exporter(np.zeros(1)), shape, "bfloat16")
    alive, taken = weakref.ref(made), torch.from_dlpack(made)
    assert (taken.shape, taken.dtype) == (shape, torch.bfloat16)
    assert taken.numel() == 0 or taken.data_ptr() == runtime.describe(made).address
    assert not hasattr(made, "__cuda_array_interface__")
    del made
    gc.collect()
    assert alive() is not None
    del taken
    assert alive() is None


def test_a_gpu_buffer_is_freed_after_the_streams_that_took_it(gpu):
    made = runtime.allocate(gpu.array(np.zeros(1), device=1), (2, 3), "float16", stream=7)
    address = made.address
    assert made.__cuda_array_interface__["stream"] == 7
    view = runtime.describe(made.__dlpack__(stream=9))
    assert view[:5] == (address, (2, 3), (3, 1), "float16", 1)
    assert gpu.waits == [(9, 7)]
    del made
    assert not gpu.frees
    del view
    assert (gpu.waits[1:], gpu.frees) == ([(7, 9)], [(address, 7)])


def test_the_cuda_array_interface_is_an_argument(gpu):
    gpu.parameter_sizes = (8, 8)
    source, destination = (gpu.array(np.zeros((4, 6), np.float32).T, device=1) for _ in range(2))
    assert runtime.describe(source)[:5] == (source.address, (6, 4), (1, 6), "float32", 1)
    copy(source, destination)
    (launch,) = gpu.launches
    assert launch.device == 1
    passed = {int.from_bytes(each, "little") for each in launch.arguments}
    assert passed == {source.address, destination.address}


def test_the_stream_of_the_cuda_array_interface_is_waited_for(gpu):
    source, destination = (gpu.array(np.zeros(4, np.float32)) for _ in range(2))
    source.__cuda_array_interface__["stream"] = 5
    gpu.capturing.add(8)
    for stream in (6, 5, 7, 8):
        copy(source, destination, CUstream(stream))
    assert gpu.waits == [(6, 5), (7, 5)]


def test_a_masked_array_is_refused(gpu):
    array = gpu.array(np.zeros(4))
    array.__cuda_array_interface__["mask"] = array
    with pytest.raises(ValueError, match="mask"):
        runtime.describe(array)


@pytest.fixture
def cupy(gpu, monkeypatch):
    """As much of CuPy as is used."""

    class ndarray:
        device = nullcontext()

        def __init__(self, shape, dtype):
            host = np.zeros(shape, dtype)
            self.shape, self.strides, self.dtype = host.shape, host.strides, host.dtype
            self.data = SimpleNamespace(ptr=gpu.allocate(host), device_id=0)

    current = SimpleNamespace(ptr=0)
    cuda = SimpleNamespace(get_current_stream=lambda device: current)
    module = SimpleNamespace(ndarray=ndarray, empty=ndarray, cuda=cuda, current=current)
    monkeypatch.setitem(sys.modules, "cupy", module)
    return module


def test_cupy_chooses_the_stream_only_where_torch_has_no_say(cupy, torch_streams):
    array = runtime.allocate(cupy.empty(1, "f4"), (2, 8), "float16")
    assert runtime.describe(array)[1:5] == ((2, 8), (8, 1), "float16", 0)
    torch_streams[0] = 3
    assert frameworks.stream_for([array], 0) == 3
    cupy.current.ptr = 4
    assert frameworks.stream_for([array], 0) == 4
    assert frameworks.stream_for([array, torch.zeros(1)], 0) == 3


def test_a_write_raises_the_version_of_any_tensor_that_has_one():
    base = torch.zeros(4)
    runtime.mark_written(base[1:])
    assert base._version == 1
    with torch.inference_mode():
        inference = torch.zeros(4)
    for other in (inference, np.zeros(1), None):
        runtime.mark_written(other)


def test_a_workspace_is_a_block_of_torchs_in_the_current_stream(torch_streams, torch_blocks):
    like, torch_streams[0] = on_fake_gpu(torch.zeros(1)), 0x70
    allocate = runtime.framework_of(like).workspace_allocator(like)
    block, address = allocate(like, (4096,), None)
    assert torch_blocks == {address: (4096, 0x70)}
    del block
    assert not torch_blocks


def test_a_workspace_on_another_device_is_a_tensor(torch_streams, torch_blocks, monkeypatch):
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 1)
    like = on_fake_gpu(torch.zeros(1))
    tensor, address = runtime.framework_of(like).workspace_allocator(like)(like, (4096,), None)
    assert tensor.data_ptr() == address and tensor.nbytes == 4096 and not torch_blocks
