"""Stream-K: the clusters that the last wave would leave idle take over some of its K.

Whole waves are data-parallel. In the last, each tile keeps the start of K, and its end is cut into
pieces that are dealt out to the idle clusters. Every tile is cut at the same places, so clusters
that run together still read the same K tiles, and share them in L2.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Self, TypeVar

from warploom import Int32, Uint32, cute, utils

from .tile_scheduler import DenseTileScheduler, Grid, WorkTile

MAX_PIECES = 3  # A tile's owner adds its pieces one after another.
MAX_PIECES_PER_CLUSTER = 2  # On average. Each has its own part of the workspace.
# What it takes to hand a piece over and to add it, in K tiles, which also grow with a tile's size.
_HANDOVER_K_TILES, _ADDING_K_TILES = 5, 3

_Count = TypeVar("_Count")


class Partition(NamedTuple, Generic[_Count]):
    """How the tiles and their K are shared among the clusters."""

    whole_waves: _Count
    last_tiles: _Count  # Those of the wave after the whole ones.
    idle_clusters: _Count  # Those that have no tile in that wave.
    pieces: _Count  # That are cut off each of its tiles; 0 if cutting would not pay.
    piece_k_tiles: _Count


def partition(
    tiles: Any, clusters: Any, k_tiles: Any, where: Callable[[Any, Any, Any], Any]
) -> Partition[Any]:
    """Return the partition that ends soonest. The counts are a kernel's integers, or NumPy's."""
    whole_waves, last = tiles // clusters, tiles % clusters
    idle = clusters - last
    pieces = length = saved = 0 * last
    for count in range(1, MAX_PIECES + 1):
        turns = (count * last + idle - 1) // idle  # The most pieces that one cluster takes.
        each = (k_tiles - turns * _HANDOVER_K_TILES) // (turns + count)
        saving = count * (each - _ADDING_K_TILES)
        fits = (last > 0) & (count * last <= MAX_PIECES_PER_CLUSTER * clusters)
        is_better = fits & (saving > saved)
        pieces, length = where(is_better, count, pieces), where(is_better, each, length)
        saved = where(is_better, saving, saved)
    return Partition(whole_waves, last, idle, pieces, length)


class StreamKScheduler(DenseTileScheduler):
    """A persistent scheduler for exactly `clusters` clusters, of which the first take the pieces.

    The `split` of a piece is one more than its number, and it has no columns to store. An owner
    waits only for clusters of lower numbers, which start before it and wait for none.
    """

    def __init__(self, *sizes: Any, clusters: Int32, **order: Any) -> None:
        super().__init__(*sizes, **order)
        self._clusters = clusters
        tiles = Int32(self._params.num_clusters)
        self.partition: Partition[Int32] = partition(tiles, clusters, self._k_tiles, cute.where)

    def grid(self, max_clusters: Int32) -> Grid:
        """Return the grid."""
        return *self._cluster, self._clusters

    def start(self) -> Self:
        """Go to this CTA's first tile."""
        self._wave, self._number = Int32(0), self.placement.own_number()
        self._locate()
        return self

    def advance_to_next_work(self) -> None:
        self._wave += 1
        self._locate()

    def _locate(self) -> None:
        """Find the number of the tile, and that of the piece, which is -1 for an owner."""
        whole_waves, last, idle, pieces, _ = self.partition
        own, turn = cute.arch.block_idx()[2], self._wave - whole_waves
        is_piece = (turn >= 0) & (own < idle)
        self._piece = cute.where(is_piece, own + turn * idle, -1)
        in_last_wave = cute.where(is_piece, self._of_piece()[1], own - idle)
        self._index = cute.where(
            turn < 0,
            self._wave * self._clusters + self._number,
            whole_waves * self._clusters + in_last_wave,
        )
        self._is_valid = cute.where(is_piece, self._piece < pieces * last, turn <= 0)

    def _of_piece(self) -> tuple[Int32, Int32]:
        """Return which of its tile's pieces the present one is, and which tile of the wave."""
        last = self.partition.last_tiles.maximum(1)
        part, tile = divmod(Uint32(self._piece.maximum(0)), Uint32(last))
        return Int32(part), Int32(tile)

    def get_current_work(self) -> utils.WorkTileInfo:
        whole_waves, _, _, pieces, length = self.partition
        tile, is_piece = self._whole_tile(self._index), self._piece >= 0
        kept = self._k_tiles - cute.where(self._wave < whole_waves, 0, pieces * length)
        tile = tile._replace(
            column_limit=cute.where(is_piece, 0, tile.column_limit),
            split=self._piece + 1,
            k_first=cute.where(is_piece, kept + self._of_piece()[0] * length, 0),
            k_count=cute.where(is_piece, length, kept),
        )
        return utils.WorkTileInfo(tile, self._is_valid)

    def pieces_of(self, tile: WorkTile) -> tuple[Int32, Int32, Int32]:
        """Return the first, the end and the step of the numbers of an owner's pieces."""
        _, last, idle, pieces, _ = self.partition
        is_cut = tile.k_count < self._k_tiles
        end = cute.where(is_cut, pieces * last, -idle)
        return cute.arch.block_idx()[2] - idle, end, last.maximum(1)
