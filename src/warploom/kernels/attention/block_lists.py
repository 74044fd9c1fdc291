"""Skips the blocks that a mask function hides. A kernel ahead of attention's lists the others.

A tile's list has two counts, of its partly hidden blocks and of all that it sees; a block of
zeros; its blocks, with the partly hidden ones first; and then room to sort them in. Heads share a
list unless the mask depends on the head, and so do the sequences of a batch.

Bounds on the mask's inputs decide most blocks. In the others, the mask is evaluated until it has
been found both true and false.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

import warploom
from warploom import Boolean, Float32, Int32, Int64, cute

from ..common.dependent_launch import follow_previous_kernel
from ..fusion.program import Node
from .bounds import LIMIT, Bounds, decide
from .config import ForwardConfig
from .functions import ScoreRules
from .masking import Band
from .problem import AttentionKind, AttentionProblem
from .scheduler import Place, QueryScheduler, QueryTile, Row, block_past
from .sequences import slot_count

_HEADER, _WARPS = 3, 16
HIDDEN, PARTIAL, WHOLE, _UNDECIDED = range(4)
_ROWS_AT_ONCE = 8


def _most_blocks(keys: Any, width: int) -> Any:
    return keys // width + 1


def _is_by_batch(kind: AttentionKind) -> bool:
    return "batch" in kind.functions.mask_modes or kind.is_cached  # Those lengths differ.


def lists_bytes(problem: AttentionProblem, config: ForwardConfig) -> int:
    """Return the workspace for the lists of a problem that has a mask function."""
    modes, rows = problem.kind.functions.mask_modes, config.tile_m // config.group
    if not (problem.kind.is_packed or _is_by_batch(problem.kind)):
        problem = problem._replace(batch=1)
    heads = problem.kv_heads if config.group > 1 else problem.heads
    lists = slot_count(problem, problem.queries, rows) * (heads if "head" in modes else 1)
    return int(lists * (_HEADER + 2 * _most_blocks(problem.keys, config.tile_n)) * Int32.bytes)


class ListScheduler(QueryScheduler):
    """Gives each tile only the blocks on its list. Minus `last_block` is where those begin."""

    def launch_listing(
        self, rules: ScoreRules, lists: cute.Tensor, counter: cute.Tensor | None
    ) -> None:
        """Launch the kernel that makes the lists. It also zeroes any `counter`."""
        modes, queries = rules.functions.mask_modes, self.queries
        self._lists = cute.recast_ptr(lists.iterator, dtype=Int32)
        self._by_batch, self._by_head = _is_by_batch(rules.kind), "head" in modes
        self._most = _most_blocks(self.keys.rows, self.tile[1])
        slots = self.blocks.divisor * (queries.count if self._by_batch else 1)
        self._slots = queries.slots(self.tile[0]) if self.is_packed else slots
        grid = self._slots * (self.groups.divisor if self._by_head else 1)
        list_blocks(self, rules, counter).launch(
            grid=grid, block=32 * _WARPS, min_blocks_per_mp=1, use_pdl=True
        )

    def tile_to_list(self, index: Int32) -> QueryTile:
        """Return the tile whose list is number `index`, with all the blocks of its window."""
        head, slot = divmod(index, self._slots)
        if self.is_packed:
            sequence = self.queries.sequence_at(slot, self.tile[0])
            block = slot - self.queries.first_slot(sequence, self.tile[0])
        else:
            sequence, block = divmod(slot, self.blocks)
        return super().unsplit_tile(Place(sequence, head, block, Boolean(True)))

    def list_at(self, index: Int32) -> tuple[cute.Tensor, cute.Tensor, cute.Tensor]:
        """Return the header, the blocks and the spare room of a list."""
        start = self._lists + self._start_of(index)
        blocks, spare = (cute.make_tensor(start + _HEADER + x, self._most) for x in (0, self._most))
        return cute.make_tensor(start, _HEADER), blocks, spare

    def _start_of(self, index: Int32) -> Int32:
        return index * (_HEADER + 2 * self._most)

    def _index_of(self, place: Place) -> Int32:
        index = place.block
        if self.is_packed:
            index += self.queries.first_slot(place.sequence, self.tile[0])
        elif self._by_batch:
            index += place.sequence * self.blocks.divisor
        return index + place.head * self._slots if self._by_head else index

    def unsplit_tile(self, place: Place, is_valid: Boolean | bool = True) -> QueryTile:
        index = cute.where(Boolean(is_valid), self._index_of(place), 0)
        partial, steps = (cute.arch.make_warp_uniform(self.list_at(index)[0][x]) for x in (0, 1))
        tile, last = super().unsplit_tile(place), -(self._start_of(index) + _HEADER)
        return tile._replace(last_block=last, first_whole=partial, end_whole=steps, steps=steps)

    def block_at(self, tile: QueryTile, step: Int32) -> Int32:
        return Int32(cute.make_tensor(self._lists + (step - tile.last_block), 1)[0])

    def block_of_zeros(self, tile: QueryTile) -> Int32:
        return tile.last_block + 1


@cute.kernel
def list_blocks(scheduler: ListScheduler, rules: ScoreRules, counter: cute.Tensor | None) -> None:
    index, lane = cute.arch.block_idx()[0], cute.arch.lane_idx()
    warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
    follow_previous_kernel()
    tile = scheduler.tile_to_list(index)
    header, blocks, states = scheduler.list_at(index)
    for step in warploom.range(warp, tile.steps, _WARPS, unroll=1):
        state = state_of(scheduler, rules, tile, tile.last_block - step)
        if lane == 0:
            states[step] = state
    cute.arch.sync_threads()
    if warp == 0:
        partial = _append(blocks, Int32(0), tile, states, PARTIAL)
        steps = _append(blocks, partial, tile, states, WHOLE)
        if lane == 0:
            zeros = block_past(tile.keys, scheduler.tile[1])
            header[0], header[1], header[2] = max(partial, 1), max(steps, 1), zeros
            if steps == 0:
                blocks[0] = zeros
            if counter is not None and index == 0:
                counter[0] = 0


@cute.jit
def state_of(scheduler: QueryScheduler, rules: ScoreRules, tile: QueryTile, block: Int32) -> Int32:
    """Return how much of a block of keys a tile sees. A whole warp calls this."""
    state = _state_by_bounds(scheduler, rules, tile, block)
    if state == _UNDECIDED:
        state = _state_by_values(scheduler, rules, tile, block)
    return state


def _own_keys(block: Int32, width: int) -> list[Int32]:
    """Return a lane's keys, such that the warp has all of a block's."""
    lane = cute.arch.lane_idx()
    return [block * width + (lane + x).minimum(width - 1) for x in range(0, width, 32)]


def _real_row(scheduler: QueryScheduler, tile: QueryTile, number: Int32) -> Row:
    """Return one of a tile's rows, or its first in place of one that only pads it."""
    exists = scheduler.row_at(tile, number).exists
    return scheduler.row_at(tile, cute.where(exists, number, 0))


def _state_by_bounds(
    scheduler: QueryScheduler, rules: ScoreRules, tile: QueryTile, block: Int32
) -> Int32:
    """Return how much of a block a tile sees, if bounds show it. A whole warp calls this."""
    (queries, width), lane, program = scheduler.tile, cute.arch.lane_idx(), rules.functions.mask
    rows = [_real_row(scheduler, tile, lane + x) for x in range(0, queries * scheduler.group, 32)]
    keys, of_rows = _own_keys(block, width), {"query", "head"} if scheduler.group > 1 else {"query"}

    def leaf(node: Node) -> Bounds | None:
        modes = rules.functions.modes_of(node.name)
        if not rules.functions.holds_integers(node.name) or ("key" in modes and modes & of_rows):
            return None
        places = [(rows[0], x) for x in keys] if "key" in modes else [(x, keys[0]) for x in rows]
        values = [Float32(rules.read(node.name, tile, *place)) for place in places]
        return _bounds_of([Int32(cute.arch.fmin(cute.arch.fmax(x, -LIMIT), LIMIT)) for x in values])

    assert program is not None
    is_true, is_false = decide(program, leaf)
    band = Band.of(scheduler.window, tile.queries.length, tile.keys.length)
    window = band.blocks(tile.row, queries, width)
    is_whole = (block >= window.first_whole) & (block < window.end_whole)
    seen = cute.where(is_whole, Int32(WHOLE), Int32(PARTIAL))
    return cute.where(is_false, Int32(HIDDEN), cute.where(is_true, seen, Int32(_UNDECIDED)))


def _bounds_of(values: list[Int32]) -> Bounds:
    ends = zip(("min", "max"), (Int32.minimum, Int32.maximum))
    return Bounds(*[Int64(cute.arch.warp_redux_sync(reduce(f, values), kind)) for kind, f in ends])


@cute.jit
def _state_by_values(
    scheduler: QueryScheduler, rules: ScoreRules, tile: QueryTile, block: Int32
) -> Int32:
    """Return how much of a block a tile sees. A whole warp calls this."""
    band = Band.of(scheduler.window, tile.queries.length, tile.keys.length)
    height = min(scheduler.tile[0], tile.queries.length - tile.row) * scheduler.group
    keys, passes = _own_keys(block, scheduler.tile[1]), cute.ceil_div(height, _ROWS_AT_ONCE)
    sees_any, sees_all, done = Boolean(False), Boolean(True), Int32(0)
    while (done < passes) & (sees_all | ~sees_any):
        # Each pass has rows from all over the tile, and the first has both of its edges.
        numbers = [done + x * passes for x in range(_ROWS_AT_ONCE // 2)]
        numbers = [x.minimum(height - 1) for x in numbers]
        rows = [_real_row(scheduler, tile, y) for x in numbers for y in (x, height - 1 - x)]
        places = [(row, key) for row in rows for key in keys]
        for (row, key), is_allowed in zip(places, rules.allows(tile, places)):
            is_seen = is_allowed & (key >= band.start(row.query)) & (key < band.end(row.query))
            sees_any, sees_all = sees_any | is_seen, sees_all & is_seen
        sees_any, sees_all = cute.arch.vote_any_sync(sees_any), cute.arch.vote_all_sync(sees_all)
        done += 1
    seen = cute.where(sees_all, Int32(WHOLE), Int32(PARTIAL))
    return cute.where(sees_any, seen, Int32(HIDDEN))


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
