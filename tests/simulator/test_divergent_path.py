"""Control flow under lane masks, and lanes of one warp that wait for each other."""

import numpy as np
import pytest
from machine.support import counting, initialised, launch, op, shared, simulate, thread, zeros

from warploom import cute, ir, simulator
from warploom.cute import arch
from warploom.hw.spaces import Space
from warploom.isa.atomic import Atomic
from warploom.isa.collective import ActiveMask, Shuffle
from warploom.isa.logic import Compare
from warploom.isa.memory import Load, Store
from warploom.isa.special import SpecialRegister
from warploom.simulator.translate import trip_count


def wander(n):
    total = n * 0
    for i in range(n % 7, n, n % 3 + 1):
        if i % 5 == 4:
            continue
        j = i
        while j > 1:
            j = j // 2 if j % 2 == 0 else 3 * j + 1
            if j == 40:
                break
            total += j
        if total > 3000:
            return -total
    return total


def test_lanes_go_their_own_ways_and_meet_again(device):
    traced = cute.jit(wander)

    @cute.kernel
    def kernel(out):
        out[0, thread()] = traced(thread())
        arch.sync_warp()
        out[1, thread()] = cute.Int32(op(ActiveMask()))

    out = zeros((2, 64))
    launch(device, kernel, out, block=64)
    assert out.tolist() == [[wander(n) for n in range(64)], [-1] * 64]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64])
def test_trip_counts_do_not_overflow(dtype):
    limits = np.iinfo(dtype)
    edges = [n for n in (limits.min, -3, 0, 1, 5, limits.max) if n >= limits.min]
    cases = [(a, b, c) for a in edges for b in edges for c in edges]
    expected = [max(-((a - b) // c), 0) if c else 0 for a, b, c in cases]
    with np.errstate(all="ignore"):
        assert trip_count(*np.array(cases, dtype).T).tolist() == expected
    assert [trip_count(*map(dtype, case)) for case in cases] == expected


def test_nesting_has_no_limit():
    kernel, out = ir.Kernel("deep", ir.SM_90A), np.zeros(32, np.int32)
    with ir.building(kernel):
        builder, lane = ir.current(), SpecialRegister("laneid")()
        for depth in range(200):
            test = Compare(ir.S32, ">=")(lane, 31 if depth == 199 else 1)
            branch = builder.emit(ir.If(), (test,))
            then, _ = builder.add_block(branch), builder.add_block(branch)
            builder.enter(then)
        Store(Space.GLOBAL, ir.S32)(out.ctypes.data, lane)
    memory = simulator.GlobalMemory()
    memory.add(out.ctypes.data, out.view(np.uint8), "out")
    simulator.launch(kernel, (1, 1, 1), (32, 1, 1), (1, 1, 1), 0, [], memory, simulator.Options())
    assert out[0] == 31


@pytest.mark.parametrize("spins", [False, True])
@pytest.mark.parametrize("place", ["other arm", "after"])
def test_a_lane_waits_for_its_siblings(simulator, spins, place):
    @cute.kernel
    def kernel(out):
        cells, ready, mine = shared(cute.Int32, 32), initialised(31), thread() * 2
        cells[thread()] = thread()
        if thread() == 0:
            if spins:
                while not arch.mbarrier_try_wait(ready, 0):
                    pass
            else:
                arch.mbarrier_wait(ready, 0)
            mine = cells[31]
        elif place == "other arm":
            arch.mbarrier_arrive(ready)
        if place == "after" and thread() != 0:
            arch.mbarrier_arrive(ready)
        for step in range(4):
            mine += op(Shuffle("idx", ir.S32), mine, 0, 31, 0xFFFFFFFF) + step
        out[thread()] = mine

    expected = np.array([31, *range(2, 64, 2)])
    for step in range(4):
        expected += expected[0] + step
    for seed in range(4):
        out = zeros(32)
        simulate(kernel, out, seed=seed)
        assert (out == expected).all()


def test_each_lane_waits_on_its_own_barrier_for_the_one_before():
    @cute.kernel
    def kernel(out):
        barriers = shared(cute.Int64, 33).iterator + thread()
        arch.mbarrier_init(barriers, 1)
        arch.sync_warp()
        arch.mbarrier_wait(barriers, cute.Int32(thread() == 0))
        out[thread() + 1] = out[thread()] + 1
        if thread() < 31:
            arch.mbarrier_arrive(barriers + 1)

    out = zeros(33)
    simulate(kernel, out)
    assert out.tolist() == list(range(33))


def test_the_lanes_of_a_warp_take_a_lock_in_turn(device):
    @cute.kernel
    def kernel(lock, total):
        while op(Atomic(Space.GLOBAL, "cas", ir.S32, "acquire"), lock, 0, 1) != 0:
            pass
        total[0] += thread()
        op(Store(Space.GLOBAL, ir.S32, order="release", scope="gpu"), lock, 0)

    total = zeros(1)
    launch(device, kernel, zeros(1), total, block=40, grid=2)
    assert total[0] == 2 * sum(range(40))


def test_a_spin_that_counts_its_turns_still_lets_its_siblings_run():
    @cute.kernel
    def kernel(flag, out):
        if thread() == 0:
            turns = cute.Int32(0)
            while op(Load(Space.GLOBAL, ir.S32, order="volatile"), flag) == 0 and turns < 1 << 30:
                turns += 1
            out[0] = 1
        if thread() == 1:
            op(Store(Space.GLOBAL, ir.S32, order="volatile"), flag, 1)

    out = zeros(1)
    simulate(kernel, zeros(1), out)
    assert out[0] == 1


def test_lanes_in_different_arms_meet_in_one_shuffle(device):
    @cute.kernel
    def kernel(data, out):
        if thread() % 2 == 0:
            out[thread()] = op(Shuffle("bfly", ir.S32), data[thread()], 1, 31, 0xFFFFFFFF)
        else:
            out[thread()] = op(Shuffle("bfly", ir.S32), -data[thread()], 1, 31, 0xFFFFFFFF) * 10

    out = zeros(32)
    launch(device, kernel, counting(32), out)
    assert out.tolist() == [10 * n if n % 2 else -n - 2 for n in range(32)]
