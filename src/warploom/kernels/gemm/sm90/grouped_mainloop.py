"""Mainloops that leave out the WGMMAs which lie outside a group. That saves both time and power."""

from __future__ import annotations

import warploom
from warploom import Boolean, Int32, cute
from warploom.cute.nvgpu import warpgroup

from ...common.fragments import WARPGROUP_ROWS
from ...common.tensors import Index
from ...common.tile_scheduler import WorkTile
from .mainloop import PromotingMainloop, WgmmaMainloop


class _RowLimit(WgmmaMainloop):
    """Knows how many of the warpgroup's rows are in the tile's group."""

    def start(self, row_block: Index) -> None:
        super().start(row_block)
        self._rows_in_group = Int32(self._rows)

    def begin(self, tile: WorkTile | None = None) -> None:
        super().begin(tile)
        if tile is not None:
            self._rows_in_group = tile.row_limit - tile.row - self._first_row


class GroupedMainloop(_RowLimit):
    """Leaves out each 64 rows that are all past the group's end."""

    @cute.jit
    def multiply(self, stage: Int32, is_first: Boolean) -> None:
        """Start the WGMMAs of a stage, and wait for those of the stage before."""
        a = self._a[None, None, None, stage]
        if self._rows_in_group > self._rows - WARPGROUP_ROWS:
            self._issue(self.acc, a, stage, accumulates=~is_first)
        elif self._rows > WARPGROUP_ROWS and self._rows_in_group > 0:
            acc, a = (cute.composition(x, (None, 1, None)) for x in (self.acc, a))
            self._issue(acc, a, stage, accumulates=~is_first)
        warpgroup.wait_group(self.mmas_in_flight)


class GroupedPromotingMainloop(_RowLimit, PromotingMainloop):
    """Does nothing if all of the warpgroup's rows are past the group's end."""

    @cute.jit
    def multiply(self, stage: Int32, is_first: Boolean) -> None:
        """Add the product of a stage to `acc`."""
        if self._rows_in_group > 0:
            PromotingMainloop.multiply(self, stage, is_first)


class KGroupedMainloop(WgmmaMainloop):
    """Leaves out the steps of a tile's first stage that are all padding, but for the last."""

    def start(self, row_block: Index) -> None:
        super().start(row_block)
        self._first_step = Int32(0)

    def begin(self, tile: WorkTile | None = None) -> None:
        if tile is not None:
            steps = cute.size(self._b, mode=[2])
            step_k = self._loaders[1].tile_k // steps
            self._first_step = (tile.k_padding // step_k).minimum(steps - 1)

    @cute.jit
    def multiply(self, stage: Int32, is_first: Boolean) -> None:
        """Start the WGMMAs of a stage, and wait for those of the stage before."""
        mma, first = self._mma.with_(), cute.where(is_first, self._first_step, 0)
        for step in warploom.range_constexpr(cute.size(self._b, mode=[2])):
            if step >= first:
                mma.set(warpgroup.Field.ACCUMULATE, ~is_first | (step > first))
                a, b = (x[None, None, step, stage] for x in (self._a, self._b))
                warpgroup.fence()
                cute.gemm(mma, self.acc, a, b, self.acc)
        warpgroup.commit_group()
        warpgroup.wait_group(self.mmas_in_flight)
