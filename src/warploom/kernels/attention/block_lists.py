"""Skips the blocks that a mask function hides. A kernel ahead of attention's lists the others.

A tile's list has two counts, of its partly hidden blocks and of all that it sees, then those
blocks with the partly hidden ones first, and then room to sort them in. Heads share a list unless
the mask depends on the head, and so do the sequences of a batch.
"""

from __future__ import annotations

from typing import Any

import warploom
from warploom import Boolean, Float32, Int32, Int64, cute

from ..common.dependent_launch import follow_previous_kernel
from ..common.fragments import WARP_ROWS
from .functions import ScoreRules
from .masking import row_places
from .problem import AttentionProblem
from .scheduler import Place, QueryScheduler, QueryTile

_COUNTS, _WARPS = 2, 16
_HIDDEN, _PARTIAL, _WHOLE = range(3)


def _most_blocks(keys: Any, width: int) -> Any:
    return keys // width + 1


def lists_bytes(problem: AttentionProblem, tile: tuple[int, int]) -> int:
    """Return the workspace for the lists of a problem that has a mask function."""
    modes, (rows, width) = problem.kind.functions.mask_modes, tile
    if problem.kind.is_packed:
        slots = problem.queries // rows + problem.batch + 2
    else:
        slots = -(-problem.queries // rows) * (problem.batch if "batch" in modes else 1)
    lists = slots * (problem.heads if "head" in modes else 1)
    return int(lists * (_COUNTS + 2 * _most_blocks(problem.keys, width)) * Int32.bytes)


class ListScheduler(QueryScheduler):
    """Gives each tile only the blocks on its list."""

    def launch_listing(self, rules: ScoreRules, workspace: cute.Tensor) -> None:
        """Launch the kernel that makes the lists."""
        modes, queries = rules.functions.mask_modes, self.queries
        self._lists = cute.recast_ptr(workspace.iterator, dtype=Int32)
        self._by_batch, self._by_head = "batch" in modes, "head" in modes
        self._most = _most_blocks(self.keys.rows, self.tile[1])
        slots = self.blocks.divisor * (queries.count if self._by_batch else 1)
        self._slots = queries.slots(self.tile[0]) if self.is_packed else slots
        grid = self._slots * (self.heads.divisor if self._by_head else 1)
        list_blocks(self, rules).launch(grid=grid, block=32 * _WARPS, use_pdl=True)

    def tile_to_list(self, index: Int32) -> QueryTile:
        """Return the tile whose list is number `index`, with all the blocks of its window."""
        head, slot = divmod(index, self._slots)
        if self.is_packed:
            sequence = self.queries.sequence_at(slot, self.tile[0])
            block = slot - self.queries.first_slot(sequence, self.tile[0])
        else:
            sequence, block = divmod(slot, self.blocks)
        return super().tile_at(Place(sequence, head, block, Boolean(True)))

    def list_at(self, index: Int32) -> tuple[cute.Tensor, cute.Tensor, cute.Tensor]:
        """Return the counts, the blocks and the spare room of a list."""
        start = self._lists + Int64(index) * (_COUNTS + 2 * self._most)
        blocks, spare = (cute.make_tensor(start + _COUNTS + x, self._most) for x in (0, self._most))
        return cute.make_tensor(start, _COUNTS), blocks, spare

    def _index_of(self, tile: QueryTile) -> Int32:
        index = tile.row // self.tile[0]
        if self.is_packed:
            index += self.queries.first_slot(tile.sequence, self.tile[0])
        elif self._by_batch:
            index += tile.sequence * self.blocks.divisor
        return index + tile.head * self._slots if self._by_head else index

    @cute.jit
    def tile_at(self, place: Place, is_valid: Boolean | bool = True) -> QueryTile:
        tile = super().tile_at(place)
        partial, steps = Int32(1), Int32(1)
        if is_valid:
            counts = self.list_at(self._index_of(tile))[0]
            partial, steps = (cute.arch.make_warp_uniform(counts[x]) for x in (0, 1))
        return tile._replace(first_whole=partial, end_whole=steps, steps=steps)

    def block_at(self, tile: QueryTile, step: Int32) -> Int32:
        return Int32(self.list_at(self._index_of(tile))[1][step])


@cute.kernel
def list_blocks(scheduler: ListScheduler, rules: ScoreRules) -> None:
    follow_previous_kernel()
    index, warp, lane = cute.arch.block_idx()[0], cute.arch.warp_idx(), cute.arch.lane_idx()
    tile = scheduler.tile_to_list(index)
    counts, blocks, states = scheduler.list_at(index)
    for step in warploom.range(warp, tile.steps, _WARPS, unroll=1):
        state = _state_of(scheduler, rules, tile, tile.last_block - step)
        if lane == 0:
            states[step] = state
    cute.arch.sync_threads()
    if warp == 0:
        partial = _append(blocks, Int32(0), tile, states, _PARTIAL)
        steps = _append(blocks, partial, tile, states, _WHOLE)
        if lane == 0:
            counts[0], counts[1] = max(partial, 1), max(steps, 1)
            if steps == 0:
                blocks[0] = scheduler.block_of_zeros(tile.keys)


@cute.jit
def _state_of(scheduler: ListScheduler, rules: ScoreRules, tile: QueryTile, block: Int32) -> Int32:
    """Return how much of a block a tile sees. A whole warp calls this."""
    sees_any, sees_all = Boolean(False), Boolean(True)
    height, width = scheduler.tile
    for first in warploom.range(
        0, min(height, tile.queries.length - tile.row), WARP_ROWS, unroll=1
    ):
        scores = cute.make_rmem_tensor(width // 2, Float32)
        scores.fill(0)
        rows = scheduler.rows_of(tile, first)
        rules.hide(scores, tile, rows, block * width)
        for half, row in enumerate(rows):
            for at, _ in row_places(scores, half):
                sees_any |= (scores[at] == 0) & row.exists
                sees_all &= (scores[at] == 0) | ~row.exists
    seen = cute.where(cute.arch.vote_all_sync(sees_all), Int32(_WHOLE), Int32(_PARTIAL))
    return cute.where(cute.arch.vote_any_sync(sees_any), seen, Int32(_HIDDEN))


@cute.jit
def _append(
    blocks: cute.Tensor, count: Int32, tile: QueryTile, states: cute.Tensor, wanted: int
) -> Int32:
    """List the blocks of one state after the first `count`, and return the new count."""
    lane = cute.arch.lane_idx()
    for first in warploom.range(0, tile.steps, 32, unroll=1):
        step = first + lane
        is_wanted = (step < tile.steps) & (states[min(step, tile.steps - 1)] == wanted)
        lanes = Int32(cute.arch.vote_ballot_sync(is_wanted))
        if is_wanted:
            blocks[count + cute.arch.popc(lanes & ~(Int32(-1) << lane))] = tile.last_block - step
        count += cute.arch.popc(lanes)
    return count
