"""The pipelines of tcgen05 and of cluster launch control, as kernels."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from experimental.task_scheduling.cases import LEADER, Cases, pair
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
    looped,
    next_tile,
)
from pipeline.chain import STAGES, STEPS, SUMS, WHOLE_SM, check

import warploom
from warploom import Int32, cute, utils
from warploom.experimental import primitives
from warploom.experimental import task_scheduling as ts

pytestmark = pytest.mark.filterwarnings("error")
FILLS, READS = ({f"{side}_signaling_threads": LEADER} for side in ("producer", "consumer"))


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
        config("UmmaAsync", SUMS, 1, 128 * chain.pair, **cluster, **FILLS),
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


def each_tile(queue, work, **turn):
    def walk():
        with ts.work_tile_loop(queue, **turn):
            work()
            next_tile(queue)

    return walk


def fetch(queue):
    queue.acquire(), queue.fetch_work_tile(), queue.commit()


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


case = Cases()


@case("signaling", "only the first block of a pair issues", "TmaUmma", "UmmaAsync", "UmmaUmma")
def pair_whose_blocks_both_commit(bad, kind):
    options = {"TmaUmma": READS, "UmmaAsync": FILLS, "UmmaUmma": READS | FILLS}[kind]
    consumers = 64 if kind == "UmmaAsync" else 1
    ring = box(
        "ring", kind, consumers=consumers, cta_layout_vmnk=(2, 1, 1, 1), **({} if bad else options)
    )
    pair(ring).verify()


@case("signaling", "led by every block that issues MMAs")
def one_block_for_two_pairs(bad):
    cluster = (2, 1 + bad, 1, 1)
    ring = box("ring", "AsyncUmma", producers=64, cta_layout_vmnk=cluster, **READS)
    Team().add(looped(3, fill, ring)).add(looped(3, drain, ring), run_only_on_cta_id=0).verify()


def verify_fetching(ask=fetch, warps=1, blocks=1, **options):
    tiles = ts.TileSchedulerConfig.create_clc_dynamic_persistent_tile_scheduler_params(None, None)
    sizes = warps, 32 * warps * blocks
    ring = config("ClcFetchAsync", 2, *sizes, cta_layout_vmnk=(1, blocks, 1, 1), **options)
    queue = ts.WorkQueue(name="queue", tile_scheduler_config=tiles, pipeline_config=ring)
    Team().add(each_tile(queue, lambda: ask(queue)), warps).verify()


@case("signaling", "one block asks for the tiles", "producer", "consumer")
def fetches_of_a_cluster(bad, side):
    verify_fetching(
        blocks=2, **({"producer": {}, "consumer": FILLS | READS}[side] if bad else FILLS)
    )


@case("leader-bytes", "an answer has 16")
def answer_of_the_wrong_size(bad):
    verify_fetching(num_bytes=32 if bad else 16)


@case("work-queue", "one warp must fetch")
def two_warps_that_fetch(bad):
    verify_fetching(warps=1 + bad)


@case("work-queue", "once for each acquire", 0, 2)
def fetches_for_one_stage(bad, count):
    def ask(queue):
        (
            queue.acquire(),
            [queue.fetch_work_tile() for _ in range(count if bad else 1)],
            queue.commit(),
        )

    verify_fetching(ask)


@case("pipeline-group", "make the producers signal different blocks")
def fork_whose_members_are_full_in_different_blocks(bad):
    cluster = {"cta_layout_vmnk": (1 + bad, 1, 1, 1)}
    members = [box("a", "TmaUmma", **cluster, **READS), box("b", "TmaAsync", **cluster)]
    group = ts.PipelineGroup(members=members, mode=ts.PipelineGroupMode.Fork)

    def load():
        [member.acquire() for member in members], members[0].write(), group.commit()

    team = Team().add(looped(3, load))
    team.add(looped(3, drain, members[0])).add(looped(3, drain, members[1])).verify()


@case("pipeline-group", "differ in mcast_mode_mn")
def merge_whose_members_are_released_in_different_blocks(bad):
    members = [
        box(name, "TmaUmma", consumers=2, cta_layout_vmnk=(1, 2, 2, 1), mcast_mode_mn=mode)
        for name, mode in (("a", (1, 0)), ("b", (0, 1) if bad else (1, 0)))
    ]
    group = ts.PipelineGroup(members=members, mode=ts.PipelineGroupMode.FusedMerge)
    team = Team().add(looped(3, fill, members[0])).add(looped(3, fill, members[1]))
    team.add(looped(3, lambda: (group.wait(), group.release()))).verify()


test_a_broken_rule_is_rejected_and_its_twin_accepted = case.as_test()
