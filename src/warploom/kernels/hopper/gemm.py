"""A persistent, warp-specialised GEMM for Hopper."""

from __future__ import annotations

from typing import Any

import warploom
from warploom import Int32, cute, pipeline, utils

from ..convolution import Convolution
from ..scales import Scale
from .config import WARPGROUP_THREADS, GemmConfig
from .parts import GemmParts
from .reduction import add_parts


class HopperGemm:
    """C = A Bᵀ, for A of shape (M, K, L), B (N, K, L) and C (M, N, L)."""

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
        *,
        scales: tuple[Scale, Scale] | None = None,
        offsets: cute.Tensor | None = None,
        fusion: Any = None,
        workspace: cute.Tensor | None = None,
        convolution: Convolution | None = None,
    ) -> None:
        config = self.config
        if cute.rank(c) == 2:
            a, b, c = (cute.append_ones(matrix, 3) for matrix in (a, b, c))
        parts = GemmParts(config, a, b, c, scales, offsets, fusion, workspace, convolution)
        assert parts.k_tiles >= config.splits, "K must give each split at least one element"
        self.gemm(parts).launch(
            grid=parts.tiles.grid(max_clusters),
            block=3 * WARPGROUP_THREADS,
            cluster=config.cluster,
            stream=stream,
            use_pdl=True,
        )
        if config.splits > 1:
            add_parts(parts.sums, c, parts.finisher, config.splits, stream)
        if fusion is not None:
            fusion.finish(stream)

    @cute.kernel
    def gemm(self, parts: GemmParts) -> None:
        config, tiles, multiplier, stages = self.config, parts.tiles, parts.multiplier, parts.stages
        warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
        consumer = warp // 4 - 1
        if warp == 0:
            for part in (parts.a, parts.b, parts.epilogue):
                part.prefetch()

        allocator = utils.SmemAllocator()
        a_ring = parts.a.start(allocator)
        b_ring = parts.b.start(allocator)
        parts.epilogue.start(allocator, parts.buffers, warp - 4)
        if parts.scales:
            parts.scales.start(allocator, stages)
        barriers = allocator.allocate_array(cute.Int64, 2 * stages)
        if config.ping_pong:
            turns = pipeline.PipelineOrder.create(
                barrier_storage=allocator.allocate_array(cute.Int64, 2),
                depth=1,
                length=2,
                group_id=consumer,
                producer_group=pipeline.CooperativeGroup(pipeline.Agent.Thread, 128),
                defer_sync=True,
            )
        ring = pipeline.PipelineTmaAsync.create(
            barrier_storage=barriers,
            num_stages=stages,
            producer_group=pipeline.CooperativeGroup(pipeline.Agent.Thread),
            consumer_group=pipeline.CooperativeGroup(
                pipeline.Agent.Warp, 4 if config.ping_pong else 8
            ),
            tx_count=parts.a.stage_bytes + parts.b.stage_bytes,
            cta_layout_vmnk=cute.make_layout((1, *config.cluster)),
            enable_multicast_signaling=True,
        )
        cute.arch.griddepcontrol_wait()
        cute.arch.griddepcontrol_launch_dependents()
        tiles.start()
        work = tiles.current()

        if consumer < 0:
            cute.arch.setmaxregister_decrease(40 if parts.scales else 24)
            if warp == 0:
                state = pipeline.make_pipeline_state(pipeline.PipelineUserType.Producer, stages)
                while work.is_valid_tile:
                    tile = work.tile_idx
                    for k in warploom.range(tile.k_count, unroll=1):
                        ring.producer_acquire(state)
                        where = (
                            tile.k_first + k,
                            tile.batch,
                            state.index,
                            ring.producer_get_barrier(state),
                        )
                        if parts.scales:
                            parts.scales.load(tile, where[0], *where[2:])
                        parts.a.load(tile.row, *where)
                        parts.b.load(tile.column, *where)
                        state.advance()
                    tiles.advance()
                    work = tiles.current()
                ring.producer_tail(state)  # A block must outlive its peers' arrivals.
            elif parts.is_grouped:
                tiles.zero_the_rest(parts.result, cute.arch.thread_idx()[0] - 32, 96)
        else:
            cute.arch.setmaxregister_increase(232 if parts.scales else 240)
            part = 0 if config.ping_pong else consumer
            multiplier.start(a_ring, b_ring, part)
            position = Int32(0)
            skips = config.ping_pong and consumer == 1
            while work.is_valid_tile:
                tile = work.tile_idx
                if not skips:
                    laps, index = divmod(cute.Uint32(position), stages)
                    state = pipeline.PipelineState(stages, 0, index, laps & 1)
                    previous = state.clone()
                    multiplier.begin()
                    if config.ping_pong:
                        turns.wait()
                    for k in warploom.range(tile.k_count, unroll=1):
                        ring.consumer_wait(state)
                        multiplier.multiply(state.index, k == 0)
                        if not multiplier.lag:
                            ring.consumer_release(state)
                        elif k > 0:
                            ring.consumer_release(previous)
                        previous = state.clone()
                        state.advance()
                    if config.ping_pong:
                        turns.arrive()
                    multiplier.finish()
                    if multiplier.lag:
                        ring.consumer_release(previous)
                    parts.epilogue.store(multiplier.sums, tile, part * config.rows)
                skips = config.ping_pong and not skips
                position += tile.k_count
                tiles.advance()
                work = tiles.current()
            parts.epilogue.finish()
