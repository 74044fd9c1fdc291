"""A GEMM that is grouped along K, as the weight gradient of a grouped GEMM is."""

from __future__ import annotations

import warploom
from warploom import Boolean, Int32, Int64, cute

from ...common.offsets import assert_offsets, end_of_groups, group_end
from ...common.tensors import divisor_of
from ...common.tile_scheduler import SingleTileScheduler
from .accumulator import WarpAccumulator
from .config import Sm80Config
from .kernel import start_tile
from .loader import CpAsyncLoader
from .sources import ALONG_K, Matrices


class _Span(Matrices):
    """A matrix (rows, K, 1) of which a CTA sees only one group's part of K."""

    def __init__(self, tensor: cute.Tensor) -> None:
        super().__init__(tensor)
        if self.mode == ALONG_K:  # A group starts and ends anywhere.
            self.run = 1

    def select(self, start: Int32, end: Int32) -> None:
        self._start, self._length = start, end - start

    def locate(self, row: Int32, k: Int32, batch: Int32) -> tuple[Int64, Boolean]:
        return super().locate(row, self._start + k, batch)[0], k < self._length


class KGroupedGemm:
    """C[g] = A[:, start:end] B[:, start:end]ᵀ, for A of shape (M, K, 1), B (N, K, 1), C (M, N, G).

    `offsets` has the end of each group along K, and is read and checked on the device. An empty
    group gives zeros. It runs on sm_80 and later, with any strides.
    """

    def __init__(self, config: Sm80Config | None = None) -> None:
        self.config = config or Sm80Config()

    @cute.jit
    def __call__(
        self,
        a: cute.Tensor,
        b: cute.Tensor,
        c: cute.Tensor,
        offsets: cute.Tensor,
        stream: object = None,
    ) -> None:
        """Launch a CTA for each tile of each group."""
        config = self.config
        assert a.shape[1] == b.shape[1], "A and B must have the same K"
        assert c.shape == (a.shape[0], b.shape[0], cute.size(offsets)), "C must be (M, N, groups)"
        spans, shared = (_Span(a), _Span(b)), (config.stages, config.threads)
        load_a = CpAsyncLoader(spans[0], config.tile_m, *shared, divisor_of(a.shape[0]))
        load_b = CpAsyncLoader(spans[1], config.tile_n, *shared, divisor_of(b.shape[0]))
        acc = WarpAccumulator(load_a, load_b, config.warp_tile)
        scheduler = SingleTileScheduler(c.shape, config.tile_m, config.tile_n, config.swizzle_size)
        if scheduler.ctas > 0:
            self.k_grouped_gemm(spans, (load_a, load_b), acc, scheduler, c, offsets).launch(
                grid=scheduler.ctas, block=config.threads, stream=stream
            )

    @cute.kernel
    def k_grouped_gemm(
        self,
        spans: tuple[_Span, _Span],
        loaders: tuple[CpAsyncLoader, CpAsyncLoader],
        acc: WarpAccumulator,
        scheduler: SingleTileScheduler,
        c: cute.Tensor,
        offsets: cute.Tensor,
    ) -> None:
        config, tile, limit = self.config, scheduler.own_tile(), spans[0].k
        start = min(end_of_groups(offsets, tile.batch, cute.arch.lane_idx()), limit)
        end = group_end(offsets, tile.batch, start, limit)
        for span in spans:
            span.select(start, end)
        start_tile(config, *loaders, acc, tile)

        k_tiles, ahead = cute.ceil_div(end - start, loaders[0].tile_k), config.stages - 1
        for k in warploom.range(k_tiles + ahead, unroll=1):
            cute.arch.cp_async_wait_group(ahead - 1)
            cute.arch.sync_threads()  # The oldest stage is full, and all have left the one before.
            if k < k_tiles:
                for loader in loaders:
                    loader.load(k, k % config.stages)
            cute.arch.cp_async_commit_group()
            if k >= ahead:
                acc.add_stage((k - ahead) % config.stages, k - ahead)
        acc.store(c, None)
        if cute.arch.block_idx()[0] == 0 and cute.arch.warp_idx() == 0:
            assert_offsets(offsets, limit)
