"""Schedules as kernels."""

import re

import numpy as np
import pytest
from experimental.task_scheduling.copying import (
    ROWS,
    A,
    consume,
    copier,
    produce,
    rows,
    run,
)
from experimental.task_scheduling.support import (
    Sink,
    Source,
    Stages,
    Team,
    box,
    config,
    drain,
    fill,
    laid_out,
    looped,
    next_tile,
    queue,
)

from warploom import Int64, cute, utils
from warploom.experimental import task_scheduling as ts

pytestmark = pytest.mark.filterwarnings("error")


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


def test_tasks_of_one_warpgroup_share_one_setmaxnreg(device):
    def body(a, out, n):
        team = Team()
        for warps, registers in (1, 40), (3, 40), (6, 232), (2, 232):
            team.add(lambda: None, warps, num_registers=registers)
        team.run()

    found = re.findall(r"setmaxnreg\.(\w+)\S* (\d+)", run(device, body, 12)[1])
    assert sorted(found) == [("dec", "40"), ("inc", "232")]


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


def test_a_subclass_can_narrow_the_selection_and_wrap_the_body(device):
    def body(a, out, n):
        class Odd(ts.Task):
            def is_selected(self):
                return super().is_selected() & (cute.arch.warp_idx() == 1)

            def run_body(self, context=None):
                super().run_body(context)
                out[5 + cute.arch.warp_idx(), cute.arch.lane_idx()] = 1

        Team().add(lambda: Sink(out).write(value=Source(a).read()), 2, kind=Odd).run()

    np.testing.assert_array_equal(run(device, body, 2)[0], rows(0) + (rows(5, 6) > 0))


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


def test_a_block_that_is_too_small_is_rejected(simulator):
    with pytest.raises(ts.ScheduleError, match="needs a CTA of 2 warps, but it has 1"):
        run(simulator, copier(config), 1)
