import re

import ml_dtypes
import numpy as np
import pytest
import torch

from warploom import Boolean, Float16, Float32, Int32, Uint8, Uint32, cute
from warploom.cute.runtime import from_dlpack


def launcher(body, **launch):
    kernel = cute.kernel(body)
    return cute.jit(lambda *args: kernel(*args).launch(**launch))


def loads(compiled):
    return re.findall(r"ld\.global(\S*)", compiled.kernels[0].ptx)


def test_a_tile_of_an_unsigned_tensor_is_unsigned(device):
    def body(source, out):
        tile = cute.local_tile(source, (2,), (1,))
        assert tile.element_type is Uint32
        out[0] = tile[0] >> 1

    out = np.zeros(1, np.int64)
    device.run(launcher(body), np.uint32([0, 0, 2**32 - 2, 0]), out)
    assert out[0] == 2**31 - 1


@pytest.mark.parametrize("index_type", [Int32, Uint32])
@pytest.mark.parametrize("stride_is_static", [True, False])
def test_offsets_pass_32_bits(device, index_type, stride_is_static):
    @cute.kernel
    def kernel(strided, index):
        strided[index] = 7

    @cute.jit
    def launch(memory, index: index_type, stride):
        layout = cute.make_layout(2**30 + 1, stride=4 if stride_is_static else stride)
        kernel(cute.make_tensor(memory.iterator, layout), index).launch()

    # Pages that are never touched take no memory.
    memory = torch.empty(2**32 + 8, dtype=torch.uint8, device="cuda" if device.is_gpu else "cpu")
    memory[0] = memory[2**32] = 0
    launch(from_dlpack(memory), 2**30, 4)
    assert (memory[0].item(), memory[2**32].item()) == (0, 7)


@pytest.mark.parametrize(
    ("dtype", "view", "expected"),
    [
        (np.float32, np.s_[:, :], [".v4.f32"] * 8),
        (np.float32, np.s_[:2, :6], [".v2.f32"] * 6),
        (np.float32, np.s_[:1, :5:2], [".f32"] * 3),
        (ml_dtypes.bfloat16, np.s_[:2, :], [".v4.b32"] * 2),
        (np.uint8, np.s_[:2, :2], [".b16"] * 2),
        (np.bool_, np.s_[:1, :4], [".b32"]),
    ],
)
def test_accesses_are_as_wide_as_alignment_allows(device, dtype, view, expected):
    source = (np.arange(32).reshape(4, 8) % 5).astype(dtype)[view]
    target = np.zeros(source.shape, dtype, order="F")
    compiled = device.run(launcher(lambda a, b: b.store(a.load())), source, target)
    assert loads(compiled) == expected
    assert target.tolist() == source.tolist()


def test_a_run_time_stride_limits_the_width_to_its_divisor():
    def body(a):
        first, second = (cute.local_tile(a, (1, 4), (row, 0)) for row in (0, 1))
        first.store(second.load())

    def widths(mark):
        tensor = mark(from_dlpack(np.zeros((4, 8), np.float32), assumed_align=16))
        return loads(cute.compile(launcher(body), tensor))

    assert widths(lambda t: t.mark_layout_dynamic()) == [".f32"] * 4
    assert widths(lambda t: t.mark_compact_shape_dynamic(1, divisibility=2)) == [".v2.f32"] * 2


def test_registers_are_read_as_another_type(device):
    def body(source, out):
        halves = cute.make_rmem_tensor(4, Float16)
        halves.store(source.load())
        for _ in range(out[0]):
            halves[1] = halves[1] + 1
        out.store(cute.recast_tensor(halves, Int32).load())

    out = np.int32([2, 0])
    device.run(launcher(body), np.float32([1, 2, 3, 4]), out)
    assert out.view(np.float16).tolist() == [1, 4, 3, 4]


def test_a_masked_load_reads_nothing_where_the_mask_is_false(device):
    def body(source, out):
        wanted = cute.make_rmem_tensor(4, Boolean)
        for i in range(4):
            wanted[i] = i < cute.size(source)
        out.store(cute.make_tensor(source.iterator, 4).load(mask=wanted.load()))

    out = np.ones(4, np.float32)
    launcher(body)(device.put(np.float32([5, 6])), from_dlpack(placed := device.put(out)))
    assert device.get(placed).tolist() == [5, 6, 0, 0]


def test_the_alignment_of_a_swizzled_pointer_holds_after_its_swizzle(simulator):
    def body(out):
        start = cute.arch.alloc_smem(Uint8, 2048, alignment=1024)
        whole, row = cute.recast_ptr(start, cute.make_swizzle(3, 4, 3)), cute.arch.thread_idx()[0]
        assert (whole.alignment, (whole + 1024).alignment) == (1024, 1024)
        moved = whole + 128 * row
        address = moved.toint() ^ (moved.toint() >> 3 & 0x70)
        plain = cute.make_ptr(Uint8, address, moved.memspace, assumed_align=moved.alignment)
        moved.store(Uint8(row))
        out[row] = plain.load()

    out = np.zeros(8, np.uint8)
    simulator.run(launcher(body, block=8), out)
    assert out.tolist() == list(range(8))


def test_a_pointer_swizzle_acts_on_the_byte_address(device):
    def body(out):
        thread, _, _ = cute.arch.thread_idx()
        start = cute.arch.alloc_smem(Uint8, 2048, 1024)
        swizzled = cute.make_tensor(
            cute.recast_ptr(start, cute.make_swizzle(3, 4, 3), Int32), (32, 16)
        )
        for column in range(16):
            swizzled[thread, column] = thread + 32 * column
        cute.arch.sync_threads()
        plain = cute.make_tensor(cute.recast_ptr(start, dtype=Int32), (32, 16))
        out[None, thread] = plain[thread, None].load()

    out = np.zeros((16, 32), np.int32)
    device.run(launcher(body, block=32), out)
    swizzle = cute.make_swizzle(3, 2, 3)
    assert out.ravel().tolist() == [swizzle(offset) for offset in range(512)]


def test_an_identity_tensor_gives_coordinates():
    tile = cute.local_tile(cute.make_identity_tensor((8, 6)), (4, 2), (1, 2))
    assert tile[3, 1] == (7, 5)
    with pytest.raises(TypeError, match="refers to no memory"):
        tile[0] = 1


def test_a_fragment_keeps_its_first_mode_fastest():
    @cute.jit
    def layout_like():
        layout = cute.make_layout(((2, 2), 3, 4), stride=((64, 32), 8, 0))
        return cute.make_rmem_tensor_like(layout, Float32).layout

    assert str(layout_like()) == "((2,2),3,4):((2,1),4,0)"


def test_a_constant_index_outside_a_register_tensor_is_refused():
    with pytest.raises(IndexError, match="outside a register tensor of 4 x f32"):
        cute.jit(lambda: cute.make_rmem_tensor(4, Float32)[4])()


def test_a_leaf_written_as_an_int32_is_a_run_time_one(simulator, capsys):
    @cute.jit
    def program():
        a = cute.make_layout((cute.Int32(10), 2), stride=(16, cute.Int32(4)))
        b = cute.make_layout((cute.Int32(5), cute.Int32(2) * 2), stride=(1, 5))
        print(a, b)
        cute.printf(cute.composition(a, b))

    program()
    assert capsys.readouterr().out.split() == [
        "(?,2):(16,?)",
        "(?,4):(1,5)",
        "((5,1),(2,2)):((16,4),(80,4))",
    ]


def test_a_pointer_is_indexed(device):
    @cute.kernel
    def kernel(data):
        data.iterator[0] = data.iterator[cute.arch.thread_idx()[0] + 2] + 1

    data = np.array([0, 0, 6], np.int32)
    device.run(cute.jit(lambda data: kernel(data).launch()), data)
    assert data.tolist() == [7, 0, 6]


def test_indexing_takes_loc_and_ip_as_a_wrapper_passes_them(device):
    def body(x):
        place = {"loc": None, "ip": None}
        x.__setitem__(0, x.__getitem__(1, **place) + x.load().__getitem__(2, **place), **place)

    x = np.arange(3, dtype=np.int32)
    device.run(launcher(body), x)
    assert x.tolist() == [3, 1, 2]
