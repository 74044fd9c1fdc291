"""Chooses the loaders, the multiplier, the order of tiles and the epilogue of one GEMM."""

from __future__ import annotations

from typing import Any

from warploom import Int32, cute, utils

from ..hopper.config import TILE_K_BYTES
from ..hopper.epilogue import Epilogue, Finisher
from ..hopper.tiles import Axis, GroupedTiles, Tile
from ..scales import Scale
from .config import TILE_M, BlackwellConfig, Cluster
from .loader import Loader, OperandLoader, ScaleLoader, depth_of
from .multiplier import BlockScaledMultiplier, UmmaMultiplier, max_scaled_stages
from .tiles import BatchTiles

FIRST_STORING_WARP, STORING_WARPS = 4, 8
_SPARE_BYTES = 2048  # For barriers, and the gaps that alignment leaves.
_MAX_STAGES, _BUFFERS = 8, 2


class GemmParts:
    """What the kernel is made of, for given operands. Make it in host code.

    `scales` are constant along K, and `block_scales` are for the tensor cores.
    """

    def __init__(
        self,
        config: BlackwellConfig,
        a: cute.Tensor,
        b: cute.Tensor,
        c: cute.Tensor,
        scales: tuple[Scale, Scale] | None,
        block_scales: tuple[Scale, Scale] | None,
        offsets: cute.Tensor | None,
        fusion: Any,
    ) -> None:
        self.config, self.result, depth = config, c, depth_of(a.element_type)
        n, is_grouped = c.shape[1], offsets is not None
        starts = (0, n) if fusion is not None and fusion.is_gated else (0,)
        across = Axis(n, config.tile_n // len(starts), shifts=False)
        finisher = Finisher(starts, scales, fusion)
        self.epilogue = Epilogue(c, across, finisher, is_grouped, by_tma=config.tma_store)

        factors = depth // (block_scales[0].block[1] or depth) if block_scales else 0
        self.stage_bytes = config.loaded_rows * TILE_K_BYTES + (TILE_M + config.tile_n) * factors
        room = utils.get_smem_capacity_in_bytes("sm_100") - _SPARE_BYTES
        room -= _BUFFERS * self.epilogue.bytes_per_buffer
        most = min(room // self.stage_bytes, _MAX_STAGES)
        if factors:
            most = min(most, max_scaled_stages(config.tile_n, factors))
        self.stages = stages = config.stages or most

        self.a, self.b = OperandLoader(a, config, stages), OperandLoader(b, config, stages, starts)
        operands = self.a, self.b
        if is_grouped and not self.a.is_k_major:
            raise ValueError("a group may start at any row, so a grouped A must be K-major")
        self._loaders: tuple[Loader, ...] = operands  # Those of A and of B alternate.
        if block_scales is None:
            self.multiplier = UmmaMultiplier(*operands, config)
        else:
            of_a = ScaleLoader(block_scales[0], depth, config, stages)
            of_b = ScaleLoader(block_scales[1], depth, config, stages, starts)
            self.multiplier = BlockScaledMultiplier(*operands, config, (of_a, of_b), stages)
            self._loaders += (of_a, of_b)

        self.k_tiles = k_tiles = Int32(cute.ceil_div(a.shape[1], depth))
        self.tiles: BatchTiles | GroupedTiles
        if offsets is None:
            self.tiles = BatchTiles(c.shape, k_tiles, across, config)
        else:
            self.tiles = GroupedTiles(c.shape, k_tiles, across, config.tiling, offsets)

    def start(self) -> None:
        """Allocate shared memory. Every thread of the kernel calls this first."""
        allocator = utils.SmemAllocator()
        for loader in self._loaders:
            loader.start(allocator)
        # A warp reaches a quarter of tensor memory's lanes, which two warps share between them.
        half, quarter = divmod(
            cute.arch.make_warp_uniform(cute.arch.warp_idx()) - FIRST_STORING_WARP, 4
        )
        self._band = 2 * quarter + half
        self.epilogue.start(allocator, _BUFFERS, self._band)

    def prefetch(self, cluster: Cluster) -> None:
        """Fetch the tensor maps."""
        for loader in self._loaders:
            loader.prefetch(cluster)
        self.epilogue.prefetch()

    def _tile(self, work: Any) -> Tile:
        return self.tiles.tile_at(work) if isinstance(self.tiles, BatchTiles) else work

    def load(self, cluster: Cluster, work: Any, k: Int32, stage: Int32, barrier: Any) -> None:
        """Start to fill a stage with number `k` of a tile's. A whole warp calls this."""
        tile = self._tile(work)
        for loader, first in zip(self._loaders, (tile.row, tile.column) * 2):
            loader.load(cluster, first, k, tile.batch, stage, barrier)

    def drain(self, accumulator: Int32) -> cute.Tensor:
        """Return a storing warp's rows of an accumulator, in registers."""
        return self.multiplier.drain(accumulator, self._band)

    def store(self, sums: cute.Tensor, work: Any) -> None:
        """Store what `drain` gave. Four bands make what a warpgroup of Hopper's has."""
        self.epilogue.store(sums, self._tile(work), self._band // 4 * (TILE_M // 2))

    def zero_ungrouped_rows(self) -> None:
        """Zero the rows past the last group, if any. One warp of each block calls this."""
        if isinstance(self.tiles, GroupedTiles):
            self.tiles.zero_the_rest(self.result, cute.arch.lane_idx(), 32)
