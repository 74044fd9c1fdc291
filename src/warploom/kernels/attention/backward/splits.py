"""Where there are too few tiles of keys, several CTAs share each one's steps.

Each writes its dK and dV in FP32, and a last kernel adds those in a fixed order.
"""

from __future__ import annotations

import warploom
from warploom import Float32, Int32, Int64, cute

from ...common.dependent_launch import follow_previous_kernel
from ...common.fragments import GROUP_COLUMNS, own_rows
from ...common.tensors import CHUNK_BYTES, Index
from ..problem import AttentionProblem
from ..sequences import slot_count
from .config import BackwardConfig
from .queries import CHUNK, chunk_of
from .scheduler import KeyScheduler

_THREADS = 256


def partials_bytes(problem: AttentionProblem, config: BackwardConfig) -> int:
    """Return the workspace for the dK and dV of all CTAs."""
    ctas = slot_count(problem, problem.keys, config.tile_n) * problem.kv_heads * config.splits
    return int(ctas * 2 * config.tile_n * config.head_size * Float32.bytes)


class Partials:
    """The dK (0) and the dV (1) of each CTA, by rows."""

    def __init__(self, workspace: cute.Tensor, scheduler: KeyScheduler) -> None:
        self._start = cute.make_ptr(Float32, workspace.iterator, assumed_align=CHUNK_BYTES)
        self.scheduler = scheduler

    def at(self, cta: Int32, which: int, row: Int32, column: Index, count: int) -> cute.Tensor:
        """Return `count` elements of a row, from a column that is a multiple of that."""
        config = self.scheduler.config
        rows = Int64(2 * cta + which) * config.tile_n + row
        offset = cute.assume(rows * config.head_size + column, count)
        return cute.make_tensor(self._start + offset, count)

    def store(self, which: int, values: list[Float32], row: Int32) -> None:
        """Store a warp's accumulators, which start at a row of this CTA's."""
        cta, first = cute.arch.block_idx()[0], cute.arch.lane_idx() % 4 * 2
        for half, own in enumerate(own_rows(row)):
            start = self.at(cta, which, own, first, 2).iterator
            for group in range(len(values) // 4):
                pair = cute.TensorSSA(values[4 * group + 2 * half :][:2], 2, Float32)
                cute.make_tensor(start + group * GROUP_COLUMNS, 2).store(pair)

    def launch_combination(self, dk: cute.Tensor, dv: cute.Tensor) -> None:
        """Launch the kernel that writes dK and dV, after the one that writes these."""
        config = self.scheduler.config
        grid = self.scheduler.tiles, config.tile_n * config.head_size // (CHUNK * _THREADS)
        combine_splits(self, dk, dv).launch(grid=grid, block=_THREADS, use_pdl=True)


@cute.kernel
def combine_splits(partials: Partials, dk: cute.Tensor, dv: cute.Tensor) -> None:
    follow_previous_kernel()
    (index, part, _), scheduler = cute.arch.block_idx(), partials.scheduler
    tile, chunk = scheduler.tile_in_order(index), part * _THREADS + cute.arch.thread_idx()[0]
    row, column = divmod(chunk * CHUNK, scheduler.config.head_size)
    if tile.row + row < tile.keys.length:
        first = index * scheduler.splits
        totals = [partials.at(first, which, row, column, CHUNK).load() for which in (0, 1)]
        for cta in warploom.range(first + 1, first + scheduler.splits, unroll=2):
            for which in (0, 1):
                totals[which] += partials.at(cta, which, row, column, CHUNK).load()
        for tensor, total in zip((dk, dv), totals):
            target = chunk_of(tensor, tile.keys, tile.head, tile.row + row, column)
            target.store(total.to(tensor.element_type))
