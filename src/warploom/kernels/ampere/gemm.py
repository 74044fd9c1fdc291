"""A multistage GEMM for sm_80 and later."""

from __future__ import annotations

from typing import Any

import warploom
from warploom import Float32, Int32, cute, utils

from ..convolution import Convolution
from ..fusion import Fusion, clear_ungrouped_rows
from ..fusion.piece import divisor_of
from ..operands import check_operands
from ..scales import Scale
from .config import AmpereConfig
from .constraints import Product, product_of
from .loader import Loader
from .multiplier import FmaMultiplier, TensorCoreMultiplier
from .sources import ALONG_K, Filters, Matrices, Source, Windows
from .sums import Sums
from .tiles import Tiles


class AmpereGemm:
    """C = A Bᵀ, for A of shape (M, K, L), B (N, K, L) and C (M, N, L), with any strides.

    An operand with a static L of 1 is broadcast. `PRODUCTS` lists the types: Float32 is multiplied
    as such, and TFloat32 is truncated. Loads are as wide as the tensors' types promise that their
    addresses, strides and contiguous extents allow.

    `offsets` has the end row of each group of A's rows; B then has a batch for each group, A and C
    have one, and the rows after the last group are zeroed. With a `convolution`, A is (images,
    *extents, channels) and B (filters, *window, channels). A gated `fusion` gives C half of B's
    rows as columns. `max_clusters` and `workspace` are not used: each tile has its own block.
    """

    def __init__(self, config: AmpereConfig | None = None) -> None:
        self.config = config or AmpereConfig()

    @cute.jit
    def __call__(
        self,
        a: cute.Tensor,
        b: cute.Tensor,
        c: cute.Tensor,
        max_clusters: Int32,
        stream: Any = None,
        *,
        scales: tuple[Scale, Scale] | None = None,
        offsets: cute.Tensor | None = None,
        fusion: Fusion | None = None,
        workspace: cute.Tensor | None = None,
        convolution: Convolution | None = None,
    ) -> None:
        config, product = self.config, product_of(a.element_type, b.element_type)
        check_operands(a, b, c, scales, offsets, fusion, convolution)
        parts = 2 if fusion is not None and fusion.is_gated else 1
        of_a, of_b = _sources(a, b, offsets is not None, convolution)
        n = b.shape[0] // parts
        a_divisor = divisor_of(a.shape[0]) if offsets is None else 1
        load_a = Loader(of_a, config.tile_m, config, a_divisor)
        load_b = Loader(of_b, config.tile_n, config, divisor_of(n), n if parts > 1 else None)
        multiplier = multiplier_for(product, load_a, load_b)
        sums = Sums(product, config.warp_tile, load_a.depth, (0, n)[:parts], scales)
        tiles = Tiles(c.shape, config.tile_n // parts, config, offsets)
        k_tiles = cute.ceil_div(of_a.k, load_a.depth)
        # Two blocks on an SM hide each other's waits, but only the plainest fit its registers.
        is_plain = offsets is None and not (fusion or scales or convolution)
        is_light = is_plain and product.a.width == 16 and of_a.mode == of_b.mode == ALONG_K
        is_light &= c.element_type.width < 32 or of_a.run == of_b.run == 1  # Or sm_100 spills.
        has_room = 2 * config.shared_bytes <= utils.get_smem_capacity_in_bytes()
        if tiles.blocks > 0:
            self.gemm(load_a, load_b, multiplier, sums, tiles, k_tiles, c, fusion, parts).launch(
                grid=tiles.blocks,
                block=config.threads,
                stream=stream,
                min_blocks_per_mp=1 + (is_light and has_room),
            )
        if offsets is not None:
            clear_ungrouped_rows(c[None, None, 0], offsets, stream)
        if fusion is not None:
            fusion.finish(stream)

    @cute.kernel
    def gemm(
        self,
        load_a: Loader,
        load_b: Loader,
        multiplier: Any,
        sums: Sums,
        tiles: Tiles,
        k_tiles: Int32,
        c: cute.Tensor,
        fusion: Fusion | None,
        parts: int,
    ) -> None:
        config, tile = self.config, tiles.own()
        if tile.row >= tile.row_limit:
            return
        allocator = utils.SmemAllocator()
        a_ring = load_a.start(allocator, tile.row, tile.row_limit, tile.batch)
        b_ring = load_b.start(allocator, tile.column, c.shape[1], tile.batch)

        # If the tile of B has two parts, a warp takes the same columns of each.
        across, down = divmod(cute.arch.warp_idx(), config.warps_m)
        rows, width = config.warp_tile[0], config.warp_tile[1] // parts
        columns = cute.make_layout((width, parts), stride=(1, config.tile_n // parts))
        multiplier.start(share_of(a_ring, rows, down), share_of(b_ring, columns, across))
        sums.start(tile._replace(row=tile.row + down * rows, column=tile.column + across * width))

        ahead = config.stages - 1
        for k in warploom.range(ahead, unroll=1):
            _load(load_a, load_b, k, k_tiles, k)
        reading, writing = Int32(0), Int32(ahead)
        for k in warploom.range(k_tiles, unroll=1):
            cute.arch.cp_async_wait_group(ahead - 1)
            cute.arch.sync_threads()  # This stage is full, and all have left the one before.
            _load(load_a, load_b, k + ahead, k_tiles, writing)
            sums.add_stage(multiplier, reading, k)
            reading, writing = Int32(0) if reading == ahead else reading + 1, reading
        sums.store(c, fusion)


@cute.jit
def _load(load_a: Loader, load_b: Loader, k: Int32, k_tiles: Int32, stage: Int32) -> None:
    if k < k_tiles:
        load_a.load(k, stage)
        load_b.load(k, stage)
    cute.arch.cp_async_commit_group()  # Even an empty group, so that waits count stages.


def multiplier_for(product: Product, load_a: Loader, load_b: Loader) -> Any:
    """Return what multiplies the stages of two loaders."""
    if product.a is Float32:
        return FmaMultiplier()
    return TensorCoreMultiplier(product, (load_a.is_transposed, load_b.is_transposed))


def share_of(ring: cute.Tensor, rows: Any, index: Int32) -> Any:
    """Return a warp's rows of every stage."""
    return cute.logical_divide(ring, (rows, None, None))[(None, index), None, None]


def _sources(
    a: cute.Tensor, b: cute.Tensor, is_grouped: bool, convolution: Convolution | None
) -> tuple[Source, Source]:
    if convolution is None:
        return Matrices(cute.append_ones(a[None, None, 0]) if is_grouped else a), Matrices(b)
    filters = Filters(b)
    return Windows(a, filters, convolution), filters
