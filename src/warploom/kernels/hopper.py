"""The Hopper GEMM as a base for kernels that write their own schedule.

`examples/hopper_gemm.py` shows one.
"""

from __future__ import annotations

from warploom import Int32, cute

from .common.tile_scheduler import WorkTile
from .gemm.interfaces import Mainloop, TileScheduler
from .gemm.sm90 import Sm90Config as GemmConfig
from .gemm.sm90.kernel import Sm90Gemm, load_stage, prologue, row_block
from .gemm.sm90.parts import GemmParts

__all__ = ["GemmConfig", "HopperGemm"]


class HopperParts(GemmParts):
    """The parts of the GEMM, with the steps that take several of them."""

    def start(self) -> None:
        """Allocate shared memory. Every thread of the kernel calls this first."""
        self._warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
        prologue(self, self._warp)

    def load(self, tile: WorkTile, k: Int32, stage: Int32, barrier: cute.Pointer) -> None:
        """Start to fill a stage with K tile number `k` of a work tile. A whole warp calls this."""
        load_stage(self, tile, k, stage, barrier)

    def start_multiplying(self) -> None:
        """Give a consumer warpgroup its rows of each tile, and its accumulators."""
        self.mainloop.start(row_block(self.config, self._warp))

    def store(self, tile: WorkTile) -> None:
        """Store a warpgroup's complete accumulators."""
        first_row = row_block(self.config, self._warp) * self.config.rows
        self.epilogue.store(self.mainloop.acc, tile, first_row)

    @property
    def multiplier(self) -> Mainloop:
        """Another name for `mainloop`."""
        return self.mainloop

    @property
    def tiles(self) -> TileScheduler:
        """Another name for `scheduler`."""
        return self.scheduler


class HopperGemm(Sm90Gemm):
    """Override the kernel, `gemm(self, parts)`, which gets `HopperParts`."""

    def __init__(self, config: GemmConfig | None = None) -> None:
        super().__init__(config, HopperParts)
        if self.config.cluster_split_k or self.config.stream_k:
            raise ValueError("`cluster_split_k` and `stream_k` need the shipped schedule")
