"""What the fake driver can't vouch for."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from runtime.programs import empty, host, kernel, planned, prefetching, scale
from runtime.test_arrays import Exporter
from runtime.test_dlpack import copy

from warploom import runtime
from warploom.hw.tensor_map import DataType
from warploom.ir import S32
from warploom.isa.tensor_map import EncodeTensorMap
from warploom.runtime.plan import TensorMapRecipe
from warploom.runtime.tensor_maps import Encoder

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


@pytest.fixture
def real_gpu():
    return runtime.choose_device([torch.cuda.current_device()])


@pytest.fixture
def hopper(real_gpu):
    if real_gpu.target.capability < 90:
        pytest.skip("needs clusters and TMA")
    return real_gpu


def doubling(real_gpu, x, y):
    return planned(
        scale(target=real_gpu.target), real_gpu, [], [x.data_ptr(), y.data_ptr(), 2.0, len(x)]
    )


def test_a_captured_plan_follows_its_input(real_gpu):
    x, y = torch.ones(2, 64, device="cuda")
    plan, graph = doubling(real_gpu, x, y), torch.cuda.CUDAGraph()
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
        assert pool.submit(work).result() == hopper.ordinal
    assert y.tolist() == [2] * 64


def test_torchs_streams_and_capsules_are_understood(real_gpu):
    stream, x = torch.cuda.Stream(), torch.ones(4, 6, device="cuda")[1:, 2:]
    assert runtime.is_stream(stream)
    with torch.cuda.stream(stream):
        assert runtime.current_stream(real_gpu.ordinal) == runtime.stream_handle(stream) != 0
    assert runtime.describe(x.__dlpack__())[:5] == runtime.describe(x)[:5]
    assert runtime.device_of_address(torch.ones(4).data_ptr()) is None


def test_cuda_tensors_and_pointers_can_be_simulated():
    x, y = torch.ones(2, 64, device="cuda")
    with runtime.simulate():
        real_gpu, views = runtime.choose_device([0]), [("x", runtime.describe(x))]
        scale().run(real_gpu, views, [x.data_ptr(), x.data_ptr(), 3.0, 64])
        scale().run(real_gpu, [], [x.data_ptr(), y.data_ptr(), 2.0, 64])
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
    moved, fresh = (Encoder(TensorMapRecipe(encoder, ""), hopper.ordinal)[*operands] for _ in "ab")
    assert moved[x.data_ptr()] != moved[x.data_ptr() + 48] == fresh[x.data_ptr() + 48]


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


def test_a_cooperative_grid_must_be_resident(real_gpu):
    device = runtime.device_properties(real_gpu)
    launch = {"smem": device.shared_bytes, "cooperative": True, "target": real_gpu.target}
    empty(grid=(device.sm_count, 1, 1), **launch).run(real_gpu, [], [])
    with pytest.raises(runtime.CudaError) as caught:
        empty(grid=(device.sm_count + 1, 1, 1), **launch).run(real_gpu, [], [])
    assert caught.value.error_code == 720
    torch.cuda.synchronize()


@pytest.mark.parametrize("rows", [8, 1024, 4096])
def test_a_map_whose_address_is_replaced_is_the_one_that_the_driver_would_make(hopper, rows):
    first, second = (torch.zeros(rows * scale, 64, device="cuda").half() for scale in (1, 300))
    recipe = TensorMapRecipe(EncodeTensorMap(DataType.FLOAT16, 2, (64, 8)), "")
    moved, fresh = (Encoder(recipe, hopper.ordinal)[64, rows, 128] for _ in range(2))
    assert moved[first.data_ptr()] != moved[second.data_ptr()] == fresh[second.data_ptr()]


def test_a_kernel_may_be_loaded_during_a_capture(real_gpu):
    x, y = torch.ones(2, 64, device="cuda")
    never_loaded = runtime.CompileOptions(opt_level=1, line_info=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        program = scale(target=real_gpu.target, options=never_loaded)
        program.run(real_gpu, [], [x.data_ptr(), y.data_ptr(), 3.0, 64])
    graph.replay()
    assert y.tolist() == [3] * 64


def test_a_buffer_is_written_and_handed_to_torch():
    source = torch.full((4,), 7.0, device="cuda")
    made = runtime.allocate(Exporter(source), (4,), "float32")
    copy(Exporter(source), made)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.from_dlpack(made)[0] == torch.as_tensor(made, device="cuda")[0] == 7
    del made
    torch.cuda.synchronize()


def test_cupy_arrays_run_in_cupys_stream_and_are_waited_for_in_another():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as own:
        source = cupy.ones((4096, 4096), "f4")
        first, second = (runtime.allocate(source, (1,), "float32") for _ in range(2))
        source = (source @ source).ravel()
        copy(source, first)
        other = torch.cuda.Stream()
        copy(source, second, other)
        own.synchronize()
        other.synchronize()
        assert float(first[0]) == float(second[0]) == 4096


def test_kernels_run_after_the_primary_context_is_reset():
    program = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from runtime.programs import empty
from warploom.runtime import choose_device, driver
real_gpu = choose_device([0])
for _ in range(3):
    empty(target=real_gpu.target).run(real_gpu, [], [])
    with driver.on_device(0):
        driver.call("cuCtxSynchronize")
    driver.call("cuDevicePrimaryCtxReset", 0)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
