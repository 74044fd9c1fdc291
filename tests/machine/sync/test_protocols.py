"""Barriers that are misused or never end, and blocks that leave too soon."""

import pytest
from machine.support import (
    Mapped,
    block,
    breaks,
    cluster_sync,
    counting,
    initialised,
    mbarrier,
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
from warploom.hw.tensor_map import Interleave
from warploom.isa.async_copy import StoreAsync
from warploom.isa.barrier import BarrierSync
from warploom.isa.bulk_copy import BulkCopy, TensorLoad, TensorStore
from warploom.isa.memory import Load
from warploom.machine import SCHEDULES

BULK_LOAD = BulkCopy(Space.SHARED_CLUSTER, Space.GLOBAL)


def source():
    return [counting(64)]


@twins("too-many-bytes", "256 bytes", "expects 128", "'full'", arguments=source, block=1)
def test_a_copy_is_larger_than_expected(mended: Constexpr, data):
    stage, full = shared(cute.Int32, 64), initialised(1, "full")
    arch.mbarrier_arrive_and_expect_tx(full, 256 if mended else 128)
    op(BULK_LOAD, stage, data, 256, full)
    arch.mbarrier_wait(full, 0)


@twins("too-many-bytes", "256 bytes", "lane 1", "expects 128", arguments=source)
def test_every_lane_issues_a_copy_that_is_expected_once(mended: Constexpr, data):
    stage, full = shared(cute.Int32, 32), initialised(1)
    with arch.elect_one():
        arch.mbarrier_arrive_and_expect_tx(full, 128)
    if not mended or thread() == 0:
        op(BULK_LOAD, stage, data, 128, full)
    arch.mbarrier_wait(full, 0)


@twins("deadlock", "'full'", "phase 0", "1 of 1 arrivals and 128 of 256 bytes", arguments=source)
def test_a_copy_is_smaller_than_expected(mended: Constexpr, data):
    stage, full = shared(cute.Int32, 64), initialised(1, "full")
    with arch.elect_one():
        arch.mbarrier_arrive_and_expect_tx(full, 128 if mended else 256)
        op(BULK_LOAD, stage, data, 128, full)
    arch.mbarrier_wait(full, 0)


@twins("deadlock", "2 of 3 arrivals", "warps 0-1, and in 1 more block", block=64, grid=2)
def test_an_arrival_is_missing(mended: Constexpr):
    ready = initialised(2 if mended else 3)
    with arch.elect_one():
        arch.mbarrier_arrive(ready)
    arch.mbarrier_wait(ready, 0)


@twins("deadlock", "parity 0", "warp 0, lane 0")
def test_a_producer_starts_with_the_wrong_parity(mended: Constexpr):
    empty = initialised(1)
    if thread() == 0:
        arch.mbarrier_wait(empty, 1 if mended else 0)
    arch.sync_threads()


@twins("deadlock", "barrier 1", "64 of 96 threads", block=96)
def test_a_named_barrier_counts_too_many(mended: Constexpr):
    if thread() < 64:
        arch.barrier(barrier_id=1, number_of_threads=64 if mended else 96)


@twins("endless-spin", "while op(", arguments=lambda: [zeros(1)], block=64)
def test_a_flag_is_never_set(mended: Constexpr, flag):
    if thread() == 0:
        turns, pause = cute.Int32(0), cute.Int32(1)
        while op(Load(Space.GLOBAL, ir.S32, order="volatile"), flag) == int(mended):
            arch.nanosleep(pause)
            turns, pause = turns + 1, pause * 2
        flag[0] = turns


def test_a_spin_on_a_block_that_cannot_start_says_so():
    @cute.kernel
    def kernel(flags):
        if thread() == 0:
            arch.atomic_add(flags.iterator, 1)
            while op(Load(Space.GLOBAL, ir.S32, order="volatile"), flags) < 9:
                pass
        arch.sync_threads()

    with breaks("endless-spin", "1 CTAs can't start", "multiprocessors"):
        simulate(kernel, zeros(1), grid=9, block=1024)
    simulate(kernel, zeros(1), grid=9, block=1024, multiprocessors=5, cooperative=True)


def test_a_deadlock_in_many_places_has_a_short_report():
    @cute.kernel
    def kernel():
        never, warp = initialised(1), arch.warp_idx()
        if warp == 0:
            arch.mbarrier_wait(never, 0)
        elif warp == 1:
            arch.mbarrier_wait(never, 2)
        elif warp == 2:
            arch.mbarrier_wait(never, 4)
        elif warp == 3:
            arch.barrier(barrier_id=1, number_of_threads=64)
        elif warp == 4:
            arch.barrier(barrier_id=2, number_of_threads=64)
        cluster_sync()

    with breaks("deadlock", "2 more places"):
        simulate(kernel, block=256, grid=8)


@twins("barrier-uninitialised", "'ready'", block=1)
def test_a_barrier_is_never_initialised(mended: Constexpr):
    ready = mbarrier()
    if mended:
        arch.mbarrier_init(ready, 1)
    arch.mbarrier_arrive(ready)


@twins("barrier-unpublished", "sync_threads()", "mbarrier_init(ready, 32)")
def test_a_barrier_is_used_before_a_sync(mended: Constexpr):
    ready = mbarrier()
    if thread() == 0:
        arch.mbarrier_init(ready, 32)
    if mended:
        arch.sync_threads()
    arch.mbarrier_arrive(ready)


@twins("barrier-unpublished", "mbarrier_init_fence()", grid=2, cluster=2, block=1)
def test_a_relaxed_cluster_barrier_needs_the_fence(mended: Constexpr):
    ready = mbarrier()
    arch.mbarrier_init(ready, 1)
    if mended:
        arch.mbarrier_init_fence()
    arch.cluster_arrive_relaxed()
    arch.cluster_wait()
    arch.mbarrier_arrive(ready, 1 - block())
    arch.mbarrier_wait(ready, 0)


@twins("barrier-overwritten", block=1)
def test_a_buffer_runs_into_a_barrier(mended: Constexpr):
    cells, ready = shared(cute.Int32, 4), initialised(1)
    cute.make_tensor(cells.iterator, cute.make_layout(5))[3 if mended else 4] = 0
    arch.mbarrier_arrive(ready)


@twins("too-many-arrivals", "32 arrivals", "only 1 more")
def test_every_lane_arrives_where_one_should(mended: Constexpr):
    ready = initialised(1)
    if not mended or thread() == 0:
        arch.mbarrier_arrive(ready)


@twins("too-many-arrivals", "too late for phase 0", "had its 2 from others", block=96)
def test_a_count_leaves_out_a_warp(mended: Constexpr):
    ready = initialised(3 if mended else 2)
    with arch.elect_one():
        arch.mbarrier_arrive(ready)
    arch.sync_threads()
    arch.mbarrier_wait(ready, 0)


@twins("too-many-arrivals", "too late for phase 0", block=64)
def test_a_phase_may_be_signalled_in_advance(mended: Constexpr):
    free = initialised(1)
    if thread() == 0:
        arch.mbarrier_arrive(free)
    if mended:
        arch.sync_threads()
    if thread() == 32:
        arch.mbarrier_arrive(free)
    arch.sync_threads()
    arch.mbarrier_wait(free, 1)


@twins("barrier-lapped", "missed phase 0", block=1)
def test_two_phases_end_before_anyone_looks(mended: Constexpr):
    ready = initialised(2 if mended else 1)
    arch.mbarrier_arrive(ready)
    arch.mbarrier_arrive(ready)
    arch.mbarrier_wait(ready, 0)


def test_a_producer_that_waits_for_nobody_laps_its_consumer():
    @cute.kernel
    def kernel():
        full = initialised(1)
        for step in range(2):
            if thread() == 0:
                arch.mbarrier_arrive(full)
            elif thread() >= 32:
                arch.mbarrier_wait(full, step)

    with breaks("barrier-lapped"):
        simulate(kernel, block=64)


@twins("barrier-mismatch", "in use for", block=96)
def test_two_groups_share_a_barrier(mended: Constexpr):
    if thread() < 64:
        arch.barrier(barrier_id=int(mended), number_of_threads=64 if mended else 128)
    arch.sync_threads()


@twins("barrier-mismatch", "no arrival", grid=2, cluster=2)
def test_a_cluster_wait_needs_an_arrival(mended: Constexpr):
    if mended:
        arch.cluster_arrive()
    arch.cluster_wait()


@twins("partial-warp", "lanes 16-31", arguments=source)
def test_half_a_warp_reaches_an_aligned_barrier(mended: Constexpr, out):
    if thread() < 16:
        op(BarrierSync(aligned=not mended), 0)
    else:
        op(BarrierSync(aligned=not mended), 0)
        out[thread()] = 1
    out[thread() + 32] = 1


@twins("partial-warp", "leaves out", "lanes 16-31")
def test_a_mask_leaves_out_a_lane_that_runs(mended: Constexpr):
    arch.sync_warp(0xFFFFFFFF if mended else 0xFFFF)


@twins("partial-warp", "waits for lanes")
def test_named_lanes_wait_somewhere_else(mended: Constexpr):
    if thread() < 8:
        arch.sync_warp(0xFF if mended else 0xFFFFFFFF)
    op(BarrierSync(aligned=False), 0)


def test_lanes_with_nothing_left_to_do_may_skip_a_barrier():
    @cute.kernel
    def kernel(out):
        if thread() < 40:
            out[thread()] = 1
            arch.sync_threads()
            out[thread() + 64] = out[39 - thread()]

    out = zeros(128)
    simulate(kernel, out, block=64)
    assert out.sum() == 80


@twins("register-budget", "can't be met", "add up to 504", block=384)
def test_the_register_counts_add_up_to_too_many(mended: Constexpr):
    if thread() < 128:
        arch.setmaxregister_decrease(24 if mended else 40)
    else:
        arch.setmaxregister_increase(240)


@twins("register-budget", "same warpgroup", block=128)
def test_equal_register_counts_may_come_from_different_lines(mended: Constexpr):
    if thread() < 32:
        arch.setmaxregister_decrease(40)
    else:
        arch.setmaxregister_decrease(40 if mended else 48)


@twins("register-budget", "exited without it", block=128)
def test_one_warp_alone_sets_its_registers(mended: Constexpr):
    if mended or thread() < 32:
        arch.setmaxregister_decrease(40)


@pytest.mark.parametrize("ending", ["wait", "barrier", "relaxed barrier", "none"])
@pytest.mark.parametrize("schedule", SCHEDULES[:2])
def test_a_block_must_outlive_a_peers_arrival(ending, schedule):
    @cute.kernel
    def kernel():
        empty = initialised(1)
        if block() == 1 and thread() == 0:
            arch.mbarrier_arrive(empty, 0)
        if ending == "wait" and block() == 0:
            arch.mbarrier_wait(empty, 0)
        if "barrier" in ending:
            (arch.cluster_arrive if ending == "barrier" else arch.cluster_arrive_relaxed)()
            arch.cluster_wait()

    for seed in range(4):
        settings = {"grid": 2, "cluster": 2, "seed": seed, "schedule": schedule}
        if ending == "none":
            with breaks("early-exit", "block (0, 0, 0)", "mbarrier_arrive(empty, 0)"):
                simulate(kernel, **settings)
        else:
            simulate(kernel, **settings)


@twins("early-access", "may not have started", grid=2, cluster=2, block=1)
def test_a_peer_must_have_started(mended: Constexpr):
    cell = shared(cute.Int32, 1)
    if mended:
        arch.cluster_arrive_relaxed()
        arch.cluster_wait()
    cute.make_tensor(arch.mapa(cell.iterator, 1 - block()), 1)[0] = 1
    cluster_sync()


@twins("early-exit", "cp.async.bulk", arguments=source, block=1)
def test_a_block_exits_under_a_load(mended: Constexpr, data):
    stage, full = shared(cute.Int32, 64), initialised(1)
    arch.mbarrier_arrive_and_expect_tx(full, 256)
    op(BULK_LOAD, stage, data, 256, full)
    if mended:
        arch.mbarrier_wait(full, 0)


@twins("store-in-flight", "read=True", arguments=source)
def test_a_block_exits_under_a_store(mended: Constexpr, out):
    stage = shared(cute.Int32, 32)
    stage[thread()] = 0
    arch.fence_proxy("async")
    with arch.elect_one():
        op(BulkCopy(Space.GLOBAL, Space.SHARED), out, stage, 128)
        arch.cp_async_bulk_commit_group()
        if mended:
            arch.cp_async_bulk_wait_group(0, read=True)


def mapped():
    return [Mapped(counting((4, 8)), (4, 1)), zeros(32)]


@twins("tensor-map", "not a tensor map", arguments=mapped, block=1)
def test_a_copy_needs_a_real_tensor_map(mended: Constexpr, tensor_map, other):
    stage, full = shared(cute.Int32, 4, alignment=128), initialised(1)
    arch.mbarrier_arrive_and_expect_tx(full, 16)
    op(TensorLoad(2), stage, tensor_map if mended else other, 0, 0, full)
    arch.mbarrier_wait(full, 0)


def mapped_from_before():
    return [Mapped(counting((4, 8)), (4, 1), dims=(8, 6), bytes_before=64)]


@twins("tensor-map", "fills with zeros", arguments=mapped_from_before, block=1)
def test_a_load_of_zeros_needs_a_map_that_starts_in_memory(mended: Constexpr, tensor_map):
    stage, full = shared(cute.Int32, 4, alignment=128), initialised(1)
    arch.mbarrier_arrive_and_expect_tx(full, 16)
    op(TensorLoad(2), stage, tensor_map, 0, 5 if mended else 6, full)
    arch.mbarrier_wait(full, 0)


@pytest.mark.parametrize(
    ("rule", "phrase", "fault"),
    [
        ("tensor-map", "rank 1", lambda m, s, b: op(TensorLoad(1), s, m, 0, b)),
        ("misaligned", "inner coordinate 1", lambda m, s, b: op(TensorLoad(2), s, m, 1, 0, b)),
        ("misaligned", "multiple of 128", lambda m, s, b: op(TensorLoad(2), s + 4, m, 0, 0, b)),
        ("out-of-bounds", "shared memory", lambda m, s, b: op(TensorLoad(2), s + 64, m, 0, 0, b)),
        ("invalid-operand", "negative", lambda m, s, b: op(TensorStore(2), m, 0, -1, s)),
        (
            "invalid-operand",
            "0b10",
            lambda m, s, b: op(TensorLoad(2, multicast=True), s, m, 0, 0, b, 2),
        ),
        ("invalid-operand", "not 24", lambda m, s, b: op(BULK_LOAD, s, m, 24, b)),
        ("invalid-operand", "barrier 16", lambda m, s, b: op(BarrierSync(), 16)),
        ("invalid-operand", "48 threads", lambda m, s, b: op(BarrierSync(True), 1, 48)),
    ],
)
def test_operands_that_the_hardware_refuses(rule, phrase, fault):
    @cute.kernel
    def kernel(tensor_map, other):
        fault(tensor_map, shared(cute.Int32, 32, alignment=128).iterator, initialised(1))

    with breaks(rule, phrase):
        simulate(kernel, *mapped(), block=1)


def test_what_is_not_simulated_is_refused_by_name():
    @cute.kernel
    def kernel(tensor_map):
        op(TensorLoad(3), shared(cute.Int32, 4, alignment=128), tensor_map, 0, 0, 0, initialised(1))

    with breaks("unsupported", "interleaved"):
        simulate(
            kernel, Mapped(counting((2, 2, 4)), (4, 1, 1), {"interleave": Interleave.BYTES_16})
        )


@twins("division-by-zero", "lane 3", "100 // (thread() - 3)", arguments=source)
def test_a_division_by_zero_is_a_fault_once_its_result_is_used(mended: Constexpr, data):
    quotient = 100 // (thread() - 3)
    if mended and thread() == 3:
        quotient = cute.Int32(0)
    data[thread()] = quotient


@pytest.mark.filterwarnings("ignore:.*so the value is undefined")
@twins("undefined-value", "outside a register tensor of 2 x s32", arguments=source)
def test_a_constant_index_past_a_register_tensor(mended: Constexpr, data):
    values = cute.make_rmem_tensor(2, cute.Int32)
    values.fill(1)
    data[thread()] = values[1 if mended else 2] + thread()


@twins("false-assumption", "not a multiple of 8", arguments=source, block=2)
def test_a_pointer_is_less_aligned_than_promised(mended: Constexpr, data):
    place = cute.make_ptr(cute.Int32, data.iterator + thread(), assumed_align=4 if mended else 8)
    cute.make_tensor(place, 1)[0] = 0


@twins("invalid-operand", "48 threads", block=64)
def test_a_barrier_counts_whole_warps(mended: Constexpr):
    op(BarrierSync(True), 1, 64 if mended else 48)


@twins("unsupported", "vadd", arguments=source)
def test_inline_ptx_that_is_not_simulated(mended: Constexpr, out):
    text = ("add.u32" if mended else "vadd.u32.u32.u32") + " $0, $1, $1;"
    out[thread()] = arch.inline_asm(cute.Int32, [thread()], text, "=r,r")


@twins("work-limit", "has not ended", "max_work", arguments=source, block=1, max_work=10_000)
def test_a_loop_steps_past_its_end(mended: Constexpr, data):
    while data[0] != (9 if mended else 8):
        data[0] += 2


@twins("no-cluster", "st.async is an illegal instruction", "(1, 1, 1)", block=1)
def test_an_asynchronous_store_in_a_launch_without_clusters(mended: Constexpr):
    cell, full = shared(cute.Int32, 1), initialised(1)
    if mended:
        cell[0] = 3
    else:
        op(StoreAsync(ir.S32), cell, 3, full)
