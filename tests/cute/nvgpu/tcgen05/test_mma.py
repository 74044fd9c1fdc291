"""TMA loads feeding tcgen05 MMAs, exactly against NumPy, and the rules of the operations."""

import numpy as np
import pytest
from one_block import REFUSED
from one_tile import MN, ONE, SMEM, TMEM, TWO, K, check, run

import warploom as wl
from warploom import cute
from warploom.cute.nvgpu import OpError, tcgen05
from warploom.cute.nvgpu.tcgen05 import Field
from warploom.utils import sm100

F16, BF16, F32, TF32, I32 = wl.Float16, wl.BFloat16, wl.Float32, wl.TFloat32, wl.Int32
E4M3, E5M2, E8M0, I8, U8 = wl.Float8E4M3FN, wl.Float8E5M2, wl.Float8E8M0FNU, wl.Int8, wl.Uint8
E2M1, E2M3, E3M2 = wl.Float4E2M1FN, wl.Float6E2M3FN, wl.Float6E3M2FN


def dense(shape=(128, 32), group=ONE, types=(F16, F16, F32), majors=(K, K), source=SMEM):
    return sm100.make_trivial_tiled_mma(*types[:2], *majors, types[2], group, shape, source).op


@pytest.mark.parametrize("source", [SMEM, TMEM])
@pytest.mark.parametrize(("m", "group"), [(128, ONE), (64, ONE), (256, TWO), (128, TWO)])
def test_every_layout_of_the_sums(blackwell, m, group, source):
    check(blackwell, dense((m, 64), group, source=source))


@pytest.mark.parametrize(
    ("types", "majors", "n"),
    [
        ((F16, F16, F16), (MN, K), 48), ((BF16, BF16, F32), (MN, MN), 128),
        ((F16, F16, F32), (K, MN), 8), ((F16, F16, F32), (K, MN), 96),
        ((TF32, TF32, F32), (K, K), 24), ((TF32, TF32, F32), (MN, MN), 64),
        ((E4M3, E5M2, F32), (MN, MN), 32), ((E5M2, E2M1, F16), (K, K), 16),
        ((E2M3, E3M2, F32), (K, K), 16), ((I8, I8, I32), (K, MN), 16), ((U8, U8, I32), (MN, K), 8),
    ],
    ids=str,
)  # fmt: skip
def test_types_and_major_modes(blackwell, types, majors, n):
    check(blackwell, dense((128, n), types=types, majors=majors))


def test_a_pair_shares_out_a_transposed_b(blackwell):
    check(blackwell, dense((256, 256), TWO, majors=(MN, MN)))


@pytest.mark.parametrize("m", [64, 128])
def test_instructions_side_by_side(blackwell, m):
    check(blackwell, dense((m, 32)), repeats=2)


def test_fields_set_at_run_time(blackwell):
    @cute.jit
    def multiply(mma, sums, a, b):
        rows, columns = mma.make_fragment_A(a[0]), mma.make_fragment_B(b[0])
        for round in range(3 + cute.arch.block_idx()[0]):  # -AB, -AB, and -A times -B.
            mma.set(Field.NEGATE_A, True)
            mma.set(Field.NEGATE_B, round == 2)
            for k in range(4):
                cute.gemm(mma, sums, rows[None, None, k], columns[None, None, k], sums)
                mma.set(Field.ACCUMULATE, True)

    product, c, _ = run(blackwell, dense(), multiply)
    np.testing.assert_array_equal(c, -product)


class WideMXF4Op(tcgen05.MmaMXF4NVF4Op):
    def __init__(self, sf_dtype):
        types, shape = (E2M1, E2M1, F32, sf_dtype), (128, 16, 64)
        tcgen05.BlockScaledMmaOp.__init__(self, *types, 32, shape, ONE, SMEM, K, K)


BLOCK_SCALED = [
    tcgen05.MmaMXF8Op(E4M3, (128, 128, 32), ONE, SMEM, K, MN),
    tcgen05.MmaMXF8F6F4Op(E2M1, E5M2, (256, 64, 32), TWO, SMEM, K, K),
    tcgen05.MmaMXF4Op((128, 192, 64), ONE, SMEM),
    tcgen05.MmaMXF4NVF4Op(E4M3, (256, 256, 64), TWO, SMEM),
    tcgen05.MmaMXF4NVF4Op(E8M0, (128, 8, 64), ONE, SMEM),
    WideMXF4Op(E8M0),
    tcgen05.MmaMXF8Op(E5M2, (128, 32, 32), ONE, TMEM, K, K),
]


@pytest.mark.parametrize("op", BLOCK_SCALED, ids=lambda op: type(op).__name__)
def test_block_scales(blackwell, op):
    check(blackwell, op)


def test_scales_named_by_fields_in_a_run_time_loop(blackwell):
    @cute.jit
    def multiply(mma, sums, a, b):
        for k in range(4 + cute.arch.block_idx()[0]):
            mma.set(Field.SFA, a[1][None, None, k].iterator)
            mma.set(Field.SFB, b[1][None, None, k].iterator)
            mma.set(Field.ACCUMULATE, k > 0)
            cute.gemm(mma, sums, a[0][None, None, k], b[0][None, None, k], sums)

    check(blackwell, BLOCK_SCALED[0], multiply=multiply)


SPARSE = [
    tcgen05.MmaF16BF16SparseOp(F16, F32, (128, 64, 32), ONE, SMEM, K, K),
    tcgen05.MmaF16BF16SparseOp(BF16, F32, (256, 128, 32), TWO, SMEM, MN, MN),
    tcgen05.MmaF16BF16SparseOp(F16, F32, (128, 16, 32), ONE, TMEM, K, K),
    tcgen05.MmaTF32SparseOp((128, 32, 16), ONE, SMEM, K, K),
    tcgen05.MmaI8SparseOp(I8, (128, 32, 64), ONE, SMEM, K, K),
    tcgen05.MmaF8F6F4SparseOp(E4M3, E5M2, F32, (256, 32, 64), TWO, SMEM, K, K),
]


@pytest.mark.parametrize("op", SPARSE, ids=lambda op: type(op).__name__)
def test_a_sparse_gemm(blackwell, op):
    assert "tcgen05.mma.sp" in check(blackwell, op).ptx


@pytest.mark.parametrize(
    ("group", "shape", "dtype", "stages", "text"),
    [
        (ONE, (128, 256), F32, 2, "((128,256),1,1,2):((65536,1),0,0,256)"),
        (ONE, (128, 64), F16, 2, "((128,64),1,1,2):((131072,2),0,0,128)"),
        (ONE, (64, 64), F32, 2, "(((16,4),64),1,1,2):(((65536,2097152),1),0,0,1048576)"),
        (ONE, (64, 64), F32, 3, "(((16,4),64),1,1,3):(((65536,2097152),1),0,0,64)"),
        (TWO, (128, 64), F32, 2, "((64,(32,2)),1,1,2):((65536,(1,4194304)),0,0,32)"),
    ],
)
def test_the_layout_of_staged_sums(group, shape, dtype, stages, text):
    mma = sm100.make_trivial_tiled_mma(F16, K, K, dtype, group, shape)
    assert str(mma.make_fragment_C((*mma.partition_shape_C(shape), stages)).layout) == text


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dense((256, 64)), "M for CtaGroup.ONE must be 64 or 128"),
        (lambda: dense((256, 24), TWO), "N must be a multiple of 16"),
        (lambda: dense((128, 40), types=(I8, I8, I32)), "N must be a multiple of 16"),
        (lambda: dense((128, 8), types=(E4M3, E4M3, F32), majors=(K, MN)), "multiple of 16"),
        (lambda: dense(types=(BF16, BF16, F16)), "accumulator for BFloat16 must be Float32"),
        (lambda: dense(types=(E2M1, E2M1, F32), majors=(MN, K)), "can't be transposed"),
        (lambda: dense(majors=(MN, K), source=TMEM), "K-major when it is in TMEM"),
        (lambda: tcgen05.MmaTF32Op((128, 8, 16), ONE, SMEM, K, K), "K for TFloat32 must be 8"),
        (lambda: tcgen05.MmaTF32Op((128, 8, 8), 1, SMEM, K, K), "cta_group must be"),
        (lambda: tcgen05.MmaMXF4Op((64, 64, 64), ONE, SMEM), "must be 128, not 64"),
        (lambda: WideMXF4Op(E4M3), "sf_vec_size for Float8E4M3FN must be 16"),
        (lambda: tcgen05.MmaMXF4NVF4Op(E5M2, (128, 8, 64), ONE, SMEM), "type of the scales"),
        (lambda: tcgen05.MmaTF32SparseOp((128, 16, 16), TWO, SMEM, K, K), "must be 256"),
    ],
)
def test_what_the_instruction_lacks_is_refused(make, message):
    with pytest.raises(OpError, match=message):
        make()


def gemm(mma, d, a, b, c=None, **fields):
    cute.gemm(mma, d, a, b, d if c is None else c, **fields)


def moved(tensor):
    return cute.make_tensor(tensor.iterator + 64, tensor.layout)


def plain(tensor):
    return cute.make_tensor(tensor.iterator, tensor.shape)


@pytest.mark.parametrize(
    ("op", "multiply", "message"),
    [
        (dense(), lambda m, d, a, b: gemm(m, d, a, b, moved(d), accum_c=True), "D must be C"),
        (dense(), lambda m, d, a, b: gemm(m, plain(d), a, b), "layout from make_fragment_C"),
        (dense(), lambda m, d, a, b: gemm(m, d, plain(a[0]), b), "no descriptor expresses"),
        (dense(), lambda m, d, a, b: gemm(m, d, m.make_fragment_B(b[0]), b), "128x16 .* not"),
        (dense(), lambda m, d, a, b: gemm(m, d, [a[0], d], b), "`a` must be one tensor"),
        (dense(), lambda m, d, a, b: m.set(Field.SFA, d.iterator), "not a field"),
        (BLOCK_SCALED[0], lambda m, d, a, b: gemm(m, d, a[0], b), "gemm needs SFA"),
        (BLOCK_SCALED[0], lambda m, d, a, b: gemm(m, d, a, b[0], sf_b=b[1].iterator), "serves"),
        (BLOCK_SCALED[0], lambda m, d, a, b: gemm(m, d, a, [b[0], plain(b[1])]), "layout_sfb"),
        (SPARSE[0], lambda m, d, a, b: gemm(m, d, a[0], b), r"\[values, metadata\]"),
    ],
)
def test_wrong_operands_are_refused(blackwell_simulator, op, multiply, message):
    with pytest.raises(REFUSED, match=message):
        run(blackwell_simulator, op, multiply)


def test_hopper_has_no_such_mma(simulator):
    with pytest.raises(wl.CompileError, match=r"tcgen05.*sm_100"):
        run(simulator, dense())
