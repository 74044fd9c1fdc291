"""Chooses the loaders, the multiplier, the order of tiles and the epilogue of one GEMM."""

from __future__ import annotations

from typing import Any

from warploom import Float32, Int32, cute, utils

from ..convolution import Convolution
from ..scales import Scale
from .config import MMA_ROWS, TILE_K_BYTES, GemmConfig
from .epilogue import Epilogue, Finisher
from .loader import FilterLoader, ImageLoader, TmaLoader
from .multiplier import PromotingMultiplier, WgmmaMultiplier
from .reduction import parts_in
from .scaling import BlockScaleLoader, varies_along_k
from .tiles import Axis, DenseTiles, GroupedTiles, Tile

_BARRIER_BYTES = 512
_ENOUGH_STAGES, _MAX_STAGES = 4, 16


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
        # An epilogue sees each column once, and a block of scales begins at a tile's own edge.
        shifts = not block_scales and (fusion is None or config.splits > 1)
        across = Axis(n, config.tile_n // len(starts), shifts)
        self.scales = block_scales and BlockScaleLoader(block_scales, config, starts)
        self.epilogue = Epilogue(self.sums, across, finisher, config.splits, self.is_grouped)
        self.stages, self.buffers = stages, _ = self._share_memory()
        of_a = a, config, stages, 0
        self.a = ImageLoader(convolution, b.shape[1:-1], *of_a) if convolution else TmaLoader(*of_a)
        self.b = (FilterLoader if convolution else TmaLoader)(b, config, stages, 1, len(starts) > 1)
        if self.is_grouped and not self.a.is_k_major:
            raise ValueError("a group may start at any row, so a grouped A must be K-major")

        self.stage_bytes = self.a.stage_bytes + self.b.stage_bytes
        self.registers = (40, 232) if self.scales else (24, 240)  # To load, and to multiply.

        is_fp8 = a.element_type.is_float and a.element_type.width == 8
        self.multiplier = WgmmaMultiplier(self.a, self.b, config.rows)
        if block_scales or (is_fp8 and not config.fast_accumulation):
            if not config.can_promote:
                raise ValueError(f"{config} leaves no registers to promote FP8 sums in")
            self.multiplier = PromotingMultiplier(self.a, self.b, config.rows, self.scales)

        self.k_tiles = k_tiles = Int32(self.a.k_tiles)
        self.tiles: DenseTiles | GroupedTiles
        if offsets is None:
            self.tiles = DenseTiles((m, n, batches), k_tiles, across, config)
        else:
            self.tiles = GroupedTiles((m, n, batches), k_tiles, across, config, offsets)

    def _share_memory(self) -> tuple[int, int]:
        """Return the stages of operands, and the buffers for results that each warp gets."""
        config, buffer = self.config, self.epilogue.bytes_per_buffer
        room = utils.get_smem_capacity_in_bytes("sm_90") - _BARRIER_BYTES
        stage = (max(config.tile_m, MMA_ROWS) + config.tile_n) * TILE_K_BYTES
        stage += self.scales.stage_bytes if self.scales else 0
        pieces = self.epilogue.pieces_across * config.rows // MMA_ROWS
        fewest = min(pieces, 2) if (room - 2 * buffer) // stage >= _ENOUGH_STAGES else 1
        stages = config.stages or min((room - fewest * buffer) // stage, _MAX_STAGES)
        return stages, max(min((room - stages * stage) // max(buffer, 1), pieces), 1)

    def start(self) -> None:
        """Allocate shared memory. Every thread of the kernel calls this first."""
        self._warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
        self._prefetch()
        allocator = utils.SmemAllocator()
        self._rings = self.a.start(allocator), self.b.start(allocator)
        self.epilogue.start(allocator, self.buffers, self._warp - 4)
        if self.scales:
            self.scales.start(allocator, self.stages)

    @cute.jit
    def _prefetch(self) -> None:
        if self._warp == 0:
            for part in (self.a, self.b, self.epilogue):
                part.prefetch()

    def load(self, tile: Tile, k: Int32, stage: Int32, barrier: cute.Pointer) -> None:
        """Start to fill a stage with number `k` of a tile's. A whole warp calls this."""
        if self.scales:  # They come first, so that the stage can't be full without them.
            self.scales.load(tile, tile.k_first + k, stage, barrier)
        self.a.load(tile.row, tile.k_first + k, tile.batch, stage, barrier)
        self.b.load(tile.column, tile.k_first + k, tile.batch, stage, barrier)

    def start_multiplying(self) -> None:
        """Give a multiplying warpgroup its rows of each tile, and registers for their sums."""
        self._part = 0 if self.config.ping_pong else self._warp // 4 - 1
        self.multiplier.start(self._rings[0], self._rings[1], self._part)

    def store(self, tile: Tile) -> None:
        """Store a warpgroup's finished sums."""
        self.epilogue.store(self.multiplier.sums, tile, self._part * self.config.rows)

    def zero_ungrouped_rows(self, thread: Int32, threads: int) -> None:
        """Zero the rows past the last group, if any. `threads` threads of each block call this."""
        if isinstance(self.tiles, GroupedTiles):
            self.tiles.zero_the_rest(self.result, thread, threads)
