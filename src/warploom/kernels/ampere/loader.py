"""Brings the tiles of one operand into a ring of stages in shared memory."""

from __future__ import annotations

from math import gcd
from typing import Any

import warploom
from warploom import Int32, Uint8, Uint16, cute, utils
from warploom.cute.nvgpu import cpasync

from .config import TILE_K_BYTES, AmpereConfig
from .sources import ALONG_K, ALONG_ROWS, Source

_SMALLEST_ASYNC_BYTES = 4
_UNROLLED_COPIES, _UNROLLED_LOADS = 4, 16


class Loader:
    """All the threads of a block load a tile of `rows` rows, with zeros past the operand's edges.

    They use `cp.async` if four bytes or more can move at once, and their registers if not.
    `row_divisor` divides every first row and limit. If `half` is given, the second half of a tile
    comes from that many rows after the first. Make it on the host, and call `start` in the kernel.
    """

    def __init__(
        self, source: Source, rows: int, config: AmpereConfig, row_divisor: int, half: Any = None
    ) -> None:
        self._source, self._rows, self._config, self._half = source, rows, config, half
        self.dtype = dtype = source.dtype
        self.depth = TILE_K_BYTES // dtype.bytes
        self._run = source.run
        if source.mode == ALONG_ROWS:  # ldmatrix transposes only 16-bit elements.
            self._run = gcd(source.run, row_divisor) if dtype.width == 16 else 1
        self.is_transposed = source.mode == ALONG_ROWS and self._run > 1
        self._is_async = self._run * dtype.bytes >= _SMALLEST_ASYNC_BYTES

    def start(self, allocator: utils.SmemAllocator, first: Int32, limit: Any, batch: Int32) -> Any:
        """Allocate the ring for the rows from `first` on, and return it as (rows, K, stage)."""
        rows, depth, stages = self._rows, self.depth, self._config.stages
        layout = cute.make_ordered_layout((rows, depth, stages), (1, 0, 2))
        if self.is_transposed:
            line = min(rows, depth)
            layout = cute.make_ordered_layout(((line, rows // line), depth, stages), ((0, 2), 1, 3))
        self._ring = allocator.allocate_tensor(self.dtype, layout, 1024, cute.make_swizzle(3, 4, 3))
        self._first, self._limit, self._batch = first, limit, batch
        return self._ring

    @cute.jit
    def load(self, k_tile: Int32, stage: Int32) -> None:
        """Start on one tile. It is there after `cp_async_wait_group` and a barrier of the block."""
        turns = self._rows * self.depth // (self._run * self._config.threads)
        together = min(turns, _UNROLLED_COPIES if self._is_async else _UNROLLED_LOADS)
        # A rolled loop bounds the registers that addresses and values take.
        for first in warploom.range(0, turns, together, unroll=1):
            places = [self._place(first + turn) for turn in range(together)]
            self._move(places, k_tile, self._ring[None, None, stage])

    def _place(self, turn: Any) -> tuple[Any, Any]:
        """Return the row and K in the tile at which this thread's run begins, in one turn."""
        per_line = (self.depth if self._source.mode == ALONG_K else self._rows) // self._run
        line, within = divmod(cute.arch.thread_idx()[0], per_line)
        place = line + turn * (self._config.threads // per_line), within * self._run
        return place if self._source.mode == ALONG_K else place[::-1]

    def _find(self, place: tuple[Any, Any], k_tile: Int32) -> tuple[Any, Any]:
        """Return where a run is in global memory, and whether it is to be read."""
        (row, k), jump = place, 0
        if self._half is not None:
            is_second, row = divmod(row, self._rows // 2)
            jump = is_second * self._half
        row += self._first
        offset, exists = self._source.locate(row + jump, k_tile * self.depth + k, self._batch)
        return self._source.tensor.iterator + offset, exists & (row < self._limit)

    def _move(self, places: list[tuple[Any, Any]], k_tile: Int32, tile: cute.Tensor) -> None:
        bits = self._run * self.dtype.width
        sources, guards, targets = [], [], []
        for place in places:
            start, exists = self._find(place, k_tile)
            start = cute.make_ptr(self.dtype, start, assumed_align=bits // 8)
            target = tile.iterator + cute.assume(tile.layout(place), self._run)
            sources.append(cute.make_tensor(start, self._run))
            targets.append(cute.make_tensor(target, self._run))
            guards.append(cute.full(1, exists))
        (_copy_async if self._is_async else _copy_by_registers)(bits, sources, guards, targets)


def _copy_async(bits: int, sources: list[Any], guards: list[Any], targets: list[Any]) -> None:
    modes = cute.nvgpu.LoadCacheMode
    operation = cpasync.CopyG2SOp(modes.GLOBAL if bits == 128 else modes.ALWAYS)
    atom = cute.make_copy_atom(operation, sources[0].element_type, num_bits_per_copy=bits)
    for source, guard, target in zip(sources, guards, targets):
        cute.copy(atom, source, target, pred=guard)


def _copy_by_registers(
    bits: int, sources: list[Any], guards: list[Any], targets: list[Any]
) -> None:
    word = Uint8 if bits == 8 else Uint16
    loaded = [cute.recast_tensor(run, word).load(mask=on) for run, on in zip(sources, guards)]
    for value, target in zip(loaded, targets):
        cute.recast_tensor(target, word).store(value)
