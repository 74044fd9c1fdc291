"""Each kernel races unless it is `mended`, whatever the schedule."""

from contextlib import nullcontext
from random import Random

import numpy as np
import pytest
from machine.support import (
    Mapped,
    block,
    breaks,
    cluster_sync,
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
from warploom.isa.async_copy import CopyAsync, StoreAsync
from warploom.isa.atomic import Atomic, Reduce
from warploom.isa.bulk_copy import BulkCopy, TensorLoad, TensorStore
from warploom.isa.fence import TensorMapAcquire, TensorMapRelease
from warploom.isa.memory import Load, Store
from warploom.isa.tensor_map import ReplaceInTensorMap
from warploom.machine import SimulationWarning

BULK_LOAD = BulkCopy(Space.SHARED_CLUSTER, Space.GLOBAL)
BULK_STORE = BulkCopy(Space.GLOBAL, Space.SHARED)


def one_tensor():
    return [zeros(128)]


def two_tensors():
    return [counting(128), zeros(128)]


def drain(read=False):
    arch.cp_async_bulk_commit_group()
    arch.cp_async_bulk_wait_group(0, read=read)


@twins("data-race", "shared buffer 'cells'", "sync_threads()", arguments=one_tensor, block=64)
def test_between_warps(mended: Constexpr, out):
    cells = shared(cute.Int32, 64, "cells")
    cells[thread()] = thread()
    if mended:
        arch.sync_threads()
    out[thread()] = cells[thread() ^ 32]


@twins(
    "data-race",
    "sync_warp()",
    "cells[thread()] = thread()",
    "cells[thread() ^ 1]",
    arguments=one_tensor,
)
def test_between_lanes(mended: Constexpr, out):
    cells = shared(cute.Int32, 32)
    cells[thread()] = thread()
    if mended:
        arch.sync_warp()
    out[thread()] = cells[thread() ^ 1]


@twins("data-race", "a read of", "before a later write", arguments=one_tensor)
def test_a_write_after_another_lanes_read(mended: Constexpr, out):
    value = out[31 - thread()]
    if mended:
        arch.sync_warp()
    out[thread()] = value + 1


@twins("data-race", arguments=one_tensor)
def test_a_warp_sync_orders_only_the_lanes_that_it_names(mended: Constexpr, out):
    cells = shared(cute.Int32, 32)
    cells[thread()] = thread()
    arch.sync_warp(0xFFFF << (thread() & 16))
    out[thread()] = cells[thread() ^ (8 if mended else 16)]


@twins("data-race", "several lanes at once", "lanes 0-1", arguments=one_tensor)
def test_lanes_may_store_only_the_same_value_to_one_place(mended: Constexpr, out):
    out[thread() // 2] = thread() // 2 if mended else thread()


@twins("data-race", "[0]", "CTAs run in any order", arguments=one_tensor, grid=40, block=1)
def test_blocks_may_store_only_the_same_value_to_one_place(mended: Constexpr, out):
    out[0] = 7 if mended else block()


@twins("data-race", arguments=one_tensor, grid=400, block=1)
def test_a_read_is_remembered_among_many(mended: Constexpr, out):
    if block() == 399:
        out[2 if mended else 1] = 5
    else:
        op(Load(Space.GLOBAL, ir.S32, order="volatile"), out.iterator + cute.Int32(block() == 0))


@twins("data-race", arguments=lambda: [zeros(4, np.uint8)], grid=2, block=1)
def test_races_are_found_to_the_byte(mended: Constexpr, out):
    if block() == 0:
        out[2 if mended else 1] = 1
    else:
        cute.recast_tensor(out, cute.Uint16)[0] = 0x0202


def test_views_of_one_array_are_one_memory():
    @cute.kernel
    def kernel(source, target):
        target[thread()] = source[thread()] + 1

    whole = counting(64)
    simulate(kernel, whole[:32], whole[:32])
    with breaks("data-race"):
        simulate(kernel, whole[:32], whole[4:36])


@twins("data-race", "sync_warp()", arguments=one_tensor, block=64)
def test_one_lane_arrives_for_its_warp(mended: Constexpr, out):
    cells, ready = shared(cute.Int32, 32), initialised(32 if mended else 1)
    if thread() < 32:
        cells[thread()] = thread()
        if mended or thread() == 0:
            arch.mbarrier_arrive(ready)
    else:
        arch.mbarrier_wait(ready, 0)
        out[thread()] = cells[thread() - 32]


@twins("data-race", arguments=one_tensor, block=64)
def test_an_election_orders_its_lanes(mended: Constexpr, out):
    cells, ready = shared(cute.Int32, 32), initialised(1)
    if thread() < 32:
        cells[thread()] = thread()
        if arch.elect_sync() if mended else thread() == 0:
            arch.mbarrier_arrive(ready)
    else:
        arch.mbarrier_wait(ready, 0)
        out[thread()] = cells[thread() - 32]


@twins("data-race", "not relaxed", "of block", arguments=one_tensor, grid=2, cluster=2, block=1)
def test_a_relaxed_cluster_barrier_publishes_no_data(mended: Constexpr, out):
    cell = shared(cute.Int32, 1)
    cell[0] = block()
    (arch.cluster_arrive if mended else arch.cluster_arrive_relaxed)()
    arch.cluster_wait()
    out[block()] = op(Load(Space.SHARED_CLUSTER, ir.S32), arch.mapa(cell.iterator, 1 - block()))
    cluster_sync()


@pytest.mark.parametrize("fault", [None, "no release", "no acquire", "narrow fence", "plain flag"])
def test_the_last_block_reads_what_the_others_wrote(fault):
    @cute.kernel
    def kernel(parts, count, out):
        is_last = shared(cute.Int32, 1)
        parts[block(), thread()] = 1
        if fault != "no release":
            (arch.fence_acq_rel_cta if fault == "narrow fence" else arch.fence_acq_rel_gpu)()
        arch.sync_threads()
        if thread() == 0:
            if fault == "plain flag":
                count[0] += 1
            is_last[0] = cute.Int32(op(Atomic(Space.GLOBAL, "add", ir.S32), count, 1) == 5)
            if fault != "no acquire":
                arch.fence_acq_rel_gpu()
        arch.sync_threads()
        if is_last[0] == 1:
            for row in range(6):
                out[thread()] += parts[row, 63 - thread()]

    arguments = (zeros((6, 64)), zeros(1), zeros(64))
    if fault:
        with breaks("data-race"):
            simulate(kernel, *arguments, grid=6, block=64)
    else:
        simulate(kernel, *arguments, grid=6, block=64)
        assert (arguments[2] == 6).all()


@twins("data-race", arguments=two_tensors, grid=5, block=1)
def test_order_passes_along_a_chain_of_blocks(mended: Constexpr, data, flags):
    order = "acquire" if mended else "relaxed"
    if block() > 0:
        while (
            op(Load(Space.GLOBAL, ir.S32, order=order, scope="gpu"), flags.iterator + block() - 1)
            == 0
        ):
            pass
    data[block()] = data[0] + 1
    op(Store(Space.GLOBAL, ir.S32, order="release", scope="gpu"), flags.iterator + block(), 1)


@twins("data-race", "widen the scope", arguments=one_tensor, grid=2)
def test_atomics_must_include_each_other(mended: Constexpr, out):
    op(Reduce(Space.GLOBAL, "add", ir.S32, scope="gpu" if mended else "cta"), out, 1)


@twins("async-race", "cp.async.bulk may still be writing", arguments=two_tensors)
def test_a_stage_is_read_before_its_copy_is_waited_for(mended: Constexpr, source, out):
    stage, full = shared(cute.Int32, 32), initialised(1)
    with arch.elect_one():
        arch.mbarrier_arrive_and_expect_tx(full, 128)
        op(BULK_LOAD, stage, source, 128, full)
    arch.mbarrier_wait(full, 0) if mended else arch.sync_warp()
    out[thread()] = stage[thread()]
    arch.mbarrier_wait(full, 0)


@twins(
    "async-race",
    "'stage'",
    "may still be reading",
    "read=True",
    arguments=lambda: [Mapped(zeros((2, 32)), (32, 1))],
)
def test_a_stage_is_refilled_under_its_store(mended: Constexpr, out):
    stage = shared(cute.Int32, 32, "stage", 128)
    for row in range(2):
        stage[thread()] = row
        arch.fence_proxy("async.shared")
        with arch.elect_one():
            op(TensorStore(2), out, 0, row, stage)
            arch.cp_async_bulk_commit_group()
            arch.cp_async_bulk_wait_group(0 if mended else 1, read=True)
        arch.sync_warp()
    drain(read=True)


@twins("async-race", "no barrier passes that on", arguments=one_tensor)
def test_only_the_issuing_lane_waits_for_a_store(mended: Constexpr, out):
    stage = shared(cute.Int32, 32)
    stage[thread()] = 1
    arch.fence_proxy("async.shared")
    with arch.elect_one():
        op(BULK_STORE, out, stage, 128)
    drain(read=True)
    if mended:
        arch.sync_warp()
    stage[thread()] = 2


@twins("async-race", arguments=two_tensors, block=1)
def test_waiting_for_a_stores_reads_does_not_cover_its_writes(mended: Constexpr, target, out):
    stage = shared(cute.Int32, 4)
    for index in range(4):
        stage[index] = index
    arch.fence_proxy("async.shared")
    op(BULK_STORE, target, stage, 16)
    drain(read=not mended)
    out[0] = target[3]


@twins("async-race", "cp_async_wait_group", arguments=two_tensors)
def test_the_newest_group_of_copies_is_still_pending(mended: Constexpr, source, out):
    stage = shared(cute.Int32, 64)
    for offset in (0, 32):
        op(CopyAsync(4), stage.iterator + offset + thread(), source.iterator + offset + thread())
        arch.cp_async_commit_group()
    arch.cp_async_wait_group(1)
    out[thread()] = stage[thread() + (0 if mended else 32)]


@twins("async-race", arguments=two_tensors)
def test_a_lane_waits_only_for_its_own_copies(mended: Constexpr, source, out):
    stage = shared(cute.Int32, 32)
    op(CopyAsync(4), stage.iterator + thread(), source.iterator + thread())
    if not mended:
        arch.sync_warp()
    arch.cp_async_wait_all()
    if mended:
        arch.sync_warp()
    out[thread()] = stage[31 - thread()]


@twins("async-race", "cp.async", arguments=two_tensors)
def test_a_phase_waits_only_for_the_copies_that_are_tied_to_it(mended: Constexpr, source, out):
    stage, full = shared(cute.Int32, 32), initialised(32)
    op(CopyAsync(4), stage.iterator + thread(), source.iterator + thread())
    if mended:
        arch.cp_async_mbarrier_arrive(full)
    arch.mbarrier_arrive(full)
    arch.mbarrier_wait(full, 0)
    out[thread()] = stage[31 - thread()]


@twins("async-race", "st.async", arguments=one_tensor, block=1, cluster=1)
def test_an_asynchronous_store_needs_its_barrier(mended: Constexpr, out):
    cell, full = shared(cute.Int32, 1), initialised(1)
    arch.mbarrier_arrive_and_expect_tx(full, 4)
    op(StoreAsync(ir.S32), cell, 3, full)
    if mended:
        arch.mbarrier_wait(full, 0)
    out[0] = cell[0]


@pytest.mark.parametrize(
    "fence", ["before", "after", "none", "too early", "other space", "one lane"]
)
def test_an_ordinary_write_needs_a_proxy_fence_before_a_tma_read(fence):
    @cute.kernel
    def kernel(out):
        stage = shared(cute.Int32, 64, "stage")
        if fence == "too early":
            arch.fence_proxy("async")
        stage[thread()] = thread()
        if fence == "before" or (fence == "one lane" and thread() == 0):
            arch.fence_proxy("async.shared")
        if fence == "other space":
            arch.fence_proxy("async.global")
        arch.sync_threads()
        if thread() == 0:
            if fence == "after":
                arch.fence_proxy("async.shared")
            op(BULK_STORE, out, stage, 256)
            drain()

    if fence in ("before", "after"):
        simulate(kernel, zeros(64), block=64)
    else:
        with breaks("proxy-fence", "'stage'", 'fence_proxy("async.shared")', "stage[thread()] ="):
            simulate(kernel, zeros(64), block=64)


@twins("proxy-fence", "async.global", arguments=two_tensors, grid=2, block=1)
def test_a_block_loads_by_tma_what_another_stored(mended: Constexpr, data, flag):
    stage, full = shared(cute.Int32, 4), initialised(1)
    if block() == 0:
        data[0] = 5
        op(Store(Space.GLOBAL, ir.S32, order="release", scope="gpu"), flag, 1)
    else:
        while op(Load(Space.GLOBAL, ir.S32, order="acquire", scope="gpu"), flag) == 0:
            pass
        if mended:
            arch.fence_proxy("async.global")
        arch.mbarrier_arrive_and_expect_tx(full, 16)
        op(BULK_LOAD, stage, data, 16, full)
        arch.mbarrier_wait(full, 0)


def test_an_ordinary_read_needs_no_proxy_fence_before_a_tma_write():
    @cute.kernel
    def kernel(source, out):
        stage, full = shared(cute.Int32, 32), initialised(1)
        for step in range(4):
            with arch.elect_one():
                arch.mbarrier_arrive_and_expect_tx(full, 128)
                op(BULK_LOAD, stage, source.iterator + step * 32, 128, full)
            arch.mbarrier_wait(full, step % 2)
            out[step * 32 + thread()] = stage[thread()]

    source, out = two_tensors()
    simulate(kernel, source, out)
    assert (out == source).all()


@cute.jit
def load_by_an_edited_map(original, workspace, releases: Constexpr, acquires: Constexpr):
    stage, full = shared(cute.Int32, 4, alignment=128), initialised(1)
    workspace[thread()] = op(Load(Space.GENERIC, ir.S32), original.address + thread() * 4)
    with arch.elect_one():
        op(ReplaceInTensorMap(Space.GLOBAL, "global_dim", 0), workspace, 2)
        if releases:
            op(TensorMapRelease())
        if acquires:
            op(TensorMapAcquire(), workspace)
        arch.mbarrier_arrive_and_expect_tx(full, 16)
        op(TensorLoad(1), stage, workspace, 0, full)
    arch.mbarrier_wait(full, 0)


def a_map_and_room_for_one():
    return [Mapped(counting(8), (4,)), zeros(32)]


@twins("tensor-map-fence", "not released", arguments=a_map_and_room_for_one)
def test_an_edited_tensor_map_must_be_released(mended: Constexpr, original, workspace):
    load_by_an_edited_map(original, workspace, mended, True)


@twins("tensor-map-fence", "not acquired", arguments=a_map_and_room_for_one)
def test_an_edited_tensor_map_must_be_acquired(mended: Constexpr, original, workspace):
    load_by_an_edited_map(original, workspace, True, mended)


@cute.kernel
def copy_one(mended: Constexpr, source, out):
    out[5] = source[3]


@twins("grid-dependency", "[5] is read", "use_pdl", arguments=two_tensors, after=copy_one)
def test_a_dependent_launch_reads_a_result_too_soon(mended: Constexpr, source, out):
    unrelated = source[thread()] + out[thread() + 32]
    if mended:
        arch.griddepcontrol_wait()
    out[thread() + 64] = out[thread()] + unrelated


@twins("grid-dependency", "[3] is written", arguments=two_tensors, after=copy_one)
def test_a_dependent_launch_overwrites_an_input_too_soon(mended: Constexpr, source, out):
    arch.griddepcontrol_wait() if mended else arch.griddepcontrol_launch_dependents()
    source[thread()] = 0


def random_program(seed):
    """Return steps for 64 threads: syncs of the block, warps or half-warps, reads and writes."""
    random = Random(seed)
    steps = []
    for _ in range(random.randint(3, 7)):
        if random.random() < 0.45:
            steps.append(("sync", random.choice([64, 32, 16])))
        else:
            flip, size = random.choice([0, 0, 1, 16, 32]), random.choice([1, 2, 4])
            threads = random.choice([range(64), range(64), range(32), range(3, 4), range(16, 48)])
            steps.append((random.choice(["read", "write"]), flip, size, threads))
    return steps


def has_race(steps):
    """Decide by the definition, with the set of earlier accesses that each thread knows of."""
    known, history = [set() for _ in range(64)], []
    for kind, *fields in steps:
        if kind == "sync":
            for first in range(0, 64, fields[0]):
                team = slice(first, first + fields[0])
                merged = set().union(*known[team])
                known[team] = [set(merged) for _ in known[team]]
            continue
        flip, size, threads = fields
        for t in threads:
            cells = set(range((t ^ flip) * size, (t ^ flip) * size + size))
            for number, (other, theirs) in enumerate(history):
                if "write" in (kind, other) and cells & theirs and number not in known[t]:
                    return True
            known[t].add(len(history))
            history.append((kind, cells))
    return False


@cute.kernel
def follow(steps: Constexpr, data):
    for number, (kind, *fields) in enumerate(steps):
        if kind == "sync":
            half = 0xFFFF << (thread() & 16)
            arch.sync_threads() if fields[0] == 64 else arch.sync_warp(
                half if fields[0] == 16 else -1
            )
        elif thread() >= fields[2].start and thread() < fields[2].stop:
            flip, size, _ = fields
            address = data.iterator + (thread() ^ flip) * size
            if kind == "read":
                op(Load(Space.GLOBAL, ir.S32, size, "volatile"), address)
            else:
                op(Store(Space.GLOBAL, ir.S32, size), address, *[number + 1] * size)


def test_random_programs_race_exactly_when_the_definition_says():
    verdicts = []
    for seed in range(150):
        steps = random_program(seed)
        verdicts.append(has_race(steps))
        with breaks("data-race") if verdicts[-1] else nullcontext():
            simulate(follow, steps, zeros(256), block=64, seed=seed)
    assert 40 < sum(verdicts) < 110


@cute.kernel
def racy(out):
    for step in range(3):
        out[thread()] = out[thread() ^ 1] + step


def test_an_allowed_rule_warns_once_for_each_line():
    with pytest.warns(SimulationWarning, match="rule data-race") as warnings:
        simulate(racy, zeros(64), block=64, allow=["data-race"])
    assert [warning.filename for warning in warnings] == [__file__]


def test_without_checks_a_race_goes_unreported():
    out = zeros(32)
    simulate(racy, out, check=False)
    assert (out == 3).all()
