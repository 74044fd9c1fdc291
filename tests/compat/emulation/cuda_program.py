"""Tests that take a GPU for granted. `test_emulation.py` runs them on the simulated one."""

import gc
from concurrent.futures import ThreadPoolExecutor

import cuda.bindings.driver as cu
import cuda.bindings.runtime as cudart
import cutlass
import cutlass.torch
import numpy as np
import pytest
import torch
from cutlass import cute
from cutlass.base_dsl.runtime.cuda import checkCudaErrors as checked
from cutlass.cutlass_dsl import DSLCudaRuntimeError


@cute.kernel
def increment_kernel(data):
    data[cute.arch.thread_idx()[0]] += 1


@cute.jit
def increment(data, stream=None):
    increment_kernel(data).launch(grid=1, block=4, stream=stream)


@cute.jit
def increment_at(pointer):
    increment(cute.make_tensor(pointer, 4))


def test_a_tensor_says_where_it_is():
    host = torch.arange(4)
    made = [
        host.cuda(),
        host.to("cuda:0", torch.int8),
        torch.ones(2, device=0),
        host.cuda()[1:] + 1,
    ]
    made += [torch.zeros_like(made[0]), host.to(made[1]), torch.as_tensor(host, device="cuda")]
    assert {(x.is_cuda, x.device, x.get_device()) for x in made} == {
        (True, torch.device("cuda:0"), 0)
    }
    assert not any(x.is_cuda for x in (host, made[0].cpu(), made[0].to("cpu"), host.pin_memory()))
    assert not torch.zeros_like(made[0], device="cpu").is_cuda


def test_moving_copies_only_between_devices():
    host = torch.zeros(2, 3, dtype=torch.int32).t()
    there = host.cuda()
    back = there.cpu()
    there += 1
    assert (host.sum(), back.sum(), there.sum()) == (0, 0, 6)
    assert there.cuda() is there
    assert host.cpu() is host
    assert there.stride() == back.stride() == host.stride()


def test_allocations_are_aligned_as_on_a_gpu():
    tensors = [torch.empty(size, device="cuda") * 2 for size in range(1, 40)]
    assert {tensor.data_ptr() % 256 for tensor in tensors} == {0}


def test_modules_generators_and_gradients_work():
    generator = torch.Generator(device="cuda").manual_seed(1)
    layer = torch.nn.Linear(3, 2).to("cuda")
    x = torch.randn(3, device="cuda", generator=generator, requires_grad=True)
    layer(x).sum().backward()
    assert layer.weight.is_cuda
    torch.testing.assert_close(x.grad, layer.weight.sum(0))


def test_the_default_device_and_other_threads_are_served():
    torch.set_default_device("cuda")
    assert torch.ones(1).is_cuda
    torch.set_default_device("cpu")
    with torch.device("cuda"):
        assert torch.ones(1).is_cuda
    assert not torch.ones(1).is_cuda
    with ThreadPoolExecutor() as pool:
        assert pool.submit(lambda: torch.ones(1).cuda().is_cuda).result()


def test_there_is_one_device():
    _, count = cu.cuDeviceGetAttribute(
        cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, checked(cu.cuDeviceGet(0))
    )
    assert count == torch.cuda.get_device_properties(0).multi_processor_count
    assert count == cutlass.utils.HardwareInfo().get_device_multiprocessor_count()
    assert (torch.cuda.device_count(), torch.cuda.get_device_capability()) == (1, (9, 0))
    assert cudart.cudaSetDevice(1) == (cudart.cudaError_t.cudaErrorInvalidDevice,)
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.ones(1, device="cuda:1")


def test_addresses_in_a_tensor_lead_to_memory_even_once_it_is_freed():
    @cute.kernel
    def kernel(table):
        pointer = cute.make_ptr(cute.Int32, table[cute.arch.block_idx()[0]], cute.AddressSpace.gmem)
        pointer.store(7)

    kept, freed = (torch.zeros(1, dtype=torch.int32, device="cuda") for _ in range(2))
    table = torch.tensor([kept.data_ptr(), freed.data_ptr()], device="cuda")
    del freed
    gc.collect()
    cute.jit(lambda table: kernel(table).launch(grid=2, block=1))(table)
    assert kept.item() == 7


def test_memory_of_the_bindings_is_set_copied_and_bounded():
    address, host = checked(cudart.cudaMalloc(16)), np.zeros(4, np.int32)
    checked(cu.cuMemsetD32(address, 41, 4))
    increment_at(cute.runtime.make_ptr(cute.Int32, address, cute.AddressSpace.gmem))
    checked(cudart.cudaMemcpy(host, address, 16, cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost))
    assert host.tolist() == [42] * 4
    assert cu.cuMemsetD8(address, 0, 17) == (cu.CUresult.CUDA_ERROR_INVALID_VALUE,)
    with pytest.raises(cutlass.MemoryAccessError):
        increment_at(cute.runtime.make_ptr(cute.Int32, address + 4, cute.AddressSpace.gmem))
    checked(cudart.cudaFree(address))
    with pytest.raises(DSLCudaRuntimeError):
        checked(cudart.cudaFree(address))


def test_a_graph_does_nothing_until_it_is_replayed():
    data, graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        increment(data, cutlass.torch.current_stream())
        data.mul_(2)
        increment(data)
        total = data.sum()
    assert data.tolist() == [0] * 4
    data.fill_(10)
    graph.replay()
    assert (data.tolist(), total.item()) == ([23] * 4, 92)


def test_a_replay_runs_a_custom_op_once():
    count, graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()

    @torch.library.custom_op("tests::counted", mutates_args=())
    def counted(x: torch.Tensor) -> torch.Tensor:
        increment(count)
        result = x.clone()
        increment(result)
        return result

    data = torch.zeros(4, device="cuda")
    with torch.inference_mode(), torch.cuda.graph(graph):
        result = counted(data)
    data.fill_(10)
    graph.replay()
    assert (result.tolist(), count.tolist()) == ([11] * 4, [1] * 4)


def test_only_streams_that_have_joined_a_capture_are_captured():
    data = torch.zeros(4, device="cuda")
    main, side = (checked(cu.cuStreamCreate(1)) for _ in range(2))
    event = checked(cu.cuEventCreate(0))
    checked(cu.cuStreamBeginCapture(main, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    increment(data, side)
    checked(cu.cuEventRecord(event, main))
    checked(cu.cuStreamWaitEvent(side, event, 0))
    increment(data, side)
    graph = checked(cu.cuGraphInstantiate(checked(cu.cuStreamEndCapture(main)), 0))
    assert data[0] == 1
    checked(cu.cuGraphLaunch(graph, side))
    assert data[0] == 2


def test_a_time_comes_with_a_warning():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    end.record()
    with pytest.warns(UserWarning, match="means nothing"):
        assert start.elapsed_time(end) >= 0


def test_a_cooperative_grid_that_does_not_fit_has_cudas_error_code():
    @cute.jit
    def launch(data):
        increment_kernel(data).launch(grid=100_000, block=4, cooperative=True)

    with pytest.raises(DSLCudaRuntimeError) as caught:
        launch(torch.zeros(4, device="cuda"))
    assert caught.value.error_code == cudart.cudaError_t.cudaErrorCooperativeLaunchTooLarge


def test_a_product_with_block_scales():
    ones = torch.full((256, 32), 0x22, dtype=torch.uint8, device="cuda")  # Pairs of 1.0.
    ones[1, 0] = 0x2F  # Its first element is -6.
    a, b = ones.view(torch.float4_e2m1fn_x2), ones[128:].view(torch.float4_e2m1fn_x2).t()
    scales = torch.ones(1024, device="cuda")
    scales[512 + 16 * 5 + 4 * 2 + 3] = 2  # The last 16 of row 128 + 2 * 32 + 5.
    scales = scales.to(torch.float8_e4m3fn)
    product = torch._scaled_mm(a, b, scales, scales[:512], out_dtype=torch.float16)
    expected = torch.full((256, 128), 64.0)
    expected[1], expected[197] = 57, 80
    assert product.is_cuda and torch.equal(product.cpu().float(), expected)
    out = torch.zeros_like(product)
    torch._scaled_mm(a, b, scales, scales[:512], out_dtype=torch.float16, out=out)
    assert torch.equal(out, product)


def test_a_product_with_block_scales_rounds_after_each_mma():
    ones = torch.ones(128, 128, device="cuda").to(torch.float8_e4m3fn)
    scales = torch.tensor([2.0**25, 1, 2.0**25, 1], device="cuda").repeat(128)
    signs = torch.tensor([1, 1, -1, 1], device="cuda").repeat_interleave(32).expand(128, 128)
    a, scale_a, scale_b = signs.to(ones.dtype), scales, torch.ones_like(scales)
    factors = (x.to(torch.float8_e8m0fnu) for x in (scale_a, scale_b))
    assert torch._scaled_mm(a, ones.t(), *factors, out_dtype=torch.float32).unique().item() == 32


def test_a_stream_can_be_entered_twice():
    stream = torch.cuda.Stream()
    with stream, stream:
        assert torch.cuda.current_stream() == stream
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


def test_the_generators_states_are_saved_and_restored():
    assert "simulated" in torch.cuda.memory_summary()
    states, first = torch.cuda.get_rng_state_all(), torch.rand(4, device="cuda")
    torch.cuda.set_rng_state_all(states)
    assert torch.equal(torch.rand(4, device="cuda"), first)


def test_a_call_that_is_not_served_says_so():
    with pytest.raises(NotImplementedError, match="does not serve cuModuleLoad"):
        cu.cuModuleLoad(b"kernel.cubin")
