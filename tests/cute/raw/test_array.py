import numpy as np
import pytest

import warploom as wl
from warploom import AddressSpace, Array, Float16, Float32, Int32, Uint8, cute


def run(device, body, *arrays, block=1, dynamic=False):
    """Run `body` as a kernel whose parameters are Arrays."""
    kernel = cute.kernel(body)

    @cute.jit
    def launch(*tensors):
        kernel(*tensors).launch(block=block)

    return device.run(launch, *arrays, dynamic=dynamic)


def counting(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


@pytest.mark.parametrize("dynamic", [False, True])
def test_indices_follow_the_strides_of_a_tensor(device, dynamic):
    def body(source: Array, out: Array):
        row, _, _ = cute.arch.thread_idx()
        for column in range(source.shape[1]):
            out[row, column] = source[row, column] + source[:, column][3] + source[row, :][1]

    source, out = counting(6, 4).T, np.zeros((4, 6), np.float32)
    run(device, body, source, out, block=4, dynamic=dynamic)
    np.testing.assert_array_equal(out, source + source[3] + source[:, 1:2])


def test_host_code_takes_arrays_too(device):
    @cute.kernel
    def kernel(out: Array, columns: Int32):
        out[1, 2] = columns

    @cute.jit
    def launch(out: Array):
        assert isinstance(out, Array) and (out.dtype, out.strides) == (Int32, (5, 1))
        kernel(out, out.shape[1]).launch()

    out = np.zeros((2, 5), np.int32)
    device.run(launch, out)
    assert out.tolist() == [[0] * 5, [0, 0, 5, 0, 0]]


def test_shared_arrays_are_row_major_and_one_index_counts_memory(device):
    def body(out: Array):
        thread, _, _ = cute.arch.thread_idx()
        tile = Array(Int32, (4, 8), space=AddressSpace.smem)
        tile[thread % 4, thread // 4] = thread
        cute.arch.sync_threads()
        out[thread] = tile[thread] + 100 * tile.subview(8)[1, 3]

    out = np.zeros(32, np.int32)
    run(device, body, out, block=32)
    np.testing.assert_array_equal(out, counting(8, 4).T.ravel() + 1400)


def test_a_slice_is_a_start_and_a_length(device):
    def body(source: Array, out: Array):
        thread, _, _ = cute.arch.thread_idx()
        out[thread, 8:8] = source[thread * 8 : 8] * 2
        out[thread, :3] = 7

    source, out = counting(32, dtype=np.float16), np.zeros((4, 16), np.float16)
    ptx = run(device, body, source, out, block=4).__ptx__
    np.testing.assert_array_equal(out[:, 8:], 2 * source.reshape(4, 8))
    assert out[:, :8].tolist() == [[7, 7, 7, 0, 0, 0, 0, 0]] * 4
    assert ptx.count("ld.global") == ptx.count("ld.global.v4") == 1


def test_a_vector_of_a_strided_array_follows_the_stride(device):
    def body(source: Array, out: Array):
        out[0:4] = source[1, 1:4]
        out[4:3] = source[2, :][2:3]

    source, out = counting(6, 4).T, np.zeros(7, np.float32)
    run(device, body, source, out)
    assert out.tolist() == [*source[1, 1:5], *source[2, 2:5]]


def test_registers_take_run_time_indices_and_vectors(device):
    def body(source: Array, out: Array):
        held = Array(Float16, 8, alignment=16)
        for index in range(8):
            held[7 - index] = source[index]
        out.store(held.load(0, 8).to(Float32), alignment=16)

    source, out = counting(8), np.zeros(8, np.float32)
    run(device, body, source, out)
    np.testing.assert_array_equal(out, source[::-1])


def test_a_view_retypes_memory_and_merges_with_a_null_one(device):
    def body(out: Array):
        thread, _, _ = cute.arch.thread_idx()
        storage = Array(Uint8, 64, space=AddressSpace.smem)
        view = Array(wl.inttoptr(0, mem_space=3, dtype=Int32), shape=(4,), addrspace=3)
        if thread == 0:
            view = Array(storage.data_ptr() + 16, dtype=Int32, shape=(4,), addrspace=3)
        if thread == 0:
            view[1] = 0x04030201
            out[0:4] = storage[20:4]

    out = np.zeros(4, np.uint8)
    run(device, body, out, block=2)
    assert out.tolist() == [1, 2, 3, 4]


def test_an_array_of_one_element_still_moves_by_elements(device):
    def body(out: Array):
        Array(out.data_ptr(), shape=(1,)).subview(2).subview(1).store(9)

    out = np.zeros(4, np.int32)
    run(device, body, out)
    assert out.tolist() == [0, 0, 0, 9]


def test_masks_keep_accesses_inside_the_tensor(device):
    def body(source: Array, padded: Array, out: Array):
        thread, _, _ = cute.arch.thread_idx()
        inside = Array(wl.Boolean, 4)
        for index in range(4):
            inside[index] = thread * 4 + index < 6
        values = source.masked_load(thread * 4, 4, inside, default=-1)
        padded.store(values, thread * 4)
        out.masked_store(thread * 4, values + 1, inside)

    source, padded, out = counting(6), np.zeros(8, np.float32), np.zeros(6, np.float32)
    run(device, body, source, padded, out, block=2)
    assert padded.tolist() == [0, 1, 2, 3, 4, 5, -1, -1]
    np.testing.assert_array_equal(out, source + 1)


def test_shared_tiles_are_aligned_for_tma_by_default(simulator):
    def body(out: Array):
        Array(wl.Int64, 1, space=AddressSpace.smem)
        assert Array(Float16, (2, 64), space=AddressSpace.smem).data_ptr().alignment >= 128
        out[0] = cute.arch.get_dyn_smem_size()

    out = np.zeros(1, np.int32)
    run(simulator, body, out)
    assert out[0] == 128 + 256


def test_print_runtime_shows_a_corner(simulator, capfd):
    def body(source: Array):
        source.print_runtime(max_elements=2)

    run(simulator, body, counting(3, 4, dtype=np.int32) + 100)
    printed = capfd.readouterr().out.partition("data=")[2]
    assert [n for n in range(100, 112) if str(n) in printed] == [100, 101, 104, 105]


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda a: a[0, 0, 0], IndexError, "3 indices don't fit"),
        (lambda a: a[0:2, 0], IndexError, "last mode"),
        (lambda a: a[:, 0:2], IndexError, "both"),
        (lambda a: a[0, 0:4:2], IndexError, "start:count"),
        (lambda a: a[0, 0 : Int32(a[0, 0])], ValueError, "positive constant"),
        (lambda a: a.store(wl.full(4, 0, Int32)), TypeError, "vector of Int32"),
        (lambda a: a.store(wl.full(4, 0.0), 0, 2), ValueError, "4 values don't fill 2"),
        (lambda a: list(a), TypeError, "not iterable"),
        (lambda a: Array(Float32), TypeError, "a shape"),
        (lambda a: Array(Float32, 4, space=AddressSpace.gmem), ValueError, "rmem or smem"),
        (lambda a: Array(Float32, 4, alignment=12), ValueError, "power of two"),
        (lambda a: Array(Float32, a.load().to(Int32)), wl.CompileError, "static layout"),
        (lambda a: Array(a.data_ptr(), addrspace=3), ValueError, "gmem can't become"),
    ],
)
def test_mistakes_are_named(simulator, use, error, message):
    def body(array: Array):
        use(array)

    with pytest.raises(error, match=message):
        run(simulator, body, counting(4, 4))
