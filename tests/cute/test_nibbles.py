"""Integers of 4 bits: as values, in memory, through TMA and as arguments."""

import numpy as np
import pytest
from narrow_inputs import as_bytes
from one_block import REFUSED, expecting, launch, shared_tensor

import warploom as wl
from warploom import Int4, Uint4, cute
from warploom.cute.nvgpu import cpasync
from warploom.cute.runtime import from_dlpack, packed

BOTH = pytest.mark.parametrize("dtype", [Int4, Uint4])


def values_of(dtype, *shape):
    codes = np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape) % 16
    return codes.astype(np.uint8).view(dtype.numpy_dtype)


def test_integers_wrap_and_floats_saturate():
    assert [Int4(x).value for x in (7, 8, -9, 255, 100.0, -2.9, -1e9)] == [7, -8, 7, -1, 7, -2, -8]
    assert [Uint4(x).value for x in (17, -1, 99.0, -3.0, Int4(-2))] == [1, 15, 15, 0, 14]
    assert [(~Uint4(1)).value, (~Int4(1)).value, Int4(-1).bitcast(Uint4).value] == [14, -2, 15]
    assert Uint4(10).bitcast(wl.Float4E2M1FN).bitcast(Int4).value == -6
    assert Int4(-1) < Uint4(0)
    for result, value in (Int4(7) + Int4(7), 14), (-Int4(-8), 8), (Uint4(15) << 4, 240):
        assert (result.dtype, result.value) == (wl.Int32, value)


@BOTH
def test_loads_and_stores_convert(device, dtype):
    values = values_of(dtype, 32)
    floats, integers = np.linspace(-20, 20, 32, dtype=np.float32), np.int32(range(-16, 16))
    whole, single = np.zeros(32, np.float16), np.zeros(32, np.int32)
    narrowed = np.zeros((2, 16), np.uint8)

    @cute.jit
    def body(data, floats, integers, whole, single, narrowed):
        data, narrowed = cute.recast_tensor(data, dtype), cute.recast_tensor(narrowed, dtype)
        lane = cute.arch.lane_idx()
        own = data[lane]
        if lane == 3:
            own = ~own
        single[lane] = own
        if lane == 0:
            held = cute.make_rmem_tensor(32, dtype)
            cute.autovec_copy(data, held)
            whole.store(held.load().to(wl.Float16))
            narrowed[0, None].store(floats.load().to(dtype))
            narrowed[1, None].store(integers.load().to(dtype))

    launch(device, body, as_bytes(values, 0), floats, integers, whole, single, narrowed, threads=32)
    expected, low = values.astype(np.int32), -8 if dtype.signed else 0
    assert whole.tolist() == expected.tolist()
    expected[3] = 2 * low + 15 - expected[3]
    assert single.tolist() == expected.tolist()
    codes = np.stack([floats.clip(low, low + 15).astype(np.int32), integers]) & 15
    assert narrowed.tolist() == (codes[:, ::2] | codes[:, 1::2] << 4).tolist()


def test_tma_moves_them_packed(device):
    values, layout = values_of(Int4, 3, 128), cute.Layout((4, 64), (64, 1))
    seen = np.ones((4, 64), np.int8)

    def prepare(data, seen):
        load, source = cpasync.CopyBulkTensorTileG2SOp(), cute.recast_tensor(data, Int4)
        return cpasync.make_tiled_tma_atom(load, source, layout, (4, 64)), seen

    def body(info, seen):
        shared, barrier = shared_tensor(Int4, layout), expecting(cute.size_in_bytes(Int4, layout))
        tiles = cute.zipped_divide(info.tma_tensor, (4, 64))
        into, reads = cpasync.tma_partition(
            info.atom, 0, cute.make_layout(1), cute.group_modes(shared, 0), tiles
        )
        cute.copy(info.atom, reads[None, 1], into, tma_bar_ptr=barrier)
        cute.arch.mbarrier_wait(barrier, 0)
        seen.store(shared.load().to(wl.Int8))

    launch(device, body, np.ascontiguousarray(as_bytes(values, 1)), seen, prepare=prepare)
    assert seen.tolist() == np.pad(values[:, 64:].astype(np.int8), ((0, 1), (0, 0))).tolist()


@BOTH
def test_arrays_of_ml_dtypes_are_packed(simulator, dtype):
    values, found = values_of(dtype, 3, 8).T, np.zeros((8, 3), np.float32)
    with pytest.raises(TypeError, match="a byte for each value"):
        from_dlpack(values)
    wl.testing.convert(packed(values), found)
    assert found.tolist() == values.astype(np.float32).tolist()


def test_pytorch_holds_them_in_bytes(simulator):
    torch = pytest.importorskip("torch")
    from warploom.torch import cute_tensor_like

    values = torch.arange(-8.0, 8).reshape(2, 8)
    tensor, storage = cute_tensor_like(values, Int4, True)
    found = torch.zeros(2, 8, device=storage.device)
    wl.testing.convert(tensor, found)
    assert found.tolist() == values.tolist()


def test_a_scalar_argument_has_whole_bytes():
    @cute.jit
    def host(x: Int4): ...

    with pytest.raises(TypeError, match="can't be passed as Int4"):
        host(3)


def test_half_of_a_byte_is_not_written(simulator):
    def body(data):
        cute.recast_tensor(data, Int4)[1] = 1

    with pytest.raises(REFUSED, match="2 at a time"):
        launch(simulator, body, np.zeros(4, np.uint8))
