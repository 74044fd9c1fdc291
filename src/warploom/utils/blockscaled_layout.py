"""The layouts of a block-scaled MMA's scales in global memory, shared memory and TMEM.

Each has the shape of the operand that it scales, with a stride of 0 among the `sf_vec_size`
elements that share a scale. In the first two memories, the four scales along K of each of 128 rows
lie together in 512 bytes, with row r at byte 16 * (r % 32) + 4 * (r // 32).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..cute.nvgpu import OperandMajorMode
from ..cute.nvgpu.tcgen05.issue import BlockScaledTrait
from ..cute.tiled_mma import TiledMma
from ..frontend.user_op import public_op
from ..layout import Layout, coalesce, concat, cosize, rank, size, tile_to_shape, tiled_divide

__all__ = [
    "BlockScaledBasicChunk",
    "make_smem_layout_sf",
    "make_smem_layout_sfa",
    "make_smem_layout_sfb",
    "make_tmem_layout_sfa",
    "make_tmem_layout_sfb",
    "tile_atom_to_shape_SF",
]

_ROWS, _SCALES = 128, 4


def _chunk(sf_vec_size: int) -> Layout:
    return Layout(((32, 4), (sf_vec_size, _SCALES)), ((16, 4), (0, 1)))


@dataclass(frozen=True)
class BlockScaledBasicChunk:
    """The unit of a layout of scales: 512 contiguous bytes, with four scales for each of 128 rows.

    If it is MN-major, the elements that share a scale lie along mode 0.
    """

    sf_vec_size: int
    major_mode: OperandMajorMode = OperandMajorMode.K

    @property
    def layout(self) -> Layout:
        """The place of each element's scale in the chunk."""
        chunk = _chunk(self.sf_vec_size)
        return chunk if self.major_mode == OperandMajorMode.K else concat(chunk[1], chunk[0])


@public_op
def make_smem_layout_sf(tile_shape: Any, sf_vec_size: int, num_stages: int) -> Layout:
    """Return the layout (MN, K, stage) in shared memory of the scales of a tile (MN, K)."""
    tile = tile_atom_to_shape_SF(tile_shape, sf_vec_size)
    return concat(tile[0], tile[1], Layout(num_stages, cosize(tile)))


@public_op
def tile_atom_to_shape_SF(Shape: Any, sf_vec_size: int) -> Layout:
    """Return the layout in global memory of the scales of an operand of shape (MN, K, ...).

    It is padded to whole chunks of 128 rows by four scales.
    """
    units = (_ROWS, _SCALES * sf_vec_size)
    extents = [size(Shape, mode) for mode in range(rank(Shape))]
    for mode, unit in enumerate(units):
        if type(extents[mode]) is int:  # Run-time extents round up by themselves.
            extents[mode] += -extents[mode] % unit
    return tile_to_shape(_chunk(sf_vec_size), tuple(extents), (1, 0, *range(2, len(extents))))


def _trait(mma: TiledMma, sf_vec_size: int) -> BlockScaledTrait:
    trait = mma._trait
    if not isinstance(trait, BlockScaledTrait):
        raise TypeError(f"a {type(mma.op).__name__} takes no scales")
    if sf_vec_size != trait.op.sf_vec_size:
        raise ValueError(f"this MMA has a scale for each {trait.op.sf_vec_size}, not {sf_vec_size}")
    return trait


def _staged(rows: int, count: int, mma: TiledMma, depth: int, vector: int, stages: int) -> Layout:
    """Return the layout for `count` instructions of so many rows, which are whole chunks."""
    step = _trait(mma, vector).shape_mnk[2]
    if depth % (_SCALES * vector):
        raise ValueError(f"a tile's K must hold a multiple of four scales of {vector}, not {depth}")
    tile = tile_to_shape(_chunk(vector), (rows * count, depth), (1, 0))
    parts = coalesce(tiled_divide(tile, (rows, step)), target_profile=((1, 1), 1, 1))
    return concat(parts[0], parts[1], parts[2], Layout(stages, cosize(tile)))


@public_op
def make_smem_layout_sfa(
    tiled_mma: TiledMma, mma_tiler_mnk: Any, sf_vec_size: int, num_stages: int
) -> Layout:
    """Return the layout (V, M, K, stage) in shared memory of the scales of one CTA's part of A."""
    count, depth = size(mma_tiler_mnk, 0) // tiled_mma.shape_mnk[0], size(mma_tiler_mnk, 2)
    return _staged(_ROWS, count, tiled_mma, depth, sf_vec_size, num_stages)


@public_op
def make_smem_layout_sfb(
    tiled_mma: TiledMma, mma_tiler_mnk: Any, sf_vec_size: int, num_stages: int
) -> Layout:
    """Return the layout (V, N, K, stage) in shared memory of the scales of B's whole tile.

    N is rounded up to a multiple of 128.
    """
    n = tiled_mma.shape_mnk[1]
    count, depth = size(mma_tiler_mnk, 1) // n, size(mma_tiler_mnk, 2)
    if count > 1 and n % _ROWS:
        raise ValueError(f"MMAs side by side share out B's scales only if 128 divides their N, {n}")
    return _staged(n + -n % _ROWS, count, tiled_mma, depth, sf_vec_size, num_stages)


@public_op
def make_tmem_layout_sfa(
    tiled_mma: TiledMma, mma_tiler_mnk: Any, sf_vec_size: int, smem_layout: Layout
) -> Layout:
    """Return the layout (V, MN, K) in TMEM of the scales of A or B.

    `smem_layout` is their layout in one stage of shared memory, and `mma_tiler_mnk` is ignored.
    Each quarter of the lanes has a copy.
    """
    if rank(smem_layout) != 3:
        raise ValueError(f"expected the layout (V, MN, K) of one stage, not {smem_layout}")
    trait, (_, across, deep) = _trait(tiled_mma, sf_vec_size), smem_layout.shape
    return trait.scale_layout(size(smem_layout[0], 0), size(across), size(deep))


make_tmem_layout_sfb = make_tmem_layout_sfa
