import numpy as np
import pytest

import warploom
from warploom import Float32, Int32, Uint16, cute, pipeline, utils
from warploom.hw.spaces import Space
from warploom.isa.bulk_copy import BulkCopy
from warploom.pipeline import Agent, CooperativeGroup, PipelineOp, PipelineUserType

STAGES, STEPS, ROW = 3, 8, 64


def bulk_load(dst, src, count, barrier, mask):
    """One lane copies `count` floats into the blocks of `mask`."""
    operands = [dst.address, src.address, Int32(4 * count), barrier.address, Uint16(mask)]
    copy = BulkCopy(Space.SHARED_CLUSTER, Space.GLOBAL, multicast=True)
    copy(*[operand.ir for operand in operands])


def outer_sums(cluster, mode, consumers, automatic=False):
    """Block (m, n) adds rows a[m] and b[n]. Blocks that share a row each load a part of it."""
    (rows, columns), (shares_a, shares_b) = cluster, mode

    @cute.kernel
    def kernel(a, b, out):
        smem = utils.SmemAllocator()
        tiles = smem.allocate_tensor(Float32, cute.make_layout((ROW, 2, STAGES)), 128)
        ring = pipeline.PipelineTmaAsync.create(
            num_stages=STAGES,
            producer_group=CooperativeGroup(Agent.Thread),
            consumer_group=consumers,
            tx_count=2 * ROW * 4,
            cta_layout_vmnk=cute.make_layout((1, rows, columns, 1)),
            mcast_mode_mn=mode,
            enable_multicast_signaling=automatic,
            defer_sync=True,
        )
        pipeline.pipeline_init_arrive(cluster_shape_mn=cluster, is_relaxed=True)
        m, n, _ = cute.arch.block_idx()
        thread = cute.arch.thread_idx()[0]
        pipeline.pipeline_init_wait(cluster_shape_mn=cluster)
        if cute.arch.warp_idx() == 2:
            state = pipeline.make_pipeline_state(PipelineUserType.Producer, STAGES)
            same_m = sum(1 << m + rows * peer for peer in range(columns))
            same_n = sum(1 << peer + rows * n for peer in range(rows))
            own = 1 << m + rows * n
            loads = [
                (a[m, None, None], *((columns, n, same_m) if shares_a else (1, 0, own))),
                (b[n, None, None], *((rows, m, same_n) if shares_b else (1, 0, own))),
            ]
            for step in range(STEPS):
                ring.producer_acquire(state)
                for operand, (src, parts, part, mask) in enumerate(loads):
                    start = part * (ROW // parts)
                    with cute.arch.elect_one():
                        bulk_load(
                            tiles[None, operand, state.index].iterator + start,
                            src[step, None].iterator + start,
                            ROW // parts,
                            ring.producer_get_barrier(state),
                            mask,
                        )
                ring.producer_commit(state)
                state.advance()
            ring.producer_tail(state)
        else:
            consumer = ring.make_consumer()
            for step in range(STEPS):
                handle = consumer.wait_and_advance()
                stage = tiles[thread, None, handle.index]
                out[m, n, step, thread] = stage[0] + stage[1]
                handle.release()

    @cute.jit
    def launch(a, b, out):
        kernel(a, b, out).launch(grid=cluster, block=96, cluster=cluster)

    random = np.random.default_rng(0)
    a, b = (random.random((extent, STEPS, ROW), np.float32) for extent in cluster)
    return launch, a, b, np.zeros((*cluster, STEPS, ROW), np.float32)


@pytest.mark.parametrize(
    ("cluster", "mode", "consumers", "automatic"),
    [
        ((2, 1), (1, 1), CooperativeGroup(Agent.Thread, 2 * 2), False),
        ((2, 2), (1, 1), CooperativeGroup(Agent.Thread, 3 * 2), False),
        ((2, 4), (1, 0), CooperativeGroup(Agent.Thread, 4 * 2), False),
        ((2, 4), (0, 1), CooperativeGroup(Agent.Thread, 64), True),
        ((4, 2), (1, 1), CooperativeGroup(Agent.Warp, 2), True),
        ((2, 1), (1, 0), CooperativeGroup(Agent.Warp, 2), False),
    ],
)
def test_stages_are_released_in_every_block_that_fills_them(
    device, cluster, mode, consumers, automatic
):
    launch, a, b, out = outer_sums(cluster, mode, consumers, automatic)
    device.run(launch, a, b, out)
    np.testing.assert_array_equal(out, a[:, None] + b[None])


def test_a_count_that_leaves_out_the_peers_is_reported(simulator):
    with pytest.raises(warploom.SimulationError):
        simulator.run(*outer_sums((2, 1), (1, 1), CooperativeGroup(Agent.Thread, 2)))


def staged_stores(acquires):
    @cute.kernel
    def kernel(out):
        buffers = utils.SmemAllocator().allocate_tensor(Float32, (ROW, 2), 128)
        stores = pipeline.PipelineTmaStore.create(
            num_stages=2, producer_group=CooperativeGroup(Agent.Thread, ROW)
        )
        barrier = pipeline.NamedBarrier(barrier_id=1, num_threads=ROW)
        thread = cute.arch.thread_idx()[0]
        for step in range(STEPS):
            buffers[thread, step % 2] = step * ROW + thread
            cute.arch.fence_view_async_shared()
            barrier.arrive_and_wait()
            if thread == 0:
                dst, src = out[step, None].iterator, buffers[None, step % 2].iterator
                BulkCopy(Space.GLOBAL, Space.SHARED)(dst.address.ir, src.address.ir, 4 * ROW)
                stores.producer_commit()
                if acquires:
                    stores.producer_acquire()
            pipeline.arrive_and_wait(barrier_id=1, num_threads=ROW)
        stores.producer_tail()

    @cute.jit
    def launch(out):
        kernel(out).launch(block=ROW)

    return launch, np.zeros((STEPS, ROW), np.float32)


def test_buffers_are_reused_once_their_stores_have_read_them(device):
    launch, out = staged_stores(acquires=True)
    device.run(launch, out)
    np.testing.assert_array_equal(out.ravel(), np.arange(out.size))


def test_a_buffer_that_is_not_acquired_races_with_its_store(simulator):
    with pytest.raises(warploom.RaceError, match="buffers"):
        simulator.run(*staged_stores(acquires=False))


def test_a_cluster_layout_must_match_the_launch():
    @cute.kernel
    def kernel():
        one = CooperativeGroup(Agent.Thread)
        pipeline.PipelineTmaAsync.create(
            num_stages=2,
            producer_group=one,
            consumer_group=one,
            tx_count=16,
            cta_layout_vmnk=cute.make_layout((1, 2, 1, 1)),
        )

    @cute.jit
    def launch():
        kernel().launch(grid=2, block=32)

    with warploom.simulate(), pytest.raises(ValueError, match="launched with 1 in a cluster"):
        cute.compile(launch)


@pytest.mark.parametrize("blocks", [1, 2])
def test_a_pipeline_that_is_put_together_by_hand_releases_in_every_block(device, blocks):
    @cute.kernel
    def kernel(out):
        cluster, lane = cute.make_layout((1, blocks, 1, 1)), cute.arch.lane_idx()
        for turn in warploom.range_constexpr(2):  # The second wait follows one that is complete.
            storage = pipeline.alloc_reserved_mbarrier(1)
            full, empty = (
                pipeline.MbarrierArray(storage + side, 1, (op, CooperativeGroup(Agent.Thread, n)))
                for side, op, n in [(0, PipelineOp.TmaLoad, 1), (1, PipelineOp.AsyncThread, blocks)]
            )
            duty = pipeline.PipelineTmaAsync.init_empty_barrier_arrive_signal(cluster, lane)
            ring = pipeline.PipelineTmaAsync(full, empty, 1, None, *duty)
            pipeline.pipeline_init_wait(cluster)
            ring.consumer_release(pipeline.make_pipeline_state(PipelineUserType.Consumer, 1))
            empty.wait(0, 0)
            out[turn, cute.arch.block_idx()[0], lane] = Int32(ring.is_signaling_thread)

    out, shape = np.zeros((2, blocks, 32), np.int32), (blocks, 1, 1)
    device.run(cute.jit(lambda out: kernel(out).launch(shape, 32, shape)), out)
    assert (out == (np.arange(32) < blocks)).all()


def test_a_number_is_refused_as_a_group(simulator):
    @cute.kernel
    def kernel():
        one = CooperativeGroup(Agent.Thread)
        pipeline.PipelineTmaAsync.create(
            num_stages=2, producer_group=one, consumer_group=4, tx_count=16
        )

    with pytest.raises(TypeError, match="CooperativeGroup, not 4"):
        simulator.run(cute.jit(lambda: kernel().launch()))
