"""Each way of sharing and signalling a ring, as a kernel."""

import numpy as np
import pytest
from experimental.task_scheduling.copying import (
    LEADER,
    ROWS,
    A,
    consume,
    produce,
    rows,
    run,
)
from experimental.task_scheduling.support import (
    ROW,
    Sink,
    Source,
    Stages,
    Team,
    box,
    bulk_load,
    config,
    drain,
    fill,
    looped,
)

from warploom import Int32, cute
from warploom.experimental import primitives
from warploom.experimental import task_scheduling as ts
from warploom.experimental.task_scheduling import SignalingThreads
from warploom.pipeline import PipelineOp

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("kind", ["AsyncAsync", "TmaAsync"])
def test_a_task_can_hold_several_stages(device, kind):
    def late(opener, work, closer, n):
        def walk():
            with ts.domain_loop(n) as d:
                opener()
                work()
                with d.every(1, start=1):
                    closer()
                with d.last_iter():
                    closer()

        return walk

    def body(a, out, n):
        ring = Stages("ring", config(kind, 4, advance_on_wait=True, advance_on_acquire=True), a)
        source, sink = Source(a), Sink(out)
        put = ring.copy if kind == "TmaAsync" else lambda: ring.write(value=source.read())
        team = Team().add(late(ring.acquire, put, ring.commit, n))
        team.add(late(ring.wait, lambda: sink.write(value=ring.read()), ring.release, n)).run()

    np.testing.assert_array_equal(run(device, body, 2)[0], A)


def test_sibling_tasks_share_a_pipeline_by_strided_domains(device):
    def body(a, out, n):
        ring = Stages("ring", config("TmaAsync", 6, interleave_stride=(1, 1, 3, 3)), a)

        def lane(start):
            with ts.domain_loop(start, n, 3):
                consume(ring, Sink(out))

        team = Team().add(looped(n, produce, ring, None))
        for start in range(3):
            team.add(lambda start=start: lane(start))
        assert team.run().is_proved

    np.testing.assert_array_equal(run(device, body, 4, 11)[0], rows(*range(11)))


def test_warps_wait_for_their_own_stages_while_another_task_releases(device):
    def body(a, out, n):
        options = {"interleave_stride": (1, 1, 2, 1), "advance_on_wait": True}
        ring = Stages("ring", config("TmaAsync", 4, **options), a)
        seen, sink = box("seen", "AsyncAsync", stages=4, interleave_stride=(2, 2, 1, 1)), Sink(out)
        team = Team().add(looped(n * 2, produce, ring, None))
        team.add(looped(n, lambda: (ring.wait(), fill(seen))), 2)
        team.add(
            looped(n * 2, lambda: (drain(seen), sink.write(value=ring.read()), ring.release()))
        )
        assert team.run({seen: [ring]}).is_proved

    np.testing.assert_array_equal(run(device, body, 4, ROWS // 2)[0], A)


class Halves(Stages):
    @ts.producer_work
    def copy_half(self, info):
        self.copy(info, ROW // 2, cute.arch.warp_idx() * (ROW // 2))


@pytest.mark.parametrize("has_leader", [False, True])
def test_two_warps_fill_one_stage(device, has_leader):
    led = {"producer_signaling_threads": SignalingThreads.TaskWarpLeader}
    options = led if has_leader else {"producers": 2, "num_bytes": 2 * ROW}

    def body(a, out, n):
        ring = Halves("ring", config("TmaAsync", num_bytes_per_warp_per_cta=2 * ROW, **options), a)
        team = Team().add(looped(n, lambda: (ring.acquire(), ring.copy_half(), ring.commit())), 2)
        team.add(looped(n, consume, ring, Sink(out))).run()

    np.testing.assert_array_equal(run(device, body, 3)[0], A)


class Prefetched(Stages):
    @ts.producer_work
    def write(self, info, value):
        lane = cute.arch.lane_idx()
        atom = cute.make_copy_atom(cute.nvgpu.cpasync.CopyG2SOp(), Int32, num_bits_per_copy=32)
        source = self.matrix[info.loop_offset, None].iterator + lane
        cute.copy(atom, *[cute.make_tensor(at, 1) for at in (source, self.row(info) + lane)])


def test_cp_async_copies_commit_when_they_land(device):
    def body(a, out, n):
        ring = Prefetched("ring", config(async_producer_op=PipelineOp.AsyncLoad), a)
        Team().add(looped(n, fill, ring)).add(looped(n, consume, ring, Sink(out))).run()

    out, ptx = run(device, body, 2)
    np.testing.assert_array_equal(out, A)
    assert "cp.async.mbarrier.arrive.noinc" in ptx


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("mode", ["Merge", "FusedMerge"])
def test_merged_rings_are_released_at_once(device, mode, pooled):
    def body(a, out, n):
        members = [Stages(kind, config(kind, 12), a) for kind in ("AsyncAsync", "TmaAsync")]
        group, sink = ts.PipelineGroup(members=members, mode=ts.PipelineGroupMode[mode]), Sink(out)

        def store():
            for waited in members if mode == "Merge" else [group]:
                waited.wait()
            for member in members:
                sink.write(value=member.read())
            group.release()

        team, barriers = Team(), ts.BarrierAllocator()
        for member in members:
            team.add(looped(n, produce, member, Source(a)))
        barriers.add_pipeline_group("both", group) if pooled else None
        barriers.compute_layout()
        team.add(looped(n, store)).run(barrier_allocator=barriers)

    out, ptx = run(device, body, 3)
    np.testing.assert_array_equal(out, 2 * A)
    total = 36 if mode == "Merge" else 24
    assert ptx.count("mbarrier.init") == (-(-total // 32) if pooled else total)


@pytest.mark.parametrize(("kind", "is_view"), [("AsyncAsync", 0), ("TmaAsync", 0), ("TmaAsync", 1)])
def test_forked_rings_are_committed_at_once(device, kind, is_view):
    def body(a, out, n):
        members, source = [Stages(name, config(kind), a) for name in "ab"], Source(a)
        group = ts.PipelineGroup(members=members, mode=ts.PipelineGroupMode.Fork)
        if is_view:
            members[1].rows, members[1].get_smem_requirements = members[0].rows, list

        def load():
            for member in members:
                member.acquire()
            for member in members[: 2 - is_view]:
                member.copy() if kind == "TmaAsync" else member.write(value=source.read())
            group.commit()

        team = Team().add(looped(n, load)).add(looped(n, consume, group.a, Sink(out)))
        team.add(looped(n, lambda: Sink(out).write(value=drain(group.b), shift=ROWS // 2))).run()

    np.testing.assert_array_equal(run(device, body, 3, 6)[0], np.tile(A[:6], (2, 1)))


class Tally(Sink):
    @ts.producer_work
    def write(self, info, value=None):
        self.matrix[cute.arch.block_idx_in_cluster(), cute.arch.lane_idx()] += 1


@pytest.mark.parametrize(
    ("producer", "consumer", "expected"),
    [(1, None, [5, 5]), (None, 1, [0, 5]), (0, 1, [0, 5]), (1, 1, [0, 5])],
)
def test_leaders_signal_the_blocks_of_the_other_side(device, producer, consumer, expected):
    def body(a, out, n):
        ranks, options = {"producer": producer, "consumer": consumer}, {}
        for side, rank in ranks.items():
            options[f"{side}s"] = 64 if rank is None else 32
            options |= {} if rank is None else {f"{side}_signaling_threads": LEADER}
        ring, tally = box("ring", "AsyncAsync", cta_layout_vmnk=(1, 2, 1, 1), **options), Tally(out)
        team = Team().add(looped(n, fill, ring), run_only_on_cta_id=producer)
        team.add(looped(n, consume, ring, tally), run_only_on_cta_id=consumer).run()

    out, _ = run(device, body, 2, 5, grid=2, cluster=2)
    assert list(out[:2, 0]) == expected


class Broadcast(Stages):
    @ts.producer_work
    @cute.jit
    def copy(self, info):
        source = self.matrix[info.loop_offset, None].iterator
        if primitives.elect_sync():
            bulk_load(self.row(info), source, 4 * ROW, info.barrier, blocks=0b11)


def test_one_block_can_load_for_the_cluster(device):
    def body(a, out, n):
        options = {"cta_layout_vmnk": (1, 2, 1, 1), "producer_signaling_threads": LEADER}
        ring = Broadcast("ring", config("TmaAsync", **options), a)
        sink, shift = Sink(out), n * cute.arch.block_idx_in_cluster()
        team = Team().add(looped(n, produce, ring, None), run_only_on_cta_id=0)
        team.add(looped(n, lambda: sink.write(value=drain(ring), shift=shift))).run()

    out, _ = run(device, body, 2, 6, grid=2, cluster=2)
    np.testing.assert_array_equal(out, np.tile(A[:6], (2, 1)))
