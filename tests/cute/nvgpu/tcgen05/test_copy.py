"""Copies to and from tensor memory. Each is undone by the plainest one, so must agree with it."""

import numpy as np
import pytest
from one_block import REFUSED, launch, shared_tensor

import warploom as wl
from warploom import cute, pipeline, utils
from warploom.cute.nvgpu import OpError, tcgen05
from warploom.cute.nvgpu.tcgen05 import Pack, Repetition, SmemLayoutAtomKind, Unpack

SHAPES = ["32x32b", "16x32bx2", "16x64b", "16x128b", "16x256b"]


def with_tmem(device, body, *arrays):
    """Run `body(pointer to words, *tensors)` in a warpgroup."""

    def kernel(*tensors):
        allocator = utils.TmemAllocator(
            cute.arch.alloc_smem(wl.Int32, 1), pipeline.NamedBarrier(1, 128)
        )
        allocator.allocate(64)
        allocator.wait_for_alloc()
        body(allocator.retrieve_ptr(wl.Int32), *tensors)
        cute.arch.sync_threads()
        allocator.free(allocator.retrieve_ptr())

    return launch(device, kernel, *arrays, threads=128)


def matrix_at(words, dtype, columns, spacing=1):
    layout = cute.make_layout((128, columns), stride=(65536 * 32 // dtype.width, spacing))
    return cute.make_tensor(cute.recast_ptr(words, dtype=dtype), layout)


def sliced(op, tensor):
    atom = cute.make_copy_atom(op, tensor.element_type)
    return tcgen05.make_tmem_copy(atom, tensor).get_slice(cute.arch.thread_idx()[0])


def store(op, source, target):
    mine = sliced(op, target)
    held = cute.make_rmem_tensor(mine.partition_S(source).shape, source.element_type)
    cute.autovec_copy(mine.partition_S(source), held)
    cute.copy(mine, held, mine.partition_D(target))
    cute.arch.fence_view_async_tmem_store()


def load(op, source, target):
    mine = sliced(op, source)
    held = cute.make_rmem_tensor(mine.partition_D(target).shape, target.element_type)
    cute.copy(mine, mine.partition_S(source), held)
    cute.autovec_copy(held, mine.partition_D(target))


def distinct(rows, columns, dtype):
    return np.random.default_rng(0).integers(0, 256, (rows, columns)).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "repeat", "is_packed"),
    [(np.float32, 2, False), (np.uint8, 1, False), (np.float16, 2, True)],
)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_load_and_store(blackwell, shape, dtype, repeat, is_packed):
    pack = Pack.PACK_16b_IN_32b if is_packed else Pack.NONE
    unpack = Unpack.UNPACK_32b_IN_16b if is_packed else Unpack.NONE

    def body(words, given, stored, loaded):
        first, second = (matrix_at(words + at, given.dtype, 32, 1 + is_packed) for at in (0, 32))
        store(getattr(tcgen05, f"St{shape}Op")(Repetition(repeat), unpack), given, first)
        load(tcgen05.Ld32x32bOp(Repetition.x4, pack), first, stored)
        store(tcgen05.St32x32bOp(Repetition.x4, unpack), given, second)
        load(getattr(tcgen05, f"Ld{shape}Op")(Repetition(repeat), pack), second, loaded)

    given = distinct(128, 32, dtype)
    outs = np.zeros_like(given), np.zeros_like(given)
    with_tmem(blackwell, body, given, *outs)
    np.testing.assert_array_equal(outs, [given, given])


@pytest.mark.parametrize(
    ("op", "kind", "lanes", "rows_of_lanes"),
    [
        (tcgen05.Cp128x256bOp, "K_SW64", (128, 1), [0, 1, 2, 3]),
        (tcgen05.Cp128x256bOp, "K_INTER", (128, 1), [0, 1, 2, 3]),
        (tcgen05.Cp128x128bOp, "K_SW32", (128, 1), [0, 1, 2, 3]),
        (tcgen05.Cp4x32x128bOp, "K_INTER", ((32, 4), (1, 32)), [0, 0, 0, 0]),
        (tcgen05.Cp2x64x128b0213Op, "K_INTER", ((64, 2), (1, 64)), [0, 1, 0, 1]),
        (tcgen05.Cp2x64x128b0123Op, "K_INTER", ((32, 2, 2), (1, 64, 32)), [0, 0, 1, 1]),
    ],
)
@pytest.mark.parametrize("is_whole", [False, True], ids=["copy", "block_copy"])
def test_every_copy_from_shared_memory(blackwell, op, kind, lanes, rows_of_lanes, is_whole):
    @cute.jit
    def body(words, given, out):
        atom = tcgen05.make_smem_layout_atom(SmemLayoutAtomKind[kind], given.dtype)
        shared = shared_tensor(given.dtype, cute.tile_to_shape(atom, given.shape, (0, 1)))
        done, thread = cute.arch.alloc_smem(wl.Int64, 1), cute.arch.thread_idx()[0]
        matrix = matrix_at(words, given.dtype, 32)
        target = cute.composition(matrix, (cute.make_layout(lanes[0], stride=lanes[1]), None))
        if thread == 0:
            cute.arch.mbarrier_init(done, 1)
        if thread < given.shape[0]:
            cute.autovec_copy(given[thread, None], shared[thread, None])
        cute.arch.fence_view_async_shared()
        cute.arch.sync_threads()
        if thread == 0:
            mover = cute.make_copy_atom(op(), given.dtype)
            if is_whole:
                utils.block_copy(mover, shared, target)
            else:
                mine = tcgen05.make_s2t_copy(mover, target).get_slice(0)
                cute.copy(mine, mine.partition_S(shared), mine.partition_D(target))
            tcgen05.commit(done)
        cute.arch.mbarrier_wait(done, 0)
        load(tcgen05.Ld32x32bOp(Repetition.x16), matrix, out)

    given = distinct(32 * (max(rows_of_lanes) + 1), 32, np.float16)
    out = np.zeros((128, 32), np.float16)
    with_tmem(blackwell, body, given, out)
    np.testing.assert_array_equal(out.reshape(4, 32, 32), given.reshape(-1, 32, 32)[rows_of_lanes])


def test_a_pointer_counts_elements_and_gives_the_address_of_ptx(blackwell):
    def body(given, out):
        words = cute.make_ptr(wl.Float32, given[0], cute.AddressSpace.tmem)
        scales = cute.recast_ptr(words + 3, dtype=wl.Uint8)
        again = cute.make_ptr(wl.Uint8, (scales + 7).toint(), cute.AddressSpace.tmem)
        pointers = [words + 65536 + given[1], scales + 6, scales + given[1], again + 1]
        for index, pointer in enumerate(pointers):
            out[index] = pointer.toint()

    out = np.zeros(4, np.uint32)
    launch(blackwell, body, np.array([0x20_0040, -3], np.int32), out)
    assert out.tolist() == [0x21_003D, 0x8020_0044, 0x4020_0042, 0x20_0045]


def test_what_an_atom_says_of_itself():
    atom = cute.make_copy_atom(tcgen05.St16x32bx2Op(Repetition.x8), wl.Float32)
    assert tcgen05.get_tmem_copy_properties(atom) == (16, 32, 8, Unpack.NONE)
    assert tcgen05.is_tmem_store(atom) and not tcgen05.is_tmem_load(atom)
    atom = cute.make_copy_atom(tcgen05.Ld16x256bOp(Repetition.x2), wl.Float32)
    assert str(atom.layout_dst_tv) == "((4,8),(2,2,2)):((2,16),(1,128,8))"


@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (lambda: tcgen05.Ld16x256bOp(Repetition.x64), "repetition of 16x256b"),
        (lambda: tcgen05.Ld32x32bOp(32), "repeat must be"),
        (lambda: tcgen05.St32x32bOp(Repetition.x1, Pack.NONE), "unpack must be"),
        (lambda: tcgen05.Cp128x128bOp(2), "cta_group must be"),
        (
            lambda: cute.make_copy_atom(tcgen05.Ld32x32bOp(pack=Pack.PACK_16b_IN_32b), wl.Float32),
            "width of the elements must be 16",
        ),
    ],
)
def test_each_broken_rule_is_named(make, rule):
    with pytest.raises(OpError, match=rule):
        make()


def load_what_was_not_partitioned(matrix, out):
    mine = sliced(tcgen05.Ld32x32bOp(), matrix)
    cute.copy(mine, cute.make_tensor(matrix.iterator, 32), cute.make_rmem_tensor(1, wl.Float32))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda matrix, out: matrix[0], "reached only by the copies"),
        (lambda matrix, out: cute.autovec_copy(matrix, out), "CopyUniversalOp must be in"),
        (lambda matrix, out: sliced(tcgen05.Ld32x32bOp(), out), "must be in tmem"),
        (lambda matrix, out: sliced(tcgen05.Ld32x32bOp(Repetition.x16), matrix), "doesn't fit"),
        (load_what_was_not_partitioned, "partition it by a tiled copy"),
    ],
)
def test_misuse_of_tensor_memory_is_refused(blackwell_simulator, use, message):
    with pytest.raises(REFUSED, match=message):
        with_tmem(
            blackwell_simulator,
            lambda words, out: use(matrix_at(words, wl.Float32, 8), out),
            distinct(128, 8, np.float32),
        )


@pytest.mark.parametrize(
    ("kind", "reduce"), [("MAX", np.max), ("MINABS", lambda x, axis: np.abs(x).min(axis))]
)
def test_a_load_also_gives_the_extremum_of_each_instruction(simulator, kind, reduce):
    def body(words, source, target, extrema):
        matrix = matrix_at(words, wl.Float32, 16)
        store(tcgen05.St32x32bOp(Repetition.x8), source, matrix)
        op = tcgen05.LdRed32x32bOp(Repetition.x8, redOp=tcgen05.TmemLoadRedOp[kind])
        mine = sliced(op, matrix)
        held = cute.make_rmem_tensor(mine.partition_D(target).shape, wl.Float32)
        found = cute.make_rmem_tensor((1, *held.shape[1:]), wl.Float32)
        cute.copy(mine, mine.partition_S(matrix), (held, found))
        cute.autovec_copy(held, mine.partition_D(target))
        for half in range(2):
            extrema[cute.arch.thread_idx()[0], half] = found[half]

    source = distinct(128, 16, np.float32) - 128
    target, extrema = np.zeros_like(source), np.zeros((128, 2), np.float32)
    with wl.simulate("sm_103a"):
        with_tmem(simulator, body, source, target, extrema)
    assert (target == source).all()
    assert (extrema == reduce(source.reshape(128, 2, 8), 2)).all()
