"""A persistent, warp-specialised GEMM for Hopper."""

from __future__ import annotations

from typing import Any

import warploom
from warploom import Int32, cute, pipeline, utils

from .config import CONSUMERS, TILE_K_BYTES, WARPGROUP_THREADS, GemmConfig
from .epilogue import TmaEpilogue
from .loader import TmaLoader
from .multiplier import WgmmaMultiplier

_LOADER_REGISTERS, _CONSUMER_REGISTERS = 40, 232
_BARRIER_BYTES = 1024


class HopperGemm:
    """C = A Bᵀ, for A of shape (M, K), B (N, K) and C (M, N), with FP32 sums.

    The elements are Float16 or BFloat16, and K is at least 1. Each matrix has one mode of stride
    1; its address and its other stride are multiples of 16 bytes. One warp loads stages by TMA,
    and two warpgroups each multiply half of the tile's rows and store them.
    """

    def __init__(self, config: GemmConfig | None = None) -> None:
        self.config = config or GemmConfig()

    @cute.jit
    def __call__(
        self,
        a: cute.Tensor,
        b: cute.Tensor,
        c: cute.Tensor,
        max_clusters: Int32,
        stream: Any = None,
    ) -> None:
        config = self.config
        (m, k), (n, _) = a.shape, b.shape
        assert b.shape[1] == k > 0, "A and B must have the same K, of at least 1"
        assert c.shape == (m, n), "C must have the rows of A and, as columns, the rows of B"
        room = utils.get_smem_capacity_in_bytes("sm_90") - TmaEpilogue.shared_bytes(c.element_type)
        stage_bytes = (config.tile_m + config.tile_n) * TILE_K_BYTES
        stages = config.stages or (room - _BARRIER_BYTES) // stage_bytes
        load_a = TmaLoader(a, config.tile_m, stages, config.cluster, shared_mode=1)
        load_b = TmaLoader(b, config.tile_n, stages, config.cluster, shared_mode=0)
        tiles = cute.ceil_div((m, n, 1), (config.tile_m, config.tile_n, 1))
        order = utils.PersistentTileSchedulerParams(tiles, config.cluster, config.band, False)
        multiplier = WgmmaMultiplier(load_a, load_b, config.rows)
        k_tiles = cute.ceil_div(k, load_a.tile[1])
        self.gemm(load_a, load_b, multiplier, TmaEpilogue(c), order, k_tiles, stages).launch(
            grid=order.get_grid_shape(max_clusters),
            block=(1 + CONSUMERS) * WARPGROUP_THREADS,
            cluster=config.cluster,
            stream=stream,
        )

    @cute.kernel
    def gemm(
        self,
        load_a: TmaLoader,
        load_b: TmaLoader,
        multiplier: WgmmaMultiplier,
        epilogue: TmaEpilogue,
        order: utils.PersistentTileSchedulerParams,
        k_tiles: Int32,
        stages: int,
    ) -> None:
        warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
        consumer = warp // 4 - 1
        if warp == 0:
            for part in (load_a, load_b, epilogue):
                part.prefetch()

        allocator = utils.SmemAllocator()
        a_ring = load_a.start(allocator)
        b_ring = load_b.start(allocator)
        epilogue.start(allocator, consumer)
        barriers = allocator.allocate_array(cute.Int64, 2 * stages)
        ring = pipeline.PipelineTmaAsync.create(
            barrier_storage=barriers,
            num_stages=stages,
            producer_group=pipeline.CooperativeGroup(pipeline.Agent.Thread),
            consumer_group=pipeline.CooperativeGroup(pipeline.Agent.Warp, 4 * CONSUMERS),
            tx_count=load_a.stage_bytes + load_b.stage_bytes,
            cta_layout_vmnk=cute.make_layout((1, *self.config.cluster)),
            enable_multicast_signaling=True,
        )
        tiles = utils.StaticPersistentTileScheduler.create(
            order, cute.arch.block_idx(), cute.arch.grid_dim()
        )
        work = tiles.initial_work_tile_info()

        if consumer < 0:
            cute.arch.setmaxregister_decrease(_LOADER_REGISTERS)
            if warp == 0:
                state = pipeline.make_pipeline_state(pipeline.PipelineUserType.Producer, stages)
                while work.is_valid_tile:
                    row, column, _ = work.tile_idx
                    for k in warploom.range(k_tiles, unroll=1):
                        ring.producer_acquire(state)
                        barrier = ring.producer_get_barrier(state)
                        load_a.load(row, k, state.index, barrier)
                        load_b.load(column, k, state.index, barrier)
                        state.advance()
                    tiles.advance_to_next_work()
                    work = tiles.get_current_work()
                ring.producer_tail(state)  # A block must outlive its peers' arrivals.
        else:
            cute.arch.setmaxregister_increase(_CONSUMER_REGISTERS)
            sums = multiplier.start(a_ring, b_ring, consumer)
            state = pipeline.make_pipeline_state(pipeline.PipelineUserType.Consumer, stages)
            while work.is_valid_tile:
                previous = state.clone()
                for k in warploom.range(k_tiles, unroll=1):
                    ring.consumer_wait(state)
                    multiplier.multiply(state.index, is_first=k == 0)
                    if k > 0:
                        ring.consumer_release(previous)
                    previous = state.clone()
                    state.advance()
                multiplier.finish()
                ring.consumer_release(previous)
                row, column, _ = work.tile_idx
                epilogue.store(sums, row * CONSUMERS + consumer, column)
                tiles.advance_to_next_work()
                work = tiles.get_current_work()
            epilogue.finish()
