"""The helpers' choices as values. `test_mma.py` and `gemm/test_sm100.py` run them."""

import pytest
from one_tile import MN, ONE, SMEM, TWO, K

import warploom as wl
from warploom import cute
from warploom.cute.nvgpu import tcgen05
from warploom.utils import LayoutEnum, blockscaled_layout, sm100

F16, F32, FP4, E4M3, E8M0 = (
    wl.Float16,
    wl.Float32,
    wl.Float4E2M1FN,
    wl.Float8E4M3FN,
    wl.Float8E8M0FNU,
)


def test_one_input_type_stands_for_both():
    rest = {"acc_dtype": F32, "cta_group": ONE, "mma_tiler_mn": (128, 64)}
    modes = {"a_leading_mode": K, "b_leading_mode": MN}
    made = [
        sm100.make_trivial_tiled_mma(F16, F16, K, MN, **rest),
        sm100.make_trivial_tiled_mma(F16, K, MN, **rest),
        sm100.make_trivial_tiled_mma(ab_dtype=F16, **modes, **rest),
        sm100.make_trivial_tiled_mma(a_dtype=F16, b_dtype=F16, **modes, **rest),
    ]
    assert {mma.op for mma in made} == {
        tcgen05.MmaF16BF16Op(F16, F32, (128, 64, 16), ONE, SMEM, K, MN)
    }


def test_the_layouts_of_a_pairs_operands():
    mma = sm100.make_trivial_tiled_mma(F16, K, MN, F32, TWO, (256, 256))
    a, b = (
        str(make(mma, (256, 256, 64), F16, 3))
        for make in (sm100.make_smem_layout_a, sm100.make_smem_layout_b)
    )
    assert a == "S<3,4,3> o 0 o ((128,16),1,4,3):((64,1),0,16,8192)"
    assert b == "S<3,4,3> o 0 o (((64,2),16),1,4,3):(((1,4096),64),0,1024,8192)"
    plain = sm100.make_smem_layout(K, (128, 64), F16, 3)
    assert str(plain) == "S<3,4,3> o 0 o (128,64,3):(64,1,8192)"


@pytest.mark.parametrize(
    ("cluster", "blocks", "multicasts"),
    [((1, 1), 1, ""), ((2, 1), 1, "B SFB"), ((2, 1), 2, "SFB"), ((4, 2), 2, "A B SFB")],
)
def test_a_load_is_a_multicast_if_several_blocks_need_it(cluster, blocks, multicasts):
    for name in ("A", "B", "SFB"):
        op = getattr(sm100, f"cluster_shape_to_tma_atom_{name}")(cluster, cute.make_layout(blocks))
        assert ("Multicast" in str(op), op.cta_group.value) == (name in multicasts.split(), blocks)


def test_the_pieces_of_an_epilogue():
    rows = LayoutEnum.ROW_MAJOR
    pieces = [
        sm100.compute_epilogue_tile_shape((128, 256), True, rows, F16),
        sm100.compute_epilogue_tile_shape((64, 256), True, rows, F16),
        sm100.compute_epilogue_tile_shape((64, 96), False, rows, F16),
        sm100.compute_epilogue_tile_shape(
            (128, 128), False, rows, F16, layout_c=rows, elem_ty_c=F32
        ),
    ]
    assert [cute.pretty_str(piece) for piece in pieces] == [
        "(128:1,32:1)", "(64:1,(32,2):(1,128))", "(64:1,32:1)", "(128:1,16:1)",
    ]  # fmt: skip


def test_the_layouts_of_scales():
    whole = blockscaled_layout.tile_atom_to_shape_SF((200, 96, 2), 16)
    assert [whole(at) for at in ((37, 15, 0), (0, 80, 0), (128, 0, 0), (0, 0, 1))] == [
        84,
        513,
        1024,
        2048,
    ]
    mma = sm100.make_blockscaled_trivial_tiled_mma(FP4, K, K, E8M0, 32, ONE, (128, 192))
    staged = blockscaled_layout.make_smem_layout_sfb(mma, (128, 192, 256), 32, 3)
    assert cute.cosize(staged) == 3 * 256 * 8
    held = blockscaled_layout.make_tmem_layout_sfb(mma, (128, 192, 256), 32, staged[:3])
    assert str(held) == "((((32,8),4),(32,2)),1,(2,2)):((((262144,4),8388608),(0,1)),0,(2,32))"


DENSE = sm100.make_trivial_tiled_mma(F16, K, K, F32, ONE, (128, 64))
SCALED = sm100.make_blockscaled_trivial_tiled_mma(E4M3, K, K, E8M0, 32, ONE, (128, 64))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sm100.make_trivial_tiled_mma(F16, E4M3, K, K, F32, ONE, (64, 8)), "no tcgen05"),
        (lambda: sm100.make_trivial_tiled_mma(wl.Int8, K, K, F32, ONE, (64, 8)), "in Int32, not"),
        (
            lambda: sm100.make_blockscaled_trivial_tiled_mma(FP4, K, K, E4M3, 32, ONE, (128, 8)),
            "scales are",
        ),
        (
            lambda: sm100.make_blockscaled_trivial_tiled_mma(FP4, K, MN, E8M0, 32, ONE, (128, 8)),
            "K-major",
        ),
        (lambda: sm100.make_smem_layout_a(DENSE, (128, 64, 24), F16, 2), "multiple of the MMA's"),
        (lambda: sm100.make_smem_layout(K, (128, 128), wl.Float6E2M3FN, 2), "for Uint8"),
        (lambda: sm100.make_tmem_layout_e(DENSE, (128, 64, 64)), "not sparse"),
        (lambda: sm100.cluster_shape_to_tma_atom_A((1, 2), cute.make_layout(2)), "can't tile"),
        (
            lambda: blockscaled_layout.make_smem_layout_sfa(DENSE, (128, 64, 128), 32, 1),
            "no scales",
        ),
        (lambda: blockscaled_layout.make_smem_layout_sfa(SCALED, (128, 64, 128), 16, 1), "each 32"),
        (
            lambda: blockscaled_layout.make_smem_layout_sfa(SCALED, (128, 64, 64), 32, 1),
            "four scales",
        ),
        (
            lambda: blockscaled_layout.make_smem_layout_sfb(SCALED, (128, 128, 128), 32, 1),
            "side by side",
        ),
    ],
)
def test_what_no_instruction_does_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_shared_layout_gives_a_boolean_a_byte():
    for helpers in (sm100, wl.utils.sm90):
        booleans, octets = (
            helpers.make_smem_layout_epi(dtype, LayoutEnum.ROW_MAJOR, (128, 64), 2)
            for dtype in (wl.Boolean, wl.Uint8)
        )
        assert booleans == octets


def test_the_chunk_of_scales_in_either_major_mode():
    scales, major = blockscaled_layout, cute.nvgpu.OperandMajorMode
    assert str(scales.BlockScaledBasicChunk(16).layout) == "((32,4),(16,4)):((16,4),(0,1))"
    across = scales.BlockScaledBasicChunk(32, major.MN).layout
    assert str(across) == "((32,4),(32,4)):((0,1),(16,4))"
    assert scales.make_smem_layout_sf((128, 128), 16, 2)((33, 80, 1)) == 20 + 513 + 1024


def test_the_permutation_of_a_block_scaled_warp_mma():
    m, n, k = sm100.get_permutation_mnk((256, 128, 128), 16, False)
    assert (m, str(n), k) == (128, "(8,2,2):(1,16,8)", 64)


def test_a_row_that_tma_cannot_load_is_named():
    check, half = sm100.check_gemm_tma_alignment, cute.Float16
    check(3, 8, 8, half, half, half, "k", "k", "n")
    with pytest.raises(ValueError, match=r"D's contiguous mode.*3 elements"):
        check(3, 8, 8, half, half, half, "k", "k", "m")
