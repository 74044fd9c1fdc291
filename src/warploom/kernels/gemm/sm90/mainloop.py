"""One warpgroup's WGMMAs, a stage at a time."""

from __future__ import annotations

from itertools import product

from warploom import Boolean, Float32, Int32, cute
from warploom.cute.nvgpu import warpgroup
from warploom.utils import hopper_helpers

from ...common.fragments import WARP_ROWS, WARPGROUP_ROWS, outer_product, own_rows
from ...common.scales import BLOCK_K
from ...common.tensors import Index, acc_dtype_of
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
        acc_dtype = acc_dtype_of(a.dtype)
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

    The tensor cores keep only about 14 bits of an FP8 accumulator. A stage is multiplied and
    promoted in blocks of 64 rows. If it `defers`, the last block is added only when the next stage
    has come, so that the wait for that overlaps the WGMMAs.
    """

    def __init__(
        self, a: Loader, b: Loader, rows: int, scales: BlockScaleLoader | None, defers: bool
    ) -> None:
        super().__init__(a, b, rows)
        if scales and a.tile_k != BLOCK_K:
            raise TypeError(f"block scales are for 8-bit operands, not {a.dtype}")
        self._scales, self._width = scales, promoted_columns(self._columns)
        self._mma, self.mmas_in_flight = self._make_mma(self._width), 1 if defers else 0

    def start(self, row_block: Index) -> None:
        """Also allocate a block's partial accumulators, and the scales of its rows and columns."""
        super().start(row_block)
        self._blocks = list(product(*map(range, self.acc.shape[1:])))
        self._partial = self._mma.make_fragment_C((self.acc.shape[0], 1, 1))
        run = self._scales.columns_per_scale if self._scales else self._width
        self._of_rows = cute.make_rmem_tensor(2, Float32)
        self._of_columns = cute.make_rmem_tensor(self._width // max(run, 4), Float32)

    def begin(self, tile: WorkTile | None = None) -> None:
        """Zero `acc`, and the block that the first stage would add."""
        self.acc.fill(0)
        if self.mmas_in_flight:
            for registers in self._partial, self._of_rows, self._of_columns:
                registers.fill(0)

    def multiply(self, stage: Int32, is_first: Boolean) -> None:
        """Add the product of a stage to `acc`."""
        if self.mmas_in_flight:
            self._promote(*self._blocks[-1])
        for m, n in self._blocks:
            a = cute.local_tile(self._a[None, None, None, stage], (1, 1), (0, m, None))
            self._issue(self._partial, a, stage, accumulates=False, n=n)
            if self._scales:
                self._load_scales(self._scales, stage, m, n)
            if not (self.mmas_in_flight and (m, n) == self._blocks[-1]):
                self._promote(m, n)

    def finish(self) -> None:
        """Add any block that is left."""
        if self.mmas_in_flight:
            self._promote(*self._blocks[-1])

    def _load_scales(self, scales: BlockScaleLoader, stage: Int32, m: int, n: int) -> None:
        first = self._first_row + m * WARPGROUP_ROWS + cute.arch.warp_idx() % 4 * WARP_ROWS
        self._of_rows.store(cute.TensorSSA(scales.of_rows(stage, own_rows(first)), 2))
        if m == 0:  # The blocks below it have the same columns.
            own = scales.of_columns(stage, range(n * self._width, (n + 1) * self._width))
            self._of_columns.store(cute.TensorSSA(own, len(own)))

    def _promote(self, m: int, n: int) -> None:
        acc = self.acc[None, m, n]
        of_rows, of_columns = list(self._of_rows.load()), list(self._of_columns.load())
        warpgroup.wait_group(0)
        values = self._partial[None, 0, 0].load()
        if self._scales is None:
            acc.store(acc.load() + values)
            return
        repeats = self._width // 4 // len(of_columns)  # A thread has two columns of every eight.
        columns = [each for each in of_columns for _ in range(repeats)]
        if repeats == 1:  # No registers are left for the scales' products, so they come in turn.
            groups = len(columns) // 2
            by_columns = values.reshape((2, 2, groups)) * cute.TensorSSA(columns, (2, 1, groups))
            values = by_columns.reshape(acc.shape)
            factors = cute.TensorSSA(of_rows, (1, 2, 1)).broadcast_to((2, 2, groups))
        else:
            factors = outer_product(of_rows, columns)
        acc.store(cute.math.fma(values, factors.reshape(acc.shape), acc.load()))
