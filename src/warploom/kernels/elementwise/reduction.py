"""The elementwise kernel's side of a reduction: a CTA leaves one partial result for its tile."""

from __future__ import annotations

from typing import Any

from warploom import Int32, cute, utils

from ..common.runs import store_if
from ..common.strip import Strip
from ..common.tensors import Index
from ..fusion.reduction import Reducer
from .config import WARPS, ElementwiseConfig


class StripReducer(Reducer):
    """A slot covers a CTA's tile, or the part of that which is in one group.

    A thread keeps totals over rows in registers, until `flush` combines those of the CTA.
    """

    def __init__(self, config: ElementwiseConfig, *args: Any) -> None:
        super().__init__(*args)
        self._lanes = config.lanes
        self._width = config.width if self._reduction.keeps_columns else 1

    def begin(self, smem: utils.SmemAllocator, m_idx: Int32, n_idx: Int32) -> None:
        """Call this first in the kernel, with the place of the CTA's tile."""
        self._m_idx, self._n_idx = m_idx, n_idx
        if not self._reduction.keeps_rows:
            self._side_by_side = self._lanes if self._reduction.keeps_columns else 1
            layout = cute.make_layout(((self._width, self._side_by_side), WARPS))
            self._by_warp = smem.allocate_tensor(self._dtype, layout, byte_alignment=16)
            self._totals = cute.full((self._width,), self._identity)

    def add_strip(self, strip: Strip, values: cute.TensorSSA, batch: Index) -> None:
        """Take in the values of a strip. The whole warp calls it."""
        values = cute.where(strip.inside(), values, self._identity)
        if self._reduction.keeps_rows:
            distances = _powers_of_two(1, self._lanes)
            totals = self._over_lanes(self._over_values(values, (0, None)), distances)
            is_first = cute.arch.lane_idx() % self._lanes == 0
            for row, has_row, total in zip(strip.rows, strip.has_rows, totals):
                store_if(is_first & has_row, self._slot(row, self._n_idx, batch), total)
        elif self._reduction.keeps_columns:
            self._totals = self._totals.apply_op(
                self._combine, self._over_values(values, (None, 0))
            )
        else:
            self._totals = self._totals.apply_op(self._combine, self._over_values(values, 0))

    @cute.jit
    def flush(self, batch: Index) -> None:
        """Fill the slots of the rows added since the last call. The whole CTA calls it."""
        if self._reduction.keeps_rows:
            return
        thread, lane = cute.arch.thread_idx()[0], cute.arch.lane_idx()
        count = self._by_warp.shape[0]
        totals = self._over_lanes(self._totals, _powers_of_two(self._side_by_side, 32))
        if lane < self._side_by_side:
            self._by_warp[(None, lane), cute.arch.warp_idx()].store(totals)
        cute.arch.sync_threads()
        column = self._n_idx * cute.size(count) + thread
        if thread < cute.size(count) and column < self._columns:
            row = self._m_idx + (batch if self._is_grouped else 0)
            total = self._over_values(self._by_warp[thread, None].load(), 0)
            self._slot(row, column, batch).store(total)
        if self._is_grouped:
            cute.arch.sync_threads()
            self._totals = cute.full((self._width,), self._identity)


def _powers_of_two(first: int, end: int) -> tuple[int, ...]:
    return tuple([1 << bit for bit in range(first.bit_length() - 1, end.bit_length() - 1)])
