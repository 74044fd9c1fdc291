"""Where the K tiles of a group along K lie, and a loader that brings them by TMA."""

from __future__ import annotations

from warploom import Int32, cute
from warploom.cute.nvgpu import cpasync

from .tile_scheduler import WorkTile
from .tma_load import Staging, TmaLoader


def skipped_padding(tile: WorkTile, k_step: int) -> Int32:
    """Return how much of a tile's `k_padding` a mainloop skips, which can skip `k_step` at a time.

    TMA is slow to fill with zeros. So K tile 0 is loaded from that much further on, and the
    mainloop leaves out its end. A group's only K tile stays, or it might pass the operand's end.
    """
    return Int32(cute.where(tile.k_count > 1, tile.k_padding & -k_step, 0))


class KGroupedLoader(TmaLoader):
    """Loads one group along K of an operand (rows, K, 1), with zeros for the tile's `k_padding`.

    The tensor map's last mode has the stride of K, and its coordinate is where the group starts.
    So the padding is at negative coordinates along K, where TMA fills with zeros.
    """

    def __init__(self, operand: cute.Tensor, staging: Staging, k_step: int) -> None:
        super().__init__(operand, staging)
        self._k_step = k_step

    def _make_atom(self, operand: cute.Tensor, slot: cute.ComposedLayout) -> cpasync.TmaInfo:
        layout = cute.select(operand.layout, [0, 1, 1])
        return super()._make_atom(cute.make_tensor(operand.iterator, layout), slot)

    def begin(self, tile: WorkTile) -> None:
        """Turn to a tile's group."""
        self._tile = tile

    def load(self, row: Int32, k: Int32, batch: Int32, stage: Int32, barrier: cute.Pointer) -> None:
        """Start the copy of the tile at `row`, counted at `barrier`. A whole warp calls this."""
        skipped = cute.where(k == 0, skipped_padding(self._tile, self._k_step), 0)
        self._shift = skipped - self._tile.k_padding
        super().load(row, k, batch, stage, barrier)

    def _matrix(self, batch: Int32) -> cute.Tensor:
        return cute.domain_offset((0, self._shift), self._source[None, None, self._tile.k_start])
