"""`cp.async`, bulk copies and `st.async`."""

import numpy as np
import pytest
from one_block import REFUSED, cluster_sync, expecting, launch, numbers, shared_tensor

import warploom as wl
from warploom import cute
from warploom.cute.nvgpu import LoadCacheMode, OpError, cpasync

F32 = wl.Float32


@pytest.mark.parametrize(
    ("bits", "mode"),
    [(32, LoadCacheMode.ALWAYS), (64, LoadCacheMode.ALWAYS), (128, LoadCacheMode.GLOBAL)],
)
def test_cp_async_writes_zeros_where_the_predicate_is_false(device, bits, mode):
    tile = cute.make_layout((16, 16), stride=(16, 1))

    def body(source, target):
        options = {"num_bits_per_copy": bits, "l2_prefetch_size": cute.nvgpu.L2PrefetchSize(256)}
        atom = cute.make_copy_atom(cpasync.CopyG2SOp(mode), F32, **options)
        threads, values = cute.make_layout((8, 4), stride=(4, 1)), cute.make_layout((1, 4))
        own = cute.make_tiled_copy_tv(atom, threads, values).get_slice(cute.arch.thread_idx()[0])
        shared = own.partition_D(
            shared_tensor(F32, cute.make_composed_layout(cute.make_swizzle(2, 4, 3), 0, tile))
        )
        shared.fill(7)
        where = own.partition_S(cute.make_identity_tensor(tile.shape))[(0, None), None, None]
        pred = cute.make_rmem_tensor(where.shape, wl.Boolean)
        for index in range(cute.size(pred)):
            pred[index] = cute.elem_less(where[index], source.shape)
        cute.copy(own, own.partition_S(cute.local_tile(source, tile.shape, 0)), shared, pred=pred)
        cute.arch.cp_async_commit_group()
        cute.arch.cp_async_wait_group(0)
        cute.autovec_copy(shared, own.partition_D(target))

    source, target = numbers(11, 12) + 5, np.ones((16, 16), np.float32)
    cuda = launch(device, body, source, target, threads=32).cuda
    assert f"cp.async.{mode.value}.shared.global.L2::256B" in cuda
    np.testing.assert_array_equal(target, np.pad(source, ((0, 5), (0, 4))))


@pytest.mark.parametrize(("bits", "instructions"), [(0, 3), (256, 6)])
def test_bulk_copies_there_and_back(device, bits, instructions):
    def body(source, target):
        load, store = (
            cute.make_copy_atom(op(), F32, num_bits_per_copy=bits)
            for op in (cpasync.CopyBulkG2SOp, cpasync.CopyBulkS2GOp)
        )
        shared, barrier = shared_tensor(F32, cute.make_layout((16, 3))), expecting(192)
        cute.prefetch(load, source)
        cute.copy(load, source, shared, mbar_ptr=barrier)
        cute.arch.mbarrier_wait(barrier, 0)
        cute.copy(store, shared, target)
        cute.arch.cp_async_bulk_commit_group()
        cute.arch.cp_async_bulk_wait_group(0)

    source, target = numbers(3, 20)[:, :16].T, np.zeros((3, 16), np.float32).T
    assert launch(device, body, source, target).cuda.count("complete_tx") == instructions
    np.testing.assert_array_equal(target, source)


def multicast(source, own, barrier, rank):
    atom = cute.make_copy_atom(cpasync.CopyBulkG2SMulticastOp(), F32)
    half = cute.local_tile(own, (4,), (rank,))
    cute.copy(
        atom, cute.local_tile(source[0, None], (4,), (rank,)), half, mbar_ptr=barrier, mcast_mask=3
    )


def from_shared(source, own, barrier, rank):
    staging = shared_tensor(F32, own.layout)
    cute.autovec_copy(source[rank, None], staging)
    cute.arch.fence_view_async_shared()
    atom = cute.make_copy_atom(cpasync.CopyBulkS2SOp(), F32)
    cute.copy(atom, staging, own, mbar_ptr=barrier, cta_rank=1 - rank)


def from_registers(source, own, barrier, rank):
    held = cute.make_fragment_like(own)
    cute.autovec_copy(source[rank, None], held)
    peer = cute.make_tensor(cute.arch.mapa(own.iterator, 1 - rank), own.layout)
    atom = cute.make_copy_atom(cpasync.CopyDsmemStoreOp(), F32, num_bits_per_copy=128)
    cute.copy(atom, held, peer, mbar_ptr=cute.arch.mapa(barrier, 1 - rank))


@pytest.mark.parametrize(
    ("send", "rows"), [(multicast, [0, 0]), (from_shared, [1, 0]), (from_registers, [1, 0])]
)
def test_copies_into_other_blocks(device, send, rows):
    def body(source, target):
        rank = cute.arch.block_idx_in_cluster()
        own, barrier = shared_tensor(F32, cute.make_layout(8)), expecting(32)
        send(source, own, barrier, rank)
        cute.arch.mbarrier_wait(barrier, 0)
        cute.autovec_copy(own, target[rank, None])
        cluster_sync()

    source, target = numbers(2, 8), np.zeros((2, 8), np.float32)
    launch(device, body, source, target, blocks=2)
    np.testing.assert_array_equal(target, source[rows])


@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (lambda: cpasync.CopyG2SOp(LoadCacheMode.STREAMING), "cache_mode must be"),
        (lambda: cute.make_copy_atom(cpasync.CopyG2SOp(), wl.Float16), "32 or 64 or 128, not 16"),
        (lambda: cute.make_copy_atom(cpasync.CopyG2SOp(LoadCacheMode.GLOBAL), F32), "must be 128"),
        (lambda: cute.make_copy_atom(cpasync.CopyBulkG2SOp(), F32, num_bits_per_copy=64), "of 128"),
        (lambda: cute.make_copy_atom(cpasync.CopyDsmemStoreOp(), wl.Int8), "not 8"),
    ],
)
def test_each_broken_rule_is_named(make, rule):
    with pytest.raises(OpError, match=rule):
        make()


@pytest.mark.parametrize(
    ("op", "layout", "start", "message"),
    [
        (cpasync.CopyG2SOp(), cute.make_layout(4), 1, "only 4 are known"),
        (cpasync.CopyG2SOp(), cute.make_layout(4, stride=2), 0, "4 contiguous elements"),
        (cpasync.CopyBulkG2SOp(), cute.make_layout(4), 0, "needs mbar_ptr"),
        (cpasync.CopyBulkS2GOp(), cute.make_layout(4), 0, "must be in smem"),
    ],
)
def test_unsuitable_tensors_are_refused(simulator, op, layout, start, message):
    def body(source):
        part = cute.make_tensor(source.iterator + start, layout)
        atom = cute.make_copy_atom(op, F32, num_bits_per_copy=128)
        cute.copy(atom, part, shared_tensor(F32, cute.make_layout(4)))

    with pytest.raises(REFUSED, match=message):
        launch(simulator, body, numbers(16))


def test_grouped_modes_take_one_bulk_copy(device):
    def body(source, target):
        shared, barrier = shared_tensor(F32, source.layout), expecting(192)
        atom = cute.make_copy_atom(cpasync.CopyBulkG2SOp(), F32)
        cute.copy(atom, *cpasync.group_bulk_copy_modes(source, shared), mbar_ptr=barrier)
        cute.arch.mbarrier_wait(barrier, 0)
        cute.autovec_copy(shared, target)

    source, target = numbers(3, 16).T, np.zeros((3, 16), np.float32).T
    assert launch(device, body, source, target).cuda.count("complete_tx") == 1
    np.testing.assert_array_equal(target, source)


@pytest.mark.parametrize("copied", [2, 3])
def test_a_lane_that_copies_nothing_needs_no_address(simulator, copied):
    @cute.jit
    def body(source, target):
        lane = cute.arch.thread_idx()[0]
        row, pred = cute.make_rmem_tensor(1, wl.Int32), cute.make_rmem_tensor(1, wl.Boolean)
        if lane < 2:
            row[0] = 1 - lane
        pred[0] = lane < copied
        shared = shared_tensor(F32, cute.make_layout((1, 1, 4)))[None, None, lane]
        start = cute.make_tensor(source.iterator + row[0], (1, 1))
        cute.copy(cute.make_copy_atom(cpasync.CopyG2SOp(), F32), start, shared, pred=pred)
        cute.arch.cp_async_commit_group()
        cute.arch.cp_async_wait_group(0)
        target[lane] = shared[0]

    source, target = np.float32([5, 6]), np.ones(4, np.float32)
    if copied == 3:
        with pytest.raises(wl.SimulationError, match="uninitialised"):
            launch(simulator, body, source, target, threads=4)
    else:
        launch(simulator, body, source, target, threads=4)
        assert target.tolist() == [6, 5, 0, 0]
