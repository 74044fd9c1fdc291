import numpy as np
from experimental.primitives.support import (
    LANES,
    meet_cluster,
    new_barrier,
    run,
    shared,
    wait,
)
from machine.support import aligned

import warploom as wl
from warploom import Array, Int32, cute
from warploom.experimental import primitives as prims


def test_bulk_stores_copy_and_reduce(device):
    def body(out: Array):
        lane, tile = cute.arch.lane_idx(), shared(wl.Float32, 32)
        tile[lane] = lane
        prims.fence_proxy("async.shared")
        prims.barrier_cta_sync()
        if prims.elect_sync():
            prims.cp_async_bulk_global_shared_cta(out, tile, 128)
            op, kind = prims.CpReduceOp("add"), prims.CpReduceType.F32
            prims.cp_reduce_async_bulk_global_shared_cta(out[1, :], tile, 128, op=op, type=kind)
            prims.cp_async_bulk_commit_group()
            prims.cp_async_bulk_wait_group(0)

    out = np.ones((2, 32), np.float32)
    run(device, body, out)
    assert (out == np.arange(32) + np.array([[0], [1]])).all()


def test_a_bulk_load_is_multicast_and_a_short_copy_is_filled_with_zeros(device):
    @cute.kernel
    def kernel(data: Array, out: Array):
        lane, rank = cute.arch.lane_idx(), prims.cluster_ctarank()
        tile, barrier = shared(Int32, (2, 32)), new_barrier(1)
        if lane == 0:
            prims.mbarrier_arrive_expect_tx(barrier, 128)
        if lane == 0 and rank == 0:
            prims.cp_async_bulk_prefetch(data, 128)
            prims.cp_async_bulk_shared_cluster_global(tile, data, barrier, 128, multicast_mask=3)
        place = tile.data_ptr((1, lane))
        prims.cp_async_shared_global(place, data.data_ptr(lane), 4, "ca", cp_size=lane % 2 * 4)
        prims.cp_async_commit_group()
        prims.cp_async_wait_group(0)
        wait(barrier)
        out[rank, lane] = tile[0, lane] + 100 * tile[1, lane]
        meet_cluster()

    @cute.jit
    def launch(data, out):
        kernel(data, out).launch(grid=2, block=32, cluster=2)

    out = np.zeros((2, 32), np.int32)
    device.run(launch, aligned(LANES.astype(np.int32)), out)
    assert (out == LANES + 100 * LANES * (LANES % 2)).all()
