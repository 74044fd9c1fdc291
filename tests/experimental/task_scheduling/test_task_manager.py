"""What the manager says: its printout, its reports, and when it has no proof."""

import numpy as np
import pytest
from experimental.task_scheduling.support import (
    Team,
    box,
    drain,
    fill,
    laid_out,
    launcher,
    looped,
)

from warploom import Int32
from warploom.experimental import task_scheduling as ts

pytestmark = pytest.mark.filterwarnings("error")


def pair(produced, consumed, stages=2):
    ring = box("ring", "TmaAsync", stages=stages)
    team = Team().add(looped(produced, fill, ring), name="load")
    return team.add(looped(consumed, drain, ring), name="store")


def in_a_kernel(simulator, body):
    """Call `body` with two numbers that are known only at run time."""
    launch = launcher(lambda a, out, n: body(n, a[0]), 2)
    simulator.run(launch, np.zeros(4, np.int32), np.zeros(4, np.int32), Int32(1))


def test_the_printout_has_the_table_the_budgets_and_the_result(capsys):
    ring = box("ring", "TmaAsync", consumers=4)
    ring.smem = ts.SmemAllocation("tiles", 1024)
    team = Team().add(looped(4, drain, ring), 4, name="store", num_registers=232)
    team.add(looped(4, fill, ring), name="load", num_registers=40).add(list, 7, num_registers=40)
    team.verify(smem_allocator=laid_out(team), verbose=True)
    printed = " ".join(capsys.readouterr().out.split())
    for part in (
        "| store[0:4) | load[4:5) |",
        "| ring ->ConsWai 0 | ring ProdCmt-> 0 |",
        "= 4 x (168 - 232) = -256",
        "Num. regs: 39936",
        "SMEM usage: 1056 B (data 1024 B + barriers 32 B) / 232448 B capacity",
        "Result: SAFE",
    ):
        assert part in printed
    team.verify()
    assert not capsys.readouterr().out


def test_a_deadlock_shows_its_line_and_a_short_interleaving():
    with pytest.raises(ts.ScheduleError) as caught:
        pair(40, 41).verify()
    lines = str(caught.value).splitlines()
    assert caught.value.location.text == "resource.wait()"
    assert len(lines) < 25
    blocked = next(line for line in lines if line.endswith("is blocked!"))
    assert blocked.split()[:2] == ["store", "ring.wait()"]
    assert "iteration 40" in blocked


def test_at_its_limit_the_search_warns_and_proves_nothing(capsys):
    with pytest.warns(ts.ScheduleWarning, match="not proved.*max_states=5"):
        assert not pair(8, 8).verify(max_states=5, verbose=True).is_proved
    assert "Result: NOT PROVED" in capsys.readouterr().out


def test_long_loops_lose_whole_periods_but_faults_are_shown_at_full_length():
    assert pair(10**9, 10**9, stages=7).verify(max_states=1000).is_proved
    with pytest.raises(ts.ScheduleError, match="iteration 1000"):
        pair(1000, 1001).verify()


def test_skip_validation_turns_a_rejection_into_a_warning():
    with pytest.warns(ts.ScheduleWarning, match="deadlock"):
        assert not pair(2, 3).verify(skip_validation=True).is_proved


def test_without_the_exhaustive_check_one_run_is_still_tried():
    assert not pair(3, 3).verify(exhaustive_deadlock_race_check=False).is_proved
    with pytest.raises(ts.ScheduleError, match="deadlock"):
        pair(2, 3).verify(exhaustive_deadlock_race_check=False)


@pytest.mark.parametrize("stages", [2, 8])
def test_a_run_time_domain_is_tried_past_the_depth_of_the_ring(simulator, stages):
    def body(n, _):
        ring, done = box("ring", "TmaAsync", stages=stages), box("done", "AsyncAsync")
        team = Team().add(lambda: (looped(n, fill, ring)(), fill(done)))
        team.add(lambda: (drain(done), looped(n, drain, ring)())).verify()

    with pytest.raises(ts.ScheduleError, match=f"makes {stages + 1} iteration"):
        in_a_kernel(simulator, body)


def test_run_time_domains_are_compared_as_expressions(simulator):
    def twice(n, _):
        ring = box("ring", "TmaAsync")
        team = Team().add(looped(2 * n, fill, ring))
        assert team.add(looped(n, lambda: (drain(ring), drain(ring)))).verify().is_proved

    in_a_kernel(simulator, twice)
    with pytest.raises(ts.ScheduleError, match="deadlock"):
        in_a_kernel(simulator, lambda n, _: pair(n, n + 1).verify())


def test_unrelated_domains_can_only_be_doubted(simulator, capsys):
    in_a_kernel(simulator, lambda n, m: pair(n, m).verify(verbose=True))
    assert "SAFE if the tasks' run-time domains are equal" in capsys.readouterr().out
    with pytest.warns(ts.ScheduleWarning, match="not proved.*different values"):
        in_a_kernel(simulator, lambda n, m: pair(n, 2 * m).verify())


@pytest.mark.parametrize("knowledge", ["none", "promise", "range"])
def test_a_fault_that_needs_an_empty_domain_is_a_doubt(simulator, knowledge):
    def body(n, _):
        ring, n = box("ring", "TmaAsync"), n.maximum(1) if knowledge == "range" else n

        def load():
            with ts.domain_loop(n, min_iters=int(knowledge == "promise")):
                fill(ring)

        def peeled():
            drain(ring)
            with ts.domain_loop(1, n):
                drain(ring)

        assert Team().add(load).add(peeled).verify().is_proved == (knowledge != "none")

    if knowledge == "none":
        with pytest.warns(ts.ScheduleWarning, match="domain that is empty: deadlock"):
            in_a_kernel(simulator, body)
    else:
        in_a_kernel(simulator, body)


def test_a_label_that_names_no_work_is_warned_of():
    team = pair(3, 3)
    (ring,) = team.tasks[0].resources
    team.verify(dma_consumer_release_labels={(ring, ring): ["read"]})
    with pytest.warns(ts.ScheduleWarning, match="`raed`, which is no work"):
        team.verify(dma_consumer_release_labels={(ring, ring): ["raed"]})
