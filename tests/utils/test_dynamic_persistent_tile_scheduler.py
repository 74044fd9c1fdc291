import numpy as np
import pytest
from pipeline.chain import WHOLE_SM

import warploom
from warploom import Int32, cute, pipeline, utils
from warploom.pipeline import Agent, CooperativeGroup, PipelineUserType

Params = utils.ClcDynamicPersistentTileSchedulerParams
Scheduler = utils.ClcDynamicPersistentTileScheduler


def visitor(cluster, stages, swizzle=1, along_m=True):
    """Warp 0 counts its visits to each tile, and notes how many it had made; warp 1 asks."""
    blocks = cluster[0] * cluster[1]

    @cute.kernel
    def kernel(params, visits, earlier):
        answers = cute.arch.alloc_smem(warploom.Int128, stages)
        ring = pipeline.PipelineClcFetchAsync.create(
            num_stages=stages,
            producer_group=CooperativeGroup(Agent.Warp),
            consumer_group=CooperativeGroup(Agent.Warp, blocks + 1),
            tx_count=16,
            cta_layout_vmnk=cute.make_layout((1, *cluster, 1)),
        )
        tiles = Scheduler.create(params, cute.arch.block_idx(), cute.arch.grid_dim(), answers)
        asks = cute.arch.warp_idx() == 1
        if not asks or cute.arch.block_idx_in_cluster() == 0:
            state = pipeline.make_pipeline_state(PipelineUserType.ProducerConsumer, stages)
            consumer = ring.make_consumer()
            tile = tiles.initial_work_tile_info()
            while tile.is_valid_tile:
                if asks:
                    ring.producer_acquire(state)
                    tiles.advance_to_next_work(ring.producer_get_barrier(state), stage=state.index)
                    state.advance()
                elif cute.arch.lane_idx() == 0:
                    cute.arch.atomic_add(visits.iterator + visits.layout(tile.tile_idx), Int32(1))
                    earlier[tile.tile_idx] = tiles.num_tiles_executed
                handle = consumer.wait_and_advance()
                tile = tiles.get_current_work(stage=handle.index)
                handle.release()
            if asks:
                ring.producer_tail(state)

    @cute.jit
    def launch(visits, earlier):
        params = Params(visits.shape, (*cluster, 1), swizzle, along_m)
        grid = Scheduler.get_grid_shape(params)
        kernel(params, visits, earlier).launch(grid=grid, block=64, cluster=cluster, smem=WHOLE_SM)

    return launch


@pytest.mark.parametrize(
    ("cluster", "stages", "swizzle", "along_m"),
    [((1, 1), 1, 1, True), ((2, 1), 2, 1, False), ((2, 2), 3, 2, True)],
)
def test_every_tile_is_visited_once(blackwell, cluster, stages, swizzle, along_m):
    visits, earlier = np.zeros((2, 4, 6, 2), np.int32)
    blackwell.run(visitor(cluster, stages, swizzle, along_m), visits, earlier, dynamic=True)
    assert (visits == 1).all()
    assert blackwell.is_gpu or earlier.max() > 0  # A GPU has room for all these blocks at once.


def test_the_grid_is_whole_clusters():
    assert Params((5, 3, 2), (2, 2, 1)).get_grid_shape() == (6, 4, 2)


def test_hopper_has_no_cluster_launch_control(simulator):
    tiles = np.zeros((2, 2, 1), np.int32)
    with pytest.raises(warploom.CompileError, match=r"(?s)FetchAsync needs sm_100a.*\.create\("):
        simulator.run(visitor((1, 1), 1), tiles, tiles)
