import numpy as np
import pytest

import warploom as wl
from warploom import AddressSpace, Array, CompileError, GridConstant, Int32, Int64, cute
from warploom.experimental import cuda
from warploom.experimental import primitives as prims


def run(device, body, *arrays, block=32, blocks=1):
    """Run `body` in one cluster. Each matrix but the last is passed as a map of 4 x 8 boxes."""
    kernel = cute.kernel(body)

    @cute.jit
    def launch(*tensors):
        maps = [cuda.create_tensor_map_tiled_from_view(tensor, (4, 8)) for tensor in tensors[:-1]]
        kernel(*maps, tensors[-1]).launch(grid=blocks, block=block, cluster=blocks)

    return device.run(launch, *arrays)


def shared(dtype, shape):
    return Array(dtype, shape, space=AddressSpace.smem)


def meet_cluster():
    prims.barrier_cluster_arrive()
    prims.barrier_cluster_wait()


@cute.jit
def new_barrier(count):
    barrier = shared(Int64, 1)
    if prims.elect_sync():
        prims.mbarrier_init(barrier, count)
    prims.fence_mbarrier_init()
    meet_cluster()
    return barrier


@cute.jit
def wait(barrier):
    while not prims.mbarrier_try_wait_parity(barrier, 0, time_limit=10_000_000):
        pass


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
        (lambda _, smem, gmem: wait(prims.mapa(smem, 0)), ValueError, "this block's"),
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


def test_bytes_are_permuted_and_integers_packed(device):
    def body(out: Array):
        lane = cute.arch.lane_idx()
        out[0, lane] = prims.prmt(0x33221100 + lane, 0x4430, prims.PermuteMode.DEFAULT, hi=0x44)
        out[1, lane] = prims.mov_b32(wl.Float32(lane), target_type=wl.Uint32)
        big = (lane - 16) * 4000
        out[2, lane] = prims.convert_and_pack_integer(big, lane, wl.Int16, is_signed=True)
        out[3, lane] = prims.convert_and_pack_integer(lane, big, wl.Int8, src_c=0x123)

    out, lanes = np.zeros((4, 32), np.int32), np.arange(32)
    run(device, body, out)
    big = (lanes - 16) * 4000
    assert (out[0] == 0x44443300 + lanes).all()
    assert (out[1].view("f4") == lanes).all()
    assert (out[2] == big.clip(-32768, 32767) * 65536 + lanes).all()
    assert (out[3] == 0x1230000 + lanes * 256 + big.clip(0, 255)).all()


def test_a_signed_counter_wraps_as_an_unsigned_one(device):
    def body(out: Array):
        prims.griddepcontrol(prims.GridDepAction.WAIT)
        old = prims.atomicrmw(prims.AtomicOp.INC, out.data_ptr().to_llvm_ptr(), Int32(9))
        out[1] = prims.redux_sync(old, prims.ReductionKind.ADD, 0xFFFFFFFF)

    out = np.zeros(2, np.int32)
    run(device, body, out)
    assert out.tolist() == [2, 3 * 45 + 1]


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


def test_a_restricted_fence_releases_shared_memory_to_the_cluster(device):
    def body(out: Array):
        rank, word, barrier = prims.cluster_ctarank(), shared(Int32, 1), new_barrier(1)
        if prims.elect_sync():
            word[0] = rank + 5
            prims.fence_sync_restrict(prims.MemOrder.RELEASE)
            prims.mbarrier_arrive(prims.mapa(barrier, rank ^ 1), scope="cluster", relaxed=True)
        scope, order = prims.MBarrierScope.CLUSTER, prims.MemOrder.ACQUIRE
        while not prims.mbarrier_wait_parity(barrier, 0, "test", scope=scope, order=order):
            pass
        out[rank] = prims.mapa(word, rank ^ 1)[0]
        meet_cluster()

    out = np.zeros(2, np.int32)
    run(device, body, out, blocks=2)
    assert out.tolist() == [6, 5]
