"""A multistage GEMM for sm_80 and later."""

from __future__ import annotations

from typing import Any

import warploom
from warploom import Float32, Int32, cute, utils

from ..convolution import Convolution
from ..fusion import Fusion, clear_ungrouped_rows
from ..fusion.piece import divisor_of, is_constant
from ..scales import Scale
from .config import AmpereConfig
from .constraints import product_of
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
        if convolution is not None and (scales is not None or offsets is not None):
            raise ValueError("a convolution takes neither scales nor offsets")
        parts = 2 if fusion is not None and fusion.is_gated else 1
        of_a, of_b = _windows(a, b, c, convolution) if convolution else _matrices(a, b, c, offsets)
        assert b.shape[0] == c.shape[1] * parts, "C needs a column for each row of B, or each two"
        n = b.shape[0] // parts
        a_divisor = divisor_of(a.shape[0]) if offsets is None else 1
        load_a = Loader(of_a, config.tile_m, config, a_divisor)
        load_b = Loader(of_b, config.tile_n, config, divisor_of(n), n if parts > 1 else None)
        multiplier: Any = FmaMultiplier()
        if product.a is not Float32:
            multiplier = TensorCoreMultiplier(product, (load_a.is_transposed, load_b.is_transposed))
        sums = Sums(product, config.warp_tile, load_a.depth, (0, n)[:parts], scales)
        tiles = Tiles(c.shape, config.tile_n // parts, config, offsets)
        k_tiles = cute.ceil_div(of_a.k, load_a.depth)
        # Two blocks on an SM hide each other's waits, but only the plainest fit its registers.
        is_plain = offsets is None and not (fusion or scales or convolution)
        is_light = is_plain and product.a.width == 16 and of_a.mode == of_b.mode == ALONG_K
        if tiles.blocks > 0:
            self.gemm(load_a, load_b, multiplier, sums, tiles, k_tiles, c, fusion, parts).launch(
                grid=tiles.blocks,
                block=config.threads,
                stream=stream,
                min_blocks_per_mp=1 + is_light,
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
        multiplier.start(_share(a_ring, rows, down), _share(b_ring, columns, across))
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


def _share(ring: cute.Tensor, rows: Any, index: Int32) -> Any:
    return cute.logical_divide(ring, (rows, None, None))[(None, index), None, None]


@cute.jit
def _matrices(a: cute.Tensor, b: cute.Tensor, c: cute.Tensor, ends: Any) -> tuple[Source, Source]:
    if not cute.rank(a) == cute.rank(b) == cute.rank(c) == 3:
        raise ValueError(f"A, B and C need three modes, not {a.shape}, {b.shape} and {c.shape}")
    assert a.shape[0] == c.shape[0], "A and C must have the same M"
    assert a.shape[1] == b.shape[1], "A and B must have the same K"
    batches = c.shape[2]
    if ends is not None:
        if ends.element_type is not Int32:
            raise TypeError(f"the offsets must be Int32, not {ends.element_type}")
        assert a.shape[2] == 1 and batches == 1, "in a grouped GEMM, A and C have one batch"
        a, batches = cute.append_ones(a[None, None, 0]), cute.size(ends)
    for operand in (a, b):
        count = operand.shape[2]
        assert is_constant(count, 1) or count == batches, "an operand has the wrong batch count"
    return Matrices(a), Matrices(b)


@cute.jit
def _windows(
    a: cute.Tensor, b: cute.Tensor, c: cute.Tensor, convolution: Convolution
) -> tuple[Source, Source]:
    if not cute.rank(a) == cute.rank(b) == len(convolution.stride) + 2 or cute.rank(c) != 3:
        raise ValueError(f"{convolution} doesn't fit the shapes {a.shape}, {b.shape}, {c.shape}")
    filters = Filters(b)
    windows = Windows(a, filters, convolution)
    assert a.shape[-1] == b.shape[-1], "the images and the filters must have the same channels"
    assert c.shape[0] == windows.rows and c.shape[2] == 1, "C needs a row for each output pixel"
    return windows, filters
