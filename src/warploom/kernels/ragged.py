"""A GEMM whose K is ragged, as that of the gradient of a grouped GEMM's weights is."""

from __future__ import annotations

from typing import Any

import warploom
from warploom import Boolean, Int32, Int64, cute, utils

from .ampere import AmpereConfig
from .ampere.constraints import product_of
from .ampere.gemm import multiplier_for, share_of
from .ampere.loader import Loader
from .ampere.sources import ALONG_K, Matrices
from .ampere.sums import Sums
from .ampere.tiles import Tiles
from .fusion.piece import divisor_of
from .fusion.ungrouped import end_of_groups
from .offsets import assert_offsets


class _Span(Matrices):
    """A matrix (rows, K, 1) of which a block sees only one group's part of K."""

    def __init__(self, tensor: cute.Tensor) -> None:
        super().__init__(tensor)
        if self.mode == ALONG_K:  # A group starts and ends anywhere.
            self.run = 1

    def select(self, start: Int32, end: Int32) -> None:
        self._start, self._length = start, end - start

    def locate(self, row: Int32, k: Int32, batch: Int32) -> tuple[Int64, Boolean]:
        return super().locate(row, self._start + k, batch)[0], k < self._length


class RaggedGemm:
    """C[g] = A[:, start:end] B[:, start:end]ᵀ, for A of shape (M, K, 1), B (N, K, 1), C (M, N, G).

    `offsets` has the end of each group along K, and is read on the device. It is checked as a
    grouped GEMM's is. An empty group gives zeros. It runs on sm_80 and later, with any strides.
    """

    def __init__(self, config: AmpereConfig | None = None) -> None:
        self.config = config or AmpereConfig()

    @cute.jit
    def __call__(
        self,
        a: cute.Tensor,
        b: cute.Tensor,
        c: cute.Tensor,
        offsets: cute.Tensor,
        stream: Any = None,
    ) -> None:
        config, product = self.config, product_of(a.element_type, b.element_type)
        assert a.shape[1] == b.shape[1], "A and B must have the same K"
        assert c.shape == (a.shape[0], b.shape[0], cute.size(offsets)), "C must be (M, N, groups)"
        spans = _Span(a), _Span(b)
        load_a = Loader(spans[0], config.tile_m, config, divisor_of(a.shape[0]))
        load_b = Loader(spans[1], config.tile_n, config, divisor_of(b.shape[0]))
        multiplier = multiplier_for(product, load_a, load_b)
        sums = Sums(product, config.warp_tile, load_a.depth, (0,), None)
        tiles = Tiles(c.shape, config.tile_n, config)
        if tiles.blocks > 0:
            self.ragged_gemm(spans, (load_a, load_b), multiplier, sums, tiles, c, offsets).launch(
                grid=tiles.blocks, block=config.threads, stream=stream
            )

    @cute.kernel
    def ragged_gemm(
        self,
        spans: tuple[_Span, _Span],
        loaders: tuple[Loader, Loader],
        multiplier: Any,
        sums: Sums,
        tiles: Tiles,
        c: cute.Tensor,
        offsets: cute.Tensor,
    ) -> None:
        config, tile, allocator = self.config, tiles.own(), utils.SmemAllocator()
        start, end = group_span(offsets, tile.batch, spans[0].k)
        for span in spans:
            span.select(start, end)
        a_ring = loaders[0].start(allocator, tile.row, c.shape[0], tile.batch)
        b_ring = loaders[1].start(allocator, tile.column, c.shape[1], tile.batch)
        across, down = divmod(cute.arch.warp_idx(), config.warps_m)
        rows, columns = config.warp_tile
        multiplier.start(share_of(a_ring, rows, down), share_of(b_ring, columns, across))
        sums.start(tile._replace(row=tile.row + down * rows, column=tile.column + across * columns))

        k_tiles, ahead = cute.ceil_div(end - start, loaders[0].depth), config.stages - 1
        for k in warploom.range(k_tiles + ahead, unroll=1):
            cute.arch.cp_async_wait_group(ahead - 1)
            cute.arch.sync_threads()  # The oldest stage is full, and all have left the one before.
            if k < k_tiles:
                for loader in loaders:
                    loader.load(k, k % config.stages)
            cute.arch.cp_async_commit_group()
            if k >= ahead:
                sums.add_stage(multiplier, (k - ahead) % config.stages, k - ahead)
        sums.store(c, None)
        if cute.arch.block_idx()[0] == 0 and cute.arch.warp_idx() == 0:
            assert_offsets(offsets, spans[0].k)


@cute.jit
def group_span(offsets: cute.Tensor, group: Int32, limit: Int32) -> tuple[Int32, Int32]:
    """Return where a group starts and ends, within 0 and `limit`. A whole warp calls this."""
    start = min(end_of_groups(offsets, group, cute.arch.lane_idx()), limit)
    return start, min(max(offsets[group], start), limit)
