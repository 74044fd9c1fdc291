"""Mainloops that leave out the WGMMAs which lie outside a group. That saves both time and power."""

from __future__ import annotations

import warploom
from warploom import Boolean, Int32, cute
from warploom.cute.nvgpu import warpgroup

from ...common.fragments import WARPGROUP_ROWS
from ...common.k_grouped_load import skipped_padding
from ...common.scales import BLOCK_K
from ...common.tensors import Index
from ...common.tile_scheduler import WorkTile
from .config import K_STEP
from .mainloop import PromotingMainloop, WgmmaMainloop

MOST_SKIPPED_STAGES = 32
_STEPS = 4  # The WGMMAs along K of a stage.


@cute.jit
def issue_steps(
    mma: cute.TiledMma,
    acc: cute.Tensor,
    a: cute.Tensor,
    b: cute.Tensor,
    accumulates: Boolean,
    steps: int = _STEPS,
) -> None:
    """Start the WGMMAs of a stage's first `steps` along K, as one group.

    A branch between the fence and the commit would make each a group of its own. The compiler is
    left to unroll the loop: it gives the same code, several times sooner.
    """
    warpgroup.fence()
    for step in warploom.range(steps, unroll=steps):
        own = mma.with_()
        own.set(warpgroup.Field.ACCUMULATE, accumulates | (step > 0))
        cute.gemm(own, acc, a[None, None, step], b[None, None, step], acc)
    warpgroup.commit_group()


class _RowLimit(WgmmaMainloop):
    """Knows how many of the warpgroup's rows it has to compute."""

    def start(self, row_block: Index) -> None:
        super().start(row_block)
        self._wanted_rows = Int32(self._rows)

    def begin(self, tile: WorkTile | None = None) -> None:
        super().begin(tile)
        if tile is not None:
            # A CTA that skipped much of a long tile would run too far ahead of those that share
            # its operands for L2 to hold them, which costs more than it saves.
            in_group = tile.row_limit - tile.row - self._first_row
            self._wanted_rows = cute.where(tile.k_count > MOST_SKIPPED_STAGES, self._rows, in_group)


class GroupedMainloop(_RowLimit):
    """Multiplies only its first 64 rows, or none, if the others are past the group's end."""

    @cute.jit
    def multiply(self, stage: Int32, is_first: Boolean) -> None:
        """Start the WGMMAs of a stage, and wait for those of the stage before."""
        a, b = (x[None, None, None, stage] for x in (self._a, self._b))
        if self._wanted_rows > min(self._rows - WARPGROUP_ROWS, WARPGROUP_ROWS):
            issue_steps(self._mma, self.acc, a, b, ~is_first)
        elif self._rows > WARPGROUP_ROWS and self._wanted_rows > 0:
            acc, a = (cute.composition(x, (None, 1, None)) for x in (self.acc, a))
            issue_steps(self._mma, acc, a, b, ~is_first)
        warpgroup.wait_group(self.mmas_in_flight)


class GroupedPromotingMainloop(_RowLimit, PromotingMainloop):
    """Does nothing if all of the warpgroup's rows are past the group's end."""

    @cute.jit
    def multiply(self, stage: Int32, is_first: Boolean) -> None:
        """Add the product of a stage to `acc`."""
        if self._wanted_rows > 0:
            PromotingMainloop.multiply(self, stage, is_first)


class KGroupedPromotingMainloop(PromotingMainloop):
    """For groups of whole K tiles. An empty one is given another's tile, which must not count."""

    def start(self, row_block: Index) -> None:
        super().start(row_block)
        self._is_empty = Boolean(False)

    def begin(self, tile: WorkTile | None = None) -> None:
        super().begin(tile)
        if tile is not None:
            self._is_empty = tile.k_padding == BLOCK_K

    @cute.jit
    def finish(self) -> None:
        """Zero the accumulators of an empty group."""
        PromotingMainloop.finish(self)
        if self._is_empty:
            self.acc.fill(0)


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
            self._issue_steps(_STEPS, stage, ~is_first)
        elif skipped == K_STEP:
            self._issue_steps(_STEPS - 1, stage, Boolean(False))
        elif skipped == 2 * K_STEP:
            self._issue_steps(_STEPS - 2, stage, Boolean(False))
        else:
            self._issue_steps(1, stage, Boolean(False))
        warpgroup.wait_group(self.mmas_in_flight)

    def _issue_steps(self, steps: int, stage: Int32, accumulates: Boolean) -> None:
        a, b = (x[None, None, None, stage] for x in (self._a, self._b))
        issue_steps(self._mma, self.acc, a, b, accumulates, steps)
