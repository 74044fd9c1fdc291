"""Elections name exactly the lanes that reach them, at no cost where that is the whole warp."""

import numpy as np
import pytest
from machine.support import breaks, shared, thread, zeros

import warploom
from warploom import cute
from warploom.cute import arch

# Conditions on the thread, and whether each can split a warp into parts of more than one lane.
CONDITIONS = {
    "uniform warp": (
        lambda t: arch.make_warp_uniform(arch.warp_idx()) == 1,
        lambda t: t // 32 == 1,
        False,
    ),
    "warp": (lambda t: t // 32 == 1, None, False),
    "first warps": (lambda t: t < 64, None, False),
    "one thread": (lambda t: t == 37, None, False),
    "one lane": (lambda t: t % 32 == 5, None, False),
    "odd lanes": (lambda t: t % 2 == 1, None, True),
    "ragged": (lambda t: t >= 41, None, True),
}


@cute.jit
def _count(counts):
    with arch.elect_one():
        arch.atomic_add(counts.iterator + arch.warp_idx(), 1)


def _run(device, kernel, *arguments, block=96, options=""):
    @cute.jit
    def program(counts):
        kernel(counts, *arguments).launch(block=block)

    counts = zeros(3)
    compiled = device.run(program, counts, options=options)
    return counts.tolist(), compiled.kernels[0].cuda


def _warps_with(flags):
    return flags.reshape(3, 32).any(axis=1).astype(int)


@pytest.mark.parametrize("name", CONDITIONS)
def test_one_lane_of_those_in_a_branch_is_elected(device, name):
    condition, on_host, splits = CONDITIONS[name]

    @cute.kernel
    def kernel(counts):
        if condition(thread()):
            _count(counts)

    counts, source = _run(device, kernel)
    assert counts == _warps_with((on_host or condition)(np.arange(96))).tolist()
    assert ("ballot" in source) == splits


def test_elections_nest_and_follow_both_arms(device):
    @cute.kernel
    def kernel(counts):
        with arch.elect_one():
            _count(counts)
        if thread() % 3 == 0:
            _count(counts)
        elif thread() > 40:
            for _ in range(counts.shape[0] - 1):
                _count(counts)

    counts, source = _run(device, kernel)
    assert counts == [2, 4, 4]
    assert source.count("elect.sync") == 3


def test_elections_in_loops_that_lanes_leave(device):
    @cute.kernel
    def kernel(counts):
        for _ in range(thread() % 3):
            _count(counts)
        for step in range(4):
            if thread() % 2 == step:
                break
            _count(counts)

    assert _run(device, kernel)[0] == [3, 3, 3]


def test_rows_of_a_narrow_block_share_a_warp(device):
    @cute.kernel
    def kernel(counts):
        if thread() == 0:
            _count(counts)
        if arch.thread_idx()[1] == 5:
            _count(counts)

    assert _run(device, kernel, block=(8, 12, 1))[0] == [1, 2, 1]


def test_an_election_needs_no_hopper(simulator):
    @cute.kernel
    def kernel(counts):
        if thread() >= 41:
            _count(counts)

    with warploom.simulate(arch="sm_80"):
        counts, source = _run(simulator, kernel)
    assert counts == [0, 1, 1]
    assert "elect.sync" not in source


def test_a_uniform_value_keeps_its_facts_and_is_safe_in_a_branch(device):
    @cute.kernel
    def kernel(counts):
        start = arch.make_warp_uniform(arch.warp_idx() * 16)
        facts.append((start.ir.facts, arch.make_warp_uniform(7).value))
        if thread() % 32 == 9:
            counts[arch.make_warp_uniform(arch.warp_idx())] = start

    facts = []
    assert _run(device, kernel)[0] == [0, 16, 32]
    assert facts == [((16, 0, 32), 7)]


@cute.jit
def _by_a_variable(counts):
    chosen = False
    if thread() % 4 == 1:
        arch.nanosleep(1)
        chosen = True
    if chosen:
        _count(counts)


@cute.jit
def _by_a_register(counts):
    held = cute.make_rmem_tensor(1, cute.Int32)
    held[0] = 0
    if thread() % 4 == 1:
        held[0] = 1
    if held[0] == 1:
        _count(counts)


@cute.jit
def _by_a_load(counts):
    cells = shared(cute.Int32, 96)
    cells[thread()] = thread() % 4
    if cells[thread()] == 1:
        _count(counts)


@cute.jit
def _by_a_ticket(counts):
    tickets = shared(cute.Int32, 3).iterator + arch.warp_idx()
    tickets.store(0)
    arch.sync_warp()
    if arch.atomic_add(tickets, 1) < 9:
        _count(counts)


@cute.jit
def _by_the_end_of_a_loop(counts):
    chosen = cute.Int32(0)
    for _ in range(2):
        if chosen == 1:
            _count(counts)
        chosen = thread() % 4


@cute.jit
def _by_a_later_break(counts):
    for step in range(2):
        if step == 1:
            _count(counts)
        if thread() % 4 != 1:
            break


@cute.jit
def _by_an_early_return(counts):
    if thread() % 4 != 1:
        return
    _count(counts)


@cute.jit
def _by_a_lane_that_varies(counts):
    lane = cute.Int32(32)
    for _ in range(2):
        if arch.lane_idx() == lane:
            _count(counts)
        lane = arch.lane_idx() | 1


@pytest.mark.parametrize(
    "split",
    [
        _by_a_variable,
        _by_a_register,
        _by_a_load,
        _by_a_ticket,
        _by_the_end_of_a_loop,
        _by_a_later_break,
        _by_an_early_return,
        _by_a_lane_that_varies,
    ],
    ids=lambda split: split.__name__,
)
def test_a_warp_that_is_split_at_a_remove(device, split):
    @cute.kernel
    def kernel(counts):
        split(counts)
        arch.sync_threads()  # So that the lanes which are left out have not just exited.

    assert _run(device, kernel)[0] == [1, 1, 1]


def test_variables_that_all_lanes_agree_on_cost_nothing(device):
    @cute.kernel
    def kernel(counts):
        step, other = arch.warp_idx(), thread()
        while step < 3:
            if other % 2 == 0:
                arch.nanosleep(other)
                other += 3
            _count(counts)
            step += 1
            if step == 2:
                break

    counts, source = _run(device, kernel)
    assert counts == [2, 1, 1]
    assert "ballot" not in source and "activemask" not in source


def test_a_split_that_the_compiler_cannot_see_is_reported(simulator):
    @cute.kernel
    def kernel(counts):
        held = cute.make_rmem_tensor(1, cute.Int32)
        held[0] = 0
        for _ in range(1 + counts[1]):
            if thread() % 2 == 0:
                continue
            held[0] = 1
        if held[0] == 1:
            _count(counts)
        arch.sync_threads()

    with breaks("partial-warp"):
        _run(simulator, kernel, block=32)
