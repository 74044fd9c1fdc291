"""Schedules with several domain loops, whose lengths the verifier must relate."""

import numpy as np
import pytest
from experimental.task_scheduling.copying import consume, produce, rows, run
from experimental.task_scheduling.support import (
    Sink,
    Stages,
    Team,
    box,
    config,
    drain,
    fill,
    looped,
    next_tile,
    queue,
)

from warploom import utils
from warploom.experimental import task_scheduling as ts

pytestmark = pytest.mark.filterwarnings("error")


class Cut(ts.Task):
    """Has bounds that are known only at run time."""

    def first(self, tile):
        return tile[0] // 2

    def second(self, tile):
        return tile[0]

    def end(self, tile):
        return tile[0] + 2


def pieces(step, *ranges, head=False):
    def walk():
        if head:
            step()
        for bounds in ranges:
            with ts.domain_loop(*bounds):
                step()

    return walk


def verified(filled, drained, head=False):
    ring = box("ring", "AsyncAsync")
    team = Team().add(pieces(lambda: fill(ring), *filled), kind=Cut)
    return team.add(pieces(lambda: drain(ring), *drained, head=head), kind=Cut).verify()


WHOLE = [(Cut.end,)]


@pytest.mark.parametrize(
    ("filled", "drained", "head"),
    [
        (WHOLE, [(Cut.first,), (Cut.first, Cut.end)], False),
        (WHOLE, [(1, Cut.first), (Cut.first, Cut.second), (Cut.second, Cut.end)], True),
        (WHOLE, [(Cut.end, Cut.first, -1), (Cut.first, 0, -1)], False),
        ([(Cut.second,), (Cut.second, Cut.end)], [(Cut.first,), (Cut.first, Cut.end)], False),
        ([(Cut.first,), (Cut.end,)], [(Cut.end,), (Cut.first,)], False),
        ([(200,)], [(99,), (100,)], True),
    ],
)
def test_pieces_that_make_up_a_range_are_proved(filled, drained, head):
    assert verified(filled, drained, head).is_proved


@pytest.mark.parametrize(
    ("drained", "head"),
    [
        ([(Cut.first,), (Cut.first, Cut.end)], True),
        ([(1, Cut.first), (Cut.first, Cut.end)], False),
        ([(Cut.first,), (Cut.end,)], False),
    ],
)
def test_pieces_that_miss_a_stage_are_refused(drained, head):
    with pytest.raises(ts.ScheduleError, match=r"makes \d+ \+ \d+ iteration") as caught:
        verified(WHOLE, drained, head)
    assert caught.value.check in ("deadlock", "unmatched")


def test_a_long_promise_leaves_runs_to_try():
    ring = box("ring", "AsyncAsync")

    def load():
        with ts.domain_loop(Cut.end, min_iters=50):
            fill(ring)

    short = pieces(lambda: drain(ring), (1, Cut.first), (Cut.first, Cut.end))
    with pytest.raises(ts.ScheduleError):
        Team().add(load, kind=Cut).add(short, kind=Cut).verify()


@pytest.mark.parametrize("n", [1, 2, 9])
def test_each_loop_has_its_own_bounds_and_guards(device, n):
    def body(a, out, n):
        ring, sink = Stages("ring", config("TmaAsync"), a), Sink(out)

        def store():
            for start, end in ((0, n // 2), (n // 2, n)):
                with ts.domain_loop(start, end) as d:
                    ring.wait()
                    value = ring.read()
                    ring.release()
                    sink.write(value=value)
                    with d.last_iter():
                        sink.write(value=value)

        Team().add(looped(n, produce, ring, None)).add(store).run()

    ends = {n // 2 - 1, n - 1} - {-1}
    np.testing.assert_array_equal(run(device, body, 2, n)[0], rows(*range(n)) + rows(*ends))


def test_a_task_passes_over_the_stages_of_all_loops_of_anothers_turn(device):
    def body(a, out, n):
        wq = queue(utils.PersistentTileSchedulerParams((4, 1, 1), (1, 1, 1)))
        ring, sink, order = (
            Stages("ring", config("TmaAsync"), a),
            Sink(out),
            box("order", "AsyncAsync", stages=1),
        )

        def load():
            with ts.work_tile_loop(wq):
                looped(Cut.end, produce, ring, None)()
                next_tile(wq)

        def store(turn):
            def walk():
                with ts.work_tile_loop(wq, start=turn, step=2):
                    order.wait() if turn else order.acquire()
                    pieces(lambda: consume(ring, sink), (Cut.first,), (Cut.first, Cut.end))()
                    order.release() if turn else order.commit()
                    next_tile(wq)

            return walk

        team = Team().add(load, kind=Cut).add(store(0), kind=Cut).add(store(1), kind=Cut)
        team.run({order: [order]})

    expected = sum(rows(*range(tile + 2)) for tile in range(4))
    np.testing.assert_array_equal(run(device, body, 3, 0)[0], expected)
