from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from runtime.fake_driver import PRIMARY
from runtime.programs import GPU, SIMULATOR

from warploom import ir
from warploom.runtime import (
    CudaError,
    Device,
    choose_device,
    device_of_address,
    device_properties,
    gpu_count,
    simulate,
    simulate_by_default,
    simulation,
)


def test_the_data_chooses(gpu):
    gpu.capability = (8, 9)
    assert choose_device([1, 1]) == Device(1, ir.SM_89)
    assert choose_device([None, None]) == SIMULATOR


@pytest.mark.parametrize(
    ("devices", "names"), [([0, None], "cuda:0 and the host"), ([1, 0], "cuda:0 and cuda:1")]
)
def test_mixing_devices_is_an_error(gpu, devices, names):
    with pytest.raises(ValueError, match=names):
        choose_device(devices)


def test_with_no_tensor_the_current_gpu_is_used(gpu, monkeypatch, request):
    assert gpu_count() == 2
    assert choose_device([]) == GPU
    gpu.contexts.append(PRIMARY[1])
    assert choose_device([]).ordinal == 1
    request.getfixturevalue("torch_streams")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    assert choose_device([]).ordinal == 0


def test_without_a_gpu(no_gpu):
    assert gpu_count() == 0
    assert choose_device([]) == SIMULATOR
    assert device_of_address(1 << 60) is None
    with pytest.raises(CudaError, match="CUDA_ERROR_NO_DEVICE"):
        choose_device([0])


def test_an_old_gpu_is_refused_by_name(gpu):
    gpu.capability = (7, 5)
    with pytest.raises(ValueError, match=r"cuda:0 is not supported.*sm_75"):
        choose_device([0])


def test_addresses_know_their_device(gpu):
    array = np.zeros(4)
    assert [device_of_address(gpu.allocate(array, device) + 8) for device in (0, 1)] == [0, 1]
    assert device_of_address(array.ctypes.data) is None


def test_simulate_overrides_the_data_and_nests():
    with simulate("sm_80", seed=3):
        with simulate(check=False):
            assert choose_device([0]) == SIMULATOR
            assert not simulation().options.check
        assert choose_device([0, None]) == Device(None, ir.SM_80)
        assert simulation().options.seed == 3
    assert simulation() is None


def test_other_threads_see_the_default_but_not_a_with_block():
    with ThreadPoolExecutor(1) as pool, simulate(seed=1):
        assert pool.submit(simulation).result() is None
        simulate_by_default(seed=2)
        try:
            assert pool.submit(simulation).result().options.seed == 2
            assert simulation().options.seed == 1
        finally:
            simulate_by_default(None)
    assert simulation() is None


@pytest.mark.parametrize(
    ("keywords", "error"), [({"arch": "hopper"}, ValueError), ({"sead": 1}, TypeError)]
)
def test_bad_settings_are_refused(keywords, error):
    with pytest.raises(error, match=r"hopper|sead"), simulate(**keywords):
        pass


def test_the_properties_of_a_gpu(gpu):
    card = device_properties(choose_device([1]))
    assert (card.name, card.sm_count, card.shared_bytes) == ("Card 1", 132, 227 * 1024)
    assert card.l2_bytes == 50 << 20
    assert [card.max_active_clusters(size) for size in (1, 2, 4, 16)] == [132, 66, 32, 8]
    assert not gpu.contexts
    with pytest.raises(ValueError, match="from 1 to 16 CTAs"):
        card.max_active_clusters(17)


def test_the_properties_of_the_simulator_follow_its_options():
    with simulate(multiprocessors=6):
        device = device_properties(SIMULATOR)
    assert (device.sm_count, device.shared_bytes) == (6, 227 * 1024)
    assert [device.max_active_clusters(size) for size in (1, 2, 4, 8)] == [6, 3, 1, 1]
