"""Skips the blocks of queries that a mask function hides from a tile of keys.

A kernel ahead of the main one lists the others. A tile's list has their count, an entry for each
in the order of the steps, and then the state of every block. Sequences share a list unless the mask
depends on the batch. Heads share one too, unless it depends on the head: then each head of the
group has its own entries.
"""

from __future__ import annotations

from typing import Any

import warploom
from warploom import Boolean, Int32, Int64, cute

from ...common.dependent_launch import follow_previous_kernel
from ..block_lists import HIDDEN, PARTIAL, state_of
from ..problem import AttentionProblem
from ..scheduler import Place, QueryScheduler
from ..sequences import slot_count
from .config import BackwardConfig
from .functions import KeyRules
from .scheduler import KeyScheduler, KeyTile, Step

_WARPS = 16


def _list_words(queries: Any, members: Any, config: BackwardConfig) -> Any:
    return 1 + 2 * (queries // config.tile_m + 1) * members


def lists_bytes(problem: AttentionProblem, config: BackwardConfig) -> int:
    """Return the workspace for the lists of a problem that has a mask function."""
    modes = problem.kind.functions.mask_modes
    if not (problem.kind.is_packed or "batch" in modes):
        problem = problem._replace(batch=1)
    heads, kv_heads = (problem.heads, problem.kv_heads) if "head" in modes else (1, 1)
    lists = slot_count(problem, problem.keys, config.tile_n) * kv_heads
    return int(lists * _list_words(problem.queries, heads // kv_heads, config) * Int32.bytes)


class ListScheduler(KeyScheduler):
    """Gives each tile only the steps on its list."""

    def launch_listing(self, rules: KeyRules, workspace: cute.Tensor) -> None:
        """Launch the kernel that makes the lists."""
        modes, keys = rules.functions.mask_modes, self.keys
        self._lists = cute.recast_ptr(workspace.iterator, dtype=Int32)
        self._by_head = "head" in modes
        self._is_shared = keys.sequences.offsets is None and "batch" not in modes
        self.slots = keys.count // keys.sequences.count if self._is_shared else keys.count
        self.members = self.group.divisor if self._by_head else 1
        self._words = _list_words(self.queries.sequences.rows, self.members, self.config)
        grid = self.slots * (self.kv_heads if self._by_head else 1)
        sequences = self.queries.sequences, keys.sequences
        heads, tile = self.kv_heads * self.group.divisor, (self.config.tile_m, self.config.tile_n)
        by_queries = QueryScheduler(*sequences, heads, rules.kind.window, tile, Int32(1))
        list_steps(self, by_queries, rules).launch(
            grid=grid, block=32 * _WARPS, min_blocks_per_mp=1, use_pdl=True
        )

    def list_of(self, tile: KeyTile, earlier: Int32 | int = 0) -> tuple[cute.Tensor, cute.Tensor]:
        """Return the list and the states of a tile, or of one that is some blocks `earlier`."""
        index = (tile.row // self.config.tile_n if self._is_shared else tile.slot) - earlier
        if self._by_head:
            index += tile.head * self.slots
        start, most = self._lists + Int64(index) * self._words, self._words >> 1
        return cute.make_tensor(start, 1 + most), cute.make_tensor(start + 1 + most, most)

    def step_of(self, tile: KeyTile, candidate: Int32) -> Step:
        """Return the first step of a block, or of one head's, given its place among the states."""
        block, member = divmod(candidate, self.group) if self._by_head else (candidate, 0)
        return Step(block, tile.head * self.group.divisor + member)

    def _steps_of_all_splits(self, tile: KeyTile) -> Int32:
        count = cute.arch.make_warp_uniform(self.list_of(tile)[0][0])
        return count if self._by_head else count * self.group.divisor

    def _step(self, tile: KeyTile, index: Int32) -> Step:
        at, member = (index, 0) if self._by_head else divmod(index, self.group)
        entry = cute.arch.make_warp_uniform(self.list_of(tile)[0][1 + at])
        block, head, _ = self.step_of(tile, entry >> 1)
        return Step(block, head + member, entry & 1 == 1)

    @cute.jit
    def turn(self, tile: KeyTile, step: Step) -> Int32:
        own, at = tile.row // self.config.tile_n, step.block
        if self._by_head:
            at = at * self.members + step.head - tile.head * self.members
        reach, passed, turn = own - self._first_seen(tile, step), Int32(0), Int32(0)
        while (turn == 0) & (passed < reach):
            earlier = (passed + 1 + cute.arch.lane_idx()).minimum(reach)
            has_step = self.list_of(tile, earlier)[1][at] != HIDDEN
            turn = cute.arch.warp_redux_sync(cute.where(has_step, own + 1 - earlier, 0), "max")
            passed += 32
        return turn


@cute.kernel
def list_steps(scheduler: ListScheduler, by_queries: QueryScheduler, rules: KeyRules) -> None:
    follow_previous_kernel()
    warp, lane = cute.arch.make_warp_uniform(cute.arch.warp_idx()), cute.arch.lane_idx()
    head, slot = divmod(cute.arch.block_idx()[0], scheduler.slots)
    tile = scheduler.tile_at(slot, head)
    listed, states = scheduler.list_of(tile)
    first, end = tile.blocks.first * scheduler.members, tile.blocks.end * scheduler.members
    for candidate in warploom.range(first + warp, end, _WARPS, unroll=1):
        step = scheduler.step_of(tile, candidate)
        place = Place(tile.sequence, step.head, step.block, Boolean(True))
        queries = by_queries.unsplit_tile(place)
        state = state_of(by_queries, rules, queries, tile.row // scheduler.config.tile_n)
        if lane == 0:
            states[candidate] = state
    cute.arch.sync_threads()
    if warp == 0:
        count = Int32(0)
        for passed in warploom.range(0, end - first, 32, unroll=1):
            own = end - 1 - passed - lane
            state = cute.where(own >= first, states[own.maximum(first)], HIDDEN)
            lanes = Int32(cute.arch.vote_ballot_sync(state != HIDDEN))
            if state != HIDDEN:
                before = cute.arch.popc(lanes & ~(Int32(-1) << lane))
                listed[1 + count + before] = 2 * own + Int32(state == PARTIAL)
            count += cute.arch.popc(lanes)
        if lane == 0:
            listed[0] = count
