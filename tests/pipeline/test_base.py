import numpy as np
import pytest

import warploom
from warploom import Float32, Int32, Int64, cute, pipeline, utils
from warploom.isa.async_copy import CopyAsync
from warploom.pipeline import Agent, CooperativeGroup, PipelineUserType


def relay(stages, group, tokens=False, releases=True):
    """Warp 0 passes rows to warp 1, which reads each of them backwards."""

    @cute.struct
    class Storage:
        barriers: cute.struct.MemRange[Int64, 2 * stages]
        rows: cute.struct.Align[cute.struct.MemRange[Float32, 32 * stages], 128]

    @cute.kernel
    def kernel(src, dst):
        storage = utils.SmemAllocator().allocate(Storage)
        rows = storage.rows.get_tensor(cute.make_layout((32, stages)))
        producer, consumer = pipeline.PipelineAsync.create(
            num_stages=stages,
            producer_group=group,
            consumer_group=group,
            barrier_storage=storage.barriers.data_ptr(),
        ).make_participants()
        lane = cute.arch.lane_idx()
        if cute.arch.warp_idx() == 0:
            for _ in range(src.shape[0]):
                handle = producer.acquire_and_advance(producer.try_acquire() if tokens else None)
                rows[lane, handle.index] = src[handle.count, lane]
                handle.commit()
            producer.tail()
        else:
            for row in range(src.shape[0]):
                handle = consumer.wait_and_advance(consumer.try_wait() if tokens else None)
                dst[row, lane] = rows[31 - lane, handle.index]
                if releases:
                    consumer.release(handle)

    @cute.jit
    def launch(src, dst):
        kernel(src, dst).launch(block=64)

    return launch


def rows_of(count):
    src = np.random.default_rng(0).random((count, 32), np.float32)
    return src, np.zeros_like(src)


@pytest.mark.parametrize(
    ("stages", "group", "tokens"),
    [
        (1, CooperativeGroup(Agent.Thread, 32), False),
        (3, CooperativeGroup(Agent.Warp), True),
        (4, CooperativeGroup(Agent.Thread, 32), True),
    ],
)
def test_rows_pass_through_the_ring(device, stages, group, tokens):
    src, dst = rows_of(11)
    device.run(relay(stages, group, tokens), src, dst, dynamic=True)
    np.testing.assert_array_equal(dst, src[:, ::-1])


def test_a_missing_release_is_a_deadlock_at_the_named_barriers(simulator):
    with pytest.raises(warploom.DeadlockError, match="barriers"):
        simulator.run(relay(2, CooperativeGroup(Agent.Warp), releases=False), *rows_of(3))


def test_a_handle_is_carried_round_a_loop(device):
    @cute.kernel
    def kernel(out):
        warp = CooperativeGroup(Agent.Warp)
        ring = pipeline.PipelineAsync.create(num_stages=3, producer_group=warp, consumer_group=warp)
        producer, consumer = ring.make_participants()
        if cute.arch.warp_idx() == 0:
            for _ in range(out.shape[0] + 1):
                producer.acquire()
                producer.commit()
                producer.advance()
            producer.tail()
        else:
            previous = consumer.wait_and_advance()
            for step in range(out.shape[0]):
                handle = consumer.wait_and_advance()
                if cute.arch.lane_idx() == 0:
                    out[step] = previous.index
                previous.release()
                previous = handle
            previous.release()

    out = np.zeros(8, np.int32)
    device.run(cute.jit(preprocess=False)(lambda out: kernel(out).launch(block=64)), out)
    np.testing.assert_array_equal(out, np.arange(8) % 3)


def test_a_state_with_too_many_stages_is_refused():
    @cute.kernel
    def kernel():
        warp = CooperativeGroup(Agent.Warp)
        ring = pipeline.PipelineAsync.create(num_stages=2, producer_group=warp, consumer_group=warp)
        ring.consumer_wait(pipeline.make_pipeline_state(PipelineUserType.Consumer, 4))

    @cute.jit
    def launch(_: Int32):
        kernel().launch(block=32)

    with pytest.raises(Exception, match="goes round 4 stages, but the pipeline has 2"):
        cute.compile(launch, 0)


def test_cp_async_commits_when_its_copies_land(device):
    @cute.kernel
    def kernel(src, dst):
        rows = utils.SmemAllocator().allocate_tensor(Float32, (32, 2))
        warp = CooperativeGroup(Agent.Thread, 32)
        producer, consumer = pipeline.PipelineCpAsync.create(
            num_stages=2, producer_group=warp, consumer_group=warp
        ).make_participants()
        lane = cute.arch.lane_idx()
        if cute.arch.warp_idx() == 0:
            for row in range(src.shape[0]):
                handle = producer.acquire_and_advance()
                to, start = rows[None, handle.index].iterator, src[row, None].iterator
                CopyAsync(4)(to.address_of(lane), start.address_of(lane))
                handle.commit()
            producer.tail()
        else:
            for row in range(src.shape[0]):
                handle = consumer.wait_and_advance()
                dst[row, lane] = rows[31 - lane, handle.index]
                handle.release()

    @cute.jit
    def launch(src, dst):
        kernel(src, dst).launch(block=64)

    src, dst = rows_of(5)
    device.run(launch, src, dst)
    np.testing.assert_array_equal(dst, src[:, ::-1])
