"""Loads the tiles of one operand by `cp.async` into stages in shared memory."""

from __future__ import annotations

from math import gcd

import warploom
from warploom import Boolean, Int32, Uint8, Uint16, cute, utils
from warploom.cute.nvgpu import cpasync

from ...common.tensors import Coord, Index, tile_k_of
from .sources import ALONG_K, ALONG_ROWS, Source

_SMALLEST_ASYNC_BYTES = 4
_UNROLLED_COPIES, _UNROLLED_LOADS = 4, 16


class CpAsyncLoader:
    """All the `threads` of a CTA load a tile of `rows` rows, with zeros past the operand's edges.

    They use `cp.async` if four bytes or more can move at once, and their registers if not.
    `row_divisor` divides every first row and limit. With a `gate_offset`, the second half of a
    tile comes from that many rows after the first.
    """

    def __init__(
        self,
        source: Source,
        rows: int,
        stages: int,
        threads: int,
        row_divisor: int,
        gate_offset: Index | None = None,
    ) -> None:
        self._source, self._rows, self._stages, self._threads = source, rows, stages, threads
        self._gate_offset = gate_offset
        self.dtype = dtype = source.dtype
        self.tile_k = tile_k_of(dtype)
        self._run = source.run
        if source.mode == ALONG_ROWS:  # ldmatrix transposes only 16-bit elements.
            self._run = gcd(source.run, row_divisor) if dtype.width == 16 else 1
        self.is_transposed = source.mode == ALONG_ROWS and self._run > 1
        self._is_async = self._run * dtype.bytes >= _SMALLEST_ASYNC_BYTES

    def start(
        self, allocator: utils.SmemAllocator, first: Int32, limit: Index, batch: Int32
    ) -> cute.Tensor:
        """Allocate the stages for the rows from `first` on, and return them as (rows, K, stage)."""
        rows, k, stages = self._rows, self.tile_k, self._stages
        layout = cute.make_ordered_layout((rows, k, stages), (1, 0, 2))
        if self.is_transposed:
            line = min(rows, k)
            layout = cute.make_ordered_layout(((line, rows // line), k, stages), ((0, 2), 1, 3))
        self._smem = allocator.allocate_tensor(self.dtype, layout, 1024, cute.make_swizzle(3, 4, 3))
        self._first, self._limit, self._batch = first, limit, batch
        return self._smem

    @cute.jit
    def load(self, k_tile: Int32, stage: Int32) -> None:
        """Start on one tile. It is there after `cp_async_wait_group` and a barrier of the CTA."""
        copies = self._rows * self.tile_k // (self._run * self._threads)
        together = min(copies, _UNROLLED_COPIES if self._is_async else _UNROLLED_LOADS)
        # A rolled loop bounds the registers that addresses and values take.
        for first in warploom.range(0, copies, together, unroll=1):
            coords = [self._coord(first + copy) for copy in range(together)]
            self._move(coords, k_tile, self._smem[None, None, stage])

    def _coord(self, copy: Int32) -> Coord:
        """Return the row and K in the tile at which one of this thread's copies begins."""
        per_line = (self.tile_k if self._source.mode == ALONG_K else self._rows) // self._run
        line, within = divmod(cute.arch.thread_idx()[0], per_line)
        coord = line + copy * (self._threads // per_line), within * self._run
        return coord if self._source.mode == ALONG_K else coord[::-1]

    def _find(self, coord: Coord, k_tile: Int32) -> tuple[cute.Pointer, Boolean]:
        """Return where a run is in global memory, and whether it is to be read."""
        (row, k), jump = coord, 0
        if self._gate_offset is not None:
            half, row = divmod(row, self._rows // 2)
            jump = half * self._gate_offset
        row += self._first
        offset, exists = self._source.locate(row + jump, k_tile * self.tile_k + k, self._batch)
        return self._source.tensor.iterator + offset, exists & (row < self._limit)

    def _move(self, coords: list[Coord], k_tile: Int32, tile: cute.Tensor) -> None:
        bits = self._run * self.dtype.width
        sources, masks, targets = [], [], []
        for coord in coords:
            start, exists = self._find(coord, k_tile)
            start = cute.make_ptr(self.dtype, start, assumed_align=bits // 8)
            target = tile.iterator + cute.assume(tile.layout(coord), self._run)
            sources.append(cute.make_tensor(start, self._run))
            targets.append(cute.make_tensor(target, self._run))
            masks.append(cute.full(1, exists))
        if self._is_async:
            _copy_async(bits, sources, masks, targets)
        else:
            _copy_by_registers(bits, sources, masks, targets)


def _copy_async(
    bits: int, sources: list[cute.Tensor], masks: list[cute.TensorSSA], targets: list[cute.Tensor]
) -> None:
    modes = cute.nvgpu.LoadCacheMode
    operation = cpasync.CopyG2SOp(modes.GLOBAL if bits == 128 else modes.ALWAYS)
    atom = cute.make_copy_atom(operation, sources[0].element_type, num_bits_per_copy=bits)
    for source, mask, target in zip(sources, masks, targets):
        cute.copy(atom, source, target, pred=mask)  # type: ignore[arg-type]


def _copy_by_registers(
    bits: int, sources: list[cute.Tensor], masks: list[cute.TensorSSA], targets: list[cute.Tensor]
) -> None:
    word = Uint8 if bits == 8 else Uint16
    loaded = [cute.recast_tensor(run, word).load(mask=mask) for run, mask in zip(sources, masks)]
    for value, target in zip(loaded, targets):
        cute.recast_tensor(target, word).store(value)
