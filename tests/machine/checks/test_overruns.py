"""Accesses that leave their tensor for another buffer, another argument or a view's gaps."""

import numpy as np
import pytest
from machine.support import (
    Mapped,
    breaks,
    counting,
    initialised,
    op,
    shared,
    simulate,
    thread,
    twins,
    zeros,
)

import warploom
from warploom import Array, Constexpr, Float16, Float32, Int32, cute, utils
from warploom.cute import arch
from warploom.cute.nvgpu import CopyUniversalOp, cpasync, warp
from warploom.cute.runtime import from_dlpack
from warploom.isa.bulk_copy import TensorStore
from warploom.machine.checks.rules import SimulationWarning


def output():
    return [zeros(64)]


def buffer(shape, dtype=Int32, name="buffer"):
    return cute.make_tensor(shared(dtype, cute.size(shape), name, 128).iterator, shape)


@cute.struct
class Pair:
    first: cute.struct.MemRange[Int32, 32]
    second: cute.struct.MemRange[Int32, 32]


@cute.union
class Stages:
    pair: Pair
    whole: cute.struct.MemRange[Int32, 64]


def copy(operation, source, target, bits=0, **keywords):
    width = {"num_bits_per_copy": bits} if bits else {}
    atom = cute.make_copy_atom(operation, source.element_type, **width)
    cute.copy(atom, source, target, **keywords)


def run_of(tensor, length, index):
    return cute.local_tile(tensor, (length,), (index,))


@twins(
    "buffer-overrun",
    "writes byte 0 of shared buffer 'other'",
    "the 128 bytes from byte 0 of shared buffer 'small'",
    "warp 1, lane 0",
    "small[thread()] = 0",
    block=64,
)
def test_a_store_past_one_shared_buffer_into_the_next(mended: Constexpr):
    small = buffer(32, name="small")
    other = buffer(64, name="other")
    other[thread()] = 1
    arch.sync_threads()
    if not mended or thread() < 32:
        small[thread()] = 0


@twins("buffer-overrun", "a value read from outside", "'other'", arguments=output)
def test_a_load_past_a_shared_buffer_is_a_fault_only_if_it_is_used(mended: Constexpr, out):
    small = buffer(32, name="small")
    other = buffer(32, name="other")
    small[thread()] = other[thread()] = 1
    arch.sync_threads()
    following = small[thread() + 1]
    out[thread()] = following if not mended or thread() < 31 else 0


def store_before(_, tensor, index):
    tensor[31 - index] = 1


def store_vector(_, tensor, index):
    run_of(tensor, 4, index // 4).fill(1)


def store_through_slice(_, tensor, index):
    cute.composition(tensor, cute.make_layout((8, 4)))[None, index // 8][index % 8] = 1


def store_through_partition(_, tensor, index):
    atom = cute.make_copy_atom(CopyUniversalOp(), Int32)
    tiled = cute.make_tiled_copy_tv(atom, cute.make_layout(16), cute.make_layout(1))
    ones = cute.make_rmem_tensor(1, Int32)
    ones.fill(1)
    cute.copy(atom, ones, tiled.get_slice(index % 16).partition_D(tensor)[None, index // 16])


def store_through_recast(_, tensor, index):
    cute.recast_tensor(tensor, Float16)[2 * index + 1] = 1.0


def store_through_offset(_, tensor, index):
    cute.domain_offset(index, tensor)[0] = 1


def store_through_array(_, tensor, index):
    warploom.make_array_view(tensor)[index] = 1


def store_through_same_layout(_, tensor, index):
    cute.make_tensor(tensor.iterator, tensor.layout)[index] = 1


def load(out, tensor, index):
    out[thread()] = tensor[index]


def add_atomically(_, tensor, index):
    arch.atomic_add(tensor.iterator + index, 1)


ACCESSES = [
    store_before,
    store_vector,
    store_through_slice,
    store_through_partition,
    store_through_recast,
    store_through_offset,
    store_through_array,
    store_through_same_layout,
    load,
    add_atomically,
]


@pytest.mark.parametrize("access", ACCESSES)
def test_every_access_is_held_to_its_shared_buffer(access):
    @cute.kernel
    def kernel(shift: Constexpr, out):
        buffers = [buffer(32) for _ in range(3)]
        for each in buffers:
            each[thread()] = 0
        arch.sync_threads()
        access(out, buffers[1], thread() + shift)

    simulate(kernel, 0, zeros(32))
    with breaks("buffer-overrun", __file__):
        simulate(kernel, 1, zeros(32))


@pytest.mark.parametrize("access", ACCESSES)
def test_every_access_is_held_to_its_argument(access):
    @cute.kernel
    def kernel(shift: Constexpr, out, before, middle, after):
        access(out, middle, thread() + shift)

    simulate(kernel, 0, zeros(32), *zeros((3, 32)))
    with breaks("tensor-overrun", __file__, "tensors[2] has shape (32,)"):
        simulate(kernel, 1, zeros(32), *zeros((3, 32)))


@twins("buffer-overrun", "cp.async", arguments=lambda: [counting(256)])
def test_a_cp_async_past_a_shared_buffer(mended: Constexpr, source):
    small, _ = buffer(128), buffer(128)
    place = thread() + (0 if mended else 1)
    copy(cpasync.CopyG2SOp(), run_of(source, 4, place), run_of(small, 4, place), 128)
    arch.cp_async_wait_all()


@twins("tensor-overrun", "cp.async", "reads", arguments=lambda: list(counting((2, 128))))
def test_a_cp_async_from_the_next_argument(mended: Constexpr, source, _):
    place = thread() + (0 if mended else 1)
    copy(cpasync.CopyG2SOp(), run_of(source, 4, place), run_of(buffer(256), 4, place), 128)
    arch.cp_async_wait_all()


@twins("buffer-overrun", "cp.async.bulk", arguments=lambda: [counting(32)], block=1)
def test_a_bulk_copy_into_a_stage_that_does_not_exist(mended: Constexpr, source):
    stages, _, full = buffer((32, 2)), buffer(32), initialised(1)
    arch.mbarrier_arrive_and_expect_tx(full, 128)
    copy(cpasync.CopyBulkG2SOp(), source, stages[None, 1 if mended else 2], mbar_ptr=full)
    arch.mbarrier_wait(full, 0)


def test_a_tma_load_stays_in_its_ring():
    @cute.kernel
    def kernel(atom, coordinates, stage):
        stages, _, full = buffer((32, 2)), buffer(32), initialised(1)
        tiles = cute.zipped_divide(coordinates, (32,))
        into, reads = cpasync.tma_partition(atom, 0, cute.make_layout(1), stages, tiles)
        arch.mbarrier_arrive_and_expect_tx(full, 128)
        cute.copy(atom, reads[None, 0], into[None, stage], tma_bar_ptr=full)
        arch.mbarrier_wait(full, 0)

    @cute.jit
    def program(source, stage):
        load = cpasync.CopyBulkTensorTileG2SOp()
        info = cpasync.make_tiled_tma_atom(load, source, cute.make_layout(32), (32,))
        kernel(info.atom, info.tma_tensor, stage).launch(block=1)

    source = from_dlpack(counting(64), assumed_align=16)
    program(source, 1)
    with breaks("buffer-overrun", "cp.async.bulk.tensor"):
        program(source, 2)


@twins("buffer-overrun", "stmatrix")
def test_a_stmatrix_past_a_shared_buffer(mended: Constexpr):
    rows, _ = buffer((8, 32), Float16), buffer(64, Float16)
    held = cute.make_rmem_tensor(8, Float16)
    held.fill(1)
    copy(warp.StMatrix8x8x16bOp(num_matrices=4), held, rows[None, thread() + (0 if mended else 1)])


@twins("buffer-overrun", "ldmatrix", arguments=lambda: [zeros((32, 8), np.float16)])
def test_an_ldmatrix_past_a_shared_buffer(mended: Constexpr, out):
    rows, other = buffer((8, 32), Float16), buffer((8, 32), Float16)
    rows[None, thread()] = other[None, thread()] = 1.0
    arch.sync_threads()
    held = cute.make_rmem_tensor(8, Float16)
    copy(warp.LdMatrix8x8x16bOp(num_matrices=4), rows[None, thread() + (0 if mended else 1)], held)
    out[thread(), None] = held.load()


@twins("buffer-overrun", "'second'")
def test_an_index_past_a_field(mended: Constexpr):
    utils.SmemAllocator().allocate(Pair).first[thread() + (0 if mended else 1)] = 1


@twins("buffer-overrun", "'pair.second'")
def test_a_field_of_a_union_has_its_own_end(mended: Constexpr):
    stages = utils.SmemAllocator().allocate(Stages)
    field = stages.whole if mended else stages.pair.first
    field.get_tensor(cute.make_layout(32))[thread() + 1] = 1


@twins("buffer-overrun")
def test_a_shared_array_has_an_end(mended: Constexpr):
    small, _ = (Array(Int32, 32, space=warploom.AddressSpace.smem) for _ in range(2))
    small[thread() + (0 if mended else 1)] = 1


@twins("buffer-overrun")
def test_a_tensor_over_two_buffers_does_not_reach_the_third(mended: Constexpr):
    first, _, _ = buffer(32), buffer(32), buffer(32)
    both = cute.make_tensor(cute.recast_ptr(first.iterator, dtype=Float32), 64)
    both[thread() + (32 if mended else 33)] = 1.0


@twins("buffer-overrun", arguments=output)
def test_a_stage_at_a_run_time_offset_stays_in_its_ring(mended: Constexpr, out):
    ring, _ = buffer(64), buffer(32)
    cute.make_tensor(ring.iterator + (out[0] + 1) * 32, 32)[thread() + (0 if mended else 1)] = 1


@twins("buffer-overrun", arguments=output)
def test_buffers_that_a_loop_swaps_keep_their_ends(mended: Constexpr, out):
    now, then = buffer(32), buffer(32)
    for step in range(out[0] + 3):
        now[thread() + (0 if mended else step // 2)] = 1
        arch.sync_threads()
        now, then = then, now


@twins("buffer-overrun", arguments=output)
def test_each_lane_may_choose_its_buffer(mended: Constexpr, out):
    first, second = buffer(32), buffer(32)
    (first if thread() % 2 else second)[thread() + (0 if mended else thread() // 31)] = 1


@twins("buffer-overrun", arguments=output)
def test_inline_ptx_does_not_hide_an_overrun(mended: Constexpr, out):
    ring, _ = buffer(64), buffer(32)
    arch.inline_ptx("bar.sync 0;")
    cute.make_tensor(ring.iterator + (out[0] + 1) * 32, 32)[thread() + (0 if mended else 1)] = 1


def by_a_larger_layout(first):
    cute.make_tensor(first.iterator, 64)[thread() + 32] = 7


def by_a_run_time_layout(first):
    cute.make_tensor(first.iterator, arch.grid_dim()[0] * 64 + thread())[thread() + 32] = 7


@cute.jit
def by_a_layout_that_a_branch_chooses(first):
    both = cute.make_tensor(first.iterator, 64)
    (first if thread() > 99 else both)[thread() + 32] = 7


def by_tiles_of_a_recast_pointer(first):
    halves = cute.make_tensor(cute.recast_ptr(first.iterator, dtype=cute.Int16), 128)
    run_of(cute.recast_tensor(halves, Int32), 32, 1)[thread()] = 7


def by_a_swizzled_layout(first):
    swizzled = cute.make_composed_layout(cute.make_swizzle(2, 0, 3), 0, cute.make_layout(64))
    cute.make_tensor(first.iterator, swizzled)[thread() + 32] = 7


def by_a_moved_pointer(first):
    cute.make_tensor(first.iterator + 32 + thread(), 1)[0] = 7


def by_pointer_arithmetic(first):
    (first.iterator + 32 + thread()).store(7)


def by_a_raw_pointer(first):
    first.iterator.raw_ptr()[thread() + 32] = 7


def by_a_larger_array(first):
    Array(first.iterator, 64)[thread() + 32] = 7


def by_an_atomic_through_a_larger_layout(first):
    arch.atomic_exch(cute.make_tensor(first.iterator, 64).iterator + 32 + thread(), 7)


@pytest.mark.parametrize(
    "fill",
    [
        by_a_larger_layout,
        by_a_run_time_layout,
        by_a_layout_that_a_branch_chooses,
        by_tiles_of_a_recast_pointer,
        by_a_swizzled_layout,
        by_a_moved_pointer,
        by_pointer_arithmetic,
        by_a_raw_pointer,
        by_a_larger_array,
        by_an_atomic_through_a_larger_layout,
    ],
)
def test_a_program_may_reach_the_next_buffer_or_argument_on_purpose(fill):
    @cute.kernel
    def kernel(out, left, right):
        first, second = buffer(32), buffer(32)
        fill(first)
        fill(left)
        arch.sync_threads()
        out[thread()] = second[thread()] + right[thread()]

    out = zeros(32)
    simulate(kernel, out, *zeros((2, 32)))
    assert (out == 14).all()


def test_a_field_may_be_laid_over_the_next_and_padding_is_harmless():
    @cute.kernel
    def kernel(out):
        short, _ = buffer(30), buffer(32)
        short[thread()] = 1
        pair = utils.SmemAllocator().allocate(Pair)
        pair.first.get_tensor(cute.make_layout((32, 2)))[thread(), 1] = thread()
        out[thread()] = pair.second[thread()]

    out = zeros(32)
    simulate(kernel, out)
    assert (out == np.arange(32)).all()


def test_an_allowed_overrun_reads_what_a_gpu_would():
    @cute.kernel
    def kernel(out):
        small, other = buffer(32), buffer(32)
        other[thread()] = 5
        out[thread()] = small[thread() + 32]

    out = zeros(32)
    with pytest.warns(SimulationWarning, match="buffer-overrun"):
        simulate(kernel, out, allow="buffer-overrun")
    assert (out == 5).all()


def narrow_view():
    return [zeros((4, 64))[:, :30]]


@twins(
    "view-gap",
    "writes tensors[0][0, 30]",
    "shape (4, 30) and strides (64, 1)",
    arguments=narrow_view,
)
def test_a_store_into_the_gaps_of_a_view(mended: Constexpr, view):
    if not mended or thread() < 30:
        view[0, thread()] = 1


@twins("view-gap", "reads", arguments=lambda: [*narrow_view(), zeros(32)], block=8)
def test_a_vector_hangs_over_the_end_of_a_row(mended: Constexpr, view, out):
    if not mended or thread() < 7:
        run_of(out, 4, thread()).store(run_of(view[1, None], 4, thread()).load())


@twins("view-gap", arguments=lambda: [zeros(64)[::2]], block=16)
def test_a_pointer_that_ignores_the_stride(mended: Constexpr, view):
    (view.iterator + thread() * (2 if mended else 1)).store(1)


def side_by_side():
    whole = zeros((4, 64))
    return [whole[:, :32], whole[:, 32:]]


@twins("view-gap", "that is tensors[1][0, 0]", arguments=side_by_side)
def test_the_gaps_of_a_view_may_be_another_argument(mended: Constexpr, left, right):
    whole = cute.make_tensor(left.iterator, cute.make_layout((4, 64), stride=(64, 1)))
    (whole if mended else left)[0, thread() + 1] = 1


@twins(
    "view-gap",
    "cp.async.bulk.tensor",
    arguments=lambda: [Mapped(zeros((4, 64))[:, :30], (4, 1))],
    block=1,
)
def test_a_tma_store_writes_whole_chunks_of_16_bytes(mended: Constexpr, tensor_map):
    stage = buffer(4)
    stage.fill(1)
    arch.fence_proxy("async")
    op(TensorStore(2), tensor_map, 24 if mended else 28, 0, stage)
    arch.cp_async_bulk_commit_group()
    arch.cp_async_bulk_wait_group(0)


@twins("tensor-overrun", "that is tensors[1][0]", arguments=lambda: list(zeros((2, 32))))
def test_a_store_into_the_next_argument(mended: Constexpr, first, second):
    first[thread() + (0 if mended else 1)] = 1


def test_arguments_of_run_time_shape_keep_their_ends_when_transposed_or_chosen():
    @cute.kernel
    def kernel(a, b, shift):
        (a if shift >= 0 else b)[thread() + shift, 1] = 1

    @cute.jit
    def program(a, b, shift):
        a, b = (cute.make_tensor(x.iterator, cute.select(x.layout, [1, 0])) for x in (a, b))
        kernel(a, b, shift).launch(block=32)

    a, b = zeros((2, 2, 32))
    program(a, b, 0)
    assert a[1].all() and not b.any()
    with breaks("tensor-overrun", "a has shape (2, 32); that is b[0, 0]"):
        program(a, b, 1)


def test_exposing_an_array_does_not_widen_a_view_of_it():
    @cute.kernel
    def kernel(part):
        part[thread()] = 1

    whole = zeros(32)
    warploom.runtime.expose(whole)
    with breaks("tensor-overrun"):
        simulate(kernel, whole[:16])


@pytest.mark.parametrize("order", [np.s_[::-1, :30], np.s_[:, 29::-1], np.s_[::2, ::3]])
def test_every_element_of_a_view_can_be_written(order):
    @cute.kernel
    def kernel(view):
        for index in range(thread(), cute.size(view), 32):
            view[index] = 1

    @cute.jit
    def program(view):
        kernel(view).launch(block=32)

    whole = zeros((4, 64))
    program(whole[order])
    assert whole[order].all() and whole.sum() == whole[order].size


def test_host_code_is_held_to_its_tensors_too():
    @cute.jit
    def program(first, second, row, column):
        first[row, column] = 1

    with breaks("view-gap", "host code writes first[0, 32]"):
        program(*map(from_dlpack, side_by_side()), 0, 32)
    with breaks("tensor-overrun", "that is second[0, 0]"):
        program(*zeros((2, 2, 8)), 2, 0)
