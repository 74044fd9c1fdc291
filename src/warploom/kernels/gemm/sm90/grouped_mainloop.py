"""Mainloops that leave out the WGMMAs which lie outside a group. That saves both time and power."""

from __future__ import annotations

from warploom import Boolean, Int32, cute
from warploom.cute.nvgpu import warpgroup

from ...common.fragments import WARPGROUP_ROWS
from ...common.k_grouped_load import skipped_padding
from ...common.tensors import Index
from ...common.tile_scheduler import WorkTile
from .mainloop import PromotingMainloop, WgmmaMainloop

K_STEP = 16  # The K of one WGMMA of 16-bit operands.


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
    """Leaves out the last steps of a tile's first stage, which stand for its `skipped_padding`."""

    def start(self, row_block: Index) -> None:
        super().start(row_block)
        self._skipped = Int32(0)

    def begin(self, tile: WorkTile | None = None) -> None:
        if tile is not None:
            self._skipped = skipped_padding(tile, K_STEP)

    @cute.jit
    def multiply(self, stage: Int32, is_first: Boolean) -> None:
        """Start the WGMMAs of a stage, and wait for those of the stage before."""
        skipped = cute.where(is_first, self._skipped, 0)
        if skipped == 0:
            self._issue_steps(4, stage, ~is_first)
        elif skipped == K_STEP:
            self._issue_steps(3, stage, False)
        elif skipped == 2 * K_STEP:
            self._issue_steps(2, stage, False)
        else:
            self._issue_steps(1, stage, False)
        warpgroup.wait_group(self.mmas_in_flight)

    def _issue_steps(self, steps: int, stage: Int32, accumulates: Boolean | bool) -> None:
        """A branch between a fence and its commit would make each WGMMA a group of its own."""
        mma = self._mma.with_()
        mma.set(warpgroup.Field.ACCUMULATE, accumulates)
        a, b = (
            cute.composition(x[None, None, None, stage], (None, None, steps))
            for x in (self._a, self._b)
        )
        warpgroup.fence()
        cute.gemm(mma, self.acc, a, b, self.acc)
        warpgroup.commit_group()
