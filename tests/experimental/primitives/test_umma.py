"""The forms of `tcgen05.mma` beside the plain one, and `tcgen05.shift`."""

import numpy as np
import pytest
from experimental.primitives.support import run_on, shared, wait

import warploom as wl
from warploom import Array, Float32, Int32, Int64, cute
from warploom.experimental import primitives as prims


def tensor_memory_after(device, a, b, issue):
    """Return 64 columns of each lane, once `issue(acc, a, b)` is done. They start as the lane."""

    def body(a: Array, b: Array, out: Array):
        thread, slot, done = cute.arch.thread_idx()[0], shared(Int32, 1), shared(Int64, 1)
        tiles = [shared(wl.Uint8, (x.shape[0] // 8, x.shape[1] // 16, 8, 16)) for x in (a, b)]
        for tile, matrix in zip(tiles, (a, b)):
            for part in wl.range_constexpr(tile.shape[1]):
                if thread < matrix.shape[0]:
                    tile[thread // 8, part, thread % 8, 0:16] = matrix[thread, 16 * part : 16]
        if thread < 32:
            prims.tcgen05_alloc(slot, 128)
        if thread == 0:
            prims.mbarrier_init(done, 1)
        prims.fence_proxy("async")
        prims.barrier_cta_sync()
        acc = prims.make_tmem_ptr(slot.load(), Float32)
        own = prims.make_tmem_ptr_from_warp_row_col(slot.load(), thread // 32, slot.load(), Float32)
        prims.tcgen05_st("32x32b", own, wl.full(64, thread, Float32))
        prims.tcgen05_st("32x32b", own.subview(64), wl.full(2, 0x44444444, Int32))
        prims.tcgen05_wait("store")
        prims.barrier_cta_sync()
        if thread == 0:
            issue(acc, *[prims.Tcgen05SmemDesc.build(x, 128, 128 * x.shape[1]) for x in tiles])
            prims.tcgen05_commit(done)
        wait(done)
        out[thread, 0:64] = prims.tcgen05_ld("32x32b", own, num=64)
        prims.tcgen05_wait("load")
        prims.barrier_cta_sync()
        if thread < 32:
            prims.tcgen05_dealloc(acc, 128)

    out = np.zeros((128, 64), "f4")
    run_on(device, body, a.view(np.uint8), b.view(np.uint8), out, block=128)
    return out


def integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype("f2")


def descriptor(m, **fields):
    return prims.Tcgen05InstrDesc.build(c_dtype=Float32, m_dim=m, n_dim=64, **fields)


@pytest.mark.parametrize("m", [32, 64, 128])
def test_a_weight_stationary_mma_stacks_the_parts_of_n(blackwell, m):
    def issue(acc, a, b):
        reuse = {"collector_b_buffer": "b2", "collector_op": "fill"}
        prims.tcgen05_mma_ws("f16", acc, a, b, descriptor(m), False, **reuse)

    a, b = integers(m, 16), integers(64, 16)
    found = tensor_memory_after(blackwell, a, b, issue)
    assert (found[:, : m // 2] == np.concatenate(np.split(a @ b.T, 128 // m, axis=1))).all()


def test_columns_of_b_are_masked_and_shifted_as_in_the_ptx_isas_example(blackwell):
    def issue(acc, a, b):
        mask = 2 << 56 | 3 << 48 | 2 << 40 | 1 << 39 | 0b0011 << 32 | 0x01020100
        shape = descriptor(32, max_shift=1)
        prims.tcgen05_mma_ws("f16", acc, a, b, shape, False, col_b_zero_mask=mask)

    a, b = integers(32, 16), integers(72, 16)
    found = tensor_memory_after(blackwell, a, b, issue)[:, :12].reshape(4, 32, 12)
    masks = [0b001110000111, 0b000111000011, 0b111000011100, 0b110000111000]
    for part, mask in enumerate(masks):
        used = mask >> np.arange(12) & 1 == 0
        assert (found[part] == (a @ b[2 + 16 * part :][:12].T) * used).all()


@pytest.mark.parametrize("is_stationary", [False, True])
def test_a_sparse_mma_takes_metadata(blackwell, is_stationary):
    def issue(acc, a, b):
        operands = acc, a, b, descriptor(128, sparse_flag=1), False, acc.subview(64)
        if is_stationary:
            prims.tcgen05_mma_ws_sp("f16", *operands)
        else:
            prims.tcgen05_mma_sp("f16", "cta_1", *operands)

    a, b = integers(128, 16), integers(64, 32)
    kept = b[:, np.arange(32) % 4 < 2]
    assert (tensor_memory_after(blackwell, a, b, issue) == a @ kept.T).all()


@pytest.mark.runs("ShiftTmem")
def test_a_shift_moves_eight_columns_within_each_quarter(blackwell):
    def issue(acc, a, b):
        prims.tcgen05_shift(acc.subview(8))

    found = tensor_memory_after(blackwell, integers(8, 16), integers(8, 16), issue)
    lanes = np.arange(128)[:, None]
    assert (found == lanes + (np.arange(64) // 8 == 1) * (lanes % 32 != 31)).all()
