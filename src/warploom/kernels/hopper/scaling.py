"""Reads the factors of scaled operands. Indices are clamped, so nothing past them is read."""

from __future__ import annotations

from math import gcd
from typing import Any

from warploom import Float32, Int32, cute, utils
from warploom.cute.nvgpu import cpasync

from ..fragments import own_columns, own_rows
from ..scales import A_BLOCKS, B_BLOCKS, BLOCK_ROWS, PER_ROW, PER_TENSOR, Scale
from .config import MMA_ROWS, GemmConfig
from .tiles import Tile


def varies_along_k(scales: tuple[Scale, Scale] | None) -> bool:
    """Whether the main loop has to apply the scales. Refuse the kinds that nothing applies."""
    if scales is None:
        return False
    blocks = tuple(scale.block for scale in scales)
    if blocks != (A_BLOCKS, B_BLOCKS) and not set(blocks) <= {PER_ROW, PER_TENSOR}:
        raise ValueError(
            f"scales are per tensor, per row, or in blocks of {A_BLOCKS} and {B_BLOCKS}, "
            f"not in blocks of {blocks}"
        )
    return blocks == (A_BLOCKS, B_BLOCKS)


def row_factors(scale: Scale, first: Int32, batch: Int32) -> list[Any]:
    """Return the factors of this thread's two rows, given its warp's first."""
    return [pointer.load() for pointer in scale.places(own_rows(first), 0, batch)]


def column_factors(scale: Scale, first: Int32, columns: int, batch: Int32) -> list[Any]:
    """Return the factor of each of this thread's columns."""
    every = [pair + side for pair in own_columns(first, columns) for side in (0, 1)]
    return [pointer.load() for pointer in scale.places(every, 0, batch)]


def run_of(width: int) -> int:
    """Return how many columns of a tile share a scale of B, if it starts on a multiple of them."""
    return gcd(width, BLOCK_ROWS)


class BlockScaleLoader:
    """Brings each stage's block scales into shared memory with it. Make it on the host.

    `starts` are where the parts of a tile of B begin, counted from the tile's column.
    """

    def __init__(
        self, scales: tuple[Scale, Scale], config: GemmConfig, starts: tuple[Any, ...]
    ) -> None:
        self._scales, self._rows = scales, max(config.tile_m, MMA_ROWS)
        width = config.tile_n // len(starts)
        self.run = run_of(width)
        self._runs = [start + step for start in starts for step in range(0, width, self.run)]
        self.stage_bytes = Float32.bytes * (self._rows + len(self._runs))

    def start(self, allocator: utils.SmemAllocator, stages: int) -> None:
        """Allocate the rings."""
        self.of_rows = allocator.allocate_tensor(Float32, cute.make_layout((self._rows, stages)), 4)
        self.of_runs = allocator.allocate_tensor(
            Float32, cute.make_layout((len(self._runs), stages)), 4
        )

    @cute.jit
    def load(self, tile: Tile, k: Int32, stage: Int32, barrier: cute.Pointer) -> None:
        """Start the copies, which hold up `barrier` until they land. A whole warp calls this."""
        lane, (of_a, of_b) = cute.arch.lane_idx(), self._scales
        rows = [lane + first for first in range(0, self._rows, 32)]
        for row, source in zip(rows, of_a.places([tile.row + row for row in rows], k, tile.batch)):
            _copy_later(source, self.of_rows, (row, stage))
        own_run = sum(Int32(lane == index) * run for index, run in enumerate(self._runs))
        if lane < len(self._runs):
            (source,) = of_b.places([tile.column + own_run], k, tile.batch)
            _copy_later(source, self.of_runs, (lane, stage))
        cute.arch.cp_async_mbarrier_arrive(barrier)
        cute.arch.sync_warp()


def _copy_later(source: cute.Pointer, ring: cute.Tensor, place: Any) -> None:
    atom = cute.make_copy_atom(cpasync.CopyG2SOp(), Float32, num_bits_per_copy=32)
    target = ring.iterator + ring.layout(place)
    cute.copy(atom, cute.make_tensor(source, 1), cute.make_tensor(target, 1))
