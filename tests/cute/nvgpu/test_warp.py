"""`ldmatrix`, `mma.sync` and `stmatrix`, joined by tiled copies, exactly against NumPy."""

import numpy as np
import pytest
from one_block import REFUSED, launch, numbers, shared_tensor

import warploom as wl
from warploom import cute
from warploom.cute.nvgpu import CopyUniversalOp, OpError, warp

F16, BF16, F32, I32 = wl.Float16, wl.BFloat16, wl.Float32, wl.Int32


@cute.jit
def staged(tensor):
    """Return a copy of a matrix in swizzled shared memory."""
    swizzled = cute.make_composed_layout(cute.make_swizzle(2, 4, 3), 0, tensor.layout)
    shared = shared_tensor(tensor.element_type, swizzled)
    for index in range(cute.arch.thread_idx()[0], cute.size(tensor), cute.arch.block_dim()[0]):
        shared[index] = tensor[index]
    cute.arch.sync_threads()
    return shared


def check(device, op, types, load, store=None, order="C", atoms=(2, 2, 1)):
    m, n, _ = op.shape_mnk
    tile = (atoms[0] * max(m, 16), atoms[1] * 2 * n, 256 // types[0].width)

    def body(a, b, c):
        tidx = cute.arch.thread_idx()[0]
        mma = cute.make_tiled_mma(op, atoms, tile)
        own, fragments = mma.get_slice(tidx), []
        for name, tensor in zip("AB", map(staged, (a, b))):
            fragment = getattr(mma, f"make_fragment_{name}")(
                getattr(own, f"partition_{name}")(tensor)
            )
            atom = cute.make_copy_atom(load, tensor.element_type)
            loader = getattr(cute, f"make_tiled_copy_{name}")(atom, mma).get_slice(tidx)
            cute.copy(loader, loader.partition_S(tensor), loader.retile(fragment))
            fragments.append(fragment)
        acc = mma.make_fragment_C(mma.partition_shape_C(c.shape))
        acc.store(own.partition_C(c).load())
        cute.gemm(mma, acc, *fragments, acc)
        shared = shared_tensor(types[2], c.layout)
        storer = cute.make_tiled_copy_C(
            cute.make_copy_atom(store or CopyUniversalOp(), types[2]), mma
        )
        cute.copy(storer, storer.retile(acc), storer.get_slice(tidx).partition_D(shared))
        cute.arch.sync_threads()
        cute.basic_copy(own.partition_C(shared), own.partition_C(c))

    shapes = ((64, 2 * tile[2]), (32, 2 * tile[2]), (64, 32))
    a, b, c = (
        np.asarray(numbers(*shape, dtype=dtype.numpy_dtype), order=order)
        for shape, dtype in zip(shapes, types)
    )
    expected = a.astype(np.float64) @ b.astype(np.float64).T + c
    launch(device, body, a, b, c, threads=32 * atoms[0] * atoms[1])
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_matrix_loads_and_stores(device, transpose, count):
    load, store = warp.LdMatrix8x8x16bOp(transpose, count), warp.StMatrix8x8x16bOp(transpose, count)
    op = warp.MmaF16BF16Op(F16, F16, (16, 8, 16))
    check(device, op, (F16,) * 3, load, store, order="F" if transpose else "C")


@pytest.mark.parametrize(
    ("op", "types"),
    [
        (warp.MmaF16BF16Op(F16, F32, (16, 8, 8)), (F16, F16, F32)),
        (warp.MmaF16BF16Op(BF16, F32, (16, 8, 16)), (BF16, BF16, F32)),
        (warp.MmaTF32Op((16, 8, 4)), (F32,) * 3),
        (warp.MmaTF32Op((16, 8, 8)), (F32,) * 3),
        (warp.MmaFP8Op(wl.Float8E4M3FN, F32, (16, 8, 32)), (wl.Float8E4M3FN,) * 2 + (F32,)),
        (warp.MmaFP8Op(wl.Float8E5M2, F16, (16, 8, 16)), (wl.Float8E5M2,) * 2 + (F16,)),
        (
            warp.MmaFP8Op(wl.Float8E5M2, F32, (16, 8, 32), wl.Float8E4M3FN),
            (wl.Float8E5M2, wl.Float8E4M3FN, F32),
        ),
        (warp.MmaI8Op(wl.Int8, wl.Uint8, I32, (16, 8, 32)), (wl.Int8, wl.Uint8, I32)),
        (warp.MmaI8Op(wl.Uint8, wl.Int8, I32, (16, 8, 16)), (wl.Uint8, wl.Int8, I32)),
        (warp.MmaI8Op(wl.Int8, wl.Int8, I32, (8, 8, 16)), (wl.Int8, wl.Int8, I32)),
    ],
    ids=str,
)
def test_every_type_and_shape(device, op, types):
    load = warp.LdMatrix8x16x8bOp if types[0].width == 8 else warp.LdMatrix8x8x16bOp
    check(device, op, types, load(False, 4))


@pytest.mark.parametrize(("loads", "stores"), [(1, 2), (2, 4), (2, 1)])
def test_matrices_of_bytes_are_transposed_both_ways(blackwell, loads, stores):
    def body(matrix, held_out, stored_out):
        lane, shared = cute.arch.lane_idx(), shared_tensor(wl.Uint8, matrix.layout)
        cute.autovec_copy(matrix[None, lane], shared[None, lane])
        cute.arch.sync_warp()
        for op in (warp.LdMatrix16x16x8bOp(True, loads), warp.StMatrix16x8x8bOp(True, stores)):
            atom, is_load = (
                cute.make_copy_atom(op, wl.Uint8),
                isinstance(op, warp.LdMatrix16x16x8bOp),
            )
            words = atom.layout_dst_tv if is_load else atom.layout_src_tv
            mine = cute.make_tiled_copy(atom, words, (16, cute.size(words) // 16)).get_slice(lane)
            if is_load:
                held = cute.make_rmem_tensor(mine.partition_D(matrix).shape, wl.Uint8)
                cute.copy(mine, mine.partition_S(shared), held)
                cute.autovec_copy(held, mine.partition_D(held_out))
            else:
                target = shared_tensor(wl.Uint8, matrix.layout)
                held = cute.make_rmem_tensor(mine.partition_S(matrix).shape, wl.Uint8)
                cute.autovec_copy(mine.partition_S(matrix), held)
                cute.copy(mine, held, mine.partition_D(target))
                cute.arch.sync_warp()
                cute.autovec_copy(target[None, lane], stored_out[None, lane])

    matrix = np.random.default_rng(0).integers(0, 256, (32, 16), np.uint8).T
    outs = np.zeros_like(matrix), np.zeros_like(matrix)
    launch(blackwell, body, matrix, *outs, threads=32)
    np.testing.assert_array_equal(outs, [matrix, matrix])


def test_the_fragments_are_nested_as_programs_expect():
    atom = cute.make_mma_atom(warp.MmaF16BF16Op(F16, F32, (16, 8, 16)))
    assert str(atom.tv_layout_A) == "((4,8),(2,2,2)):((32,1),(16,8,128))"
    assert str(atom.tv_layout_B) == "((4,8),(2,2)):((16,1),(8,64))"
    assert str(atom.tv_layout_C) == "((4,8),(2,2)):((32,1),(16,8))"


def test_rows_that_are_not_contiguous_are_refused(simulator):
    op = warp.MmaF16BF16Op(F16, F16, (16, 8, 16))
    with pytest.raises(REFUSED, match="8 contiguous elements"):
        check(simulator, op, (F16,) * 3, warp.LdMatrix8x8x16bOp(True, 4))


@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (lambda: warp.MmaF16BF16Op(F32, F32, (16, 8, 16)), "type of A"),
        (lambda: warp.MmaF16BF16Op(BF16, F16, (16, 8, 16)), "accumulator for BFloat16"),
        (lambda: warp.MmaF16BF16Op(F16, F32, (16, 16, 16)), "shape_mnk"),
        (lambda: warp.MmaFP8Op(wl.Int8, F32, (16, 8, 32)), "type of A"),
        (lambda: warp.MmaTF32Op((16, 8, 16)), "shape_mnk"),
        (lambda: warp.MmaI8Op(wl.Int8, F16, I32, (16, 8, 32)), "type of B"),
        (lambda: warp.LdMatrix8x8x16bOp(False, 3), "1 or 2 or 4"),
        (lambda: warp.LdMatrix8x16x8bOp(True, 4), "can't be transposed"),
        (lambda: warp.LdMatrix8x16x8bOp(False, 4, unpack_bits=4), "not implemented"),
        (lambda: cute.make_copy_atom(warp.StMatrix8x8x16bOp(True, 4), cute.Float64), "width"),
    ],
)
def test_each_broken_rule_is_named(make, rule):
    with pytest.raises(OpError, match=rule):
        make()
