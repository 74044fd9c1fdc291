"""Warpgroups that take turns, in the verifier and in a kernel."""

import numpy as np
import pytest
from experimental.task_scheduling.cases import Cases
from experimental.task_scheduling.support import Team, box, drain, fill, looped

from warploom import cute
from warploom.experimental import task_scheduling as ts

pytestmark = pytest.mark.filterwarnings("error")
case = Cases()


def turn(order, work=lambda: None):
    order.take_turn(), work(), order.pass_turn()


@case("deadlock", r"ring.wait\(\) in task `repeat1, warpgroup 0` is blocked.*take_turn")
def a_turn_is_held_for_a_stage_that_the_other_has_yet_to_release(bad):
    ring, order = box("ring", "AsyncAsync", stages=2 - bad, consumers=256), ts.OrderBarrier()
    team = Team().add(looped(6, fill, ring), warp_idx=8)
    twice = looped(3, turn, order, lambda: (drain(ring), drain(ring)))
    assert team.add(twice, 8, warp_idx=0).verify().is_proved


@case("bracketing", r"with no \w+_turn|again before", "p", "t", "ttp", "tpp")
def turns_that_are_not_paired(bad, steps):
    order = ts.OrderBarrier()
    calls = {"t": order.take_turn, "p": order.pass_turn}
    Team().add(lambda: [calls[x]() for x in (steps if bad else "tptp")], 12).verify()


@case("order-barrier", "one task, of whole warpgroups", "warps", "tasks")
def not_the_warpgroups_of_one_task(bad, fault):
    order = ts.OrderBarrier()
    team = Team().add(looped(2, turn, order), 6 if bad and fault == "warps" else 8)
    (team.add(looped(2, turn, order), 8) if bad and fault == "tasks" else team).verify()


@case("order-barrier", "takes the named barriers", 0, 2, 15)
def named_barriers_that_are_not_free(bad, first):
    orders = ts.OrderBarrier(), ts.OrderBarrier(barrier_id=first if bad else 3)
    Team().add(lambda: [turn(order) for order in orders], 8).verify()


test_a_broken_rule_is_rejected_and_its_twin_accepted = case.as_test()


class Log(ts.MemoryResource):
    def __init__(self, entries):
        super().__init__(name="log")
        self.entries = entries

    @ts.producer_work
    def append(self, info):
        group, own = divmod(cute.arch.thread_idx()[0], 128)
        self.entries[own] = self.entries[own] * 10 + group + 1


@pytest.mark.parametrize(("warpgroups", "expected"), [(1, 11), (3, 123123)])
def test_warpgroups_go_in_order(device, warpgroups, expected):
    @cute.kernel
    def take_turns(entries):
        Team().add(looped(2, turn, ts.OrderBarrier(), Log(entries).append), 4 * warpgroups).run()

    @cute.jit
    def launch(entries):
        take_turns(entries).launch(block=128 * warpgroups)

    entries = np.zeros(128, np.int32)
    device.run(launch, entries)
    assert (entries == expected).all()
