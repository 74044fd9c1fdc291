import gc

import numpy as np
import pytest
import torch
from runtime.programs import SIMULATOR, on_gpu, scale

from warploom.errors import MemoryAccessError
from warploom.runtime import describe, expose, simulate
from warploom.runtime.exposure import exposed_views


def double(views, source, destination, count):
    with simulate():
        scale().run(SIMULATOR, views, [source, destination, 2.0, count])


def test_cuda_tensors_are_copied_out_and_back(gpu):
    x, y = np.arange(8, dtype=np.float32), np.zeros(8, np.float32)
    source, destination = on_gpu(gpu, x, 0), on_gpu(gpu, y, 1)
    double([("x", source), ("y", destination)], source.address, destination.address, 8)
    assert y.tolist() == list(range(0, 16, 2))
    assert not gpu.launches
    assert not gpu.contexts


def test_overlapping_cuda_views_still_alias(gpu):
    x = np.arange(8, dtype=np.float32)
    whole = on_gpu(gpu, x)
    low, high = whole._replace(shape=(6,)), whole._replace(address=whole.address + 16, shape=(4,))
    double([("low", low), ("high", high)], low.address, high.address, 4)
    assert x.tolist() == [0, 1, 2, 3, 0, 2, 4, 6]


def test_a_raw_cuda_pointer_brings_its_allocation(gpu):
    x = np.ones(8, np.float32)
    address = gpu.allocate(x) + 16
    double([], address, address, 4)
    assert x.tolist() == [1] * 4 + [2] * 4


def test_a_failed_simulation_leaves_the_gpus_memory_alone(gpu):
    x = np.ones(40, np.float32)
    view = on_gpu(gpu, x)
    with pytest.raises(MemoryAccessError, match=r"weights\[40\]"):
        double([("weights", view)], view.address, view.address, 41)
    assert (x == 1).all()


def test_a_read_only_array_is_not_written(no_gpu):
    view = describe(np.frombuffer(bytes(16), np.float32))
    with pytest.raises(MemoryAccessError, match="read-only"):
        double([("x", view)], view.address, view.address, 4)


@pytest.mark.parametrize("library", [np, torch])
def test_exposing_a_view_opens_its_whole_storage_while_that_lives(no_gpu, library):
    x = library.ones(8, dtype=library.float32)
    address = describe(x).address
    with pytest.raises(MemoryAccessError):
        double([], address, address, 8)
    expose(x[5:6])
    double([], address, address, 8)
    assert x.tolist() == [2] * 8
    del x
    gc.collect()
    assert address not in [view.address for view in exposed_views()]
