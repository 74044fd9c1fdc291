import numpy as np
import pytest
from experimental.primitives.support import (
    LANES,
    meet_cluster,
    new_barrier,
    run,
    run_on,
    shared,
    wait,
)

import warploom as wl
from warploom import Array, CompileError, GridConstant, Int32, Int64, cute
from warploom.experimental import cuda
from warploom.experimental import primitives as prims

MATRIX = np.arange(8 * 16, dtype=np.int32).reshape(8, 16)


def test_one_lane_of_each_mask_is_elected(device):
    def body(out: Array):
        lane = cute.arch.lane_idx()
        out[0, lane] = prims.elect_sync()
        if lane >= 24:
            out[1, lane] = prims.elect_sync(membermask=0xFF000000)

    out = np.zeros((2, 32), np.int32)
    run(device, body, out)
    assert (out[0].sum(), out[1].sum(), out[1, 24:].sum()) == (1, 1, 1)


def test_named_barriers_hand_data_between_warps(device):
    def body(out: Array):
        warp, lane = cute.arch.warp_idx(), cute.arch.lane_idx()
        data = shared(Int32, 32)
        if warp == 0:
            data[lane] = lane
            prims.barrier_cta_arrive(1, 64)
        elif warp == 1:
            prims.barrier_cta_sync(1, thread_count=64)
            data[31 - lane] += 100
        prims.barrier_cta_sync(0)
        if warp == 2:
            out[lane] = data[lane]

    out = np.zeros(32, np.int32)
    ptx = run(device, body, out, block=96).__ptx__
    assert out.tolist() == list(range(100, 132))
    assert "barrier.sync" in ptx


def test_a_box_goes_in_and_out(device):
    def body(source: GridConstant[cuda.TensorMap], target: GridConstant[cuda.TensorMap], _):
        tile, full = shared(Int32, (4, 8)), new_barrier(1)
        if prims.elect_sync():
            prims.prefetch_tensormap(source.get_ptr())
            prims.mbarrier_expect_tx(full, source.global_tx_bytes())
            prims.cp_async_bulk_tensor_shared_cta_global(tile, source.get_ptr(), (8, 4), full)
            assert type(prims.mbarrier_arrive(full)) is Int64
        wait(full)
        tile[cute.arch.lane_idx()] *= -1
        prims.fence_proxy("async_shared", space=prims.SharedSpace.shared_cta)
        prims.bar_warp_sync(cute.arch.FULL_MASK)
        if prims.elect_sync():
            prims.cp_async_bulk_tensor_global_shared_cta(target.get_ptr(), tile, (0, 2))
            prims.cp_async_bulk_commit_group()
            prims.cp_async_bulk_wait_group(0)

    target, expected = np.zeros_like(MATRIX), np.zeros_like(MATRIX)
    run(device, body, MATRIX, target, np.zeros(1, np.int32))
    expected[2:6, :8] = -MATRIX[4:, 8:]
    np.testing.assert_array_equal(target, expected)


def test_a_multicast_reaches_the_blocks_of_its_mask(device):
    def body(source, out: Array):
        rank, lane = prims.cluster_ctarank(), cute.arch.lane_idx()
        tile, full = shared(Int32, 32), new_barrier(1)
        if lane == 0 and rank % 2 == 1:
            prims.mbarrier_arrive_expect_tx(full, source.global_tx_bytes())
        if lane == 0 and rank == 1:
            prims.cp_async_bulk_tensor_shared_cluster_global(
                tile, source.get_ptr(), (8, 0), full, [], multicast_mask=0b1010, group="cta_1"
            )
        if rank % 2 == 1:
            wait(full)
            out[rank, lane] = tile[lane]
        meet_cluster()

    out = np.zeros((4, 32), np.int32)
    run(device, body, MATRIX, out, blocks=4)
    assert out.tolist() == [[0] * 32, MATRIX[:4, 8:].ravel().tolist()] * 2


def test_blocks_exchange_bytes(device):
    def body(out: Array):
        rank, lane = prims.cluster_ctarank(), cute.arch.lane_idx()
        sent, received, full = shared(Int32, 32), shared(Int32, 32), new_barrier(1)
        sent[lane] = 100 * rank + lane
        prims.fence_proxy(prims.Proxy.ASYNC_SHARED)
        prims.barrier(barrier_id=1, number_of_threads=32)
        if prims.elect_sync():
            theirs, their_barrier = prims.mapa(received, 1 - rank), prims.mapa(full, 1 - rank)
            assert prims.mbarrier_arrive_expect_tx(their_barrier, 128) is None
            prims.cp_async_bulk_shared_cluster_shared_cta(theirs, sent, their_barrier, 128)
        wait(full)
        out[rank, lane] = received[lane]
        meet_cluster()

    out = np.zeros((2, 32), np.int32)
    run(device, body, out, blocks=2)
    assert out.tolist() == [list(range(100, 132)), list(range(32))]


def write_to_peer(relaxed):
    def body(out: Array):
        rank, lane = prims.cluster_ctarank(), cute.arch.lane_idx()
        data, full = shared(Int32, (2, 16)), new_barrier(64)
        prims.mapa(data, 1 - rank)[lane // 16, lane % 16] = rank + 5
        theirs = prims.mapa(full.data_ptr(), 1 - rank)
        prims.mbarrier_arrive(theirs, count=2, scope=prims.MemScope.CLUSTER, relaxed=relaxed)
        wait(full)
        cute.arch.fence_acq_rel_cluster()
        out[rank, lane] = data[lane]
        meet_cluster()

    return body


def test_an_arrival_releases_writes_to_another_block(device):
    out = np.zeros((2, 32), np.int32)
    ptx = run(device, write_to_peer(False), out, blocks=2).__ptx__
    assert out.tolist() == [[6] * 32, [5] * 32]
    assert "mbarrier.arrive.release.cluster.shared::cluster" in ptx


def test_a_relaxed_arrival_does_not(simulator):
    with pytest.raises(wl.RaceError):
        run(simulator, write_to_peer(True), np.zeros((2, 32), np.int32), blocks=2)


load = prims.cp_async_bulk_tensor_shared_cluster_global


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda _, smem, gmem: prims.mbarrier_init(gmem, 1), ValueError, "in shared memory"),
        (lambda _, smem, gmem: prims.mbarrier_init(0, 1), TypeError, "an Array or a pointer"),
        (lambda _, smem, gmem: prims.mbarrier_arrive(smem, 0), ValueError, "from 1 to"),
        (lambda _, smem, gmem: prims.mbarrier_arrive(smem, scope="gpu"), ValueError, "'cluster'"),
        (lambda _, smem, gmem: prims.barrier_cta_sync(16), ValueError, "0 to 15"),
        (lambda _, smem, gmem: wait(prims.mapa(smem, 0)), ValueError, "this CTA's"),
        (lambda map, smem, gmem: load(smem, map, (0, 0), smem), TypeError, "get_ptr"),
        (lambda map, smem, gmem: load(smem, smem, (0, 0), smem), ValueError, "map in smem"),
        (lambda map, smem, gmem: load(smem, gmem, (0.5, 0), smem), TypeError, "integers"),
        (lambda map, smem, gmem: load(smem, gmem, (0, 0), smem, [1]), ValueError, "im2col"),
        (
            lambda map, smem, gmem: load(smem, gmem, (0, 0), smem, group=prims.CTAGroup.CTA_2),
            CompileError,
            "needs sm_100a",
        ),
    ],
)
def test_mistakes_are_named(simulator, use, error, message):
    def body(tensor_map, out: Array):
        use(tensor_map, shared(Int64, 16), out)

    with pytest.raises(error, match=message):
        run(simulator, body, MATRIX, np.zeros(1, np.int32))


def test_a_modifier_is_named_by_a_string():
    assert prims.Proxy("async_shared") is prims.Proxy("async.shared") is prims.Proxy.ASYNC_SHARED
    assert prims.Tcgen05MMAKind("int8") is prims.Tcgen05MMAKind.I8
    assert prims.Shfl.BFLY == "bfly"


def test_lanes_and_warps_exchange_and_count(device):
    def body(out: Array):
        thread, everyone = cute.arch.thread_idx()[0], 0xFFFFFFFF
        below, exists = prims.shfl_sync(
            everyone, thread, 1, 0, "up", return_value_and_is_valid=True
        )
        lanes, agree = prims.match_sync(everyone, thread // 48, "all")
        out[thread, 0:8] = wl.Vector.from_elements(
            [
                below,
                exists,
                prims.vote_sync(everyone, thread < 3, "ballot"),
                prims.match_sync(everyone, thread // 16, prims.MatchSync.ANY),
                lanes,
                agree,
                prims.barrier_cta_red(thread % 3 == 0, 1, "popc", thread_count=64),
                prims.barrier_cta_red_aligned(thread == 63, 2, prims.BarrierRedux.OR),
            ],
            Int32,
        )

    out = np.zeros((64, 8), np.int32)
    run(device, body, out, block=64)
    assert out[5].tolist() == [4, 1, 7, 0xFFFF, -1, 1, 22, 1]
    assert out[32].tolist() == [32, 0, 0, 0xFFFF, 0, 0, 22, 1]


def check_float_reductions(device):
    def body(values: Array, out: Array):
        own = values[cute.arch.lane_idx()]
        out[0] = prims.redux_sync(own, "fmin", 0xFFFFFFFF)
        out[1] = prims.redux_sync(own, "fmax", 0xFFFFFFFF, abs=True)
        out[2] = prims.redux_sync(own, "fmax", 0xFFFFFFFF, nan=True)

    values, out = np.where(LANES == 9, np.nan, LANES - 20).astype("f4"), np.zeros(3, "f4")
    run_on(device, body, values, out)
    np.testing.assert_array_equal(out, [-20, 20, np.nan])


def test_floats_are_reduced_on_any_gpu(device):
    check_float_reductions(device)


@pytest.mark.runs("FloatWarpReduce")
def test_floats_are_reduced_by_blackwells_instruction(blackwell):
    check_float_reductions(blackwell)


def test_a_cluster_takes_over_those_that_have_not_started(blackwell):
    @cute.kernel
    def kernel(out: Array):
        response, barrier = shared(wl.Int128, 1), new_barrier(1)
        prims.atomicrmw("add", out.data_ptr(cute.arch.block_idx()[0]), 1)
        prims.mbarrier_arrive_expect_tx(barrier, 16)
        prims.clusterlaunchcontrol_try_cancel(response, barrier)
        wait(barrier)
        if prims.clusterlaunchcontrol_query_cancel("is_canceled", response.load()):
            other = prims.clusterlaunchcontrol_query_cancel("get_first_cta_id_x", response.load())
            prims.atomicrmw("add", out.data_ptr(other), 1)

    @cute.jit
    def launch(out):
        kernel(out).launch(grid=24, block=1)

    out = np.zeros(24, np.int32)
    blackwell.run(launch, out)
    assert (out == 1).all()
