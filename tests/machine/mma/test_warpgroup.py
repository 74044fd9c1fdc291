"""The rules round WGMMA."""

import numpy as np
import pytest
from machine.support import (
    breaks,
    descriptor,
    initialised,
    op,
    shared,
    simulate,
    thread,
    twins,
    words,
    zeros,
)

from warploom import Constexpr, cute, ir
from warploom.cute import arch
from warploom.isa.wgmma import Wgmma, WgmmaCommit, WgmmaFence, WgmmaWait
from warploom.machine import SCHEDULES

SETTINGS = {"arguments": lambda: [zeros(128, np.float32)], "block": 128}


@cute.jit
def operand(rows: Constexpr = 64, fence: Constexpr = True):
    """Return a tile of 64 x 16 halves, whose first `rows` are ones."""
    tile = shared(cute.Float16, 1024, "tile", 128)
    for index in range(thread(), 16 * rows, arch.block_dim()[0]):
        tile[index] = 1.0
    if fence:
        arch.fence_proxy("async.shared")
    arch.sync_threads()
    return tile


def accumulator(fill=0.0):
    total = cute.make_rmem_tensor(4, cute.Float32)
    for index in range(4 * (fill is not None)):
        total[index] = fill
    return total


def mma(total, tile, accumulates=True, a=None, b=None):
    place = descriptor(tile, 128, 256)
    instruction = Wgmma(8, ir.F32, ir.F16, ir.F16, words(total, True), a and words(a, False))
    op(instruction, *[place] * (a is None), place if b is None else b, accumulates)


def finish(pending=0):
    op(WgmmaCommit())
    op(WgmmaWait(pending))


@twins("proxy-fence", "wgmma.mma_async may not see", "'tile'", **SETTINGS)
def test_a_store_needs_a_proxy_fence(mended: Constexpr, out):
    tile, total = operand(fence=mended), accumulator()
    op(WgmmaFence())
    mma(total, tile)
    finish()


@twins("async-race", "'tile'", "warpgroup.wait_group", **SETTINGS)
def test_a_stage_is_released_before_its_wgmma_is_waited_for(mended: Constexpr, out):
    tile, total = operand(), accumulator()
    op(WgmmaFence())
    mma(total, tile)
    finish(0 if mended else 1)
    arch.sync_threads()
    tile[thread()] = 0.0
    finish()


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_one_lane_may_release_a_stage_for_its_warpgroup(schedule):
    @cute.kernel
    def kernel(out):
        tile, total, empty = operand(), accumulator(), initialised(1)
        if thread() < 128:
            op(WgmmaFence())
            for _ in range(3):
                mma(total, tile)
            finish()
            if thread() == 0:
                arch.mbarrier_arrive(empty)
            out[thread()] = total[0]
        else:
            arch.mbarrier_wait(empty, 0)
            for index in range(thread() - 128, 1024, 32):
                tile[index] = 0.0

    out = zeros(128, np.float32)
    simulate(kernel, out, block=160, schedule=schedule)
    assert (out == 48).all()


@twins("registers-in-flight", "may still be writing", "out[thread()] = total[1]", **SETTINGS)
def test_an_accumulator_is_read_in_flight(mended: Constexpr, out):
    tile, total = operand(), accumulator()
    op(WgmmaFence())
    mma(total, tile)
    if mended:
        op(WgmmaCommit())
    op(WgmmaWait(0))
    out[thread()] = total[1]


@twins("registers-in-flight", "may still be reading", **SETTINGS)
def test_a_is_written_in_flight(mended: Constexpr, out):
    tile, total, a = operand(), accumulator(), accumulator()
    op(WgmmaFence())
    mma(total, tile, a=a)
    finish(0 if mended else 1)
    a[0] = 1.0
    finish()


@twins("wgmma-fence", "first", **SETTINGS)
def test_the_first_wgmma_needs_a_fence(mended: Constexpr, out):
    tile, total = operand(), accumulator(None)
    if mended:
        op(WgmmaFence())
    mma(total, tile, accumulates=False)
    finish()
    out[thread()] = total[0]


@twins("wgmma-fence", "written since", "total[2] *= 2.0", **SETTINGS)
def test_a_changed_accumulator_needs_a_fence(mended: Constexpr, out):
    tile, total = operand(), accumulator()
    op(WgmmaFence())
    for _ in range(2):
        mma(total, tile)
        finish()
        total[2] *= 2.0
        if mended:
            op(WgmmaFence())


@twins("uninitialised", **SETTINGS)
def test_an_accumulator_that_is_added_to_must_be_filled(mended: Constexpr, out):
    tile, total = operand(), accumulator(None)
    op(WgmmaFence())
    mma(total, tile, accumulates=not mended)
    finish()
    out[thread()] = total[0]


@twins("uninitialised", "warp 3", **SETTINGS)
def test_garbage_in_a_row_of_a_spoils_only_that_row(mended: Constexpr, out):
    tile, total = operand(rows=56), accumulator()
    op(WgmmaFence())
    mma(total, tile)
    finish()
    out[thread()] = total[0 if mended else 2]


@twins("partial-warpgroup", "warp 3", **SETTINGS)
def test_a_warp_skips_its_groups_wgmma(mended: Constexpr, out):
    tile, total = operand(), accumulator()
    if thread() < (128 if mended else 96):
        op(WgmmaFence())
        mma(total, tile)
        finish()


@twins("matrix-descriptor", "other descriptors", **SETTINGS)
def test_each_warp_offsets_the_descriptor(mended: Constexpr, out):
    tile, total = operand(), accumulator()
    op(WgmmaFence())
    mma(total, tile, b=descriptor(tile, 128, 256, offset=thread() // (128 if mended else 32) * 256))
    finish()


@pytest.mark.parametrize("others", ["exit", "wait"])
def test_a_wgmma_needs_all_four_warps(others):
    @cute.kernel
    def kernel():
        tile, total = operand(), accumulator()
        if thread() < 96:
            op(WgmmaFence())
            mma(total, tile)
            finish()
        if others == "wait":
            arch.sync_threads()

    with breaks("partial-warpgroup", "warp 3"):
        simulate(kernel, block=128)
    with breaks("partial-warpgroup", "128 threads"):
        simulate(kernel, block=96)


@pytest.mark.parametrize(
    ("rule", "phrase", "change"),
    [
        ("matrix-descriptor", "reserved bits", lambda: 1 << 15),
        ("matrix-descriptor", "no swizzle", lambda: 1 << 49),
        ("matrix-descriptor", "other descriptors", lambda: thread() // 32),
        ("invalid-operand", "same operand", thread),
        ("out-of-bounds", "shared memory", lambda: 128),
    ],
)
def test_a_faulty_descriptor(rule, phrase, change):
    @cute.kernel
    def kernel():
        tile, total = operand(), accumulator()
        op(WgmmaFence())
        mma(total, tile, b=descriptor(tile, 128, 256) + cute.Uint64(change()))
        finish()

    with breaks(rule, phrase):
        simulate(kernel, block=128)
