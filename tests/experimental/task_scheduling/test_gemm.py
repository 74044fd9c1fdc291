"""A small Hopper GEMM, written by hand and as tasks."""

from dataclasses import dataclass

import numpy as np
import pytest
from protocols import protocol

import warploom
from warploom import Float16, Float32, Int32, cute, pipeline, utils
from warploom.cute.nvgpu import cpasync, warpgroup
from warploom.experimental import task_scheduling as ts
from warploom.pipeline import Agent, CooperativeGroup
from warploom.utils import hopper_helpers

ROWS, COLUMNS, DEPTH, STAGES = 64, 16, 64, 3
K_MAJOR = utils.LayoutEnum.ROW_MAJOR


class Parts:
    """What both kernels are made of. The blocks of a cluster lie along M, and share B."""

    def __init__(self, a, b, c, ping_pong, blocks):
        self.c, self.ping_pong, self.blocks = c, ping_pong, blocks
        self.heights = ROWS * (1 if ping_pong else 2), COLUMNS
        self.stage_bytes = sum(self.heights) * DEPTH * 2
        self.k_tiles = a.shape[1] // DEPTH
        self.layouts, self.copies = [], []
        for matrix, height, sharers in zip((a, b), self.heights, (1, blocks)):
            layout = hopper_helpers.make_smem_layout_a(K_MAJOR, (height, 1, DEPTH), Float16, STAGES)
            single, multicast = (
                cpasync.CopyBulkTensorTileG2SOp,
                cpasync.CopyBulkTensorTileG2SMulticastOp,
            )
            op = multicast() if sharers > 1 else single()
            stage = cute.slice_(layout, (None, None, 0))
            self.layouts.append(layout)
            self.copies.append(
                cpasync.make_tiled_tma_atom(op, matrix, stage, (height, DEPTH), sharers)
            )
        mode = K_MAJOR.mma_major_mode()
        self.mma = hopper_helpers.make_trivial_tiled_mma(
            Float16, Float16, mode, mode, Float32, (1, 1, 1), (ROWS, COLUMNS)
        )
        tiles = c.shape[0] // self.heights[0], c.shape[1] // COLUMNS, 1
        self.params = utils.PersistentTileSchedulerParams(tiles, (blocks, 1, 1))

    def allocate(self):
        allocator = utils.SmemAllocator()
        self.rings = [
            allocator.allocate_tensor(Float16, l.outer, 1024, l.inner) for l in self.layouts
        ]

    def load(self, tile, k, stage, barrier):
        rank = cute.arch.block_idx_in_cluster()
        for mode, sharers in enumerate((1, self.blocks)):
            atom, matrix = self.copies[mode]
            tiles = cute.local_tile(matrix, (self.heights[mode], DEPTH), (tile[mode], None))
            targets, sources = cpasync.tma_partition(
                atom,
                rank % sharers,
                cute.make_layout(sharers),
                cute.group_modes(self.rings[mode], 0, 2),
                cute.group_modes(tiles, 0, 2),
            )
            mask = (1 << sharers) - 1 if sharers > 1 else None
            cute.copy(
                atom, sources[None, k], targets[None, stage], tma_bar_ptr=barrier, mcast_mask=mask
            )

    def start(self):
        self.half = (
            0 if self.ping_pong else cute.arch.make_warp_uniform(cute.arch.warp_idx() // 4 - 1)
        )
        share = self.mma.get_slice(0)
        own = cute.local_tile(self.rings[0], (ROWS, DEPTH), (self.half, 0, None))
        self.a = self.mma.make_fragment_A(share.partition_A(own))
        self.b = self.mma.make_fragment_B(share.partition_B(self.rings[1]))
        self.sums = self.mma.make_fragment_C(share.partition_shape_C((ROWS, COLUMNS)))

    def multiply(self, stage, k):
        mma = self.mma.with_()
        mma.set(warpgroup.Field.ACCUMULATE, k > 0)
        warpgroup.fence()
        at = None, None, None, stage
        cute.gemm(mma, self.sums, self.a[at], self.b[at], self.sums)
        warpgroup.commit_group()
        warpgroup.wait_group(1)

    def store(self, tile):
        row = tile[0] * (self.heights[0] // ROWS) + self.half
        share = self.mma.get_slice(cute.arch.thread_idx()[0] % 128)
        own = cute.local_tile(self.c, (ROWS, COLUMNS), (row, tile[1]))
        share.partition_C(own).store(self.sums.load())


@cute.kernel
def by_hand(parts):
    parts.allocate()
    ring = pipeline.PipelineTmaAsync.create(
        num_stages=STAGES,
        producer_group=CooperativeGroup(Agent.Thread),
        consumer_group=CooperativeGroup(Agent.Warp, 8),
        tx_count=parts.stage_bytes,
        cta_layout_vmnk=cute.make_layout((1, parts.blocks, 1, 1)),
        enable_multicast_signaling=True,
    )
    warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
    tiles = utils.StaticPersistentTileScheduler.create(
        parts.params, cute.arch.block_idx(), cute.arch.grid_dim()
    )
    work = tiles.get_current_work()
    if warp < 4:
        cute.arch.setmaxregister_decrease(40)
        if warp == 0:
            state = pipeline.make_pipeline_state(pipeline.PipelineUserType.Producer, STAGES)
            while work.is_valid_tile:
                for k in warploom.range(parts.k_tiles, unroll=1):
                    ring.producer_acquire(state)
                    parts.load(work.tile_idx, k, state.index, ring.producer_get_barrier(state))
                    state.advance()
                tiles.advance_to_next_work()
                work = tiles.get_current_work()
            if parts.blocks > 1:
                ring.producer_tail(state)
    else:
        cute.arch.setmaxregister_increase(232)
        parts.start()
        state = pipeline.make_pipeline_state(pipeline.PipelineUserType.Consumer, STAGES)
        oldest = state.clone()
        while work.is_valid_tile:
            for k in warploom.range(parts.k_tiles, unroll=1):
                ring.consumer_wait(state)
                parts.multiply(state.index, k)
                state.advance()
                if k > 0:
                    ring.consumer_release(oldest)
                    oldest.advance()
            warpgroup.wait_group(0)
            ring.consumer_release(oldest)
            oldest.advance()
            parts.store(work.tile_idx)
            tiles.advance_to_next_work()
            work = tiles.get_current_work()


@dataclass(kw_only=True)
class Operands(ts.MemoryResource):
    parts: Parts
    stage: ts.TaskLocalVariable = ts.TaskLocalVariable.uninitialized()  # noqa: RUF009

    def __post_init__(self):
        self.stage = ts.TaskLocalVariable(dtype=Int32)

    @ts.producer_work
    def load(self, info):
        self.parts.load(info.work_tile.tile_idx, info.loop_offset, info.stage_idx, info.barrier)

    @ts.consumer_work(returns=stage)
    def newest(self, info):
        return info.stage_idx


@dataclass(kw_only=True)
class Sums(ts.MemoryResource):
    parts: Parts

    @ts.producer_work(work_attrs=ts.WorkAttr.AUXILIARY)
    def start(self, info):
        self.parts.start()

    @ts.producer_work
    def multiply(self, info, stage):
        self.parts.multiply(stage, info.loop_offset)

    @ts.producer_work
    def finish(self, info):
        warpgroup.wait_group(0)

    @ts.producer_work
    def store(self, info):
        self.parts.store(info.work_tile.tile_idx)


def next_tile(queue):
    queue.wait()
    queue.get_and_advance_work_tile()
    queue.release()


def gemm_tasks(parts, is_ordered=True):
    cluster, turns = (1, parts.blocks, 1, 1), 2 if parts.ping_pong else 1
    ring = ts.PipelineConfig.create_tma_async_pipeline_cfg(
        num_stages=STAGES,
        num_bytes=parts.stage_bytes,
        producer_group=CooperativeGroup(Agent.Thread),
        consumer_group=CooperativeGroup(Agent.Warp, 8 // turns),
        cta_layout_vmnk=cluster,
        advance_on_wait=True,
    )
    warpgroups = [CooperativeGroup(Agent.Warp, 4)] * 2
    baton = ts.PipelineConfig.create_async_async_pipeline_cfg(1, *warpgroups, cluster)
    order = ts.MemoryResource(name="order", pipeline_config=baton)
    operands = Operands(name="operands", pipeline_config=ring, parts=parts)
    sums = Sums(name="sums", parts=parts)
    tiles = ts.TileSchedulerConfig.create_static_persistent_tile_scheduler_params(parts.params)
    queue = ts.WorkQueue(name="queue", tile_scheduler_config=tiles)
    orders = [order] * (parts.ping_pong and is_ordered)

    @ts.schedule
    def load():
        with ts.work_tile_loop(queue):
            with ts.domain_loop(parts.k_tiles, min_iters=1):
                operands.acquire()
                operands.load()
                operands.commit()
            next_tile(queue)

    @ts.schedule
    def idle():
        with ts.work_tile_loop(queue):
            next_tile(queue)

    @ts.schedule
    def multiply(turn):
        sums.start()
        with ts.work_tile_loop(queue, start=turn, step=turns):
            if orders:
                (order.acquire, order.wait)[turn]()
            with ts.domain_loop(parts.k_tiles, min_iters=1) as k:
                operands.wait()
                sums.multiply(stage=operands.newest())
                with k.every(1, start=1):
                    operands.release()
            if orders:
                (order.commit, order.release)[turn]()
            sums.finish()
            operands.release()
            sums.store()
            next_tile(queue)

    tasks = [
        ts.Task([queue], [operands], 0, 1, schedule=load(), num_registers=40),
        ts.Task([queue], [], 1, 3, schedule=idle(), num_registers=40),
    ]
    for turn in range(turns):
        sources, destinations = [queue, operands, *orders * turn], [sums, *orders * (1 - turn)]
        warps = 4 + 4 * turn, 8 // turns
        options = {"schedule": multiply(turn), "num_registers": 232, "name": f"multiply {turn}"}
        tasks.append(ts.Task(sources, destinations, *warps, **options))
    graph = {operands: [queue], sums: [operands, queue], **dict.fromkeys(orders, orders)}
    return ts.TaskManager(tasks, graph, verbose=False)


def as_tasks(is_ordered=True):
    @cute.kernel
    def kernel(parts):
        parts.allocate()
        manager = gemm_tasks(parts, is_ordered)
        assert manager.is_proved
        manager.setup_resources_and_tasks(defer_sync=True)
        pipeline.pipeline_init_arrive((parts.blocks, 1), is_relaxed=True)
        pipeline.pipeline_init_wait((parts.blocks, 1))
        manager.run()

    return kernel


def multiply(device, kernel, ping_pong, blocks, k_tiles=4, n_tiles=3):
    """Check a product, of which one cluster computes every tile. Return the PTX."""

    @cute.jit
    def launch(a, b, c):
        parts = Parts(a, b, c, ping_pong, blocks)
        kernel(parts).launch(grid=(blocks, 1, 1), block=384, cluster=(blocks, 1, 1))

    random = np.random.default_rng(0)
    m, n = ROWS * blocks * (1 if ping_pong else 2), COLUMNS * n_tiles
    a, b = (random.integers(-3, 4, (rows, k_tiles * DEPTH)).astype(np.float16) for rows in (m, n))
    c = np.zeros((m, n), np.float32)
    compiled = device.run(launch, a, b, c, dynamic=True)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.T.astype(np.float32))
    return compiled.kernels[0].ptx


@pytest.mark.parametrize("blocks", [1, 2])
def test_tasks_have_the_instructions_of_the_kernel_written_by_hand(device, blocks):
    hand = multiply(device, by_hand, False, blocks)
    tasks = multiply(device, as_tasks(), False, blocks)
    (_, multiplying), _ = protocol(hand)
    assert any(name.startswith("wgmma.mma_async") for name in multiplying)
    assert protocol(tasks) == protocol(hand)
    assert all(f"// task {name}\n" in tasks for name in ("load", "idle", "multiply 0"))


@pytest.mark.parametrize(("blocks", "k_tiles", "n_tiles"), [(1, 1, 4), (2, 4, 3)])
def test_two_warpgroups_take_turns_at_one_ring(device, blocks, k_tiles, n_tiles):
    multiply(device, as_tasks(), True, blocks, k_tiles, n_tiles)


def test_turns_that_are_not_ordered_are_rejected(simulator):
    with pytest.raises(ts.ScheduleError, match="a whole round early") as caught:
        multiply(simulator, as_tasks(is_ordered=False), True, 1)
    assert "operands.wait()" in str(caught.value)
