"""Schedules as kernels."""

import re

import numpy as np
import pytest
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
    laid_out,
    launcher,
    looped,
    next_tile,
    queue,
)

import warploom
from warploom import Int32, Int64, cute, utils
from warploom.experimental import primitives
from warploom.experimental import task_scheduling as ts
from warploom.experimental.task_scheduling import SignalingThreads
from warploom.pipeline import PipelineOp

pytestmark = pytest.mark.filterwarnings("error")
ROWS = 12
A = np.arange(1, ROWS * ROW + 1, dtype=np.int32).reshape(ROWS, ROW)
LEADER = SignalingThreads.CtaLeader


def run(device, body, warps, n=ROWS, **launch):
    """Return what a kernel adds to a matrix of zeros, and its PTX."""
    out = np.zeros_like(A)
    compiled = device.run(launcher(body, warps, **launch), A.copy(), out, Int32(n))
    return out, compiled.kernels[0].ptx


def rows(*numbers, times=1):
    """Return `A` with only some of its rows."""
    return A * np.isin(np.arange(ROWS), numbers)[:, None] * times


def produce(ring, source):
    ring.try_acquire()
    ring.acquire()
    if ring.pipeline_config.num_bytes:
        ring.copy()
    else:
        ring.write(value=source.read())
    ring.commit()


def consume(ring, sink):
    ring.try_wait()
    sink.write(value=drain(ring))


def copier(ring_config, produce=produce, consume=consume, **options):
    def body(a, out, n):
        ring = Stages("ring", ring_config(), a)
        team = Team().add(looped(n, produce, ring, Source(a)), name="load")
        team.add(looped(n, consume, ring, Sink(out)), name="store").run(**options)

    return body


@pytest.mark.parametrize(("kind", "stages", "n"), [("AsyncAsync", 3, 11), ("TmaAsync", 4, 12)])
def test_rows_pass_through_a_ring(device, kind, stages, n):
    out, ptx = run(device, copier(lambda: config(kind, stages)), 2, n)
    np.testing.assert_array_equal(out, rows(*range(n)))
    assert "// task load" in ptx
    assert "// task store" in ptx


@pytest.mark.parametrize("n", [0, 1, 7])
@pytest.mark.parametrize("step", [1, -1, 2, -3])
def test_guards_count_iterations_whatever_the_bounds(device, n, step):
    def body(a, out, n):
        source, sink = Source(a), Sink(out)
        copy = lambda times: [sink.write(value=source.read()) for _ in range(times)]  # noqa: E731

        def walk():
            stride = step if abs(step) < 3 else step + (n > 99)  # Known only at run time.
            with ts.domain_loop(*((2, n + 2) if step > 0 else (n + 1, 1)), stride) as d:
                guards = d.first_iter(), d.last_iter(), d.every(3, start=1), d.first_iter()
                for times, guard in enumerate([*guards, d.last_iter()], 1):
                    with guard:
                        copy(times)

        Team().add(walk).run()

    visited = list(range(2, n + 2))[::step]
    ends = rows(*visited[:1], times=1 + 4) + rows(*visited[-1:], times=2 + 5)
    np.testing.assert_array_equal(run(device, body, 1, n)[0], ends + rows(*visited[1::3], times=3))


def test_a_domain_of_no_iterations_emits_no_body(device):
    def body(a, out, n):
        ring = Stages("ring", config("TmaAsync"), a)
        Team().add(looped(0, produce, ring, None)).add(looped(0, consume, ring, Sink(out))).run()

    out, ptx = run(device, body, 2)
    assert not out.any()
    assert not re.search(r"try_wait|cp\.async|mbarrier\.arrive|ld\.shared|st\.global", ptx)


def test_conditions_choose_steps_and_variables_keep_their_defaults(device):
    def body(a, out, n):
        ring, source, other, sink = Stages("ring", config(), a), Source(a), Source(a), Sink(out)

        def load():
            with ts.when_true(source.parity(), key="odd"):
                produce(ring, source)

        def store():
            is_odd = other.parity()
            with ts.when_true(is_odd, key="odd"):
                value = drain(ring)
            with ts.when_false(is_odd, key="odd"):
                sink.write(value=value)

        Team().add(looped(n, load)).add(looped(n, store)).run()

    expected = np.zeros_like(A)
    expected[2::2] = A[1:-1:2]
    np.testing.assert_array_equal(run(device, body, 2)[0], expected)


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


def test_sibling_tasks_share_a_ring_by_domain_lanes(device):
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


def test_warps_wait_in_lanes_for_a_task_that_releases(device):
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


class Ragged(ts.Task):
    def length(self, tile_coord):
        return tile_coord[0] % 3

    def make_task_cache(self):
        return 100


class ByTile(ts.MemoryResource):
    """Counts the iterations of a tile in its row, and then notes what the tail is told."""

    def __init__(self, out):
        super().__init__()
        self.out = out

    @ts.producer_work
    def count(self, info):
        self.out[info.work_tile.tile_idx[0], cute.arch.lane_idx()] += info.task_cache

    @ts.producer_work
    def note(self, info):
        self.out[info.work_tile.tile_idx[0], cute.arch.lane_idx()] += info.loop_end


def test_tiles_have_their_own_domains_and_can_be_skipped(device):
    def body(a, out, n):
        wq, counter = queue(utils.PersistentTileSchedulerParams((n, 1, 1), (1, 1, 1))), ByTile(out)
        ring = box("ring", "AsyncAsync")

        def walk(step, tail):
            with ts.work_tile_loop(wq, skip_if=lambda tile: tile.tile_idx[0] == 4) as tiles:
                with tiles.skippable():
                    looped(Ragged.length, step)()
                    tail()
                next_tile(wq)

        team = Team().add(lambda: walk(lambda: fill(ring), list), kind=Ragged)
        team.add(lambda: walk(lambda: (drain(ring), counter.count()), counter.note), kind=Ragged)
        team.run()

    out, _ = run(device, body, 2, 9, grid=(1, 1, 2))
    assert list(out[:, 0]) == [0, 101, 202, 0, 0, 202, 0, 101, 202, 0, 0, 0]


class Tagged(Stages):
    @ts.producer_work
    def tag(self, info):
        self.write(info, 10 * info.work_tile.tile_idx[0] + info.loop_offset + 1)

    @ts.consumer_work
    def add_up(self, info):
        self.matrix[info.work_tile.tile_idx[0], cute.arch.lane_idx()] += self.read(info)


def test_tasks_that_take_turns_pass_over_tiles_of_any_length(device):
    def body(a, out, n):
        wq = queue(utils.PersistentTileSchedulerParams((n, 1, 1), (1, 1, 1)))
        ring, order = Tagged("ring", config(stages=3), out), box("order", "AsyncAsync", stages=1)

        def walk(steps, enter=list, leave=list, **turn):
            with ts.work_tile_loop(wq, **turn):
                enter()
                looped(Ragged.length, lambda: [step() for step in steps])()
                leave()
                next_tile(wq)

        reading = ring.wait, ring.add_up, ring.release
        team = Team().add(lambda: walk((ring.acquire, ring.tag, ring.commit)), kind=Ragged)
        team.add(lambda: walk(reading, order.acquire, order.commit, start=0, step=2), kind=Ragged)
        team.add(lambda: walk(reading, order.wait, order.release, start=1, step=2), kind=Ragged)
        team.run()

    expected = [sum(10 * tile + k + 1 for k in range(tile % 3)) for tile in range(11)]
    assert list(run(device, body, 3, 11)[0][:11, 0]) == expected


def test_aliases_share_memory_and_barriers_can_be_given(device):
    def body(a, out, n):
        barriers = utils.SmemAllocator().allocate_array(Int64, 4)
        first = Stages("first", config("TmaAsync", barrier_ptr=barriers), a)
        second, source, sink = Stages("second", config(), a), Source(a), Sink(out)

        def middle():
            looped(n, consume, first, sink)()
            produce(second, source)

        team = Team().add(looped(n, produce, first, None)).add(middle)
        team.add(lambda: sink.write(value=drain(second), shift=ROWS - 1))
        allocator = laid_out(team, [first.rows], [second.rows])
        team.run(smem_allocator=allocator)
        assert (allocator.total, allocator.get(second.rows).shape) == (256, (64,))

    expected = rows(*range(5))
    expected[-1] = A[4]
    np.testing.assert_array_equal(run(device, body, 3, 5)[0], expected)


def test_register_budgets_are_set_in_each_arm_and_raised_to_24(device):
    def body(a, out, n):
        team = Team().add(lambda: None, 4, num_registers=8)
        team.add(lambda: None, 8, num_registers=240).run()

    found = re.findall(r"setmaxnreg\.(\w+)\S* (\d+)", run(device, body, 12)[1])
    assert sorted(found) == [("dec", "24"), ("inc", "240")]


def test_dependent_launches_are_waited_for_and_let_go(device):
    def body(a, out, n):
        wait, launch, source = ts.PdlWaitBarrier(), ts.PdlLaunchBarrier(), Source(a)
        steps = (
            wait.wait_griddep,
            lambda: Sink(out).write(value=source.read()),
            launch.launch_griddep,
        )
        Team().add(lambda: [step() for step in steps]).run({source: [wait]})

    out, ptx = run(device, body, 1)
    np.testing.assert_array_equal(out, rows(0))
    assert re.findall(r"griddepcontrol\.(\w+)", ptx) == ["wait", "launch_dependents"]


def test_a_loop_in_a_schedule_is_unrolled_and_tasks_can_be_run_one_by_one(device):
    @cute.kernel
    def kernel(a, out):
        @ts.schedule
        def copy(source, sink):
            for row in range(3):
                sink.write(value=source.read(shift=row), shift=row)

        source, sink = Source(a), Sink(out)
        task = ts.Task([source], [sink], 1, 1, schedule=copy(source, sink))
        assert len(task.tail_schedule_list) == 6
        ts.TaskManager([task], {sink: [source]}, verbose=False).setup_resources_and_tasks()
        task.run()
        if task.is_selected():
            out[5, cute.arch.lane_idx()] = a[5, cute.arch.lane_idx()]

    @cute.jit
    def launch(a, out):
        kernel(a, out).launch(block=96)

    out = np.zeros_like(A)
    device.run(launch, A.copy(), out)
    np.testing.assert_array_equal(out, rows(0, 1, 2, 5))


def test_a_run_time_if_in_a_schedule_is_refused(simulator):
    @cute.jit
    def body(a, out, n):
        @ts.schedule
        def copy(source):
            if n > 3:
                source.read()

        copy(Source(a))

    with pytest.raises(ts.ScheduleError, match="when_true"):
        run(simulator, body, 1)


def test_debug_print_announces_each_step(simulator, capsys):
    def body(a, out, n):
        Team().add(looped(n, Source(a).read), 2, name="100%d", debug_print=True).run()

    run(simulator, body, 2, 2)
    expected = [f"block (0, 0, 0) 100%d: source.read() at {row}" for row in range(2)]
    assert capsys.readouterr().out.splitlines() == expected


def test_a_promised_length_is_checked(simulator):
    def body(a, out, n):
        def walk():
            with ts.domain_loop(n, min_iters=2):
                Source(a).read()

        Team().add(walk).run()

    run(simulator, body, 1, 2)
    with pytest.raises(AssertionError, match="min_iters=2"):
        run(simulator, body, 1, 1)


@pytest.mark.parametrize("kind", ["TmaUmma", "UmmaAsync", "AsyncUmma", "UmmaUmma"])
def test_code_for_tcgen05_is_refused_by_name(simulator, kind):
    def body(a, out, n):
        ring = box("ring", kind)
        Team().add(looped(n, fill, ring)).add(looped(n, drain, ring)).run()

    with pytest.raises(warploom.CompileError, match=f"`ring` has the pipeline {kind}.*not yet"):
        run(simulator, body, 2)


def test_a_block_that_is_too_small_is_rejected(simulator):
    with pytest.raises(ts.ScheduleError, match="needs a block of 2 warps, but it has 1"):
        run(simulator, copier(config), 1)


# What the verifier can't see, the simulator reports.


@pytest.mark.parametrize(
    ("expected", "error", "task"),
    [(8 * ROW, warploom.DeadlockError, "store"), (2 * ROW, warploom.ProtocolError, "load")],
)
def test_bytes_that_do_not_add_up_are_caught(simulator, expected, error, task):
    with pytest.raises(error) as caught:
        run(simulator, copier(lambda: config("TmaAsync", num_bytes=expected)), 2)
    for part in (f"(task {task})", "'ring.full'", f"{expected}", f"{4 * ROW}"):
        assert part in str(caught.value)
    assert ("resource.wait()" in str(caught.value)) == (task == "store")


class Mailbox(ts.MemoryResource):
    """A row that is handed over by barriers which its work issues itself."""

    def __init__(self, out):
        super().__init__(name="mailbox")
        self.out, self.row = out, ts.SmemAllocation("row", dtype=Int32, count=ROW)

    def get_smem_requirements(self):
        return [self.row]

    @ts.producer_work
    def send(self, info, signal, peer=None):
        place = info.context.smem_ptr(self.row) + cute.arch.lane_idx()
        (place if peer is None else primitives.mapa(place, peer)).store(7)
        signal()

    @ts.consumer_work
    def receive(self, info, wait):
        wait()
        value = (info.context.smem_ptr(self.row) + cute.arch.lane_idx()).load()
        self.out[cute.arch.block_idx_in_cluster(), cute.arch.lane_idx()] = value


@pytest.mark.parametrize("count", [64, 32, 96])
def test_a_barrier_written_by_hand_is_checked(simulator, count):
    def meet():
        cute.arch.barrier(barrier_id=1, number_of_threads=count)

    def body(a, out, n):
        mailbox = Mailbox(out)
        team = Team().add(lambda: mailbox.send(signal=meet), name="sender")
        assert team.add(lambda: mailbox.receive(wait=meet), name="receiver").run().is_proved

    if count == 64:
        assert (run(simulator, body, 2)[0][0] == 7).all()
        return
    with pytest.raises(warploom.SimulationError) as caught:
        run(simulator, body, 2)
    assert "(task receiver" in str(caught.value)
    assert ("'mailbox.row'" if count == 32 else "in mailbox.receive()") in str(caught.value)


@pytest.mark.parametrize("waits", [True, False])
def test_traffic_between_blocks_is_checked(simulator, waits):
    def meet():
        cute.arch.cluster_arrive()
        cute.arch.cluster_wait()

    def body(a, out, n):
        mailbox, peer = Mailbox(out), cute.arch.block_idx_in_cluster() ^ 1
        steps = (
            lambda: mailbox.send(signal=meet if waits else list, peer=peer),
            lambda: mailbox.receive(wait=list),
            lambda: mailbox.receive(wait=meet),
        )
        assert Team().add(lambda: [step() for step in steps], name="exchange").run().is_proved

    if waits:
        assert (run(simulator, body, 1, grid=2, cluster=2)[0][:2] == 7).all()
        return
    with pytest.raises(warploom.SimulationError) as caught:
        run(simulator, body, 1, grid=2, cluster=2)
    assert "(task exchange" in str(caught.value)
    assert "'mailbox.row'" in str(caught.value)
