"""The choices that the Hopper helpers make."""

import pytest

import warploom as wl
from warploom import cute
from warploom.cute.nvgpu import CopyUniversalOp, OperandMajorMode, warp
from warploom.utils import LayoutEnum, sm90

ROWS, COLUMNS = LayoutEnum.ROW_MAJOR, LayoutEnum.COL_MAJOR


@pytest.mark.parametrize(
    ("layout", "dtype", "extent", "kind"),
    [
        (ROWS, wl.Float16, 128, "K_SW128"),
        (ROWS, wl.Int8, 64, "K_SW64"),
        (COLUMNS, wl.BFloat16, 48, "MN_SW32"),
        (COLUMNS, wl.Float32, 12, "MN_INTER"),
    ],
)
def test_the_widest_swizzle_that_divides_the_mode(layout, dtype, extent, kind):
    assert sm90.get_smem_layout_atom(layout, dtype, extent).name == kind


def test_staged_layouts():
    a = sm90.make_smem_layout_a(ROWS, (128, 256, 64), wl.Float16, 4)
    assert str(a) == "S<3,4,3> o 0 o ((8,16),(64,1),(1,4)):((64,512),(1,0),(0,8192))"
    b = sm90.make_smem_layout_b(COLUMNS, (128, 256, 32), wl.Float16, 2)
    assert str(b) == "S<3,4,3> o 0 o ((64,4),(8,4),(1,2)):((1,2048),(64,512),(0,8192))"
    epi = sm90.make_smem_layout_epi(wl.Float16, ROWS, (64, 32), 4, (64, 32, 4, 2))
    assert (str(epi.inner), cute.product_each(epi), cute.cosize(epi)) == (
        "S<2,4,3>",
        (64, 32, 4, 2),
        16384,
    )


def test_the_store_of_accumulators():
    assert sm90.get_smem_store_op(COLUMNS, wl.BFloat16, wl.Float32).op == warp.StMatrix8x8x16bOp(
        True, 4
    )
    assert sm90.get_smem_store_op(ROWS, wl.Float32, wl.Float32).op == CopyUniversalOp()


def test_the_epilogue_tile():
    choose = sm90.compute_tile_shape_or_override
    assert choose((128, 256, 64), wl.Float16, is_cooperative=True) == (128, 32)
    assert choose((128, 256, 64), wl.Int8) == (64, 64)
    assert choose((64, 16, 64), wl.Float16) == (64, 16)
    assert choose((64, 16, 64), wl.Float16, epi_tile_override=(8, 8)) == (8, 8)


def test_types_that_no_instruction_has_are_refused():
    k = OperandMajorMode.K
    with pytest.raises(TypeError, match="no WGMMA multiplies Float16 by BFloat16"):
        sm90.make_trivial_tiled_mma(wl.Float16, wl.BFloat16, k, k, wl.Float32, (1, 1, 1), (64, 8))
