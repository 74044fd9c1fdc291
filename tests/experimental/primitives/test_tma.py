import numpy as np
import pytest
from experimental.primitives.support import (
    new_barrier,
    shared,
    wait,
)
from machine.support import Mapped, aligned, op, twins, zeros

import warploom as wl
from warploom import Array, Float32, Int32, cute
from warploom.experimental import cuda
from warploom.experimental import primitives as prims
from warploom.isa.bulk_copy import TensorStore

MATRIX = np.arange(8 * 16, dtype=np.float32).reshape(8, 16)


def through(device, make_map, body, source, shape):
    """Return what `body(tensor_map, tile, barrier)`, in one thread, leaves in a tile."""

    @cute.kernel
    def kernel(tensor_map, out: Array):
        tile, barrier = shared(Float32, out.shape[0], alignment=128), new_barrier(1)
        prims.mbarrier_arrive_expect_tx(barrier, 4 * out.shape[0])
        body(tensor_map.get_ptr(), tile, barrier)
        wait(barrier)
        out[0 : out.shape[0]] = tile[0 : out.shape[0]]

    @cute.jit
    def launch(source, out):
        kernel(make_map(source.iterator.toint()), out).launch(block=1)

    out = np.zeros(np.prod(shape), np.float32)
    device.run(launch, source, out)
    return out.reshape(shape)


def matrix_map(box, **options):
    return lambda at: cuda.create_tensor_map_tiled(at, Float32, [16, 8], [4], box, **options)


def test_every_other_row_is_loaded_and_the_outside_is_nan(device):
    def body(tensor_map, tile, barrier):
        prims.cp_async_bulk_tensor_prefetch(tensor_map, (0, 0), [])
        first = 0x12F0000000000000
        prims.cp_async_bulk_tensor_shared_cta_global(
            tile, tensor_map, (12, 1), barrier, l2_cache_hint=first, mode="tile"
        )

    nan = cuda.TensorMapFloatOOBFill.nan_request_zero_fma
    make_map = matrix_map([8, 8], traversal_strides=[1, 2], oob_fill=nan)
    box = through(device, make_map, body, aligned(MATRIX), (4, 8))
    assert (box[:, :4] == MATRIX[1::2, 12:]).all()
    assert np.isnan(box[:, 4:]).all()


def test_a_map_may_start_below_address_zero(device):
    """Libraries bound ragged rows so: the map starts 2^30 rows before its tensor."""
    pitch, rows = 1 << 18, 1 << 30

    def make_map(at):
        start, dims = at - rows * pitch, [16, rows + 2]
        return cuda.create_tensor_map_tiled(start, Float32, dims, [pitch // 16], [16, 2])

    def body(tensor_map, tile, barrier):
        prims.cp_async_bulk_tensor_shared_cta_global(tile, tensor_map, (0, rows), barrier)

    source = aligned(np.arange(pitch // 2, dtype=np.float32).reshape(2, -1))
    assert (through(device, make_map, body, source, (2, 16)) == source[:, :16]).all()


def test_a_box_is_added_to_its_tensor(device):
    def body(tensor_map, tile, barrier):
        prims.cp_async_bulk_tensor_shared_cta_global(tile, tensor_map, (0, 0), barrier)
        wait(barrier)
        prims.cp_async_bulk_tensor_reduce(tensor_map, tile, prims.TMARedux.ADD, (8, 4))
        prims.cp_async_bulk_commit_group()
        prims.cp_async_bulk_wait_group(0)

    matrix = aligned(MATRIX)
    through(
        device, matrix_map([8, 4], tma_format=cuda.TensorMapDataFormat.F32_FTZ), body, matrix, 32
    )
    assert (matrix[4:, 8:] == MATRIX[4:, 8:] + MATRIX[:4, :8]).all()


def test_im2col_walks_the_pixels_of_padded_images(device):
    def make_map(at):
        return cuda.create_tensor_map_im2col(at, Float32, [16, 4, 2], [4, 16], [-1], [-1], 16, 8)

    def body(tensor_map, tile, barrier):
        prims.cp_async_bulk_tensor_shared_cta_global(
            tile, tensor_map, (0, -1, 0), barrier, [2], mode=prims.TMALoadMode.IM2COL
        )

    padded = np.pad(MATRIX.reshape(2, 4, 16), ((0, 0), (0, 1), (0, 0)))
    assert (through(device, make_map, body, aligned(MATRIX), (2, 4, 16)) == padded[:, 1:]).all()


def test_four_rows_are_gathered(blackwell):
    def body(tensor_map, tile, barrier):
        prims.cp_async_bulk_tensor_shared_cta_global(
            tile, tensor_map, (8, 5, 0, 7, 2), barrier, mode="tile_gather4"
        )

    rows = through(blackwell, matrix_map([8, 1]), body, aligned(MATRIX), (4, 8))
    assert (rows == MATRIX[[5, 0, 7, 2], 8:]).all()


def test_a_map_is_edited_in_shared_memory_and_published(device):
    @cute.kernel
    def kernel(tensor_map, slot: Array, out: Array):
        lane, copy = cute.arch.lane_idx(), shared(Int32, 32)
        copy[lane] = wl.Pointer(tensor_map.get_ptr(), Int32)[lane]
        prims.barrier_cta_sync()
        if lane == 0:
            prims.tensormap_replace("global_dim", copy, new_value=3, ord=1)
            prims.tensormap_replace("fill_mode", copy, new_value_attr="oob_nan_fill")
        prims.barrier_cta_sync()
        prims.tensormap_cp_fenceproxy(slot, copy, 128, "gpu")
        prims.fence_proxy_acquire("gpu", slot, 128)
        tile, barrier = shared(Float32, 32), new_barrier(1)
        if lane == 0:
            prims.mbarrier_arrive_expect_tx(barrier, 128)
            prims.cp_async_bulk_tensor_shared_cta_global(tile, slot, (0, 0), barrier)
        wait(barrier)
        out[lane] = tile[lane]

    @cute.jit
    def launch(source, slot, out):
        kernel(matrix_map([8, 4])(source.iterator.toint()), slot, out).launch(block=32)

    out = np.zeros((4, 8), np.float32)
    device.run(launch, aligned(MATRIX), aligned(np.zeros(32, np.int32)), out)
    assert (out[:3] == MATRIX[:3, :8]).all()
    assert np.isnan(out[3]).all()


@twins("async-race", arguments=lambda: [Mapped(zeros((4, 64)), (32, 1))], block=64)
def test_two_warps_may_store_the_same_bytes(mended: wl.Constexpr, tensor_map):
    thread, tiles = cute.arch.thread_idx()[0], shared(Float32, 64)
    tiles[thread] = thread % 32 if mended else thread
    prims.fence_proxy("async")
    prims.barrier_cta_sync()
    if prims.elect_sync():
        op(TensorStore(2), tensor_map, 0, 0, tiles.data_ptr(thread))
    prims.cp_async_bulk_commit_group()
    prims.cp_async_bulk_wait_group(0)


def test_an_interleaved_map_is_made_but_not_simulated(simulator):
    def make_map(at):
        interleave = cuda.TensorMapInterleave.interleave_16b
        return cuda.create_tensor_map_tiled(
            at, Float32, [4, 2, 4], [4, 8], [4, 2, 1], interleave=interleave
        )

    def body(tensor_map, tile, barrier):
        prims.cp_async_bulk_tensor_shared_cta_global(tile, tensor_map, (0, 0, 0), barrier)

    with pytest.raises(wl.SimulationError, match="interleaved layouts"):
        through(simulator, make_map, body, aligned(MATRIX), 32)
