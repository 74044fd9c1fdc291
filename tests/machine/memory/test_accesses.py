"""Bounds, alignment, uninitialised values, and the counts of wasteful accesses."""

import numpy as np
import pytest
from machine.support import (
    Mapped,
    counting,
    initialised,
    op,
    shared,
    simulate,
    thread,
    twins,
    zeros,
)

from warploom import Constexpr, cute, ir
from warploom.cute import arch
from warploom.hw.spaces import Space
from warploom.isa.async_copy import CopyAsync
from warploom.isa.atomic import Atomic, Reduce
from warploom.isa.bulk_copy import BulkCopy, TensorLoad
from warploom.isa.collective import Shuffle
from warploom.isa.conversion import ConvertPair
from warploom.isa.memory import Load, Store
from warploom.machine import GlobalMemory, Traffic


def output():
    return [zeros(64)]


@twins("out-of-bounds", "[5, 0]", "shape (5, 6)", "lane 30", arguments=lambda: [zeros((5, 6))])
def test_only_an_access_is_out_of_bounds(mended: Constexpr, out):
    place = out.iterator + thread()
    if not mended or thread() < 30:
        cute.make_tensor(place, 1)[0] = 1


@twins("out-of-bounds", "at byte 128 of a shared memory of 128", "lane 31")
def test_shared_memory_has_an_end(mended: Constexpr):
    shared(cute.Int32, 32)[thread() + (0 if mended else 1)] = 1


@twins("out-of-bounds", "element 4", "which has 4", arguments=output)
def test_a_register_tensor_has_an_end(mended: Constexpr, out):
    held = cute.make_rmem_tensor(4, cute.Int32)
    held[thread() % (4 if mended else 5)] = 1
    out[thread()] = held[thread() % 4]


@twins(
    "out-of-bounds",
    "tensor map's dimensions",
    arguments=lambda: [Mapped(counting((4, 8)), (8, 2), dims=(8, 5))],
    block=1,
)
def test_a_tensor_map_claims_too_many_rows(mended: Constexpr, tensor_map):
    stage, full = shared(cute.Int32, 16, alignment=128), initialised(1)
    arch.mbarrier_arrive_and_expect_tx(full, 64)
    op(TensorLoad(2), stage, tensor_map, 0, 2 if mended else 3, full)
    arch.mbarrier_wait(full, 0)


@twins("out-of-bounds", arguments=lambda: [counting(6)])
def test_a_copy_of_no_bytes_may_point_anywhere(mended: Constexpr, source):
    size = cute.Int32(16) if not mended or thread() == 0 else 8 if thread() == 1 else 0
    op(
        CopyAsync(16, has_source_size=True),
        shared(cute.Int32, 128).iterator + thread() * 4,
        source.iterator + thread() * 4,
        size,
    )
    arch.cp_async_wait_all()


@twins("misaligned", "multiple of 8", "4 bytes past", arguments=output, block=1)
def test_a_vector_needs_its_own_alignment(mended: Constexpr, out):
    op(Store(Space.GLOBAL, ir.S32, 2), out.iterator + (2 if mended else 1), 1, 2)


def frozen_and_writable():
    frozen = zeros(32)
    frozen.flags.writeable = False
    return [frozen, zeros(32)]


@twins("read-only", "[0]", arguments=frozen_and_writable)
def test_a_read_only_array_is_not_written(mended: Constexpr, frozen, out):
    (out if mended else frozen)[thread()] = frozen[thread()] + 1


def test_the_lanes_of_one_access_may_be_in_different_tensors():
    @cute.kernel
    def kernel(even, odd):
        address = (
            (even.iterator + thread()).address
            if thread() % 2 == 0
            else (odd.iterator + thread()).address
        )
        op(Store(Space.GLOBAL, ir.S32), address, op(Load(Space.GLOBAL, ir.S32), address) * -1)

    even, odd = counting(32), counting(32)
    simulate(kernel, even, odd)
    assert (even == np.arange(1, 33) * np.tile([-1, 1], 16)).all() and (odd == -even).all()


def test_elements_are_named_by_their_index():
    memory = GlobalMemory()
    memory.add(1000, np.zeros(96, np.uint8), "a", (4, 3), (1, 8), 4)
    memory.add(2000, np.zeros(16, np.uint8), "b", (4,), (-1,), 4, origin=2012)
    assert memory.holder_of(1076).describe(1076) == "a[3, 2]"
    assert memory.holder_of(2004).describe(2004) == "b[2]"
    assert memory.explain_fault(996, 4)[1].startswith("a[7, -1]")
    assert "no tensor" in memory.explain_fault(1 << 40, 4)[1]


@twins(
    "uninitialised",
    "writes an uninitialised value to",
    "byte 64 of shared buffer 'cells'",
    arguments=output,
)
def test_garbage_from_shared_memory_reaches_global_memory(mended: Constexpr, out):
    cells, copies = shared(cute.Int32, 32, "cells"), shared(cute.Int32, 32)
    if thread() < 16:
        cells[thread()] = 1
    copies[thread()] = cells[thread()] + 1
    if thread() < 16 or not mended:
        out[thread()] = copies[thread()] + cells[thread()] if mended else cells[thread()] * 2


@twins("uninitialised", "shared buffer 'copies'", arguments=output)
def test_garbage_stays_garbage_when_it_is_copied(mended: Constexpr, out):
    held, copies = cute.make_rmem_tensor(1, cute.Int32), shared(cute.Int32, 32, "copies")
    if mended:
        held[0] = 0
    for step in range(out[0] + 2):
        held[0] += step
    copies[thread()] = held[0]
    arch.sync_warp()
    out[thread()] = copies[thread()]


@twins("uninitialised", "a branch depends", arguments=output)
def test_garbage_decides_a_branch(mended: Constexpr, out):
    flag = shared(cute.Int32, 1)[0] > 0
    if (thread() > 99) & flag if mended else flag:
        out[thread()] = 1


@twins("uninitialised", "as an address", arguments=output)
def test_garbage_is_an_address(mended: Constexpr, out):
    index = shared(cute.Int32, 1)[0]
    out[index & 0 if mended else index % 32] = 1


@twins("uninitialised", arguments=lambda: [zeros(32, np.uint16)])
def test_half_a_word_can_be_garbage(mended: Constexpr, out):
    cells = shared(cute.Uint32, 32)
    cells[thread()] = op(ConvertPair(ir.F16), 1.0, shared(cute.Float32, 1)[0])
    out[thread()] = cute.recast_tensor(cells, cute.Uint16)[thread() * 2 + (0 if mended else 1)]


@twins("uninitialised", arguments=output)
def test_a_shuffle_moves_garbage_between_lanes(mended: Constexpr, out):
    cells = shared(cute.Int32, 32)
    if thread() == 5:
        cells[5] = 1
    out[thread()] = op(Shuffle("idx", ir.S32), cells[thread()], 5 if mended else 6, 31, 0xFFFFFFFF)


@twins("uninitialised", arguments=output)
def test_a_counter_must_be_set_before_it_is_added_to(mended: Constexpr, out):
    counter = shared(cute.Int32, 1)
    if mended:
        op(Atomic(Space.SHARED, "exch", ir.S32), counter, 0)
    op(Reduce(Space.SHARED, "add", ir.S32), counter, 1)
    arch.sync_warp()
    out[thread()] = counter[0]


@twins("uninitialised", "[31]", "'stage'", arguments=output)
def test_a_bulk_store_of_a_partly_filled_tile(mended: Constexpr, out):
    stage = shared(cute.Int32, 32, "stage")
    if mended or thread() < 31:
        stage[thread()] = 1
    arch.fence_proxy("async")
    with arch.elect_one():
        op(BulkCopy(Space.GLOBAL, Space.SHARED), out, stage, 128)
        arch.cp_async_bulk_commit_group()
        arch.cp_async_bulk_wait_group(0)


@pytest.mark.parametrize(
    ("stride", "count", "passes", "sectors"),
    [
        (1, 1, (1, 1), (4, 4)),
        (0, 1, (1, 1), (1, 1)),
        (2, 1, (2, 1), (8, 4)),
        (32, 1, (32, 1), (32, 4)),
        (33, 1, (1, 1), (32, 4)),
        (4, 4, (4, 4), (16, 16)),
        (8, 4, (8, 4), (32, 16)),
    ],
)
def test_bank_conflicts_and_sectors_are_counted_for_each_line(stride, count, passes, sectors):
    @cute.kernel
    def kernel(out):
        cells, values = shared(cute.Int32, 1056), [1] * count
        op(Store(Space.SHARED, ir.S32, count), cells.iterator + thread() * stride, *values)
        op(Store(Space.GLOBAL, ir.S32, count), out.iterator + thread() * stride, *values)

    traffic = Traffic()
    simulate(kernel, zeros(1060)[4:], traffic=traffic)  # Where NumPy put it doesn't count.
    lines = {line.memory: line for line in traffic.lines}
    assert (lines["shared"].transactions, lines["shared"].ideal) == passes
    assert (lines["global"].transactions, lines["global"].ideal) == sectors
    assert "Space.SHARED" in lines["shared"].location.text
    assert ("bank conflicts in 1 requests" in str(traffic)) == (passes[0] > passes[1])
