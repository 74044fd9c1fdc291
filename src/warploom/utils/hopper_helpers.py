"""The usual choices of MMA, shared-memory layout and store instruction on Hopper."""

from __future__ import annotations

from typing import Any

from ..cute.atom import CopyAtom, make_copy_atom
from ..cute.nvgpu import CopyUniversalOp, OperandMajorMode, warpgroup
from ..cute.nvgpu.swizzles import widest_atom
from ..cute.nvgpu.warp import StMatrix8x8x16bOp
from ..cute.nvgpu.warpgroup import OperandSource, SmemLayoutAtomKind
from ..cute.storage import storage_bits
from ..cute.tiled_mma import TiledMma, make_tiled_mma
from ..frontend.numeric import Numeric
from ..frontend.user_op import public_op
from ..layout import ComposedLayout, size, tile_to_shape
from .layout import LayoutEnum

__all__ = [
    "compute_tile_shape_or_override",
    "get_smem_layout_atom",
    "get_smem_store_op",
    "make_smem_layout_a",
    "make_smem_layout_b",
    "make_smem_layout_epi",
    "make_trivial_tiled_mma",
    "sm90_get_smem_store_op",
]


@public_op
def get_smem_store_op(
    layout_d: LayoutEnum, elem_ty_d: type[Numeric], elem_ty_acc: type[Numeric]
) -> CopyAtom:
    """Return the atom that stores accumulators to shared memory as `elem_ty_d`.

    It is `stmatrix` for a 16-bit type and plain stores otherwise, whatever `elem_ty_acc` is.
    """
    if elem_ty_d.width == 16:
        return make_copy_atom(StMatrix8x8x16bOp(layout_d.is_m_major_c(), 4), elem_ty_d)
    return make_copy_atom(CopyUniversalOp(), elem_ty_d)


sm90_get_smem_store_op = get_smem_store_op


@public_op
def make_trivial_tiled_mma(
    a_dtype: type[Numeric],
    b_dtype: type[Numeric],
    a_leading_mode: OperandMajorMode,
    b_leading_mode: OperandMajorMode,
    acc_dtype: type[Numeric],
    atom_layout_mnk: tuple[int, int, int],
    tiler_mn: tuple[int, int],
    a_source: OperandSource = OperandSource.SMEM,
) -> TiledMma:
    """Return a tiled MMA of the WGMMA that suits the types.

    `tiler_mn` is the instruction's (64, N), and `atom_layout_mnk` the number of warpgroups along M,
    N and K. The leading modes say which mode of A and of B is contiguous.
    """
    shape = (size(tiler_mn, 0), size(tiler_mn, 1), 256 // a_dtype.width)
    common = (acc_dtype, shape, a_source, a_leading_mode, b_leading_mode)
    op: warpgroup.MmaOp
    if a_dtype.width == 8:
        op = (warpgroup.MmaF8Op if a_dtype.is_float else warpgroup.MmaI8Op)(
            a_dtype, b_dtype, *common
        )
    elif a_dtype.width == 16 and a_dtype is b_dtype:
        op = warpgroup.MmaF16BF16Op(a_dtype, *common)
    elif all(dtype.is_float and dtype.width == 32 for dtype in (a_dtype, b_dtype, acc_dtype)):
        op = warpgroup.MmaTF32Op(*common[1:])
    else:
        raise TypeError(f"no WGMMA multiplies {a_dtype} by {b_dtype} into {acc_dtype}")
    return make_tiled_mma(op, atom_layout_mnk)


@public_op
def get_smem_layout_atom(
    layout: LayoutEnum, element_type: type[Numeric], major_mode_size: int
) -> SmemLayoutAtomKind:
    """Return the layout atom kind with the widest swizzle that divides the contiguous mode.

    `major_mode_size` is that mode's extent in elements.
    """
    line_bytes = size(major_mode_size) * storage_bits(element_type) // 8
    return SmemLayoutAtomKind[widest_atom(layout.mma_major_mode(), line_bytes)]


@public_op
def make_smem_layout_a(
    a_layout: LayoutEnum, mma_tiler_mnk: Any, a_dtype: type[Numeric], num_stages: int
) -> ComposedLayout:
    """Return the swizzled layout (M, K, stage) of A in shared memory, for TMA and WGMMA."""
    return _staged(a_layout, a_dtype, (mma_tiler_mnk[0], mma_tiler_mnk[2], num_stages))


@public_op
def make_smem_layout_b(
    b_layout: LayoutEnum, mma_tiler_mnk: Any, b_dtype: type[Numeric], num_stages: int
) -> ComposedLayout:
    """Return the swizzled layout (N, K, stage) of B in shared memory, for TMA and WGMMA."""
    return _staged(b_layout, b_dtype, (mma_tiler_mnk[1], mma_tiler_mnk[2], num_stages))


@public_op
def make_smem_layout_epi(
    epi_dtype: type[Numeric],
    epi_layout: LayoutEnum,
    epi_tile: Any,
    epi_stage: int,
    smem_trg_shape: Any = None,
    smem_order: Any = None,
) -> ComposedLayout:
    """Return the swizzled layout (M, N, stage) of an epilogue's subtiles, for TMA stores.

    `smem_trg_shape` replaces that shape, and `smem_order` the order in which atoms fill it.
    """
    tile = (epi_tile[0], epi_tile[1], epi_stage)
    return _staged(epi_layout, epi_dtype, tile, smem_trg_shape, smem_order)


def _staged(
    layout: LayoutEnum,
    dtype: type[Numeric],
    tile: tuple[Any, ...],
    shape: Any = None,
    order: Any = None,
) -> ComposedLayout:
    by_rows = layout is LayoutEnum.ROW_MAJOR
    kind = get_smem_layout_atom(layout, dtype, tile[1 if by_rows else 0])
    shape = tile if shape is None else shape
    if order is None:
        order = (*((0, 1) if by_rows else (1, 0)), *range(2, len(shape)))
    return tile_to_shape(warpgroup.make_smem_layout_atom(kind, dtype), shape, order)


@public_op
def compute_tile_shape_or_override(
    tile_shape_mnk: Any,
    element_type: type[Numeric],
    is_cooperative: bool = False,
    epi_tile_override: tuple[int, int] | None = None,
) -> tuple[int, int]:
    """Return the shape (M, N) of the epilogue's subtile, or `epi_tile_override` if it is given.

    It is for one warpgroup or, if `is_cooperative`, for two.
    """
    if epi_tile_override is not None:
        return epi_tile_override
    rows, columns = (128, 32) if is_cooperative else (64, 64 if element_type.width == 8 else 32)
    return min(rows, size(tile_shape_mnk, 0)), min(columns, size(tile_shape_mnk, 1))
