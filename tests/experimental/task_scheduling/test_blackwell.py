"""The pipelines of tcgen05 and of cluster launch control, as kernels."""

from contextlib import suppress
from functools import partial
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from experimental.task_scheduling.cases import FILLS, READS, each_tile, fetch
from experimental.task_scheduling.copying import A, produce, run
from experimental.task_scheduling.support import (
    Sink,
    Source,
    Stages,
    Team,
    box,
    config,
    drain,
    fill,
    launcher,
    looped,
)
from pipeline.chain import ACCUM, STAGES, STEPS, WHOLE_SM, check

import warploom
from warploom import Int32, cute, utils
from warploom.experimental import primitives
from warploom.experimental import task_scheduling as ts

pytestmark = pytest.mark.filterwarnings("error")


class Link(ts.MemoryResource):
    """One ring of the chain. Reading it gives the stage, and writing it calls `fill`."""

    def __init__(self, name, fill, pipeline_config=None):
        super().__init__(name=name, pipeline_config=pipeline_config)
        self.fill = fill
        self.stage = ts.TaskLocalVariable(dtype=Int32)

    @ts.consumer_work(returns="stage")
    def read(self, info):
        return info.stage_idx

    @ts.producer_work
    def write(self, info, *sources):
        self.fill(info.work_tile.tile_idx, info.loop_offset, info, *sources)


def queue_of(chain, warps):
    if not chain.fetches:
        tiles = ts.TileSchedulerConfig.create_static_persistent_tile_scheduler_params(chain.params)
        return ts.WorkQueue(name="queue", tile_scheduler_config=tiles)
    tiles = ts.TileSchedulerConfig.create_clc_dynamic_persistent_tile_scheduler_params(
        chain.params, chain.answers
    )
    ring = config(
        "ClcFetchAsync",
        STAGES,
        consumers=32 * warps * cute.size(chain.vmnk),
        cta_layout_vmnk=chain.vmnk,
        **FILLS,
    )
    return ts.WorkQueue(name="queue", tile_scheduler_config=tiles, pipeline_config=ring)


def links(chain, sharers=None, **options):
    """Return the resources, in the order that the data takes."""
    cluster = {"cta_layout_vmnk": chain.vmnk}
    sharers = sharers or chain.m + chain.n - 1
    works = {
        "b": lambda tile, step, info: chain.load(
            tile, step, info.stage_idx, info.barrier.data_ptr()
        ),
        "a": lambda tile, step, info: chain.write(tile, step, info.stage_idx),
        "copy": lambda tile, step, info, source: chain.copy(source, info.stage_idx),
        "sums": lambda tile, step, info, *at: chain.multiply(step, *at, info.stage_idx, **options),
        "c": lambda tile, step, info, stage: chain.store(tile, stage),
    }
    configs = (
        config("TmaUmma", STAGES, 1, sharers, num_bytes=chain.stage_bytes, **cluster, **READS),
        config("AsyncUmma", STAGES, 32 * chain.pair, **cluster, **READS),
        config("UmmaUmma", STAGES, **cluster, **FILLS, **READS),
        config("UmmaAsync", ACCUM, 1, 128 * chain.pair, **cluster, **FILLS),
        None,
    )
    return [Link(name, work, ring) for (name, work), ring in zip(works.items(), configs)]


def run_chain(chain, b, a, sums, c, copy_step, multiply_step):
    """Run the chain's warps in their order. The two steps are one iteration of their tasks."""
    queue, team = queue_of(chain, warps=9), Team()

    def store():
        sums.wait(), c.write(sums.read()), sums.release()

    def filler(ring):
        return looped(
            STEPS, lambda: (ring.try_acquire(), ring.acquire(), ring.write(), ring.commit())
        )

    def multiply():
        sums.acquire(), looped(STEPS, multiply_step)(), sums.commit()

    works = [store, filler(b), filler(a), looped(STEPS, copy_step), multiply]
    for work in works + [lambda: fetch(queue)] * chain.fetches:
        team.add(each_tile(queue, work), 4 if work is store else 1)
    assert team.run({c: [sums]}).is_proved


def through_tensor_memory(chain):
    b, a, copy, sums, c = links(chain)

    def pass_on():
        a.wait(), copy.acquire(), copy.write(a.read()), copy.commit(), a.release()

    def multiply():
        copy.try_wait(), b.try_wait(), copy.wait(), b.wait()
        sums.write(copy.read(), b.read())
        copy.release(), b.release()

    run_chain(chain, b, a, sums, c, pass_on, multiply)


def merged(mode, sharers, chain):
    b, a, _, sums, c = links(chain, sharers, is_copied=False)
    group = ts.PipelineGroup(members=[a, b], mode=ts.PipelineGroupMode[mode])

    def multiply():
        for waited in (a, b) if mode == "Merge" else [group]:
            waited.wait()
        sums.write(a.read(), b.read())
        group.release()

    run_chain(chain, b, a, sums, c, lambda: None, multiply)


def kernel_of(tasks):
    @cute.kernel
    def kernel(chain):
        chain.allocate()
        tasks(chain)
        chain.free()

    return kernel


@pytest.mark.parametrize(
    ("cluster", "fetches"),
    [((1, 1, 1), True), ((2, 1, 1), False), ((1, 2, 1), False), ((2, 2, 1), True)],
    ids=str,
)
def test_a_gemm_through_every_pipeline(blackwell, cluster, fetches):
    ptx = check(blackwell, kernel_of(through_tensor_memory), cluster, fetches)
    assert f"tcgen05.commit.cta_group::{cluster[0]}" in ptx
    assert ("clusterlaunchcontrol" in ptx) == fetches


@pytest.mark.parametrize(
    ("mode", "cluster", "sharers"),
    [("Merge", (2, 1, 1), 1), ("FusedMerge", (2, 1, 1), 1), ("Merge", (1, 2, 2), 4)],
    ids=["merge", "fused", "released-everywhere"],
)
def test_one_commit_releases_a_group_of_operands(blackwell, mode, cluster, sharers):
    check(blackwell, kernel_of(partial(merged, mode, sharers)), cluster, fetches=False)


def test_both_blocks_wait_for_a_stage_that_the_leader_releases(blackwell):
    def body(a, out, n):
        pair = {"cta_layout_vmnk": (2, 1, 1, 1), **READS}
        everyone = {"consumer_wait_signaling_threads": ts.SignalingThreads.All}
        ring = Stages("ring", config("TmaUmma", **pair, **everyone), a)
        seen, sink = box("seen", "AsyncUmma", producers=64, **pair), Sink(out)
        shift = cute.arch.block_idx_in_cluster() * n

        def relay():
            ring.wait(), sink.write(value=ring.read(), shift=shift), fill(seen)

        team = Team().add(looped(n, produce, ring, None)).add(looped(n, relay))
        team.add(looped(n, lambda: (drain(seen), ring.release()))).run({seen: [ring]})

    half = len(A) // 2
    out, _ = run(blackwell, body, 3, half, grid=2, cluster=2)
    np.testing.assert_array_equal(out, np.tile(A[:half], (2, 1)))


class Rows(ts.MemoryResource):
    """Adds to a tile's row."""

    def __init__(self, matrix):
        super().__init__(name="rows")
        self.matrix = matrix

    @ts.producer_work
    def count(self, info, value=1):
        self.matrix[info.work_tile.tile_idx[0], cute.arch.lane_idx()] += value


def test_tasks_take_turns_at_fetched_tiles(blackwell):
    def body(a, out, n):
        params = utils.ClcDynamicPersistentTileSchedulerParams((len(A), 1, 1), (1, 1, 1))
        answers = cute.arch.alloc_smem(warploom.Int128, STAGES)
        tiles = SimpleNamespace(fetches=True, params=params, answers=answers, vmnk=(1, 1, 1, 1))
        queue, team, rows = queue_of(tiles, warps=3), Team(), Rows(out)
        for turn in range(2):
            team.add(each_tile(queue, rows.count, start=turn, step=2))
        team.add(each_tile(queue, lambda: fetch(queue))).run()

    assert (run(blackwell, body, 3, grid=len(A), smem=WHOLE_SM)[0] == 1).all()


class Relay(Stages):
    """Passes a tile's row on, with the size of the cluster that saw it."""

    @ts.producer_work
    def write(self, info, blocks):
        row = self.matrix[info.work_tile.tile_idx[0], cute.arch.lane_idx()]
        (self.row(info) + cute.arch.lane_idx()).store(10 * row + blocks)


def test_a_branch_chooses_the_tasks_of_a_fallback_cluster(blackwell):
    def plan(a, out, blocks, memory, allocator, answers):
        params = utils.ClcDynamicPersistentTileSchedulerParams((len(A), 1, 1), (2, 1, 1))
        vmnk = (1, blocks, 1, 1)
        queue = queue_of(
            SimpleNamespace(fetches=True, params=params, answers=answers, vmnk=vmnk), 3
        )
        ring, rows = Relay("ring", config(cta_layout_vmnk=vmnk), a), Rows(out)
        ring.rows = memory
        team = Team().add(
            each_tile(queue, lambda: (ring.acquire(), ring.write(blocks), ring.commit()))
        )
        team.add(each_tile(queue, lambda: rows.count(drain(ring))))
        team.add(each_tile(queue, lambda: fetch(queue))).run(smem_allocator=allocator)

    @cute.jit
    def body(a, out, n):
        allocator = ts.SmemAllocator()
        memory = allocator.add(ts.SmemAllocation("rows", WHOLE_SM, dtype=Int32))
        allocator.compute_layout()
        allocator.allocate()
        answers = cute.arch.alloc_smem(warploom.Int128, STAGES)
        if cute.arch.block_in_cluster_dim()[0] == 2:
            plan(a, out, 2, memory, allocator, answers)
        else:
            plan(a, out, 1, memory, allocator, answers)

    out, _ = run(blackwell, body, 3, grid=len(A), cluster=2, fallback_cluster=1)
    np.testing.assert_array_equal(out // 10, A)
    assert set((out % 10).ravel()) == {1, 2} or blackwell.is_gpu


@pytest.mark.parametrize("kinds", [("UmmaUmma", "UmmaAsync"), ("AsyncUmma", "AsyncUmma")], ids=str)
def test_one_commit_fills_a_fork_in_both_blocks_of_a_pair(blackwell, kinds):
    def ring(name, kind):
        sizes = {"UmmaAsync": {"consumers": 64}, "AsyncUmma": {"producers": 64}}.get(kind, {})
        leaders = (FILLS if kind.startswith("Umma") else {}) | (
            READS if kind.endswith("Umma") else {}
        )
        return box(name, kind, cta_layout_vmnk=(2, 1, 1, 1), **sizes, **leaders)

    def body(a, out, n):
        first, second = members = [ring(name, kind) for name, kind in zip("xy", kinds)]
        group, sink = ts.PipelineGroup(members=members, mode=ts.PipelineGroupMode.Fork), Sink(out)
        shift = cute.arch.block_idx_in_cluster() * n
        team = Team().add(looped(n, lambda: (first.acquire(), second.acquire(), group.commit())))
        team.add(looped(n, drain, first))
        team.add(looped(n, lambda: (drain(second), sink.write(1, shift)))).run()

    assert (run(blackwell, body, 3, len(A) // 2, grid=2, cluster=2)[0] == 1).all()


@pytest.mark.parametrize("kind", ["UmmaAsync", "AsyncUmma", "UmmaUmma"])
def test_whatever_leaders_and_counts_are_verified_also_run(blackwell_simulator, kind):
    """A wrong count or route would be a deadlock, a stray arrival or an early exit."""

    def team(options):
        ring = box("ring", kind, **options)
        return Team().add(looped(5, fill, ring)).add(looped(5, drain, ring))

    ran = 0
    for pair, fills, reads, *sizes in product((1, 2), ({}, FILLS), ({}, READS), *[(1, 32, 64)] * 2):
        options = {"cta_layout_vmnk": (pair, 2, 1, 1), **fills, **reads}
        options["producers"], options["consumers"] = sizes
        with suppress(ts.ScheduleError):
            team(options).verify()
            body = partial(lambda options, *_: team(options).run(), options)
            launcher(body, 2, grid=2 * pair, cluster=2 * pair)(A, A, 0)
            ran += 1
    assert ran == (5 if kind == "UmmaUmma" else 6)


class Columns(ts.MemoryResource):
    """Keeps a value for each lane in the last of its columns of tensor memory."""

    def __init__(self, name):
        super().__init__(name=name)
        self.columns = ts.TmemAllocation(name, 16)
        self.value = ts.TaskLocalVariable(dtype=Int32)

    def get_tmem_requirements(self):
        return [self.columns]

    def last(self, info):
        first = info.context.tmem_ptr(self.columns, Int32).toint()
        return primitives.make_tmem_ptr(first, Int32).subview(15)

    @ts.producer_work
    def write(self, info, value):
        primitives.tcgen05_st("32x32b", self.last(info), warploom.full([1], value, Int32))
        cute.arch.fence_view_async_tmem_store()

    @ts.consumer_work(returns="value")
    def read(self, info):
        values = primitives.tcgen05_ld("32x32b", self.last(info), num=1)
        cute.arch.fence_view_async_tmem_load()
        return values[0]


def test_resources_have_their_own_columns_of_tensor_memory(blackwell):
    def body(a, out, n):
        kept, source, sink = [Columns("x"), Columns("y")], Source(a), Sink(out)
        columns, smem = ts.TmemAllocator(), ts.SmemAllocator()
        word = smem.add_tmem_ptr(ts.SmemAllocation("address", dtype=Int32))
        [columns.add_resource(each) for each in kept]
        columns.compute_layout(), smem.compute_layout()

        def keep():
            [each.write(source.read(shift)) for shift, each in enumerate(kept)]
            [sink.write(each.read(), shift) for shift, each in enumerate(kept)]

        primitives.tcgen05_alloc(smem.get(word), columns.total)
        cute.arch.sync_threads()
        Team().add(keep).run(smem_allocator=smem, tmem_allocator=columns)
        primitives.tcgen05_dealloc(primitives.make_tmem_ptr(smem.get(word).load(), Int32), 32)

    np.testing.assert_array_equal(run(blackwell, body, 1)[0][:2], A[:2])


@pytest.mark.parametrize("kind", ["TmaUmma", "UmmaAsync", "AsyncUmma", "UmmaUmma"])
def test_hopper_refuses_tcgen05_at_the_line_that_asks(simulator, kind):
    def body(a, out, n):
        like = config(kind)
        ring = box("ring")
        producer = like.pipeline_type.producer_kind
        create = getattr(like, f"create_{producer}_{like.pipeline_type.consumer_kind}_pipeline_cfg")
        sizes = (2, 16) if producer == "tma" else (2,)
        ring.pipeline_config = create(*sizes, like.producer_group, like.consumer_group, (1,) * 4)
        Team().add(looped(n, fill, ring)).add(looped(n, drain, ring)).run()

    with pytest.raises(
        warploom.CompileError, match=f"{kind} pipeline of `ring` needs sm_100a"
    ) as e:
        run(simulator, body, 2)
    assert "create(*sizes" in e.value.location.text
