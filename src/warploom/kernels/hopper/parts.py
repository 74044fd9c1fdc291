"""Chooses the loaders, the multiplier, the order of tiles and the epilogue of one GEMM."""

from __future__ import annotations

from typing import Any

from warploom import Float32, Int32, cute, utils

from ..convolution import Convolution
from ..scales import Scale
from .config import MAX_SUMS, MMA_ROWS, TILE_K_BYTES, WARPGROUP_THREADS, GemmConfig
from .epilogue import Epilogue, Finisher
from .loader import FilterLoader, ImageLoader, TmaLoader
from .multiplier import PromotingMultiplier, WgmmaMultiplier
from .reduction import parts_in
from .scaling import varies_along_k
from .tiles import DenseTiles, GroupedTiles

_BARRIER_BYTES = 1024
_MAX_STAGES = 16


class GemmParts:
    """What the kernel is made of, for given operands. Make it in host code."""

    def __init__(
        self,
        config: GemmConfig,
        a: cute.Tensor,
        b: cute.Tensor,
        c: cute.Tensor,
        scales: tuple[Scale, Scale] | None = None,
        offsets: cute.Tensor | None = None,
        fusion: Any = None,
        workspace: cute.Tensor | None = None,
        convolution: Convolution | None = None,
    ) -> None:
        self.config, self.result, self.is_grouped = config, c, offsets is not None
        m, n, batches = c.shape
        starts = (0, n) if fusion is not None and fusion.is_gated else (0,)
        block_scales = scales if varies_along_k(scales) else None
        self.finisher = finisher = Finisher(starts, None if block_scales else scales, fusion)
        self.sums = c
        if config.splits > 1:
            if self.is_grouped:
                raise ValueError("a grouped GEMM can't be split along K")
            # The first kernel is a plain product into the workspace; the second does the rest.
            n, starts, finisher = b.shape[0], (0,), Finisher((0,))
            dtype = Float32 if a.element_type.is_float else Int32
            self.sums = parts_in(workspace, dtype, m, n, batches * config.splits)
        width = config.tile_n // len(starts)
        self.epilogue = Epilogue(self.sums, width, finisher, config.splits, self.is_grouped)
        self._make_loaders(a, b, len(starts) > 1, convolution)

        is_fp8 = a.element_type.is_float and a.element_type.width == 8
        self.multiplier = WgmmaMultiplier(self.a, self.b, config.rows)
        if block_scales or (is_fp8 and not config.fast_accumulation):
            if not can_promote(config):
                raise ValueError(f"{config} leaves no registers to promote FP8 sums in")
            self.multiplier = PromotingMultiplier(self.a, self.b, config.rows, block_scales, starts)

        self.k_tiles = k_tiles = Int32(self.a.k_tiles)
        self.tiles: DenseTiles | GroupedTiles
        if offsets is None:
            self.tiles = DenseTiles((m, n, batches), k_tiles, width, config)
        else:
            self.tiles = GroupedTiles((m, n, batches), k_tiles, width, config, offsets)

    def _make_loaders(
        self, a: cute.Tensor, b: cute.Tensor, halves: bool, convolution: Convolution | None
    ) -> None:
        config = self.config
        room = (
            utils.get_smem_capacity_in_bytes("sm_90") - self.epilogue.shared_bytes - _BARRIER_BYTES
        )
        stage_bytes = (config.tile_m + config.tile_n) * TILE_K_BYTES
        self.stages = stages = config.stages or min(room // stage_bytes, _MAX_STAGES)
        of_a = a, config.tile_m, stages, config.cluster, 1
        self.a = ImageLoader(convolution, b.shape[1:-1], *of_a) if convolution else TmaLoader(*of_a)
        kind = FilterLoader if convolution else TmaLoader
        self.b = kind(b, config.tile_n, stages, config.cluster, 0, halves)


def can_promote(config: GemmConfig) -> bool:
    """Whether the registers hold the sums, and beside them one WGMMA's product."""
    return config.sums + MMA_ROWS * config.tile_n // WARPGROUP_THREADS <= MAX_SUMS
