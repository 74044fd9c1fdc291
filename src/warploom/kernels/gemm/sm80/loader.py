"""Loads the tiles of one operand by `cp.async` into stages in shared memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from math import gcd
from typing import Any, NamedTuple, TypeAlias

import warploom
from warploom import Boolean, Float32, Int32, Int64, Numeric, Uint32, cute, utils
from warploom.cute.nvgpu import cpasync

from ...common.runs import WORD_BYTES, WORDS, load_if
from ...common.tensors import Coord, Index, tile_k_of
from .halves import Halves
from .sources import ALONG_K, ALONG_ROWS, Matrices, Source

_UNROLLED_COPIES, _UNROLLED_LOADS = 8, 16
_SECTOR_LANES = 8
_FMA_PADDING = 4  # After each line, so that eight K of four rows are in different banks.

#: The loads of each copy that goes by way of registers.
Fetched: TypeAlias = list[list[cute.TensorSSA]]


class KTile(NamedTuple):
    """A tile along K. If it `is_whole`, K is known not to end inside it."""

    number: Int32
    is_whole: bool


class StageLoader(ABC):
    """All the `threads` of a CTA load a tile of `rows` rows, with zeros past the operand's edges.

    Its stages hold `dtype`. With `halves`, a tile has the same rows of each of the operand's two
    halves.
    """

    is_async = False  # It uses `cp.async`, and not its registers.
    is_transposed = False  # A stage is M- or N-major.

    def __init__(
        self,
        source: Source,
        dtype: type[Numeric],
        rows: int,
        stages: int,
        threads: int,
        halves: Halves | None,
    ) -> None:
        self._source, self._rows, self.stages, self._threads = source, rows, stages, threads
        self.dtype, self.tile_k, self._halves = dtype, tile_k_of(dtype), halves

    @property
    @abstractmethod
    def fetched_registers(self) -> int:
        """The registers of a thread that hold what `fetch` returns."""

    @property
    def is_light(self) -> bool:
        """Whether it takes so few registers that two CTAs of the largest tile fit an SM."""
        return self.is_async

    def start(
        self, allocator: utils.SmemAllocator, first: Int32, limit: Index, batch: Int32
    ) -> cute.Tensor:
        """Allocate the stages for the rows from `first` on, and return them as (rows, K, stage)."""
        rows, k, stages = self._rows, self.tile_k, self.stages
        layout = cute.make_ordered_layout((rows, k, stages), (1, 0, 2))
        swizzle = cute.make_swizzle(3, 4, 3)
        if self.is_transposed and self.dtype is Float32:
            pitch = rows + _FMA_PADDING
            layout = cute.make_layout((rows, k, stages), stride=(1, pitch, pitch * k))
            start = allocator.allocate_array(Float32, pitch * k * stages, byte_alignment=16)
            self.smem = cute.make_tensor(start, layout)
        else:
            if self.is_transposed:
                line = min(rows, k)
                layout = cute.make_ordered_layout(((line, rows // line), k, stages), ((0, 2), 1, 3))
                if self.dtype.width == 32:  # A warp reads eight rows of each of four lines.
                    swizzle = cute.make_swizzle(2, 5, 2)
            self.smem = allocator.allocate_tensor(self.dtype, layout, 1024, swizzle)
        self._first, self._limit, self._batch = first, limit, batch
        return self.smem

    @abstractmethod
    def load(self, k_tile: KTile, stage: Int32) -> None:
        """Start on one tile. It is there after `cp_async_wait_group` and a barrier of the CTA."""

    @abstractmethod
    def fetch(self, k_tile: KTile, is_wanted: Boolean) -> Any:
        """Start to load a tile into registers, in place of `load`. Nothing waits for it yet."""

    @abstractmethod
    def deposit(self, fetched: Any, stage: Int32) -> None:
        """Put what has been fetched into a stage."""

    def _source_row(self, row: Int32) -> tuple[Int32, Boolean]:
        """Return which of the operand's rows a row of the tile is, and whether it has that."""
        if self._halves is None:
            row += self._first
            return row, row < self._limit
        half, row = divmod(row, self._rows // 2)
        row += self._first
        return self._halves.source(row, half), row < self._limit


class CpAsyncLoader(StageLoader):
    """Loads by `cp.async` if four bytes or more can move at once, and by the registers if not.

    A stage has the operand's major mode, with two exceptions. 8-bit elements are made K-major in
    the registers, and FP32 is made M- or N-major, as FMAs take it best, if its rows are a matrix's.
    `row_divisor` divides every first row and limit.
    """

    def __init__(
        self,
        source: Source,
        rows: int,
        stages: int,
        threads: int,
        row_divisor: int,
        halves: Halves | None = None,
    ) -> None:
        super().__init__(source, source.dtype, rows, stages, threads, halves)
        dtype = source.dtype
        # A copy is a run along the source's major mode, from each of `depth` lines.
        self._run, self._depth = source.run, 1
        if source.mode == ALONG_ROWS:
            self._run = gcd(source.run, row_divisor)
            if dtype.width == 8:
                self._run, self._depth = gcd(self._run, WORD_BYTES), WORD_BYTES
        self._is_evenly_spaced = type(source) is Matrices and halves is None
        self.is_transposed = source.mode == ALONG_ROWS and self._depth == 1
        length = self.tile_k if source.mode == ALONG_K else rows
        self._per_line = min(length // self._run, 32)  # The threads that share a line.
        if dtype is Float32 and source.mode == ALONG_K and self._is_evenly_spaced:
            self.is_transposed, self._run = True, 1
            self._per_line = max(_SECTOR_LANES, threads // rows)
        elif self._depth > 1:
            self._per_line = length // self._run
        self.is_async = self._depth == 1 and self._run * dtype.bytes >= WORD_BYTES
        self._copies = rows * self.tile_k // (self._run * self._depth * threads)
        self._in_line = length // (self._run * self._per_line)  # A thread's copies in each line.

    @property
    def fetched_registers(self) -> int:
        return 0 if self.is_async else self._copies * self._depth

    @cute.jit
    def load(self, k_tile: KTile, stage: Int32) -> None:
        most = _UNROLLED_LOADS // self._depth
        if self.is_async and not self._is_evenly_spaced:
            most = _UNROLLED_COPIES
        together = min(self._copies, most)
        # A rolled loop bounds the registers that addresses and values take.
        for first in warploom.range(0, self._copies, together, unroll=1):
            if self.is_async:
                self._copy_async(first, together, k_tile, stage)
            else:
                self.deposit(self._fetch(first, together, k_tile, Boolean(True)), stage, first)

    def fetch(self, k_tile: KTile, is_wanted: Boolean) -> Fetched:
        return self._fetch(0, self._copies, k_tile, is_wanted)

    def deposit(self, fetched: Fetched, stage: Int32, first: Index = 0) -> None:
        for copy, loads in enumerate(fetched):
            if self._depth == 1:
                cute.arch.store(self._target(first, self._offset(copy), stage, self._run), loads[0])
                continue
            lines, (row, k) = (
                [load.bitcast(WORDS[self.dtype.width]) for load in loads],
                self._offset(copy),
            )
            for own in range(self._run):
                word = cute.TensorSSA([line[own] for line in lines], self._depth).bitcast(Uint32)
                cute.arch.store(self._target(first, (row + own, k), stage, self._depth), word)

    def _fetch(self, first: Index, count: int, k_tile: KTile, is_wanted: Boolean) -> Fetched:
        return [
            [load_if(exists & is_wanted, start, self._run) for start, exists in lines]
            for lines in self._runs(first, count, k_tile)
        ]

    def _copy_async(self, first: Index, count: int, k_tile: KTile, stage: Int32) -> None:
        modes, bits = cute.nvgpu.LoadCacheMode, self._run * self.dtype.width
        operation = cpasync.CopyG2SOp(modes.GLOBAL if bits == 128 else modes.ALWAYS)
        atom = cute.make_copy_atom(operation, self.dtype, num_bits_per_copy=bits)
        for copy, [(start, exists)] in enumerate(self._runs(first, count, k_tile)):
            target = self._target(first, self._offset(copy), stage, self._run)
            ends = [cute.make_tensor(pointer, self._run) for pointer in (start, target)]
            cute.copy(atom, *ends, pred=cute.full(1, exists))  # type: ignore[arg-type]

    def _target(
        self, first: Index, offset: tuple[int, int], stage: Int32, count: int
    ) -> cute.Pointer:
        """The constant is added last, so that it becomes part of the instruction."""
        layout = self.smem.layout
        start = cute.assume(layout((*self._coord(first), stage)), count)
        return self.smem.iterator + start + layout((*offset, 0))

    def _offset(self, copy: int) -> tuple[int, int]:
        """Return the rows and K from a thread's first copy to another."""
        line, within = divmod(copy, self._in_line)
        offset = line * self._lines_apart, within * self._per_line * self._run
        return offset if self._source.mode == ALONG_K else offset[::-1]

    @property
    def _lines_apart(self) -> int:
        return self._threads // self._per_line * self._depth

    def _coord(self, first: Index) -> Coord:
        """Return the row and K in the tile of a thread's copy that is its first in a line."""
        thread, per_line = cute.arch.thread_idx()[0], self._per_line
        line, within = divmod(thread, per_line)
        if self._depth > 1 and self._run > 1 and per_line > _SECTOR_LANES:
            # A warp takes a sector from each of four places along K, for fewer bank conflicts.
            shape = _SECTOR_LANES, 4, per_line // _SECTOR_LANES, self._threads // (4 * per_line)
            lane, low, sector, high = cute.idx2crd(thread, shape)
            line, within = low + 4 * high, lane + _SECTOR_LANES * sector
        coord = line * self._depth + first // self._in_line * self._lines_apart, within * self._run
        return coord if self._source.mode == ALONG_K else coord[::-1]

    def _runs(
        self, first: Index, count: int, k_tile: KTile
    ) -> list[list[tuple[cute.Pointer, Boolean]]]:
        """Return where each run of some copies is in global memory, and whether to read it."""
        (row, k), offsets = self._coord(first), list(map(self._offset, range(count)))
        if self._is_evenly_spaced:
            runs = self._evenly_spaced((row, k), offsets, k_tile)
        else:
            runs = [
                [self._find((row + down, k + along + x), k_tile) for x in range(self._depth)]
                for down, along in offsets
            ]
        alignment = self._run * self.dtype.bytes
        return [
            [(cute.make_ptr(self.dtype, at, assumed_align=alignment), flag) for at, flag in lines]
            for lines in runs
        ]

    def _evenly_spaced(
        self, coord: Coord, offsets: list[tuple[int, int]], k_tile: KTile
    ) -> list[list[tuple[cute.Pointer, Boolean]]]:
        """As `_runs`, for the cost of an addition and a comparison each."""
        source, (start, _) = self._source, self._find(coord, k_tile)
        rows, depth = self._limit - self._first - coord[0], Int32(self.tile_k)
        if not k_tile.is_whole:
            depth = source.k - k_tile.number * self.tile_k - coord[1]
        strides = [Int64(stride) for stride in source.tensor.stride[:2]]
        across, runs, line = 1 - source.mode, [], 0
        for offset in offsets:
            start, line = start + strides[across] * (offset[across] - line), offset[across]
            at = start
            if self._in_line > 1:
                # Without the select, the compiler gives each copy of a line an address of its own.
                has_line = rows > (line if across == ALONG_ROWS else 0)
                address = cute.where(has_line, start.toint(), 0)
                at = cute.make_ptr(self.dtype, address, cute.AddressSpace.gmem)
            at += strides[source.mode] * offset[source.mode]
            exists = [(rows > offset[0]) & (depth > offset[1] + x) for x in range(self._depth)]
            runs.append([(at + strides[1] * x, flag) for x, flag in enumerate(exists)])
        return runs

    def _find(self, coord: Coord, k_tile: KTile) -> tuple[cute.Pointer, Boolean]:
        """Return where a run is in global memory, and whether it is to be read."""
        (row, has_row), k = self._source_row(coord[0]), k_tile.number * self.tile_k + coord[1]
        offset, exists = self._source.locate(row, k, self._batch)
        return self._source.tensor.iterator + offset, exists & has_row
