"""Elections name exactly the lanes that reach them, at no cost where that is the whole warp."""

import numpy as np
import pytest
from machine.support import thread, zeros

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
