import itertools

import pytest
import torch
from cuda.bindings import driver as cuda
from runtime.fake_driver import FakeDriver

from warploom.operators.dispatcher import library
from warploom.runtime import devices, driver, modules, plans, properties, simulated

_REMEMBERED = (
    driver.load,
    driver.gpu_count,
    driver._retained_context,
    driver.entry_point,
    modules.load_function,
    devices.gpu_device,
    properties._gpu_properties,
    properties._gpu_clusters,
    driver.driver_version,
)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLOOM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def fresh_driver(monkeypatch):
    """Forget what was learnt from the driver, before and after the test."""
    _forget()
    monkeypatch.setattr(simulated, "_has_warned", False)
    monkeypatch.setattr(library, "_loaded", {})
    monkeypatch.setattr(library, "_in_background", {})
    yield
    _forget()


def _forget():
    plans.clear()
    for function in _REMEMBERED:
        function.cache_clear()


@pytest.fixture
def gpu(fresh_driver, monkeypatch):
    """Two fake GPUs behind the real bindings' types, which torch has not used."""
    fake = FakeDriver()
    for name in dir(fake):
        if name.startswith("cu"):
            monkeypatch.setattr(cuda, name, getattr(fake, name))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    yield fake
    assert not fake.faults


@pytest.fixture
def no_gpu(fresh_driver, monkeypatch):
    monkeypatch.setattr(cuda, "cuInit", lambda flags: (cuda.CUresult.CUDA_ERROR_NO_DEVICE,))


@pytest.fixture
def torch_blocks(monkeypatch):
    """The size and stream of each block that torch's allocator has given out, by its address."""
    blocks, addresses = {}, itertools.count(1 << 40, 1 << 30)

    def take(size, stream):
        blocks[address := next(addresses)] = size, stream
        return address

    fakes = {"raw_alloc": take, "raw_delete": blocks.pop}
    for name, fake in fakes.items():
        monkeypatch.setattr(torch._C, f"_cuda_cudaCachingAllocator_{name}", fake, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 0, raising=False)
    return blocks


@pytest.fixture
def torch_streams(monkeypatch, torch_blocks):
    """Torch's current stream on each device, as if it had started CUDA."""
    streams = {0: 0, 1: 0}
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", streams.get, raising=False)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    return streams
