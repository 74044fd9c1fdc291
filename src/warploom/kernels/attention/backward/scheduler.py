"""Gives each CTA of the backward pass its keys, and orders the steps that it takes.

A CTA goes through the blocks of queries that see its keys, from the last to the first, and in each
through the query heads of its group. If there are several splits, their CTAs take the steps in
turn. Earlier keys of a sequence and head are always in earlier CTAs, so a CTA may wait for them.
"""

from __future__ import annotations

from typing import NamedTuple

from warploom import Boolean, Int32, cute

from ...common.tensors import Index
from ..masking import Band, Blocks
from ..problem import Window
from ..sequences import Sequences, Span
from .config import BackwardConfig
from .workspace import Slots

# The CTAs of so many heads are interleaved: few, so that their queries stay in L2, but more at the
# end, so that the long CTAs of a causal mask start well before it.
_HEADS, _LAST_HEADS = 4, 16


class KeyTile(NamedTuple):
    """The keys of one head from `row` on, and the `blocks` of queries whose window has them.

    `slot` numbers this block of keys, and `first_slot` the sequence's first block of queries.
    """

    sequence: Int32
    queries: Span
    keys: Span
    head: Int32
    row: Int32
    slot: Int32
    blocks: Blocks
    first_slot: Int32
    split: Index = 0


class Step(NamedTuple):
    """A block of one head's queries. If it `is_partial`, a mask function hides some scores."""

    block: Int32
    head: Int32
    is_partial: Boolean | bool = False


class _KeyBand(Band):
    """A band with a row for each key. Those past the last see nothing, or they would add to dQ."""

    def end(self, row: Int32) -> Int32:
        return cute.where(row < self.rows, super().end(row), 0)


class KeyScheduler:
    """The tiles of keys. Those of a few heads are interleaved, the earliest keys first."""

    def __init__(
        self,
        config: BackwardConfig,
        window: Window,
        queries: Slots,
        keys: Sequences,
        heads: tuple[Int32, Int32],
        splits: Int32 | None,
    ) -> None:
        self.config, self._window = config, window
        self.queries, self.keys = queries, Slots(keys, config.tile_n)
        self.kv_heads = heads[1]
        self.group = cute.FastDivmodDivisor((heads[0] // self.kv_heads).maximum(1))
        self.splits: Index = 1 if splits is None else splits
        self.tiles = self.keys.count * self.kv_heads

    def own_tile(self) -> KeyTile:
        """Return this CTA's tile."""
        index, split = divmod(cute.arch.block_idx()[0], self.splits)
        return self.tile_in_order(index)._replace(split=split)

    def tile_in_order(self, index: Int32) -> KeyTile:
        """Return the tile that is number `index` of all `tiles`."""
        keys = self.keys.sequences
        if keys.offsets is None:  # Here the heads of all sequences are numbered together.
            blocks, heads = self.keys.count // keys.count, keys.count * self.kv_heads
        else:
            blocks, heads = self.keys.count, self.kv_heads
        bulk = (heads - _LAST_HEADS).maximum(0)
        is_last = index >= bulk * blocks
        first = cute.where(is_last, bulk, index // (blocks * _HEADS) * _HEADS)
        count = cute.where(is_last, heads - bulk, (bulk - first).minimum(_HEADS))
        block, head = divmod(index - first * blocks, count)
        batch, head = divmod(first + head, self.kv_heads)
        return self.tile_at(batch * blocks + block, head)

    def tile_at(self, slot: Int32, head: Int32) -> KeyTile:
        """Return the tile of one slot of keys."""
        (sequence, row), config = self.keys.find(slot), self.config
        queries, keys = (x.sequences.span(sequence) for x in (self.queries, self.keys))
        has_queries = (sequence >= 0) & (sequence < self.keys.sequences.count) & (row < keys.length)
        queries = queries._replace(length=cute.where(has_queries, queries.length, 0))
        band = Band.of(self._window, queries.length, keys.length).transposed()
        seen = band.blocks(row, config.tile_n, config.tile_m)
        is_whole = row + config.tile_n <= keys.length
        seen = seen._replace(end_whole=cute.where(is_whole, seen.end_whole, seen.first_whole))
        return KeyTile(sequence, queries, keys, head, row, slot, seen, self.queries.first(sequence))

    def band(self, tile: KeyTile) -> Band:
        """Return the scores that the window leaves of a tile's sequence, with a row for a key."""
        return _KeyBand(*Band.of(self._window, tile.queries.length, tile.keys.length).transposed())

    def steps(self, tile: KeyTile) -> Int32:
        """Return how many steps a tile's CTA takes."""
        return (self._steps_of_all_splits(tile) + self.splits - 1 - tile.split) // self.splits

    def step_at(self, tile: KeyTile, offset: Int32) -> Step:
        """Return one of them."""
        return self._step(tile, offset * self.splits + tile.split)

    def _steps_of_all_splits(self, tile: KeyTile) -> Int32:
        return (tile.blocks.end - tile.blocks.first) * self.group.divisor

    def _step(self, tile: KeyTile, index: Int32) -> Step:
        back, member = divmod(index, self.group)
        return Step(tile.blocks.end - 1 - back, tile.head * self.group.divisor + member)

    def turn(self, tile: KeyTile, step: Step) -> Int32:
        """Return the end of the last earlier block of keys that has a step too, or else 0.

        It counts in blocks. A whole warp calls this.
        """
        own = tile.row // self.config.tile_n
        return cute.where(own > self._first_seen(tile, step), own, 0)

    def _first_seen(self, tile: KeyTile, step: Step) -> Int32:
        """Return the first block of keys in the window of a step's queries."""
        band = Band.of(self._window, tile.queries.length, tile.keys.length)
        return band.start(step.block * self.config.tile_m) // self.config.tile_n
