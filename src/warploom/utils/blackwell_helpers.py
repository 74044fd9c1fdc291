"""The usual choices of MMA, shared-memory layout and copy instruction on Blackwell."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from math import gcd
from typing import Any

from ..cute.atom import CopyAtom, make_copy_atom
from ..cute.nvgpu import CopyUniversalOp, OperandMajorMode, cpasync, tcgen05, warp
from ..cute.nvgpu.swizzles import widest_atom
from ..cute.nvgpu.tcgen05 import CtaGroup, OperandSource, SmemLayoutAtomKind, make_smem_layout_atom
from ..cute.nvgpu.tcgen05.issue import SparseTrait
from ..cute.storage import storage_bits
from ..cute.tiled_copy import TiledCopy
from ..cute.tiled_mma import TiledMma, make_tiled_mma
from ..frontend.numeric import Float8E8M0FNU, Numeric, NumericMeta
from ..frontend.user_op import public_op
from ..layout import (
    ComposedLayout,
    Layout,
    coalesce,
    flatten_to_tuple,
    product_each,
    size,
    tile_to_shape,
)
from .layout import LayoutEnum

__all__ = [
    "check_gemm_tma_alignment",
    "cluster_shape_to_tma_atom_A",
    "cluster_shape_to_tma_atom_B",
    "cluster_shape_to_tma_atom_SFB",
    "compute_epilogue_tile_shape",
    "compute_epilogue_tile_size",
    "get_permutation_mnk",
    "get_smem_layout_atom_ab",
    "get_smem_layout_atom_epi",
    "get_smem_store_op",
    "get_tmem_load_op",
    "make_blockscaled_trivial_tiled_mma",
    "make_smem_layout",
    "make_smem_layout_a",
    "make_smem_layout_atom",
    "make_smem_layout_b",
    "make_smem_layout_epi",
    "make_tmem_layout_e",
    "make_trivial_tiled_mma",
]


def _or_one_input_type(function: Callable[..., TiledMma]) -> Callable[..., TiledMma]:
    """Let one `ab_dtype` stand for a function's first two parameters, `a_dtype` and `b_dtype`."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> TiledMma:
        if "ab_dtype" in kwargs:
            args = (kwargs.pop("ab_dtype"), *args)
        names_b = "b_dtype" in kwargs or (len(args) > 1 and isinstance(args[1], NumericMeta))
        return function(*(args if names_b else (*args[:1], *args)), **kwargs)

    return call


@public_op
@_or_one_input_type
def make_trivial_tiled_mma(
    a_dtype: type[Numeric],
    b_dtype: type[Numeric],
    a_leading_mode: OperandMajorMode,
    b_leading_mode: OperandMajorMode,
    acc_dtype: type[Numeric],
    cta_group: CtaGroup,
    mma_tiler_mn: tuple[int, int],
    a_source: OperandSource = OperandSource.SMEM,
) -> TiledMma:
    """Return a tiled MMA of the one tcgen05 instruction that suits the types.

    `mma_tiler_mn` is the instruction's (M, N), for both CTAs if `cta_group` is TWO. The leading
    modes say which mode of A and of B is contiguous. One `ab_dtype` may stand for both input types.
    """
    shape = (size(mma_tiler_mn, 0), size(mma_tiler_mn, 1), 256 // max(a_dtype.width, 8))
    common = (shape, cta_group, a_source, a_leading_mode, b_leading_mode)
    op: tcgen05.MmaOp
    if a_dtype.is_float and a_dtype.width <= 8:
        op = tcgen05.MmaF8F6F4Op(a_dtype, b_dtype, acc_dtype, *common)
    elif a_dtype is b_dtype and a_dtype.width == 16:
        op = tcgen05.MmaF16BF16Op(a_dtype, acc_dtype, *common)
    elif a_dtype is b_dtype and a_dtype.width == 8:
        op = tcgen05.MmaI8Op(a_dtype, *common)
    elif all(dtype.is_float and dtype.width == 32 for dtype in (a_dtype, b_dtype)):
        op = tcgen05.MmaTF32Op(*common)
    else:
        raise TypeError(f"no tcgen05 MMA multiplies {a_dtype} by {b_dtype}")
    if op.acc_dtype is not acc_dtype:
        raise TypeError(f"MMAs of {a_dtype} accumulate in {op.acc_dtype}, not in {acc_dtype}")
    return make_tiled_mma(op)


@public_op
@_or_one_input_type
def make_blockscaled_trivial_tiled_mma(
    a_dtype: type[Numeric],
    b_dtype: type[Numeric],
    a_leading_mode: OperandMajorMode,
    b_leading_mode: OperandMajorMode,
    sf_dtype: type[Numeric],
    sf_vec_size: int,
    cta_group: CtaGroup,
    mma_tiler_mn: tuple[int, int],
    a_source: OperandSource = OperandSource.SMEM,
) -> TiledMma:
    """Return a tiled MMA of the one block-scaled tcgen05 instruction that suits the types.

    Each `sf_vec_size` elements of K have a scale of `sf_dtype`. The other arguments are as for
    `blackwell_helpers.make_trivial_tiled_mma`.
    """
    is_packed = a_dtype is b_dtype and a_dtype.is_float and a_dtype.width == 4
    shape = (size(mma_tiler_mn, 0), size(mma_tiler_mn, 1), 64 if is_packed else 32)
    common, modes = (shape, cta_group, a_source), (a_leading_mode, b_leading_mode)
    if is_packed and OperandMajorMode.MN in modes:
        raise ValueError(f"both operands must be K-major: {a_dtype} can't be transposed")
    if is_packed and sf_vec_size == 16:
        return make_tiled_mma(tcgen05.MmaMXF4NVF4Op(sf_dtype, *common))
    if sf_vec_size != 32 or sf_dtype is not Float8E8M0FNU:
        raise TypeError(
            f"no tcgen05 MMA scales each {sf_vec_size} of {a_dtype} and {b_dtype} by {sf_dtype}; "
            "scales are Float8E8M0FNU for each 32, or for Float4E2M1FN also for each 16"
        )
    if is_packed:
        return make_tiled_mma(tcgen05.MmaMXF4Op(*common))
    return make_tiled_mma(tcgen05.MmaMXF8F6F4Op(a_dtype, b_dtype, *common, *modes))


@public_op
def get_smem_layout_atom_ab(
    major_mode: OperandMajorMode, element_type: type[Numeric], smem_shape_mn_k: Any
) -> SmemLayoutAtomKind:
    """Return the layout atom kind with the widest swizzle that fits an operand's tile (MN, K)."""
    extent = size(smem_shape_mn_k, 1 if major_mode is OperandMajorMode.K else 0)
    name = widest_atom(major_mode, extent * element_type.width // 8, is_operand_of=element_type)
    return SmemLayoutAtomKind[name]


def _atom_and_order(
    major: OperandMajorMode, dtype: type[Numeric], tile: Any
) -> tuple[ComposedLayout, tuple[int, ...]]:
    """Atoms go along the other mode first, so that one box of TMA takes many."""
    atom = make_smem_layout_atom(get_smem_layout_atom_ab(major, dtype, tile), dtype)
    return atom, (0, 1, 2) if major is OperandMajorMode.K else (1, 0, 2)


@public_op
def make_smem_layout(
    leading_mode: OperandMajorMode, smem_tile_shape: Any, a_dtype: type[Numeric], num_stages: int
) -> ComposedLayout:
    """Return a swizzled layout (MN, K, stage) of an operand, not yet partitioned for an MMA."""
    atom, order = _atom_and_order(leading_mode, a_dtype, smem_tile_shape)
    staged = tile_to_shape(atom, (*smem_tile_shape, num_stages), order)
    return coalesce(staged, target_profile=(1, 1, 1))


def _partitioned(
    operand: str, mma: TiledMma, tiler: Any, dtype: Any, stages: int, is_k_major: bool | None
) -> ComposedLayout:
    major = mma.op.a_major_mode if operand == "A" else mma.op.b_major_mode
    if is_k_major is not None:
        major = OperandMajorMode.K if is_k_major else OperandMajorMode.MN
    share = _share(operand, mma, tiler)
    tile = [size(share[0], mode) * size(share, 1 + mode) for mode in (0, 1)]
    atom, order = _atom_and_order(major, dtype, tile)
    layout: ComposedLayout = tcgen05.tile_to_mma_shape(atom, (*share, stages), order)
    return layout


def _share(operand: str, mma: TiledMma, tiler: Any) -> Any:
    """Return the shape (V, MN, K) of one CTA's share of an operand's tile."""
    extents = product_each(tiler)
    covered = [mma.get_tile_size(mode) for mode in range(3)]
    if len(extents) != 3 or any(extents[mode] % covered[mode] for mode in ("AB".index(operand), 2)):
        raise ValueError(f"the tile {extents} must be a multiple of the MMA's {tuple(covered)}")
    tile = mma._of_operand(operand, extents)
    return mma.partition_shape_A(tile) if operand == "A" else mma.partition_shape_B(tile)


@public_op
def make_smem_layout_a(
    tiled_mma: TiledMma,
    mma_tiler_mnk: Any,
    a_dtype: type[Numeric],
    num_stages: int,
    *,
    is_k_major: bool | None = None,
) -> ComposedLayout:
    """Return the swizzled layout (V, M, K, stage) in shared memory of one CTA's part of A.

    It suits both TMA and `tiled_mma`. `is_k_major` overrides the MMA's major mode.
    """
    return _partitioned("A", tiled_mma, mma_tiler_mnk, a_dtype, num_stages, is_k_major)


@public_op
def make_smem_layout_b(
    tiled_mma: TiledMma,
    mma_tiler_mnk: Any,
    b_dtype: type[Numeric],
    num_stages: int,
    *,
    is_k_major: bool | None = None,
) -> ComposedLayout:
    """Return the swizzled layout (V, N, K, stage) in shared memory of one CTA's part of B.

    It suits both TMA and `tiled_mma`. `is_k_major` overrides the MMA's major mode.
    """
    return _partitioned("B", tiled_mma, mma_tiler_mnk, b_dtype, num_stages, is_k_major)


@public_op
def make_tmem_layout_e(tiled_mma: TiledMma, mma_tiler_mnk: Any) -> Layout:
    """Return the layout ((row, part), M, K) in TMEM of a sparse A's metadata, as Uint16s.

    A row's metadata has four bits for each group of four (of two for TFloat32), from the lowest
    bits up: the position of the first element kept, plus four times that of the second. TFloat32
    counts in halves, so has 4 or 14. The tensor must start at a multiple of four columns.
    """
    trait = tiled_mma._trait
    if not isinstance(trait, SparseTrait):
        raise TypeError(f"a {type(tiled_mma.op).__name__} is not sparse, so has no metadata")
    return trait.metadata_layout(_share("A", tiled_mma, mma_tiler_mnk)[1:])


def _load_op(sharing: Any, ctas: int, cluster_shape: Any) -> Any:
    if ctas not in (1, 2) or cluster_shape[0] % ctas:
        raise ValueError(f"MMAs of {ctas} CTAs can't tile the cluster {cluster_shape} along M")
    if sharing == 1:
        return cpasync.CopyBulkTensorTileG2SOp(CtaGroup(ctas))
    return cpasync.CopyBulkTensorTileG2SMulticastOp(CtaGroup(ctas))


@public_op
def cluster_shape_to_tma_atom_A(cluster_shape_mnk: Any, atom_thr_id: Layout) -> Any:
    """Return the TMA operation that loads A: a multicast if the cluster has several CTAs along N.

    `atom_thr_id` is the tiled MMA's `thr_id`, which says whether it is a 2-CTA MMA.
    """
    return _load_op(cluster_shape_mnk[1], size(atom_thr_id), cluster_shape_mnk)


@public_op
def cluster_shape_to_tma_atom_B(cluster_shape_mnk: Any, atom_thr_id: Layout) -> Any:
    """Return the TMA operation that loads B: a multicast if several MMAs lie along M."""
    ctas = size(atom_thr_id)
    return _load_op(cluster_shape_mnk[0] // ctas, ctas, cluster_shape_mnk)


@public_op
def cluster_shape_to_tma_atom_SFB(cluster_shape_mnk: Any, atom_thr_id: Layout) -> Any:
    """Return the TMA operation that loads B's scales: a multicast to all the CTAs along M."""
    return _load_op(cluster_shape_mnk[0], size(atom_thr_id), cluster_shape_mnk)


def _warps(cta_tile_m: int, use_2cta_instrs: bool) -> tuple[int, int]:
    """Return how the four quarters of the lanes share out a CTA's accumulator, in M and N."""
    return (2, 2) if use_2cta_instrs and cta_tile_m == 64 else (4, 1)


@public_op
def compute_epilogue_tile_size(
    cta_tile_m: int,
    cta_tile_n: int,
    use_2cta: bool,
    elem_width_d: int,
    elem_width_c: int | None = None,
    d_is_m_major: bool = True,
    c_is_m_major: bool = True,
) -> tuple[int, int]:
    """Return the extents (M, N) of the subtiles in which an epilogue writes D, and reads any C."""
    warps_m, warps_n = _warps(cta_tile_m, use_2cta)
    rows, widest = min(cta_tile_m, 32 * warps_m), max(elem_width_d, elem_width_c or 0)
    if elem_width_c is None:
        fastest = (8192 if widest == 4 else 4096) // rows
    elif widest == 32:
        fastest = 16 if cta_tile_m > 64 and cta_tile_n <= 128 else 32
    else:
        fastest = 32 if widest == 16 and cta_tile_n <= 128 else 64
    # TMA moves rows of 16 bytes, or of 128 elements of 6 bits.
    operands = [(elem_width_d, d_is_m_major), (elem_width_c, c_is_m_major)]
    least = warps_n * max(
        8 if width is None or is_m_major else 128 if width == 6 else 128 // width
        for width, is_m_major in operands
    )
    columns = gcd(cta_tile_n, max(fastest, least))
    if columns < least:
        raise ValueError(f"this epilogue needs an N that is a multiple of {least}: {cta_tile_n}")
    return rows, columns


@public_op
def compute_epilogue_tile_shape(
    cta_tile_shape: Any,
    use_2cta_instrs: bool,
    layout_d: LayoutEnum,
    elem_ty_d: type[Numeric],
    *,
    layout_c: LayoutEnum | None = None,
    elem_ty_c: type[Numeric] | None = None,
) -> tuple[Layout, Layout]:
    """Return the tiler of an epilogue's subtiles, which the four warps share equally.

    `layout_d` and `elem_ty_d` describe the output, and `layout_c` and `elem_ty_c` any input C.
    """
    m, n = size(cta_tile_shape, 0), size(cta_tile_shape, 1)
    widths = elem_ty_d.width, elem_ty_c.width if elem_ty_c else None
    majors = layout_d.is_m_major_c(), (layout_c or layout_d).is_m_major_c()
    rows, columns = compute_epilogue_tile_size(m, n, use_2cta_instrs, *widths, *majors)
    _, parts = _warps(m, use_2cta_instrs)
    return Layout(rows), coalesce(Layout((columns // parts, parts), (1, n // parts)))


@public_op
def get_smem_layout_atom_epi(
    layout: LayoutEnum, element_type: type[Numeric], epi_tile: Any
) -> SmemLayoutAtomKind:
    """Return the layout atom kind with the widest swizzle that fits an epilogue's subtile."""
    mode = epi_tile[1 if layout.is_n_major_c() else 0]
    run = flatten_to_tuple(getattr(mode, "shape", mode))[0]
    line_bytes = run * storage_bits(element_type) // 8
    return SmemLayoutAtomKind[widest_atom(layout.mma_major_mode(), line_bytes)]


@public_op
def make_smem_layout_epi(
    epi_dtype: type[Numeric], epi_layout: LayoutEnum, epi_tile: Any, epi_stage: int
) -> ComposedLayout:
    """Return the swizzled layout (M, N, stage) of an epilogue's subtiles, for TMA stores."""
    kind = get_smem_layout_atom_epi(epi_layout, epi_dtype, epi_tile)
    shape = (size(epi_tile[0]), size(epi_tile[1]), epi_stage)
    order = (0, 1, 2) if epi_layout.is_n_major_c() else (1, 0, 2)
    return tile_to_shape(make_smem_layout_atom(kind, epi_dtype), shape, order)


@public_op
def get_tmem_load_op(
    cta_tile_shape: Any,
    layout_d: LayoutEnum,
    elem_ty_d: type[Numeric],
    elem_ty_acc: type[Numeric],
    epi_tile: Any,
    use_2cta_instrs: bool,
) -> CopyAtom:
    """Return the atom that loads an epilogue's subtile from TMEM, chosen for the widest stores."""
    warps_m, warps_n = _warps(size(cta_tile_shape, 0), use_2cta_instrs)
    lanes, columns = size(epi_tile[0]) // warps_m, size(epi_tile[1]) // warps_n
    if lanes not in (16, 32):
        raise ValueError(f"a warp loads 16 or 32 rows of an epilogue's tile, not {lanes}")
    is_m_major, is_packed = layout_d.is_m_major_c(), elem_ty_acc.width == 16
    load: Any
    if lanes == 32 and not (is_m_major and elem_ty_d.width == 16):
        load, words, most = tcgen05.Ld32x32bOp, 1, 128
    elif is_packed or (elem_ty_d.width == 32 and not is_m_major):
        load, words, most = tcgen05.Ld16x128bOp, 4, 64
    elif is_m_major or elem_ty_d.width == 16:
        load, words, most = tcgen05.Ld16x256bOp, 8, 32
    else:
        load, words, most = tcgen05.Ld16x32bx2Op, 2, 128
    step = 2 * words if is_packed else words
    if columns % step:
        raise ValueError(f"a warp loads multiples of {step} columns, not {columns}")
    repeat = tcgen05.Repetition(gcd(columns // step, most))
    pack = tcgen05.Pack.PACK_16b_IN_32b if is_packed else tcgen05.Pack.NONE
    return make_copy_atom(load(repeat, pack), elem_ty_acc)


@public_op
def get_smem_store_op(
    layout_d: LayoutEnum,
    elem_ty_d: type[Numeric],
    elem_ty_acc: type[Numeric],
    tiled_tmem_load: TiledCopy,
) -> CopyAtom:
    """Return the atom that stores to shared memory what `tiled_tmem_load` has loaded.

    It is `stmatrix` if the load gives the layout that it needs, and otherwise plain stores.
    """
    _, bits, repeat, _ = tcgen05.get_tmem_copy_properties(tiled_tmem_load)
    is_m_major, kind = layout_d.is_m_major_c(), (bits, elem_ty_acc.width, elem_ty_d.width)
    op: Any = CopyUniversalOp()
    if kind in ((256, 32, 16), (128, 16, 16)) or (kind == (128, 32, 32) and not is_m_major):
        op = warp.StMatrix8x8x16bOp(is_m_major, min(2 * repeat, 4))
    elif kind == (256, 32, 8) and is_m_major:
        op = warp.StMatrix16x8x8bOp(True, min(repeat, 4))
    return make_copy_atom(op, elem_ty_d)


@public_op
def get_permutation_mnk(tile_shape_mnk: Any, sf_vec_size: int, use_mxf8f6f4: bool) -> Any:
    """Return the `permutation_mnk` of a tiled block-scaled `mma.sync`, as sm_120 has."""
    m, n, k = (size(tile_shape_mnk, mode) for mode in range(3))
    if sf_vec_size not in (16, 32) or k % sf_vec_size:
        raise ValueError(f"sf_vec_size is 16 or 32, and divides K, {k}; not {sf_vec_size}")
    along_n = Layout((8, 2, 2), (1, 16, 8)) if n >= 32 else Layout(n)
    return min(m, 128), along_n, 32 if use_mxf8f6f4 else 64


def check_gemm_tma_alignment(
    m: int,
    n: int,
    k: int,
    a_dtype: type[Numeric],
    b_dtype: type[Numeric],
    d_dtype: type[Numeric],
    a_major: str,
    b_major: str,
    d_major: str,
    output_tensor_name: str = "D",
) -> None:
    """Raise ValueError unless the contiguous mode of A, B and D is a multiple of 16 bytes.

    Each major mode is "m", "n" or "k". `output_tensor_name` is what the message calls D.
    """
    operands = ("A", a_dtype, a_major), ("B", b_dtype, b_major)
    for name, dtype, major in (*operands, (output_tensor_name, d_dtype, d_major)):
        if (extent := {"m": m, "n": n, "k": k}.get(major)) is None:
            raise ValueError(f'the major mode of {name} must be "m", "n" or "k", not {major!r}')
        if extent * storage_bits(dtype) % 128:
            raise ValueError(
                f"TMA needs {name}'s contiguous mode to be a multiple of 16 bytes, but it has "
                f"{extent} elements of {dtype}"
            )
