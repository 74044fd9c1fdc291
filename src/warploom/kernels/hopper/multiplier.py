"""One warpgroup's product, a stage at a time."""

from __future__ import annotations

from typing import Any

from warploom import Float32, Int32, cute
from warploom.cute.nvgpu import warpgroup
from warploom.utils import hopper_helpers

from .config import MMA_ROWS
from .loader import TmaLoader


class WgmmaMultiplier:
    """Sums the products of stages into FP32 registers. Make it on the host."""

    def __init__(self, a: TmaLoader, b: TmaLoader, rows: int) -> None:
        self._rows, self._columns = rows, b.tile[0]
        modes = a.order.mma_major_mode(), b.order.mma_major_mode()
        self._mma = hopper_helpers.make_trivial_tiled_mma(
            a.dtype, b.dtype, *modes, Float32, (1, 1, 1), (MMA_ROWS, self._columns)
        )

    def start(self, a_ring: cute.Tensor, b_ring: cute.Tensor, part: Any) -> cute.Tensor:
        """Take part number `part` of the rows of A, and return the registers for the sums."""
        own_rows = cute.local_tile(a_ring, (self._rows, a_ring.shape[1]), (part, 0, None))
        share = self._mma.get_slice(0)
        self._a = self._mma.make_fragment_A(share.partition_A(own_rows))
        self._b = self._mma.make_fragment_B(share.partition_B(b_ring))
        sums = self._mma.make_fragment_C(share.partition_shape_C((self._rows, self._columns)))
        self._sums = sums
        return sums

    def multiply(self, stage: Int32, is_first: Any) -> None:
        """Start on one stage, and wait for the one before. The first overwrites the sums."""
        a, b = self._a[None, None, None, stage], self._b[None, None, None, stage]
        warpgroup.fence()
        self._mma.set(warpgroup.Field.ACCUMULATE, ~is_first)
        cute.gemm(self._mma, self._sums, a, b, self._sums)
        self._mma.set(warpgroup.Field.ACCUMULATE, False)
        warpgroup.commit_group()
        warpgroup.wait_group(1)

    def finish(self) -> None:
        """Wait for the last stage."""
        warpgroup.wait_group(0)
