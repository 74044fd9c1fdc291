"""Brings FP32 block scales into shared memory, where the mainloop applies them."""

from __future__ import annotations

from math import gcd

import warploom
from warploom import Float32, Int32, cute, utils
from warploom.cute.nvgpu import cpasync

from ...common.fragments import GROUP_COLUMNS, WARPGROUP_ROWS
from ...common.scales import A_BLOCKS, B_BLOCKS, BLOCK_ROWS, Scales
from ...common.tensors import CHUNK_BYTES, Index
from ...common.tile_scheduler import WorkTile
from .config import Sm90Config

_PER_CHUNK = CHUNK_BYTES // Float32.bytes
#: The columns whose scales a quad of lanes reads at once, if each column has its own.
CHUNK_COLUMNS = 4 * _PER_CHUNK


def columns_per_scale(width: int, block_rows: int | None = BLOCK_ROWS) -> int:
    """Return how many columns of a tile share a scale of B, if it starts on a multiple of them."""
    return gcd(width, block_rows or width)


def suits_column_scales(config: Sm90Config) -> bool:
    """Whether a config is offered for 1x128 scales of B, which take a register for 4 columns."""
    is_plain = config.rows == WARPGROUP_ROWS and config.cluster_size <= 2
    return is_plain and config.tile_m >= WARPGROUP_ROWS and config.tile_n in (64, 128, 160)


class BlockScaleLoader:
    """Loads the scales of each stage of `rows` rows of A and `tile_n` of B.

    `gate_offsets` are where the halves of a tile of B begin, counted from the tile's column.
    """

    of_a: cute.Tensor  # (row, stage), once started.
    _of_b: cute.Tensor  # (run of `columns_per_scale`, stage), once started.

    def __init__(
        self, scales: Scales, rows: int, tile_n: int, gate_offsets: tuple[Index, ...]
    ) -> None:
        of_a, of_b = (scale.block for scale in scales)
        if of_a != A_BLOCKS or of_b not in (A_BLOCKS, B_BLOCKS):
            raise ValueError(
                f"scales are per tensor, per row, or in blocks of {A_BLOCKS} for A and of "
                f"{A_BLOCKS} or {B_BLOCKS} for B, not in blocks of {of_a} and {of_b}"
            )
        self._scales, self._rows, self._gate_offsets = scales, rows, gate_offsets
        self.columns_per_scale = columns_per_scale(tile_n // len(gate_offsets), of_b[0])
        self._runs = tile_n // self.columns_per_scale
        self.stage_bytes = Float32.bytes * (self._rows + self._runs)

    def start(self, allocator: utils.SmemAllocator, stages: int) -> None:
        """Allocate the stages."""
        self.of_a, self._of_b = (
            allocator.allocate_tensor(Float32, cute.make_layout((count, stages)), CHUNK_BYTES)
            for count in (self._rows, self._runs)
        )

    @cute.jit
    def load(self, tile: WorkTile, k: Int32, stage: Int32, barrier: cute.Pointer) -> None:
        """Start the copies, which hold up `barrier` until they land. A whole warp calls this."""
        lane, (of_a, of_b) = cute.arch.lane_idx(), self._scales
        rows = [lane + first for first in range(0, self._rows, 32)]
        sources = of_a.pointers([tile.row + row for row in rows], k, tile.batch)
        for row, source in zip(rows, sources):
            _copy_async(source, self.of_a, (row, stage))
        for first in warploom.range_constexpr(0, self._runs, 32):
            if first + 32 <= self._runs or first + lane < self._runs:
                column = tile.column + self._column_of(first, lane)
                (source,) = of_b.pointers([column], k, tile.batch)
                _copy_async(source, self._of_b, (first + lane, stage))
        cute.arch.cp_async_mbarrier_arrive(barrier)
        cute.arch.sync_warp()

    def _column_of(self, first: int, lane: Int32) -> Int32:
        """Return the column of the scale at `first + lane` in a stage, from the tile's own.

        If each column has one, those of a thread's two pairs in `CHUNK_COLUMNS` are neighbours.
        """
        if self.columns_per_scale == 1:
            order = cute.make_layout((2, 2, 4, 2), stride=(1, GROUP_COLUMNS, 2, CHUNK_COLUMNS))
            lane = order(lane)
        run, column = first + lane, Int32((first + lane) * self.columns_per_scale)
        if len(self._gate_offsets) == 1:
            return column
        half = self._runs // 2
        skipped = self._gate_offsets[1] - half * self.columns_per_scale
        return Int32(cute.where(run >= half, column + skipped, column))

    def of_columns(self, stage: Int32, columns: range) -> list[Float32]:
        """Return the scale of each of this thread's among some of a tile's columns."""
        own = self._of_b[None, stage]
        if self.columns_per_scale > 1:
            # A thread has two columns of every eight.
            return [own[column // self.columns_per_scale] for column in columns[::4]]
        chunks, quad_lane = cute.logical_divide(own, _PER_CHUNK), cute.arch.lane_idx() % 4
        firsts = [column // _PER_CHUNK for column in columns[::CHUNK_COLUMNS]]
        return [scale for first in firsts for scale in chunks[None, first + quad_lane].load()]


def _copy_async(source: cute.Pointer, smem: cute.Tensor, coord: tuple[Int32, Int32]) -> None:
    atom = cute.make_copy_atom(cpasync.CopyG2SOp(), Float32, num_bits_per_copy=32)
    target = smem.iterator + smem.layout(coord)
    cute.copy(atom, cute.make_tensor(source, 1), cute.make_tensor(target, 1))
