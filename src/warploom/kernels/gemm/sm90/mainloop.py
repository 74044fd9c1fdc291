"""One warpgroup's WGMMAs, a stage at a time."""

from __future__ import annotations

from itertools import product

from warploom import Boolean, Float32, Int32, cute
from warploom.cute.nvgpu import warpgroup
from warploom.utils import hopper_helpers

from ...common.fragments import WARP_ROWS, WARPGROUP_ROWS, outer_product, own_rows
from ...common.scales import BLOCK_K
from ...common.tensors import Index
from ...common.tile_scheduler import WorkTile
from ..interfaces import Loader
from .block_scales import BlockScaleLoader
from .config import promoted_columns


class WgmmaMainloop:
    """Accumulates `rows` rows of a tile in the tensor cores."""

    acc: cute.Tensor
    mmas_in_flight = 1

    def __init__(self, a: Loader, b: Loader, rows: int) -> None:
        self._loaders, self._rows, self._columns = (a, b), rows, b.rows
        self._mma = self._make_mma(self._columns)

    def _make_mma(self, columns: int) -> cute.TiledMma:
        a, b = self._loaders
        modes = a.order.mma_major_mode(), b.order.mma_major_mode()
        acc_dtype = Float32 if a.dtype.is_float else Int32
        return hopper_helpers.make_trivial_tiled_mma(
            a.dtype, b.dtype, *modes, acc_dtype, (1, 1, 1), (WARPGROUP_ROWS, columns)
        )

    @property
    def lag(self) -> int:
        """`mmas_in_flight`. Kernels built on `HopperGemm` may use this name."""
        return self.mmas_in_flight

    def start(self, row_block: Index) -> None:
        """Take block number `row_block` of each tile's rows, and allocate `acc`."""
        smem_a, smem_b = (loader.smem for loader in self._loaders)
        tiler = self._rows, cute.size(smem_a, mode=[1])
        own_a = cute.local_tile(smem_a, tiler, (row_block, 0, None))
        thread_mma = self._mma.get_slice(0)
        self._a = self._mma.make_fragment_A(thread_mma.partition_A(own_a))
        self._b = self._mma.make_fragment_B(thread_mma.partition_B(smem_b))
        self._first_row = row_block * self._rows
        self.acc = self._make_acc(self._rows)

    def _make_acc(self, rows: int) -> cute.Tensor:
        shape = self._mma.get_slice(0).partition_shape_C((rows, self._columns))
        acc = self._mma.make_fragment_C(shape)  # The generated code takes the name from here.
        return acc

    def begin(self, tile: WorkTile | None = None) -> None:
        """Do nothing: a tile's first WGMMA overwrites `acc`."""

    def multiply(self, stage: Int32, is_first: Boolean) -> None:
        """Start the WGMMAs of a stage, and wait for those of the stage before."""
        self._issue(self.acc, self._a[None, None, None, stage], stage, accumulates=~is_first)
        warpgroup.wait_group(self.mmas_in_flight)

    def finish(self) -> None:
        """Wait for the tile's last stage."""
        warpgroup.wait_group(0)

    def _issue(
        self,
        acc: cute.Tensor,
        a: cute.Tensor,
        stage: Int32,
        accumulates: Boolean | bool,
        n: int = 0,
    ) -> None:
        b = cute.local_tile(self._b[None, None, None, stage], (1, 1), (0, n, None))
        mma = self._mma.with_()
        mma.set(warpgroup.Field.ACCUMULATE, accumulates)
        warpgroup.fence()
        cute.gemm(mma, acc, a, b, acc)
        warpgroup.commit_group()


class PromotingMainloop(WgmmaMainloop):
    """Adds each stage's product to `acc` in true FP32, times its block scales if it has any.

    The tensor cores keep only about 14 bits of an FP8 accumulator.
    """

    mmas_in_flight = 0

    def __init__(self, a: Loader, b: Loader, rows: int, scales: BlockScaleLoader | None) -> None:
        super().__init__(a, b, rows)
        if scales and a.tile_k != BLOCK_K:
            raise TypeError(f"block scales are for 8-bit operands, not {a.dtype}")
        self._scales, self._width = scales, promoted_columns(self._columns)
        self._mma = self._make_mma(self._width)

    def begin(self, tile: WorkTile | None = None) -> None:
        """Zero `acc`."""
        self.acc.fill(0)

    def multiply(self, stage: Int32, is_first: Boolean) -> None:
        """Add the product of a stage to `acc`."""
        partial = self._mma.make_fragment_C((self.acc.shape[0], 1, 1))
        for m, n in product(*map(range, self.acc.shape[1:])):
            a = cute.local_tile(self._a[None, None, None, stage], (1, 1), (0, m, None))
            self._issue(partial, a, stage, accumulates=False, n=n)
            acc = self.acc[None, m, n]
            if self._scales is None:
                warpgroup.wait_group(0)
                acc.store(acc.load() + partial[None, 0, 0].load())
            else:
                self._add_scaled(acc, partial[None, 0, 0], stage, m, n)

    def _add_scaled(
        self, acc: cute.Tensor, partial: cute.Tensor, stage: Int32, m: int, n: int
    ) -> None:
        scales, columns = self._scales, range(n * self._width, (n + 1) * self._width)
        assert scales is not None
        first = self._first_row + m * WARPGROUP_ROWS + cute.arch.warp_idx() % 4 * WARP_ROWS
        of_rows = [scales.of_a[row, stage] for row in own_rows(first)]
        factors = outer_product(of_rows, scales.of_columns(stage, columns))
        warpgroup.wait_group(0)
        values = partial.load()
        acc.store(cute.math.fma(values, factors.reshape(values.shape), acc.load()))

    def finish(self) -> None:
        """Do nothing: `multiply` leaves no WGMMA in flight."""
