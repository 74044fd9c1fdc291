"""Deals tiles of queries out to persistent CTAs.

A wave has a tile for each CTA. Tiles go head by head, so that those which run together share K and
V in L2. Where a head's tiles differ in length, they are folded into the order longest, shortest,
second longest, and so on, and a CTA takes two neighbours in two waves: all pairs cost the same. The
last few waves instead take the longest tiles first, back and forth over the CTAs, to end together.
Where the host can't know the tiles' lengths, `tile_queue.py` deals out the same order on demand.
"""

from __future__ import annotations

from typing import NamedTuple

from warploom import Boolean, Int32, cute

from ..common.tensors import Index
from .masking import Band
from .problem import Window
from .sequences import Sequences, Span


class QueryTile(NamedTuple):
    """The queries from `row` on, of `head` or its group, and the blocks of keys that they see.

    The blocks count down from `last_block`. There is at least one step, and those from
    `first_whole` to before `end_whole` need no mask; the first step is never among them.
    """

    sequence: Int32
    queries: Span
    keys: Span
    head: Int32
    row: Int32
    last_block: Int32
    first_whole: Int32
    end_whole: Int32
    steps: Int32
    split: Index = 0


class Row(NamedTuple):
    """The head and the query of a row of scores. Unless it `exists`, it only pads its tile."""

    head: Int32
    query: Int32
    exists: Boolean


class _Work(NamedTuple):
    tile_idx: QueryTile
    is_valid_tile: Boolean


class Place(NamedTuple):
    """A place in the order. Unless it `has_tile`, it is passed over."""

    sequence: Int32
    head: Int32
    block: Int32
    has_tile: Boolean


class QueryScheduler:
    """The tiles of `tile[0]` rows, which see blocks of `tile[1]` keys, or one of `splits` of them.

    With a `group`, each query has that many rows: `group_size` heads, and then padding.
    """

    def __init__(
        self,
        queries: Sequences,
        keys: Sequences,
        heads: Int32,
        window: Window,
        tile: tuple[int, int],
        max_ctas: Int32,
        group: int = 1,
        group_size: Index = 1,
        splits: Int32 | None = None,
    ) -> None:
        self.queries, self.keys, self.window, self.group = queries, keys, window, group
        self.tile = tile = tile[0] // group, tile[1]
        self.own_heads = group_size if group > 1 else 1
        self.groups = self.heads = cute.FastDivmodDivisor(heads // self.own_heads)
        self._splits = None if splits is None else cute.FastDivmodDivisor(splits)
        if splits is not None:  # In the order of tiles, each split counts as a head.
            self.heads = cute.FastDivmodDivisor(self.groups.divisor * splits)
        heads, self.is_packed = self.heads.divisor, queries.offsets is not None
        self._is_folded = (window.left is None) != (window.right is None)
        blocks = (queries.rows + tile[0] - 1) // tile[0]
        tiles = heads * (queries.slots(tile[0]) if self.is_packed else queries.count * blocks)
        self.has_one_tile_each = blocks <= (queries.count if self.is_packed else 1)  # On average.
        self.ctas = tiles.minimum(max_ctas)
        self.blocks, self._places = cute.FastDivmodDivisor(blocks), tiles
        self._paired = (tiles // (2 * self.ctas) - 1).maximum(0) * 2 * self.ctas
        if self._is_folded and not self.is_packed:
            # The last waves have a place for each tile of the heads that the pairs don't finish.
            self._paired_heads, self._paired_blocks = divmod(self._paired, blocks)
            self._last_heads = cute.FastDivmodDivisor(heads * queries.count - self._paired_heads)
            self._places += self._paired_blocks

    def start(self) -> Walk:
        """Return a CTA's walk, at its first tile."""
        return _StaticWalk(self)

    def index_in(self, wave: Int32) -> Int32:
        """Return the number of this CTA's place in a wave."""
        cta, is_odd = cute.arch.block_idx()[0], wave & 1
        index = wave * self.ctas + cta
        if self._is_folded:
            turned = cute.where(is_odd == 1, (wave + 1) * self.ctas - 1 - cta, index)
            index = cute.where(
                index < self._paired, (wave - is_odd) * self.ctas + 2 * cta + is_odd, turned
            )
        return index

    def place_at(self, index: Int32) -> tuple[Place, Boolean]:
        """Return a place, and whether the order goes that far."""
        place = self._packed_place(index) if self.is_packed else self._dense_place(index)
        return place, index < self._places

    def _dense_place(self, index: Int32) -> Place:
        blocks, has_tile = self.blocks.divisor, Boolean(True)
        head, block = divmod(index, self.blocks)
        if self._is_folded:
            rank, last_head = divmod((index - self._paired).maximum(0), self._last_heads)
            turn = (2 * rank).minimum(2 * (blocks - rank) - 1)  # Where folding puts that rank.
            is_paired = index < self._paired
            has_tile = is_paired | (last_head > 0) | (turn >= self._paired_blocks)
            head = cute.where(is_paired, head, self._paired_heads + last_head)
            block = self._unfolded(cute.where(is_paired, block, turn), blocks)
        sequence, head = divmod(head, self.heads)
        return Place(sequence, head, block, has_tile)

    def _packed_place(self, index: Int32) -> Place:
        queries, rows = self.queries, self.tile[0]
        sequence = queries.sequence_at(index // self.heads, rows)
        first = queries.first_slot(sequence, rows)
        blocks = (queries.span(sequence).length + rows - 1) // rows
        heads = self.heads.divisor
        head, turn = divmod(index - first * heads, blocks.maximum(1))
        block = self._unfolded(turn, blocks) if self._is_folded else turn
        return Place(sequence, head, block, (blocks > 0) & (head < heads))

    def _unfolded(self, turn: Int32, blocks: Int32) -> Int32:
        """Return the block of queries at a turn of the folded order."""
        is_late = (turn & 1) == (0 if self.window.left is None else 1)
        return cute.where(is_late, blocks - 1 - (turn >> 1), turn >> 1)

    def tile_at(self, place: Place, is_valid: Boolean | bool = True) -> QueryTile:
        """Return the tile at a place. Unless that `is_valid`, the result means nothing."""
        if self._splits is None:
            return self.unsplit_tile(place, is_valid)
        split, head = divmod(place.head, self.groups)
        tile = self.unsplit_tile(place._replace(head=head), is_valid)
        first, end = ((split + x) * tile.steps // self._splits for x in (0, 1))
        first_whole, end_whole, steps = (
            (x.minimum(end) - first).maximum(1) for x in (tile.first_whole, tile.end_whole, end)
        )
        last = cute.where(first < end, tile.last_block - first, self.block_of_zeros(tile))
        return tile._replace(
            last_block=last, first_whole=first_whole, end_whole=end_whole, steps=steps, split=split
        )

    def unsplit_tile(self, place: Place, is_valid: Boolean | bool = True) -> QueryTile:
        """Do as `tile_at`, with all the blocks."""
        rows, width = self.tile
        queries, keys = self.queries.span(place.sequence), self.keys.span(place.sequence)
        if self.is_packed:  # Rows outside all sequences see nothing.
            is_inside = (place.sequence >= 0) & (place.sequence < self.queries.count)
            keys = keys._replace(length=cute.where(is_inside, keys.length, 0))
        head, row = place.head * self.own_heads, place.block * rows
        blocks = Band.of(self.window, queries.length, keys.length).blocks(row, rows, width)
        last = cute.where(blocks.first < blocks.end, blocks.end - 1, block_past(keys, width))
        steps = [
            (blocks.end - x).maximum(1)
            for x in (blocks.end_whole, blocks.first_whole, blocks.first)
        ]
        return QueryTile(place.sequence, queries, keys, head, row, last, *steps)

    def row_at(self, tile: QueryTile, number: Int32) -> Row:
        """Return one of a tile's rows."""
        query, head = tile.row + number // self.group, number % self.group
        return Row(tile.head + head, query, (head < self.own_heads) & (query < tile.queries.length))

    def block_at(self, tile: QueryTile, step: Int32) -> Int32:
        """Return the block of keys that a tile has at a step."""
        return tile.last_block - step

    def block_of_zeros(self, tile: QueryTile) -> Int32:
        """Return the `last_block` of a split that has nothing to see."""
        return block_past(tile.keys, self.tile[1])


def block_past(keys: Span, width: int) -> Int32:
    """Return a block past the keys' end, for the one step of queries that see nothing."""
    return keys.length // width + 1


class Walk:
    """Where one task is in the order."""

    def __init__(self, scheduler: QueryScheduler, place: Place, is_valid: Boolean) -> None:
        self.scheduler, self.place, self.is_valid = scheduler, place, is_valid

    def get_current_work(self) -> _Work:
        return _Work(self.scheduler.tile_at(self.place, self.is_valid), self.is_valid)


class _StaticWalk(Walk):
    def __init__(self, scheduler: QueryScheduler) -> None:
        self.scheduler, self._wave = scheduler, Int32(-1)
        self.advance_to_next_work()

    @cute.jit
    def advance_to_next_work(self) -> None:
        self._wave += 1
        place, is_valid = self.scheduler.place_at(self.scheduler.index_in(self._wave))
        while is_valid & ~place.has_tile:
            self._wave += 1
            place, is_valid = self.scheduler.place_at(self.scheduler.index_in(self._wave))
        self.place, self.is_valid = place, is_valid
