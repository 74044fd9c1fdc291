"""What the fake driver can't vouch for."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from runtime.programs import empty, host, kernel, prefetching, scale

from warploom import runtime
from warploom.hw.tensor_map import DataType
from warploom.ir import S32
from warploom.isa.tensor_map import EncodeTensorMap

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


@pytest.fixture
def place():
    return runtime.choose_place([torch.cuda.current_device()])


@pytest.fixture
def hopper(place):
    if place.target.capability < 90:
        pytest.skip("needs clusters and TMA")
    return place


def doubling(place, x, y):
    return scale(target=place.target).plan(place, [], [x.data_ptr(), y.data_ptr(), 2.0, len(x)])


def test_a_captured_plan_follows_its_input(place):
    x, y = torch.ones(2, 64, device="cuda")
    plan, graph = doubling(place, x, y), torch.cuda.CUDAGraph()
    plan()
    with torch.cuda.graph(graph):
        plan()
    x.fill_(5)
    assert y.tolist() == [2] * 64
    graph.replay()
    assert y.tolist() == [10] * 64


def test_a_fresh_thread_can_plan_and_launch(hopper):
    x, y = torch.ones(2, 64, device="cuda")

    def work():
        prefetching().run(hopper, [], [1, x.data_ptr(), 64, 2, 128])
        doubling(hopper, x, y)()
        return runtime.device_of_address(x.data_ptr())

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == hopper.device
    assert y.tolist() == [2] * 64


def test_torchs_streams_and_capsules_are_understood(place):
    stream, x = torch.cuda.Stream(), torch.ones(4, 6, device="cuda")[1:, 2:]
    assert runtime.is_stream(stream)
    with torch.cuda.stream(stream):
        assert runtime.current_stream(place.device) == runtime.stream_handle(stream) != 0
    assert runtime.describe(x.__dlpack__())[:5] == runtime.describe(x)[:5]
    assert runtime.device_of_address(torch.ones(4).data_ptr()) is None


def test_cuda_tensors_and_pointers_can_be_simulated():
    x, y = torch.ones(2, 64, device="cuda")
    with runtime.simulate():
        place, views = runtime.choose_place([0]), [("x", runtime.describe(x))]
        scale().run(place, views, [x.data_ptr(), x.data_ptr(), 3.0, 64])
        scale().run(place, [], [x.data_ptr(), y.data_ptr(), 2.0, 64])
    assert y.tolist() == [6] * 64


@pytest.mark.parametrize(
    ("encoder", "operands"),
    [
        (EncodeTensorMap(DataType.FLOAT32, 1, (32,)), [100]),
        (EncodeTensorMap(DataType.UINT8, 5, (16, 1, 1, 1, 1)), [16, 2, 2, 2, 2, 16, 32, 64, 128]),
        (EncodeTensorMap(DataType.FLOAT16, 3, (16, 8), im2col=True), [16, 9, 2, 32, 288, -1, 0, 2]),
    ],
)
def test_the_driver_accepts_each_kind_of_tensor_map(hopper, encoder, operands):
    x = torch.zeros(1024, device="cuda")
    assert prefetching(encoder).run(hopper, [], [1, x.data_ptr(), *operands]) == ()
    torch.cuda.synchronize()


@pytest.mark.parametrize("size", [1, 2, 16])
def test_clusters_of_a_run_time_size_fill_the_device(hopper, size):
    device = runtime.device_properties(hopper)
    blocks = size * device.max_active_clusters(size)
    assert 0 < blocks <= device.sm_count

    def body(width):
        launch = {"smem": device.shared_bytes, "programmatic": True, "carveout": 100}
        with kernel(grid=(blocks, 1, 1), cluster=(width, 1, 1), **launch):
            pass

    host([S32], body, hopper.target).run(hopper, [], [size])
    torch.cuda.synchronize()


def test_a_cooperative_grid_must_be_resident(place):
    device = runtime.device_properties(place)
    launch = {"smem": device.shared_bytes, "cooperative": True, "target": place.target}
    empty(grid=(device.sm_count, 1, 1), **launch).run(place, [], [])
    with pytest.raises(runtime.CudaError) as caught:
        empty(grid=(device.sm_count + 1, 1, 1), **launch).run(place, [], [])
    assert caught.value.error_code == 720
    torch.cuda.synchronize()
