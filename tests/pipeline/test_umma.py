import numpy as np
import pytest
from experimental.task_scheduling.support import bulk_load
from pipeline.chain import ACCUM, COPIER, LOADER, MULTIPLIER, STAGES, STEPS, WRITER, check

import warploom
from warploom import Int32, cute, pipeline, utils
from warploom.pipeline import Agent, CooperativeGroup, PipelineOp

WARP = CooperativeGroup(Agent.Warp)


def make_rings(chain):
    common = {"cta_layout_vmnk": cute.make_layout(chain.vmnk), "defer_sync": True}

    def ring(kind, stages, producers, consumers, **options):
        groups = {
            "producer_group": CooperativeGroup(Agent.Warp, producers),
            "consumer_group": CooperativeGroup(Agent.Warp, consumers),
        }
        return kind.create(num_stages=stages, **groups, **common, **options).make_participants()

    loads = {"tx_count": chain.stage_bytes, "enable_multicast_signaling": True}
    return (
        ring(pipeline.PipelineTmaUmma, STAGES, 1, 1, **loads),
        ring(pipeline.PipelineAsyncUmma, STAGES, chain.pair, 1),
        ring(pipeline.PipelineUmmaUmma, STAGES, 1, 1),
        ring(pipeline.PipelineUmmaAsync, ACCUM, 1, 4 * chain.pair),
    )


@cute.kernel
def by_hand(chain):
    chain.allocate()
    (b_in, b_out), (a_in, a_out), (copy_in, copy_out), (sums_in, sums_out) = make_rings(chain)
    pipeline.pipeline_init_arrive(chain.shape)
    pipeline.pipeline_init_wait(chain.shape)
    warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
    tiles = utils.StaticPersistentTileScheduler.create(
        chain.params, cute.arch.block_idx(), cute.arch.grid_dim()
    )
    while (tile := tiles.get_current_work()).is_valid_tile:
        if warp == LOADER:
            for step in range(STEPS):
                b = b_in.acquire_and_advance()
                chain.load(tile.tile_idx, step, b.index, b.barrier)
        elif warp == WRITER:
            for step in range(STEPS):
                a = a_in.acquire_and_advance()
                chain.write(tile.tile_idx, step, a.index)
                a.commit()
        elif warp == COPIER and chain.leads:
            for _ in range(STEPS):
                source, target = a_out.wait_and_advance(), copy_in.acquire_and_advance()
                chain.copy(source.index, target.index)
                target.commit()
                source.release()
        elif warp == MULTIPLIER and chain.leads:
            sums = sums_in.acquire_and_advance()
            for step in range(STEPS):
                left, right = copy_out.wait_and_advance(), b_out.wait_and_advance()
                chain.multiply(step, left.index, right.index, sums.index)
                left.release()
                right.release()
            sums.commit()
        elif warp < LOADER:
            full = sums_out.wait_and_advance()
            chain.store(tile.tile_idx, full.index)
            full.release()
        tiles.advance_to_next_work()
    for owner, producer in zip(
        (LOADER, WRITER, COPIER, MULTIPLIER), (b_in, a_in, copy_in, sums_in)
    ):
        if warp == owner:
            producer.tail()
    chain.free()


@pytest.mark.parametrize("cluster", [(1, 1, 1), (2, 1, 1), (1, 2, 2), (2, 2, 1)], ids=str)
def test_a_gemm_through_all_four_pipelines(blackwell, cluster):
    ptx = check(blackwell, by_hand, cluster, fetches=False)
    assert f"tcgen05.commit.cta_group::{cluster[0]}" in ptx


def test_threads_and_mmas_both_release_a_stage(blackwell):
    @cute.kernel
    def kernel(rows, out):
        stages = utils.SmemAllocator().allocate_tensor(Int32, (32, STAGES), 128)
        ring = pipeline.PipelineTmaMultiConsumersAsync.create(
            num_stages=STAGES,
            producer_group=WARP,
            consumer_group_umma=WARP,
            consumer_group_async=WARP,
            tx_count=128,
        )
        producer, consumer = ring.make_participants()
        warp, lane = cute.arch.warp_idx(), cute.arch.lane_idx()
        for step in range(rows.shape[0]):
            if warp == 0:
                empty = producer.acquire_and_advance()
                with cute.arch.elect_one():
                    target, source = stages[None, empty.index], rows[step, None]
                    bulk_load(target.iterator, source.iterator, 128, empty.barrier)
            else:
                full = consumer.wait_and_advance()
                if warp == 1:
                    out[step, lane] = stages[lane, full.index]
                    ring.consumer_release(full.state, PipelineOp.AsyncThread)
                else:
                    ring.consumer_release(full.state, PipelineOp.TCGen05Mma)
        if warp == 0:
            producer.tail()

    @cute.jit
    def launch(rows, out):
        kernel(rows, out).launch(block=96)

    rows = np.arange(7 * 32, dtype=np.int32).reshape(7, 32)
    out = np.zeros_like(rows)
    blackwell.run(launch, rows, out)
    np.testing.assert_array_equal(out, rows)


def compile_ring(kind, layout, cluster=None):
    @cute.kernel
    def kernel():
        kind.create(num_stages=2, producer_group=WARP, consumer_group=WARP, cta_layout_vmnk=layout)

    @cute.jit
    def launch():
        kernel().launch(grid=cluster or 1, block=32, cluster=cluster)

    cute.compile(launch)


@pytest.mark.parametrize("name", ["UmmaAsync", "AsyncUmma", "UmmaUmma"])
def test_hopper_has_no_tcgen05(simulator, name):
    with pytest.raises(warploom.CompileError, match=f"Pipeline{name} needs sm_100a") as caught:
        compile_ring(getattr(pipeline, f"Pipeline{name}"), None)
    assert "kind.create(" in caught.value.location.text


@pytest.mark.parametrize(
    ("shape", "stride"), [((4, 1, 1, 1), (1, 0, 0, 0)), ((2, 2, 1, 1), (2, 1, 0, 0))]
)
def test_only_two_neighbours_share_an_mma(blackwell_simulator, shape, stride):
    with pytest.raises(ValueError, match="one CTA, or two neighbours"):
        compile_ring(pipeline.PipelineUmmaAsync, cute.make_layout(shape, stride=stride), 4)
