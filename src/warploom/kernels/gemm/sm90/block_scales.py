"""Brings FP32 block scales into shared memory, where the mainloop applies them."""

from __future__ import annotations

from math import gcd

from warploom import Float32, Int32, cute, utils
from warploom.cute.nvgpu import cpasync

from ...common.scales import A_BLOCKS, B_BLOCKS, BLOCK_ROWS, Scales
from ...common.tensors import Index
from ...common.tile_scheduler import WorkTile


def columns_per_scale(width: int) -> int:
    """Return how many columns of a tile share a scale of B, if it starts on a multiple of them."""
    return gcd(width, BLOCK_ROWS)


class BlockScaleLoader:
    """Loads the scales of each stage of `rows` rows of A and `tile_n` of B.

    `gate_offsets` are where the halves of a tile of B begin, counted from the tile's column.
    """

    of_a: cute.Tensor  # (row, stage), once started.
    of_b: cute.Tensor  # (run of `columns_per_scale`, stage), once started.

    def __init__(
        self, scales: Scales, rows: int, tile_n: int, gate_offsets: tuple[Index, ...]
    ) -> None:
        if (blocks := tuple(scale.block for scale in scales)) != (A_BLOCKS, B_BLOCKS):
            raise ValueError(
                f"scales are per tensor, per row, or in blocks of {A_BLOCKS} and {B_BLOCKS}, "
                f"not in blocks of {blocks}"
            )
        self._scales, self._rows = scales, rows
        width = tile_n // len(gate_offsets)
        self.columns_per_scale = step = columns_per_scale(width)
        self._runs = [offset + at for offset in gate_offsets for at in range(0, width, step)]
        self.stage_bytes = Float32.bytes * (self._rows + len(self._runs))

    def start(self, allocator: utils.SmemAllocator, stages: int) -> None:
        """Allocate the stages."""
        self.of_a, self.of_b = (
            allocator.allocate_tensor(Float32, cute.make_layout((count, stages)), 4)
            for count in (self._rows, len(self._runs))
        )

    @cute.jit
    def load(self, tile: WorkTile, k: Int32, stage: Int32, barrier: cute.Pointer) -> None:
        """Start the copies, which hold up `barrier` until they land. A whole warp calls this."""
        lane, (of_a, of_b) = cute.arch.lane_idx(), self._scales
        rows = [lane + first for first in range(0, self._rows, 32)]
        sources = of_a.pointers([tile.row + row for row in rows], k, tile.batch)
        for row, source in zip(rows, sources):
            _copy_async(source, self.of_a, (row, stage))
        own_run = sum(Int32(lane == index) * run for index, run in enumerate(self._runs))
        if lane < len(self._runs):
            (source,) = of_b.pointers([tile.column + own_run], k, tile.batch)
            _copy_async(source, self.of_b, (lane, stage))
        cute.arch.cp_async_mbarrier_arrive(barrier)
        cute.arch.sync_warp()


def _copy_async(source: cute.Pointer, smem: cute.Tensor, coord: tuple[Int32, Int32]) -> None:
    atom = cute.make_copy_atom(cpasync.CopyG2SOp(), Float32, num_bits_per_copy=32)
    target = smem.iterator + smem.layout(coord)
    cute.copy(atom, cute.make_tensor(source, 1), cute.make_tensor(target, 1))
