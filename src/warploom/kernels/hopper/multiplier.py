"""One warpgroup's product, a stage at a time."""

from __future__ import annotations

from math import gcd
from typing import Any

from warploom import Float32, Int32, cute
from warploom.cute.nvgpu import warpgroup
from warploom.utils import hopper_helpers

from ..scales import B_BLOCKS, BLOCK_K, Scale
from .config import MMA_ROWS
from .fragments import WARP_ROWS
from .loader import TmaLoader
from .scaling import factors, row_factors
from .tiles import Tile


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

    def begin(self, tile: Tile) -> None:
        """Get ready for a tile's first stage."""

    def multiply(self, stage: Int32, k: Int32, tile: Tile) -> None:
        """Add the product of a stage, which is number `k` of the tile's."""
        self._issue(self.sums, self._a[None, None, None, stage], stage, accumulates=k > 0)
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

    The tensor cores keep only about 14 bits of an FP8 sum. `starts` are where the parts of a
    tile of B begin, counted from its column.
    """

    lag = 0

    def __init__(
        self,
        a: TmaLoader,
        b: TmaLoader,
        rows: int,
        scales: tuple[Scale, Scale] | None,
        starts: tuple[Any, ...],
    ) -> None:
        super().__init__(a, b, rows)
        if scales and a.depth != BLOCK_K:
            raise TypeError(f"block scales are for 8-bit operands, not {a.dtype}")
        self._scales, width = scales, self._columns // len(starts)
        # Every run of this many columns lies in one block of B.
        self._run = gcd(width, B_BLOCKS[0] or 1) if scales else self._columns
        self._runs = [start + step for start in starts for step in range(0, width, self._run)]

    def begin(self, tile: Tile) -> None:
        self.sums.fill(0)
        self._coming = self._factors(tile, tile.k_first)

    def _factors(self, tile: Tile, k: Any) -> Any:
        if self._scales is None:
            return None
        first = tile.row + self._first_row + cute.arch.warp_idx() % 4 * WARP_ROWS
        of_a = [
            tuple(row_factors(self._scales[0], first + down, k, tile.batch))
            for down in range(0, self._rows, MMA_ROWS)
        ]
        of_b = factors(self._scales[1], [tile.column + run for run in self._runs], k, tile.batch)
        return tuple(of_a), tuple(of_b)

    def multiply(self, stage: Int32, k: Int32, tile: Tile) -> None:
        # The next stage's factors are read now, so that they are there in time.
        present = self._coming
        self._coming = self._factors(tile, tile.k_first + (k + 1).minimum(tile.k_count - 1))
        for m in range(self._rows // MMA_ROWS):
            product = self._new_sums(MMA_ROWS)
            a = cute.local_tile(self._a[None, None, None, stage], (1, 1), (0, m, None))
            self._issue(product, a, stage, accumulates=False)
            warpgroup.wait_group(0)
            sums = self.sums[None, m, 0]
            values = product[None, 0, 0].load()
            if present is None:
                sums.store(sums.load() + values)
                continue
            of_a, of_b = present
            each = [
                row * column
                for column in of_b
                for _ in range(self._run // 8)
                for row in of_a[m]
                for _ in (0, 1)
            ]
            sums.store(
                cute.math.fma(values, cute.TensorSSA(each, values.shape, Float32), sums.load())
            )

    def finish(self) -> None:
        pass
