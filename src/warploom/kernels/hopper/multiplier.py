"""One warpgroup's product, a stage at a time."""

from __future__ import annotations

from typing import Any

from warploom import Float32, Int32, cute
from warploom.cute.nvgpu import warpgroup
from warploom.utils import hopper_helpers

from ..fragments import own_rows, spread
from ..scales import BLOCK_K
from .config import MMA_ROWS, WARP_ROWS
from .loader import TmaLoader
from .scaling import BlockScaleLoader


class WgmmaMultiplier:
    """Sums the products of stages in the tensor cores. Make it on the host.

    A stage is still being read when `multiply` returns: it is free `lag` stages later.
    """

    lag = 1

    def __init__(self, a: TmaLoader, b: TmaLoader, rows: int) -> None:
        self._rows, self._columns = rows, b.rows
        modes = a.order.mma_major_mode(), b.order.mma_major_mode()
        self.dtype = Float32 if a.dtype.is_float else Int32
        self._mma = hopper_helpers.make_trivial_tiled_mma(
            a.dtype, b.dtype, *modes, self.dtype, (1, 1, 1), (MMA_ROWS, self._columns)
        )

    def start(self, a_ring: cute.Tensor, b_ring: cute.Tensor, part: Any) -> None:
        """Take part number `part` of each tile's rows."""
        own_rows = cute.local_tile(
            a_ring, (self._rows, cute.size(a_ring, mode=[1])), (part, 0, None)
        )
        share = self._mma.get_slice(0)
        self._a = self._mma.make_fragment_A(share.partition_A(own_rows))
        self._b = self._mma.make_fragment_B(share.partition_B(b_ring))
        self._first_row = part * self._rows
        self.sums = self._new_sums(self._rows)

    def _new_sums(self, rows: int) -> cute.Tensor:
        shape = self._mma.get_slice(0).partition_shape_C((rows, self._columns))
        sums = self._mma.make_fragment_C(shape)
        return sums

    def begin(self) -> None:
        """Get ready for a tile's first stage."""

    def multiply(self, stage: Int32, is_first: Any) -> None:
        """Add the product of a stage to the tile's sums."""
        self._issue(self.sums, self._a[None, None, None, stage], stage, accumulates=~is_first)
        warpgroup.wait_group(self.lag)

    def finish(self) -> None:
        """Wait for the tile's last stage."""
        warpgroup.wait_group(0)

    def _issue(self, sums: cute.Tensor, a: cute.Tensor, stage: Int32, accumulates: Any) -> None:
        mma = self._mma.with_()
        mma.set(warpgroup.Field.ACCUMULATE, accumulates)
        warpgroup.fence()
        cute.gemm(mma, sums, a, self._b[None, None, None, stage], sums)
        warpgroup.commit_group()


class PromotingMultiplier(WgmmaMultiplier):
    """Adds each stage's product to the sums in true FP32, times its block scales if it has any.

    The tensor cores keep only about 14 bits of an FP8 sum.
    """

    lag = 0

    def __init__(
        self, a: TmaLoader, b: TmaLoader, rows: int, scales: BlockScaleLoader | None
    ) -> None:
        super().__init__(a, b, rows)
        if scales and a.depth != BLOCK_K:
            raise TypeError(f"block scales are for 8-bit operands, not {a.dtype}")
        self._scales = scales

    def begin(self) -> None:
        self.sums.fill(0)

    def multiply(self, stage: Int32, is_first: Any) -> None:
        product = self._new_sums(MMA_ROWS)
        for m in range(self._rows // MMA_ROWS):
            a = cute.local_tile(self._a[None, None, None, stage], (1, 1), (0, m, None))
            self._issue(product, a, stage, accumulates=False)
            factors = self._factors(stage, m * MMA_ROWS)
            warpgroup.wait_group(0)
            sums, values = self.sums[None, m, 0], product[None, 0, 0].load()
            if factors is None:
                sums.store(sums.load() + values)
            else:
                sums.store(cute.math.fma(values, factors.reshape(values.shape), sums.load()))

    def _factors(self, stage: Int32, down: int) -> cute.TensorSSA | None:
        scales = self._scales
        if scales is None:
            return None
        rows = own_rows(self._first_row + down + cute.arch.warp_idx() % 4 * WARP_ROWS)
        of_columns = [each for each in scales.of_runs[None, stage] for _ in range(scales.run // 4)]
        return spread([scales.of_rows[row, stage] for row in rows], of_columns)

    def finish(self) -> None:
        pass
