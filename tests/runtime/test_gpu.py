import pickle
import struct
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver as cuda
from runtime.fake_driver import PRIMARY
from runtime.programs import GPU, empty, host, kernel, on_gpu, planned, prefetching, scale, use

from warploom import ir
from warploom.ir import S32, U64
from warploom.runtime import CudaError, Device

SECOND_GPU = Device(1, ir.SM_90A)


def test_a_plan_launches_only_when_called_and_as_often(gpu):
    gpu.parameter_sizes = (8, 8, 4)
    plan = planned(scale(), GPU, [], [0x100, 0x200, 1.5, 48])
    assert not gpu.launches
    plan()
    plan()
    assert [(each.grid, each.block) for each in gpu.launches] == [((1, 1, 1), (48, 1, 1))] * 2
    assert b"".join(gpu.launches[1].arguments) == struct.pack("=QQf", 0x100, 0x200, 1.5)


def test_plans_of_one_function_keep_their_own_arguments(gpu):
    gpu.parameter_sizes = (8,)
    program = scale()
    plans = [planned(program, GPU, [], [address, 0, 1.0, 32]) for address in range(16, 1600, 16)]
    for plan in plans:
        plan()
    seen = [int.from_bytes(each.arguments[0], "little") for each in gpu.launches]
    assert seen == list(range(16, 1600, 16))
    assert len(gpu.functions) == 1


def test_every_type_of_argument_is_passed_as_its_bytes(gpu):
    numbers = {
        ir.PRED: True, ir.S8: -3, ir.F64: 0.1, ir.U8: 200, ir.S16: -300, ir.U16: 60000,
        ir.S32: -5, ir.U32: 2**32 - 1, ir.S64: -(2**40), ir.U64: 2**64 - 1, ir.F16: -1.5,
        ir.BF16: 3.0, ir.E4M3: 448.0, ir.E5M2: -2.0, ir.F32: float("-inf"),
    }  # fmt: skip

    def body(*values):
        with kernel():
            use(*values)

    gpu.parameter_sizes = [type.bytes for type in numbers]
    host(numbers, body).run(GPU, [], list(numbers.values()))
    expected = [np.array(number, type.dtype).tobytes() for type, number in numbers.items()]
    assert gpu.launches[0].arguments == expected


def test_the_current_stream_is_read_at_every_call(gpu, torch_streams):
    plan = planned(empty(), SECOND_GPU, [], [])
    streams = [0, 2**47, *range(5, 300), 0]
    for stream in streams:
        torch_streams[1] = stream
        plan()
    assert [each.stream for each in gpu.launches] == streams


def test_a_plan_made_before_torch_starts_follows_its_stream(gpu, request):
    plan = planned(empty(), GPU, [], [])
    plan()
    request.getfixturevalue("torch_streams")[0] = 9
    plan()
    assert [each.stream for each in gpu.launches] == [0, 9]


@pytest.mark.parametrize("stream", [0, 1234])
def test_an_explicit_stream_wins(gpu, torch_streams, stream):
    def body(handle):
        with kernel(stream=handle):
            pass

    torch_streams[0] = 9
    planned(host([U64], body), GPU, [], [stream])()
    assert gpu.launches[0].stream == stream


@pytest.mark.parametrize("contexts", [[], [PRIMARY[0]], [PRIMARY[1]]])
def test_a_call_runs_on_its_device_and_leaves_the_current_one(gpu, contexts):
    gpu.contexts[:] = contexts
    program, numbers = prefetching(), [1, 0x1000, 64, 64, 128]
    for chosen in (SECOND_GPU, GPU):
        program.run(chosen, [], numbers)
        planned(program, chosen, [], numbers)()
    assert [each.device for each in gpu.launches] == [1, 1, 0, 0]
    assert gpu.contexts == contexts


def test_a_programs_own_context_is_used(gpu):
    plan = planned(empty(smem=100_000), GPU, [], [])
    gpu.contexts.append(0x2000)
    plan()
    assert gpu.launches[0].function.context == 0x2000


def test_threads_without_a_context_share_a_plan(gpu):
    gpu.contexts.append(PRIMARY[1])
    plan = planned(empty(), SECOND_GPU, [], [])

    def work(_):
        for _ in range(50):
            plan()
        return gpu.contexts

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [[]] * 8
    assert [each.device for each in gpu.launches] == [1] * 400


def test_replaying_asks_the_driver_for_nothing_that_capture_forbids(gpu, monkeypatch):
    gpu.contexts.append(PRIMARY[0])
    plan = planned(prefetching(), GPU, [], [1, 0x1000, 64, 64, 128])
    plan()
    for name in {name for name in dir(gpu) if name.startswith("cu")}:
        monkeypatch.setattr(cuda, name, None)
    plan()
    assert len(gpu.launches) == 2


def test_a_plan_does_not_keep_its_tensors_alive(gpu):
    owner = np.zeros(1)
    view = on_gpu(gpu, np.zeros(32, np.float32))._replace(owner=owner)
    plan = planned(scale(), GPU, [("x", view)], [view.address, view.address, 1.0, 32])
    alive = weakref.ref(owner)
    del owner, view
    assert plan is not None
    assert alive() is None


def test_shared_memory_is_opted_in_to_and_never_lowered(gpu):
    def body(size):
        with kernel(smem=size):
            pass

    program = host([S32], body)
    plans = [planned(program, GPU, [], [size]) for size in (1024, 200_000, 100_000)]
    for plan in plans:
        plan()
    assert [each.shared_bytes for each in gpu.launches] == [1024, 200_000, 100_000]


def test_attributes_reach_the_driver(gpu):
    def body(size):
        launch = {"cooperative": True, "programmatic": True, "carveout": 50}
        with kernel(grid=(16, 2, 1), cluster=(size, 2, 1), **launch):
            pass

    host([S32], body).run(GPU, [], [8])
    (launch,) = gpu.launches
    assert launch.attributes == {
        "CLUSTER_DIMENSION": (8, 2, 1),
        "COOPERATIVE": (1, 0, 0),
        "PROGRAMMATIC_STREAM_SERIALIZATION": (1, 0, 0),
    }
    assert launch.function.settings == {
        "PREFERRED_SHARED_MEMORY_CARVEOUT": 50,
        "NON_PORTABLE_CLUSTER_SIZE_ALLOWED": 1,
    }


def test_a_fallback_cluster_is_the_one_that_the_driver_guarantees(gpu):
    def body(size):
        with kernel(grid=(8, 2, 1), cluster=(size, 2, 1), fallback_cluster=(2, 1, 1)):
            pass

    host([S32], body).run(GPU, [], [4])
    shapes = {"CLUSTER_DIMENSION": (2, 1, 1), "PREFERRED_CLUSTER_DIMENSION": (4, 2, 1)}
    assert gpu.launches[0].attributes == shapes


def test_a_static_cluster_is_compiled_in(gpu):
    program = empty(grid=(4, 1, 1), cluster=(2, 1, 1))
    program.run(GPU, [], [])
    assert ".reqnctapercluster 2, 1, 1" in program.kernels[0].ptx
    assert gpu.launches[0].attributes == {}


def test_a_refused_launch_raises_the_drivers_code(gpu):
    gpu.launch_status = cuda.CUresult.CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE
    with pytest.raises(CudaError, match=r"(?s)LAUNCH_TOO_LARGE.*work.*programs\.py") as caught:
        empty(cooperative=True).run(GPU, [], [])
    assert isinstance(caught.value, RuntimeError)
    assert pickle.loads(pickle.dumps(caught.value)).error_code == 720
    assert gpu.contexts == []


def test_building_loads_now_and_otherwise_the_first_launch_does(gpu):
    program = empty()
    assert not gpu.functions
    program.build(SECOND_GPU)
    assert [each.context for each in gpu.functions] == [PRIMARY[1]]
    program.run(SECOND_GPU, [], [])
    assert len(gpu.functions) == 1


@pytest.mark.parametrize("contexts", [[], [PRIMARY[0]]])
def test_kernels_are_loaded_again_after_a_reset(gpu, contexts):
    gpu.contexts[:] = contexts
    program = empty(smem=100_000)
    plan = planned(program, GPU, [], [])
    plan()
    for again in (plan, lambda: program.run(GPU, [], []), lambda: empty().run(GPU, [], [])):
        gpu.cuDevicePrimaryCtxReset(0)
        again()
        assert gpu.launches[-1].function.context == PRIMARY[0]
    assert len(gpu.launches) == len(gpu.functions) == 4
