"""Brings FP32 block scales into shared memory, where the mainloop applies them."""

from __future__ import annotations

from math import gcd

import warploom
from warploom import Float32, Int32, cute, utils
from warploom.cute.nvgpu import cpasync

from ...common.scales import A_BLOCKS, B_BLOCKS, BLOCK_ROWS, Scale, Scales
from ...common.tensors import CHUNK_BYTES, Index, divisor_of, is_constant
from ...common.tile_scheduler import WorkTile
from ...common.tma_load import Staging, TmaLoader

_PER_CHUNK = CHUNK_BYTES // Float32.bytes
_PER_LINE = 32  # TMA writes a box at a multiple of 128 bytes.


def columns_per_scale(width: int, block_rows: int | None = BLOCK_ROWS) -> int:
    """Return how many columns of a tile share a scale of B, if it starts on a multiple of them."""
    return gcd(width, block_rows or width)


def _fits_tma(scale: Scale) -> bool:
    """Whether each row has a factor, and those of a block of K are aligned neighbours."""
    tensor, (down, *others) = scale.tensor, scale.tensor.stride
    is_aligned = all(divisor_of(x) % _PER_CHUNK == 0 for x in others)
    is_aligned &= tensor.iterator.alignment % CHUNK_BYTES == 0
    return scale.block == A_BLOCKS and is_constant(down, 1) and is_aligned


class _Boxes(TmaLoader):
    """Loads the factors of a stage as one box."""

    def _order_of(self, operand: cute.Tensor) -> utils.LayoutEnum:
        return utils.LayoutEnum.COL_MAJOR

    def _make_layout(self, slots: int) -> cute.ComposedLayout:
        steps = 1, self.rows, cute.round_up(self.rows, _PER_LINE)
        layout = cute.make_layout((self.rows, 1, slots), stride=steps)
        return cute.make_composed_layout(cute.make_swizzle(0, 4, 3), 0, layout)

    def start(self, allocator: utils.SmemAllocator) -> None:
        """Allocate `smem`, which is (row, stage). With no swizzle, it needs less alignment."""
        slots = allocator.allocate_tensor(Float32, self._layout.outer, _PER_LINE * Float32.bytes)
        self._targets, self._cta_coord = cute.group_modes(slots, 0, 2), (0, 0, 0)
        self.smem = slots[None, 0, None]


class _Factors:
    """Those of one operand: one for each `run` of a tile's `rows`, which `offsets` may halve."""

    smem: cute.Tensor  # (run, stage), once started.

    def __init__(
        self, scale: Scale, rows: int, offsets: tuple[Index, ...], is_on_chunks: bool
    ) -> None:
        self._scale, self._offsets = scale, offsets
        self.run = columns_per_scale(rows // len(offsets), scale.block[0])
        self.count = rows // self.run
        self.is_by_tma = is_on_chunks and len(offsets) == 1 and _fits_tma(scale)
        self.stage_bytes = Float32.bytes * cute.round_up(
            self.count, _PER_LINE if self.is_by_tma else 1
        )
        self.boxes: _Boxes | None = None

    def set_stages(self, stages: int) -> None:
        self._stages = stages
        if self.is_by_tma:
            self.boxes = _Boxes(self._scale.tensor, Staging(self.count, 1, stages))

    def start(self, allocator: utils.SmemAllocator) -> None:
        if self.boxes:
            self.boxes.start(allocator)
            self.smem = self.boxes.smem
        else:
            layout = cute.make_layout((self.count, self._stages))
            self.smem = allocator.allocate_tensor(Float32, layout, CHUNK_BYTES)

    @cute.jit
    def copy(self, first_row: Int32, k: Int32, batch: Int32, stage: Int32) -> None:
        """Start to load a stage by `cp.async`."""
        atom = cute.make_copy_atom(cpasync.CopyG2SOp(), Float32, num_bits_per_copy=32)
        for first in warploom.range_constexpr(0, self.count, 32):
            at = first + cute.arch.lane_idx()
            if first + 32 <= self.count or at < self.count:
                (source,) = self._scale.pointers([first_row + self._row_of(at)], k, batch)
                target = self.smem.iterator + self.smem.layout((at, stage))
                cute.copy(atom, cute.make_tensor(source, 1), cute.make_tensor(target, 1))

    def _row_of(self, at: Int32) -> Int32:
        if len(self._offsets) == 1:
            return at * self.run
        half = self.count // 2
        return Int32(cute.where(at < half, 0, self._offsets[1] - half * self.run) + at * self.run)


class BlockScaleLoader:
    """Loads the scales of each stage of `rows` rows of A and `tile_n` of B.

    `gate_offsets` are where the halves of a tile of B begin, counted from the tile's column. TMA
    brings those that it can, which excludes those of A if a tile may start at any row.
    """

    def __init__(
        self,
        scales: Scales,
        rows: int,
        tile_n: int,
        gate_offsets: tuple[Index, ...],
        starts_anywhere: bool,
    ) -> None:
        of_a, of_b = scales
        if of_a.block != A_BLOCKS or of_b.block not in (A_BLOCKS, B_BLOCKS):
            raise ValueError(
                f"scales are per tensor, per row, or in blocks of {A_BLOCKS} for A and of "
                f"{A_BLOCKS} or {B_BLOCKS} for B, not in blocks of {of_a.block} and {of_b.block}"
            )
        self._a = _Factors(of_a, rows, (0,), not starts_anywhere)
        self._b = _Factors(of_b, tile_n, gate_offsets, True)
        self.columns_per_scale = self._b.run
        self.stage_bytes = self._a.stage_bytes + self._b.stage_bytes
        #: Those that a stage's barrier counts.
        self.tma_bytes = sum(Float32.bytes * x.count for x in (self._a, self._b) if x.is_by_tma)
        #: The addresses that a lane of the producer holds.
        self.copies = sum(-(-x.count // 32) for x in (self._a, self._b) if not x.is_by_tma)

    def set_stages(self, stages: int) -> None:
        """Make any tensor maps. Call it in host code."""
        for factors in self._a, self._b:
            factors.set_stages(stages)

    def start(self, allocator: utils.SmemAllocator) -> None:
        """Allocate the stages."""
        for factors in self._a, self._b:
            factors.start(allocator)

    def load(self, tile: WorkTile, k: Int32, stage: Int32, barrier: cute.Pointer) -> None:
        """Start the copies, which hold up `barrier` until they land. A whole warp calls this."""
        for factors, row in (self._a, tile.row), (self._b, tile.column):
            if factors.boxes:
                factors.boxes.load(row, k, tile.batch, stage, barrier)
            else:
                factors.copy(row, k, tile.batch, stage)
        if self.copies:
            cute.arch.cp_async_mbarrier_arrive(barrier)
            cute.arch.sync_warp()

    def of_rows(self, stage: Int32, rows: list[Int32]) -> list[Float32]:
        """Return the scales of some of a tile's rows."""
        return [self._a.smem[row, stage] for row in rows]

    def of_columns(self, stage: Int32, columns: range) -> list[Float32]:
        """Return those of some of its columns: one for each run, or else this thread's own."""
        own = self._b.smem[None, stage]
        if self.columns_per_scale > 1:
            return [own[at // self.columns_per_scale] for at in columns[:: self.columns_per_scale]]
        pairs = cute.logical_divide(own, 2)
        quad_lane = cute.arch.lane_idx() % 4
        return [x for at in columns[::8] for x in pairs[None, at // 2 + quad_lane].load()]
