"""Chooses the loaders, the multiplier, the order of tiles and the epilogue of one GEMM."""

from __future__ import annotations

from typing import Any

from warploom import Float32, Int32, cute, utils

from ..convolution import Convolution
from ..fragments import GROUP_COLUMNS
from ..scales import Scale
from .config import FEW_SUMS, MAX_STAGES, MMA_ROWS, TILE_K_BYTES, GemmConfig
from .epilogue import Epilogue, Finisher
from .loader import FilterLoader, ImageLoader, TmaLoader
from .multiplier import PromotingMultiplier, WgmmaMultiplier
from .reduction import PartialSums
from .scaling import BlockScaleLoader, varies_along_k
from .tiles import Axis, DenseTiles, GroupedTiles, Tile

_BARRIER_BYTES = 512
_ENOUGH_STAGES, _WARM_STAGES = 4, 8
_FOR_A_FUSION = 16  # Registers.


def _registers_to_hold_in(config: GemmConfig, fusion: Any) -> int:
    if config.ping_pong or config.sums <= FEW_SUMS:  # Their stores are hidden, or fit the buffers.
        return 0
    return max(config.spare_registers - _FOR_A_FUSION * bool(fusion), 0)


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
        is_split = config.splits > 1
        if is_split:
            if self.is_grouped:
                raise ValueError("a grouped GEMM can't be split along K")
            # The first kernel is a plain product into the workspace; the second does the rest.
            n, starts = b.shape[0], (0,)
        # An epilogue sees each column once, and a block of scales begins at a tile's own edge.
        shifts = not block_scales and (fusion is None or is_split)
        step = max(GROUP_COLUMNS, 16 // c.element_type.bytes)  # TMA stores from whole chunks.
        across = Axis(n, config.tile_n // len(starts), shifts, step)
        self.scales = block_scales and BlockScaleLoader(block_scales, config, starts)
        is_fp8 = a.element_type.is_float and a.element_type.width == 8
        promotes = block_scales or (is_fp8 and not config.fast_accumulation)
        self.epilogue: Epilogue | PartialSums
        if is_split:
            dtype = Float32 if a.element_type.is_float else Int32
            self.epilogue = PartialSums(workspace, dtype, (m, n, batches), config.splits)
        else:
            self.epilogue = Epilogue(
                c,
                across,
                finisher,
                self.is_grouped,
                warps=4 * config.warpgroups,
                rows=config.rows,
                spare=0 if promotes else _registers_to_hold_in(config, fusion),
            )
        self.stages, self.buffers = stages, _ = self._share_memory()
        of_a = a, config, stages, 0
        self.a = ImageLoader(convolution, b.shape[1:-1], *of_a) if convolution else TmaLoader(*of_a)
        self.b = (FilterLoader if convolution else TmaLoader)(b, config, stages, 1, len(starts) > 1)
        if self.is_grouped and not self.a.is_k_major:
            raise ValueError("a group may start at any row, so a grouped A must be K-major")

        self.stage_bytes = self.a.stage_bytes + self.b.stage_bytes
        if not (self.is_grouped or convolution):
            # An operand is read once if one cluster spans the other.
            spans = n <= across.tile * config.cluster_n, m <= config.tile_m * config.cluster_m
            for loader, is_spanned in zip((self.a, self.b), spans):
                loader.stream_if(is_spanned & (batches == 1))

        self.multiplier = WgmmaMultiplier(self.a, self.b, config.rows)
        if promotes:
            if not config.can_promote:
                raise ValueError(f"{config} leaves no registers to promote FP8 sums in")
            self.multiplier = PromotingMultiplier(self.a, self.b, config.rows, self.scales)

        self.k_tiles = k_tiles = Int32(self.a.k_tiles)
        self.tiles: DenseTiles | GroupedTiles
        if offsets is None:
            self.tiles = DenseTiles((m, n, batches), k_tiles, across, config)
        else:
            self.tiles = GroupedTiles((m, n, batches), k_tiles, across, config, offsets)

    @property
    def registers(self) -> tuple[int, int] | tuple[None, None]:
        """The registers of a thread that loads and of one that multiplies, unless any will do."""
        config = self.config
        if config.warpgroups == 3:
            return 32, 160
        if config.splits > 1 and config.sums <= FEW_SUMS:
            return None, None  # Those left over let the second kernel wait on the same SM.
        return (40, 232) if self.scales else (24, 240)

    def _share_memory(self) -> tuple[int, int]:
        """Return the stages of operands, and the buffers for results that each warp gets."""
        config, buffer = self.config, self.epilogue.bytes_per_buffer
        room = utils.get_smem_capacity_in_bytes("sm_90") - _BARRIER_BYTES
        stage = (max(config.tile_m, MMA_ROWS) + config.tile_n) * TILE_K_BYTES
        stage += self.scales.stage_bytes if self.scales else 0
        pieces = self.epilogue.pieces
        fewest = min(pieces, 2) if (room - 2 * buffer) // stage >= _ENOUGH_STAGES else 1
        stages = config.stages or min((room - fewest * buffer) // stage, MAX_STAGES)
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
        if isinstance(self.tiles, DenseTiles):  # A group's end can't be read yet.
            self._warm(self.tiles)

    @cute.jit
    def _prefetch(self) -> None:
        if self._warp == 0:
            for part in (self.a, self.b, self.epilogue):
                part.prefetch()

    @cute.jit
    def _warm(self, tiles: DenseTiles) -> None:
        """Bring the first stages into L2, which is safe while the kernel before still writes.

        The clusters that read the same tile of an operand take its stages in turn.
        """
        if self._warp == 1:
            tile = tiles.start().get_current_work().tile_idx
            depth = min(tile.k_count, self.stages, _WARM_STAGES)
            of_a, of_b = tiles.sharers()
            for loader, row, own, count in (self.b, tile.column, *of_b), (self.a, tile.row, *of_a):
                for k in range(own, depth, count):
                    loader.warm(row, tile.k_first + k, tile.batch)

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
