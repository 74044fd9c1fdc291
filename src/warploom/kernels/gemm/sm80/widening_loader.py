"""Loads the tiles of a narrow input into registers, and widens them on the way to a stage."""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

import warploom
from warploom import Boolean, Int32, Int64, Numeric, Uint4, Uint8, Uint32, cute, utils

from ...common.runs import load_if
from ...common.scales import Scale
from ...common.tensors import Coord, Index
from ...common.widening import RUN, Widening
from .halves import Halves
from .loader import KTile, StageLoader
from .sources import ALONG_K, Source


class Patch(NamedTuple):
    """The bits that a thread has loaded for some rows and K, which are all in one group."""

    runs: list[cute.TensorSSA]
    scales: list[Numeric | None]  # For each row.
    zero_points: list[Numeric | None]


class WideningLoader(StageLoader):
    """Fills K-major stages of the type `wide`, so that a CTA widens each value only once.

    A thread takes patches of one row, or of a few if those are neighbours in memory. Lanes follow
    each other along K, and so store to different banks. `row_divisor` divides every first row and
    limit.
    """

    def __init__(
        self,
        source: Source,
        scale: Scale | None,
        wide: type[Numeric],
        rows: int,
        stages: int,
        threads: int,
        row_divisor: int,
        halves: Halves | None = None,
    ) -> None:
        super().__init__(source, wide, rows, stages, threads, halves)
        self._scale, self._widening = scale, Widening(source.dtype, wide)
        share = rows * self.tile_k // threads
        if source.mode == ALONG_K:
            self._run = gcd(source.run, share)
            self._height, self._depth = 1, max(self._run, RUN)
            self._steps = range(0, self._depth, self._run)
        else:
            self._run = gcd(source.run, row_divisor, share // RUN)
            self._height, self._depth, self._steps = self._run, RUN, range(RUN)
        self._patches = share // (self._height * self._depth)
        if scale is not None and (scale.block[1] or self._depth) % self._depth:
            raise ValueError(f"a scale covers a multiple of {self._depth} of K, not {scale.block}")

    @property
    def fetched_registers(self) -> int:
        words = cute.ceil_div(self._run * self._source.dtype.width, 32)
        # Short runs also take registers for their many addresses.
        each = words if self._run >= RUN else words + 2
        scale = self._scale
        factors = 0 if scale is None else 1 if scale.zero_points is None else 2
        return int(self._patches * (len(self._steps) * each + self._height * factors))

    @property
    def is_light(self) -> bool:
        return self._run >= RUN

    def start(
        self, allocator: utils.SmemAllocator, first: Int32, limit: Index, batch: Int32
    ) -> cute.Tensor:
        self._zero = None if self._source.dtype.is_float else self._widening.opaque_zero()
        return super().start(allocator, first, limit, batch)

    @cute.jit
    def load(self, k_tile: KTile, stage: Int32) -> None:
        for number in warploom.range(self._patches, unroll=1):
            self._deposit(self._fetch(number, k_tile, Boolean(True)), number, stage)

    def fetch(self, k_tile: KTile, is_wanted: Boolean) -> list[Patch]:
        return [self._fetch(number, k_tile, is_wanted) for number in range(self._patches)]

    def deposit(self, fetched: list[Patch], stage: Int32) -> None:
        for number, patch in enumerate(fetched):
            self._deposit(patch, number, stage)

    def _coord(self, number: Index) -> Coord:
        """Return the row and K in the tile at which one of a thread's patches begins."""
        per_row = self.tile_k // self._depth
        line, within = divmod(cute.arch.thread_idx()[0], per_row)
        return (line + number * (self._threads // per_row)) * self._height, within * self._depth

    def _fetch(self, number: Index, k_tile: KTile, is_wanted: Boolean) -> Patch:
        """What doesn't exist is zeros, and so are its scale and its zero point."""
        row, k = self._coord(number)
        (row, has_row), k = self._source_row(row), k_tile.number * self.tile_k + k
        is_wanted &= has_row
        places = [self._source.locate(row, k + step, self._batch) for step in self._steps]
        runs = [self._load_run(offset, is_wanted & exists) for offset, exists in places]
        scale, height = self._scale, self._height
        patch = Patch(runs, [None] * height, [self._zero] * height)
        if scale is None:
            return patch
        rows = [row + own for own in range(height)]
        block = k // scale.block[1] if scale.block[1] else 0

        def load(tensor: cute.Tensor) -> list[Numeric | None]:
            pointers = scale._replace(tensor=tensor).pointers(rows, block, self._batch)
            exists = is_wanted & (k < self._source.k)
            return [load_if(exists, at, 1)[0].bitcast(at.dtype) for at in pointers]

        if scale.zero_points is not None:
            patch = patch._replace(zero_points=load(scale.zero_points))
        return patch._replace(scales=load(scale.tensor))

    def _load_run(self, offset: Int64, is_wanted: Boolean) -> cute.TensorSSA:
        source = self._source
        start = cute.recast_ptr(source.tensor.iterator, dtype=Uint8)
        if source.dtype.width == 8:
            return load_if(is_wanted, start + offset, self._run)
        loaded = load_if(is_wanted, start + (offset >> 1), cute.ceil_div(self._run, 2))
        if self._run > 1:
            return loaded
        return cute.TensorSSA([loaded[0] >> 4 * Int32(offset & 1)], 1, Uint8)

    def _deposit(self, patch: Patch, number: Index, stage: Int32) -> None:
        widening, (row, k) = self._widening, self._coord(number)
        for own, words in enumerate(self._rows_of(patch.runs)):
            factors = widening.factors(patch.scales[own], patch.zero_points[own])
            for run, first in enumerate(range(0, len(words), widening.words)):
                bits = words[first : first + widening.words]
                pairs = [widening.pair(bits, place, factors) for place in range(RUN // 2)]
                at = cute.assume(self.smem.layout((row + own, k + run * RUN, stage)), RUN)
                cute.arch.store(self.smem.iterator + at, cute.TensorSSA(pairs, len(pairs)))

    def _rows_of(self, runs: list[cute.TensorSSA]) -> list[list[Uint32]]:
        """Return each row of a patch as words, in which its values follow each other along K."""
        if self._height == 1 and self._run >= RUN:
            return [list(runs[0])]
        code = Uint4 if self._source.dtype.width == 4 else Uint8
        values = [x for run in runs for x in run.bitcast(code).elements[: self._run]]
        rows = [values[own :: self._height] for own in range(self._height)]
        return [list(cute.TensorSSA(row, self._depth).bitcast(Uint32)) for row in rows]
