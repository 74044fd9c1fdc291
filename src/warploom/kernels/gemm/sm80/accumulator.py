"""A warp's accumulators: promoted and scaled along K, then taken through the epilogue."""

from __future__ import annotations

from itertools import product

import warploom
from warploom import Float32, Int32, cute, utils

from ...common.epilogue.split_k import SplitKEpilogue
from ...common.fragments import GROUP_COLUMNS, WARP_ROWS, own_columns, own_rows
from ...common.scales import Scale, Scales
from ...common.tensors import Index, batch_offset, is_fp8
from ...common.tile_scheduler import WorkTile
from ...fusion import Fusion, Subtile
from .halves import Halves
from .loader import StageLoader
from .mma import mma_for


class WarpAccumulator:
    """Accumulates a warp's tile of `shape` from the stages of two loaders, and stores it.

    With `halves`, the tile has the same columns of each of the two `Halves`.
    """

    def __init__(
        self,
        a: StageLoader,
        b: StageLoader,
        shape: tuple[int, int],
        halves: Halves | None = None,
        scales: Scales | None = None,
    ) -> None:
        self._mma, self._tile_k, self._halves = mma_for(a, b), a.tile_k, halves
        self._parts = 2 if halves else 1
        self._row_blocks = shape[0] // WARP_ROWS
        self._groups = shape[1] // GROUP_COLUMNS // self._parts
        self._scales: tuple[Scale, ...] = scales or ()
        for _, block_k in (scale.block for scale in self._scales):
            if block_k is not None and block_k % a.tile_k:
                raise ValueError(
                    f"a scale of {a.dtype} covers a multiple of {a.tile_k} of K, not {block_k}"
                )
        self._promotes = is_fp8(a.dtype) or any(scale.block[1] for scale in self._scales)
        if self._promotes and a.dtype is Float32:
            raise TypeError("the scales of Float32 can't vary along K")
        self.skips_steps = a.dtype is Float32  # FMAs are slow enough for that to pay.
        #: Of a thread, with those that are promoted.
        self.registers = shape[0] * shape[1] // 32 * (2 if self._promotes else 1)

    def start(self, a: cute.Tensor, b: cute.Tensor, tile: WorkTile) -> None:
        """Begin from zero, given this warp's rows of the stages and its part of the CTA's tile."""
        self._mma.start(a, b)
        self._tile, shape = tile, (4, self._row_blocks, self._groups * self._parts)
        self._acc = cute.make_rmem_tensor(shape, Float32 if self._promotes else self._mma.acc_dtype)
        self._acc.fill(0)

    @cute.jit
    def add_stage(self, stage: Int32, k_tile: Int32) -> None:
        """Add the product of a stage."""
        factor = self._factor(k_tile * self._tile_k)
        for step in warploom.range(self._mma.steps, unroll=self._mma.unroll):
            if self._promotes:
                self._promote(stage, step, factor)
            else:
                self._mma.multiply(stage, step, self._acc)

    @cute.jit
    def add_short_stage(self, stage: Int32, k: Int32) -> None:
        """Add the product of a stage's first `k`, if it `skips_steps`. The rest is zeros."""
        steps = cute.ceil_div(k.minimum(self._tile_k), self._tile_k // self._mma.steps)
        for step in warploom.range(steps, unroll=1):
            self._mma.multiply(stage, step, self._acc)

    def finish(self) -> None:
        """Get ready to store, after the last stage. Every thread of the CTA calls this."""
        self._mma.finish(self._acc)

    def _promote(self, stage: Int32, step: Int32, factor: cute.TensorSSA | None) -> None:
        """Tensor cores keep few bits of FP8 accumulators, so each MMA's is added in true FP32."""
        partial = cute.make_rmem_tensor(self._acc.shape, self._mma.acc_dtype)
        partial.fill(0)
        self._mma.multiply(stage, step, partial)
        new, total = self._values(partial).to(Float32), self._values(self._acc)
        self._acc.store(total + new if factor is None else cute.math.fma(new, factor, total))

    def store(self, result: cute.Tensor, fusion: Fusion | None, warps: tuple[int, int]) -> None:
        """Run the epilogue, and store the values that are inside `result`, of shape (M, N, L).

        Every thread of the CTA calls this. `warps` is how many it has down its tile, and across.
        """
        row, column, batch, row_limit, *_ = self._tile
        start = result.iterator + batch_offset(result, batch)
        matrix = cute.make_tensor(start, cute.select(result.layout, [0, 1]))
        values, factor = self._values(self._acc), self._factor(None)
        values = values if factor is None else values.to(Float32) * factor
        if fusion is not None and fusion.partner:
            self._store_rotated(matrix, fusion, values, warps)
            return
        coords = [(row + block * WARP_ROWS, column) for block in range(self._row_blocks)]
        columns = self._groups * GROUP_COLUMNS
        fetched = [fusion.fetch(at, columns, batch, row_limit) for at in coords] if fusion else []
        for block, coord in enumerate(coords):
            accs = [values[None, None, block, None, half] for half in range(self._parts)]
            finished = accs[0]
            if fusion is not None:
                accum = tuple(accs) if fusion.is_gated else accs[0]
                parts = [(accum, coord, fetched[block])]
                (finished,) = fusion.apply_to_block(parts, batch, row_limit, warps)
            Subtile(coord, self._groups, (row_limit, result.shape[1])).store(matrix, finished)

    def _store_rotated(
        self, matrix: cute.Tensor, fusion: Fusion, values: cute.TensorSSA, warps: tuple[int, int]
    ) -> None:
        """Each group of columns is a subtile, whose partner is that group of the other half."""
        row, column, batch, row_limit, *_ = self._tile
        assert self._halves is not None
        for block in range(self._row_blocks):
            parts = []
            for group, half in product(range(self._groups), (0, 1)):
                own = self._halves.source(column + group * GROUP_COLUMNS, half)
                accum = tuple([values[None, None, block, group, x] for x in (half, 1 - half)])
                parts.append((accum, (row + block * WARP_ROWS, own), None))
            for together in [parts] if fusion.quantized else [[part] for part in parts]:
                finished = fusion.apply_to_block(together, batch, row_limit, warps)
                for (_, coord, _), each in zip(together, finished):
                    Subtile(coord, 1, (row_limit, matrix.shape[1])).store(matrix, each)

    def store_partials(self, partials: SplitKEpilogue) -> None:
        """Store the accumulators as they are, for split-K's second kernel."""
        partials.start(utils.SmemAllocator(), 0, Int32(0))
        for block in range(self._row_blocks):
            own = cute.make_rmem_tensor((4 * self._groups, 1), self._acc.element_type)
            own.store(self._acc[None, block, None].load().reshape(own.shape))
            partials.store(own, self._tile, block * WARP_ROWS)

    def _values(self, acc: cute.Tensor) -> cute.TensorSSA:
        return acc.load().reshape((2, 2, self._row_blocks, self._groups, self._parts))

    def _factor(self, k: Int32 | None) -> cute.TensorSSA | None:
        """Return the product of the scales that vary along K, or for None of those that don't."""
        factor = None
        for operand, scale in enumerate(self._scales):
            if (scale.block[1] is None) == (k is None):
                own = self._of_operand(scale, operand, 0 if k is None else k // scale.block[1])
                factor = own if factor is None else factor * own
        return factor

    def _of_operand(self, scale: Scale, operand: int, k_block: Index) -> cute.TensorSSA:
        row, column, batch, *_ = self._tile
        height, halves, blocks = scale.block[0], self._halves, self._row_blocks
        if height is None:
            rows, shape = [Int32(0)], (1, 1, 1, 1, 1)
        elif operand == 0:
            rows = [own + block * WARP_ROWS for block in range(blocks) for own in own_rows(row)]
            shape = (1, 2, blocks, 1, 1)
        elif halves is None and height % (self._groups * GROUP_COLUMNS) == 0:
            rows, shape = [column], (1, 1, 1, 1, 1)
        else:
            pairs = own_columns(column, self._groups * GROUP_COLUMNS)
            if halves:
                pairs = [halves.source(pair, half) for half in (0, 1) for pair in pairs]
            rows = [pair + side for pair in pairs for side in (0, 1)]
            shape = (2, 1, 1, self._groups, self._parts)
        return cute.TensorSSA([at.load() for at in scale.pointers(rows, k_block, batch)], shape)
