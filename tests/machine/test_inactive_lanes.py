"""Shuffles from lanes that have exited, are not in the mask, or are missing from a partial warp."""

import numpy as np
from machine.support import counting, op, shared, simulate, thread, twins, zeros

from warploom import Constexpr, Float32, Int32, cute, ir
from warploom.cute import arch
from warploom.isa.collective import Shuffle


def arrays():
    return [counting(64, np.float32), zeros(64, np.float32)]


@twins("inactive-lane", "which has exited", "shuffle_sync_down", "out[0] = value", arguments=arrays)
def test_a_shuffle_from_a_lane_that_has_returned(mended: Constexpr, values, out):
    if thread() >= 20:
        return
    value = values[thread()]
    for step in (16, 8, 4, 2, 1):
        other = arch.shuffle_sync_down(value, step)
        if not mended or thread() + step < 20:
            value += other
    if thread() == 0:
        out[0] = value


@twins("inactive-lane", "a CTA of 48 threads does not have", arguments=arrays, block=48)
def test_a_warp_reduction_in_a_warp_of_16_threads(mended: Constexpr, values, out):
    out[thread()] = arch.warp_reduction_sum(values[thread()], threads_in_group=16 if mended else 32)


@twins("inactive-lane", "lane 16, which the mask leaves out", arguments=arrays)
def test_a_shuffle_from_the_other_half_of_a_warp(mended: Constexpr, values, out):
    mask = cute.Uint32(0xFFFF) << (thread() & 16)
    out[thread()] = arch.shuffle_sync_bfly(values[thread()], 8 if mended else 16, mask)


@twins("inactive-lane", "lane 0, which has exited", "a branch depends", arguments=arrays)
def test_a_value_that_all_lanes_share_is_not_in_one_that_has_exited(mended: Constexpr, _, out):
    if thread() == 0:
        return
    if arch.shuffle_sync(arch.block_idx()[0], 1 if mended else 0) == 0:
        out[thread()] = 1.0


@twins("inactive-lane", "shuffle_sync_up", arguments=lambda: [zeros(32, np.float64)])
def test_both_words_of_a_wide_shuffle_are_undefined(mended: Constexpr, out):
    if thread() >= 4:
        out[thread()] = arch.shuffle_sync_up(cute.Float64(thread()), 0 if mended else 1, 0xFFFFFFF0)


@twins("inactive-lane", "shuffle_sync_down", arguments=arrays, block=20)
def test_the_source_is_named_after_registers_and_shared_memory(mended: Constexpr, values, out):
    held, cells = cute.make_rmem_tensor(2, Float32), shared(Float32, 32)
    held[thread() % 2] = arch.shuffle_sync_down(values[thread()], 1)
    cells[thread()] = held[thread() % 2]
    arch.sync_threads()
    out[thread()] = cells[18 if mended else 19]


@twins("inactive-lane", arguments=arrays, block=16)
def test_the_predicate_of_a_shuffle_is_always_defined(mended: Constexpr, values, out):
    value, in_range = op(Shuffle("down", ir.F32, True), values[thread()], 1, 31, 0xFFFFFFFF)
    out[thread()] = Float32(in_range) if mended else value


@twins("inactive-lane", arguments=arrays, block=16)
def test_one_undefined_member_spoils_a_reduction(mended: Constexpr, _, out):
    value = arch.shuffle_sync_down(thread(), 1)
    out[thread()] = arch.warp_redux_sync(value if not mended or thread() < 15 else 0, "add")


@twins("inactive-lane", arguments=arrays, block=16)
def test_one_undefined_member_spoils_its_bit_of_a_ballot(mended: Constexpr, _, out):
    ballot = arch.vote_ballot_sync(arch.shuffle_sync_down(thread(), 1) > 3)
    out[thread()] = ballot & (0x7FFF if mended else 0xFFFF)


@twins("inactive-lane", arguments=arrays, block=16)
def test_a_defined_member_may_decide_a_vote(mended: Constexpr, _, out):
    value = arch.shuffle_sync_down(thread(), 1)
    out[thread()] = Int32(arch.vote_any_sync(value == (3 if mended else 99)))


@twins("inactive-lane", arguments=arrays, block=16)
def test_an_integer_product_with_zero_discards_a_value(mended: Constexpr, _, out):
    out[thread()] = arch.shuffle_sync_down(thread(), 1) * Int32(thread() < (15 if mended else 16))


def test_a_guarded_reduction_in_a_partial_warp_is_right():
    @cute.kernel
    def kernel(values, out):
        value = values[thread()]
        for step in (16, 8, 4, 2, 1):
            other = arch.shuffle_sync_down(value, step)
            value += other if thread() + step < 20 else 0.0
        out[thread()] = value

    values, out = arrays()
    simulate(kernel, values, out, block=20)
    assert out[0] == 210
