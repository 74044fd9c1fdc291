"""A call from C hands the driver what a call from Python does, and refuses what that refuses."""

import ctypes
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from runtime.c_driver import Refused, parameter_sizes, taken
from runtime.fake_driver import PRIMARY
from runtime.programs import empty, host, kernel, prefetching, use

from warploom import Float32, cute, ir
from warploom.cute.runtime import make_fake_stream, make_fake_tensor
from warploom.hw.tensor_map import DataType, OobFill, SwizzleMode
from warploom.ir import BF16, E4M3, F32, F64, PRED, S8, S32, U16, U64
from warploom.isa.host import RecordEvent
from warploom.isa.tensor_map import EncodeTensorMap
from warploom.runtime import Device


def outcomes(gpu, program, function, *numbers):
    """What each of the two did: its launches, or the first words of its refusal."""
    typed = [x.type.dtype.type(n) for x, n in zip(program.function.parameters, numbers)]
    for call in (
        lambda: program.run(Device(0, program.target), [], numbers),
        lambda: function(*typed),
    ):
        try:
            call()
            yield taken(gpu)
        except (ValueError, Refused) as error:
            assert not gpu.launches
            first, *where = error.args[-1].split("\n")
            yield first.partition(";")[0].partition(", but got")[0], where


@cute.kernel
def first(a, b, count):
    b[0, 0] = a[0, 0] * count + a.shape[0] + a.shape[1] + a.stride[0] + b.stride[1]


@cute.jit
def checked(a: cute.Tensor, b: cute.Tensor, count, stream):
    first(a, b, count).launch(stream=stream)


def compile_checked():
    rows = cute.sym_int(divisibility=4)
    pitch, count = cute.sym_int64(divisibility=2), cute.sym_int(divisibility=3)
    a = make_fake_tensor(Float32, (rows, cute.sym_int()), (pitch, 1), assumed_align=16)
    b = make_fake_tensor(Float32, (rows, 8), (1, cute.sym_int()))
    return cute.compile(checked, a, b, count, make_fake_stream())


def structs(a, b, rows=4, columns=6, pitch=6, b_rows=4):
    return struct.pack("Qiiq", a, rows, columns, pitch), struct.pack("Qii", b, b_rows, 4)


def test_arguments_are_checked(gpu, c):
    compiled = compile_checked()
    function = c.function(compiled)
    a, b = gpu.array(np.zeros((4, 6), "f4")), gpu.array(np.zeros((8, 4), "f4").T)
    gpu.parameter_sizes = parameter_sizes(compiled.plan)
    compiled(a, b, 9, 77)
    expected = taken(gpu)
    function(*structs(a.address, b.address), np.int32(9), np.uint64(77))
    assert taken(gpu) == expected

    elsewhere = gpu.allocate(np.zeros(32, "f4"), device=1)
    for given, message in [
        (
            structs(a.address + 4, b.address),
            "`a` must be aligned to 16 bytes, but its address is 4",
        ),
        (structs(a.address, b.address, rows=6), "`a.shape[0]` is 6, but must be a multiple of 4"),
        (structs(a.address, b.address, columns=-1), "`a.shape[1]` is -1, which is negative"),
        (structs(a.address, b.address, pitch=7), "`a.stride[0]` is 7, but must be a multiple of 2"),
        (structs(a.address, b.address, b_rows=8), "is 8, but must equal `a.shape[0]`, which is 4"),
        (structs(a.address, 4096), "`b` is at 0x1000, which is not memory of a GPU"),
        (structs(a.address, elsewhere), "must be on one device, but `b` is on cuda:1"),
    ]:
        with pytest.raises(Refused) as refusal:
            function(*given, np.int32(9), np.uint64(77))
        assert message in refusal.value.args[1]
    with pytest.raises(Refused, match="`count` is 8, but must be a multiple of 3"):
        function(*structs(a.address, b.address), np.int32(8), np.uint64(77))
    assert not gpu.launches
    # An empty tensor's address and strides are never used.
    function(*structs(4, b.address, columns=0, pitch=7), np.int32(9), np.uint64(77))
    assert len(gpu.launches) == 1


@pytest.mark.parametrize("contexts", [[], [PRIMARY[0]], [PRIMARY[1]], [0x2001]])
def test_the_data_chooses_the_device_and_the_threads_context_stays(gpu, c, contexts):
    function = c.function(compile_checked())
    gpu.contexts[:] = contexts
    for device in (0, 1):
        a, b = (gpu.allocate(np.zeros(32, "f4"), device) for _ in "ab")
        function(*structs(a, b), np.int32(3), np.uint64(0))
        assert gpu.contexts == contexts
    own = 0x2001 if contexts == [0x2001] else PRIMARY[1]
    assert [each.function.context for each in gpu.launches] == [PRIMARY[0], own]


def test_threads_keep_their_own_arguments_and_errors(gpu, c):
    def body(blocks, number):
        with kernel(grid=(blocks, 1, 1)):
            use(number)

    function, gpu.parameter_sizes = c.function(host([S32, S32], body)), (4,)

    def work(number):
        function(np.int32(number), np.int32(number))
        with pytest.raises(Refused, match=rf"the grid \(-{number}, 1, 1\)"):
            function(np.int32(-number), np.int32(0))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 41)))
    found = sorted((each.grid[0], *struct.unpack("i", *each.arguments)) for each in gpu.launches)
    assert found == [(number, number) for number in range(1, 41)]


def test_every_type_of_scalar_is_passed_as_its_bytes(gpu, c):
    types = [PRED, S8, U16, E4M3, BF16, F32, F64, U64]

    def body(*values):
        with kernel():
            use(*values)

    program, gpu.parameter_sizes = host(types, body), [type.bytes for type in types]
    python, in_c = outcomes(
        gpu, program, c.function(program), True, -3, 65535, 1.5, -2.5, 0.5, 0.1, 2**63
    )
    assert python == in_c
    assert len(in_c[0]["arguments"]) == len(types)


@pytest.mark.parametrize(
    "flags",
    [
        {"cooperative": True, "programmatic": True, "carveout": 50, "allocated": 64},
        {"fallback_cluster": (2, 1, 1), "max_threads": 256},
    ],
)
def test_geometry_and_attributes_agree(gpu, c, flags):
    def body(*n):
        with kernel(grid=n[:3], block=n[3:6], cluster=n[6:9], smem=n[9], **flags):
            pass

    gpu.capability = (10, 0)
    program = host([S32] * 10, body, ir.SM_100A)
    function, launched = c.function(program), 0
    usual = [32, 2, 2, 64, 2, 1, 2, 1, 1, 64]
    changes = [{}, {0: 0}, {0: -1}, {1: 65536}, {3: 0}, {3: 1024}, {3: 256}, {3: 1, 5: 65}, {6: 0}]
    changes += [{6: 3}, {6: 32}, {6: 1}, {8: 2}, {9: 8}, {9: 300000}, {9: 100000, 6: 16}]
    for change in changes:
        numbers = [change.get(at, number) for at, number in enumerate(usual)]
        python, in_c = outcomes(gpu, program, function, *numbers)
        assert python == in_c, change
        launched += isinstance(in_c, list) and len(in_c)
    assert 3 <= launched < len(changes) // 2


def test_tensor_maps_agree(gpu, c):
    gpu.parameter_sizes = (128,)
    program = prefetching()
    function = c.function(program)
    for numbers in [
        (1, 0x1000, 640, 480, 1280), (1, 0x1000, 64, 8, 128), (0, 1, 0, 0, 1),
        (1, 0x1008, 640, 480, 1280), (1, 0x1000, 0, 480, 1280), (1, 0x1000, 640, 480, 1288),
    ]:  # fmt: skip
        python, in_c = outcomes(gpu, program, function, *numbers)
        assert python == in_c, numbers
    program = prefetching(
        EncodeTensorMap(
            DataType.FLOAT16,
            4,
            (16, 64),
            None,
            SwizzleMode.BYTES_32,
            oob_fill=OobFill.NAN,
            im2col=True,
        )
    )
    function, start = c.function(program), (1, 0x1000, 16, 10, 9, 2, 32, 320, 2880)
    for rest in [
        (-1, -2, 0, -1, 2, 3), (-1, -2, 0, -1, 2, 9), (-129, 0, 0, 0, 1, 1), (5, 0, -5, 0, 1, 1)
    ]:  # fmt: skip
        python, in_c = outcomes(gpu, program, function, *start, *rest)
        assert python == in_c, rest
    assert gpu.encodings[-1] == gpu.encodings[-2]


def test_launches_and_events_that_name_no_stream_take_the_callers(gpu, c):
    def body(event, stream):
        with kernel(stream=stream):
            pass
        with kernel():
            pass
        RecordEvent()(event, 0)

    gpu.cuEventCreate(0)
    c.function(host([U64, U64], body))(np.uint64(1), np.uint64(5), stream=9)
    assert [each.stream for each in gpu.launches] == [5, 9]
    assert gpu._events == [9]


def test_the_drivers_refusal_is_passed_on_and_unloading_frees_the_kernels(gpu, c):
    function = c.function(empty())
    gpu.launch_status = 701
    with pytest.raises(Refused, match=r"701.*LAUNCH_OUT_OF_RESOURCES.*in the launch of work"):
        function()
    function.library.f_warploom_unload(function.module)
    assert c.unloaded == [1]
    function.module = ctypes.c_void_p()
    with pytest.raises(Refused, match="not loaded"):
        function()


def test_another_target_is_refused_when_it_is_loaded(gpu, c):
    gpu.capability = (8, 9)
    with pytest.raises(Refused, match=r"209.*f was compiled for sm_90a, and can't run on cuda:1"):
        c.function(empty())
    c.function(empty(target=ir.SM_80))()
    assert len(gpu.launches) == 1
