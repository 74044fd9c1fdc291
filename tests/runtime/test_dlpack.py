import ctypes
import gc
import weakref

import numpy as np
import pytest
import torch
from cuda.bindings.driver import CUstream

import warploom
from warploom import cute
from warploom.cute.runtime import from_dlpack
from warploom.runtime import describe, dlpack


@cute.kernel
def copy_kernel(source, destination):
    destination[0] = source[0]


@cute.jit
def copy(source, destination, stream=None):
    copy_kernel(source, destination).launch(grid=1, block=1, stream=stream)


class Producer:
    """Exports a NumPy array with some fields changed, and notes the streams that it is told."""

    def __init__(self, array, flags=0, **fields):
        self.array, self.flags, self.fields, self.streams = array, flags, fields, []

    def __dlpack_device__(self):
        return self.fields.get("device_type", 1), 0

    def __dlpack__(self, *, stream=None, max_version=None, copy=None):
        if copy is False and self.flags & 2:
            raise BufferError("it can only be copied")
        self.streams.append(stream)
        capsule = self.array.__dlpack__(max_version=max_version)
        managed = dlpack._contents(capsule)
        managed.flags = self.flags
        for name, value in self.fields.items():
            setattr(managed.tensor, name, value)
        return capsule


def on_gpu(gpu, flags=0):
    array = np.zeros(4, np.float32)
    return Producer(array, flags, device_type=2, data=gpu.allocate(array))


@pytest.mark.parametrize("options", [{}, {"max_version": (1, 0)}])
def test_a_capsule_is_consumed(options):
    array = np.ones(4, np.float32)
    alive, capsule = weakref.ref(array), array.__dlpack__(**options)
    tensor = from_dlpack(capsule)
    with pytest.raises(RuntimeError, match="once"):
        torch.from_dlpack(capsule)
    del array, capsule
    gc.collect()
    assert alive() is not None
    del tensor
    gc.collect()
    assert alive() is None


def test_a_call_only_borrows_a_capsule(simulator):
    source, destination = np.ones(1, np.float32), np.zeros(1, np.float32)
    capsule = destination.__dlpack__()
    for value in (2, 3):
        source[0] = value
        copy(source, capsule)
    assert torch.from_dlpack(capsule).tolist() == [3]
    with pytest.raises(ValueError, match="consumed"):
        copy(source, capsule)


def test_an_exported_copy_is_read_but_never_written(simulator):
    copied, plain = Producer(np.ones(1, np.float32), flags=2), np.zeros(1, np.float32)
    copy(copied, plain)
    assert plain[0] == 1
    with pytest.raises(warploom.MemoryAccessError, match="read-only"):
        copy(plain, copied)


@pytest.mark.parametrize("flags", [1, 2])
@pytest.mark.parametrize("wrap", [lambda x: x, from_dlpack])
def test_a_store_to_a_read_only_gpu_tensor_is_refused(gpu, flags, wrap):
    fixed, free = wrap(on_gpu(gpu, flags)), wrap(on_gpu(gpu))
    copy(fixed, free)
    with pytest.raises(ValueError, match="writes to `destination`, which is read-only"):
        copy(free, fixed)
    assert len(gpu.launches) == 1


@pytest.mark.parametrize("wrap", [lambda x: x, from_dlpack])
def test_a_producer_is_told_the_stream_of_the_launch(gpu, wrap):
    source, destination = on_gpu(gpu), on_gpu(gpu)
    arguments = wrap(source), wrap(destination)
    for stream in (0x7770, 0x8880, 0):
        copy(*arguments, CUstream(stream))
        assert gpu.launches[-1].stream == stream
        assert source.streams[-1] == destination.streams[-1] == (stream or 1)


def test_an_array_that_has_moved_is_followed(gpu):
    gpu.parameter_sizes = (8, 8)
    source, destination = on_gpu(gpu), on_gpu(gpu)
    copy(source, destination)
    moved = source.fields["data"] = gpu.allocate(source.array)
    copy(source, destination)
    assert bytes(ctypes.c_uint64(moved)) in gpu.launches[1].arguments


@pytest.mark.parametrize(
    ("code", "dtype", "columns"),
    [
        (17, warploom.Float4E2M1FN, 8),
        (17, warploom.Float4E2M1FN, 7),
        (15, warploom.Float6E2M3FN, 8),
        (16, warploom.Float6E3M2FN, 8),
    ],
)
def test_narrow_floats_of_one_lane_are_packed(code, dtype, columns):
    fields = {"code": code, "bits": dtype.width}
    array = np.zeros((4, columns), np.uint8)
    tensor = from_dlpack(Producer(array, **fields))
    assert (tensor.element_type, tensor.shape, tensor.stride) == (dtype, (4, columns), (columns, 1))
    start, end = tensor.view.span
    assert end - start == 4 * columns * dtype.width // 8
    assert describe(Producer(array, flags=4, **fields)).dtype == dtype.ir_type.dtype.name
