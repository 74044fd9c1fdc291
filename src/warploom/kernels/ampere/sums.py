"""A warp's sums: promoted and scaled along K, then taken through the epilogue and stored."""

from __future__ import annotations

from typing import Any

import warploom
from warploom import Float32, Int32, cute

from ..fragments import GROUP_COLUMNS, ROWS, own_columns, own_rows
from ..fusion import Fusion, Piece
from ..scales import Scale
from .constraints import Product
from .sources import batch_offset
from .tiles import Tile


class Sums:
    """The sums of a warp's tile of `shape`. Make it on the host, and call `start` in the kernel.

    `starts` are the rows of B at which the parts begin that make one column of the result: there
    are two if the fusion is gated. `depth` is the K of a stage.
    """

    def __init__(
        self,
        product: Product,
        shape: tuple[int, int],
        depth: int,
        starts: tuple[Any, ...],
        scales: tuple[Scale, Scale] | None,
    ) -> None:
        self._dtype, self._depth, self._starts = product.sums, depth, starts
        self._down, self._groups = shape[0] // ROWS, shape[1] // GROUP_COLUMNS // len(starts)
        self._scales = tuple(enumerate(scales or ()))
        for _, (_, (_, length)) in self._scales:
            if length is not None and length % depth:
                raise ValueError(
                    f"a scale of {product.a} covers a multiple of {depth} of K, not {length}"
                )
        self.is_promoted = product.is_fp8 or any(scale.block[1] for _, scale in self._scales)

    def start(self, place: Tile) -> None:
        """Begin from zero. `place` is this warp's part of the block's tile."""
        self._place, shape = place, (4, self._down, self._groups * len(self._starts))
        self._total = cute.make_rmem_tensor(shape, Float32 if self.is_promoted else self._dtype)
        self._total.fill(0)

    @cute.jit
    def add_stage(self, multiplier: Any, stage: Int32, k_tile: Int32) -> None:
        """Add the product of a stage."""
        factor = self._factor(k_tile * self._depth)
        for step in warploom.range(multiplier.steps, unroll=multiplier.unroll):
            if self.is_promoted:
                self._promote(multiplier, stage, step, factor)
            else:
                multiplier.multiply(stage, step, self._total)

    def _promote(self, multiplier: Any, stage: Int32, step: Int32, factor: Any) -> None:
        """Tensor cores keep few bits of FP8 sums, so each product is added in true FP32."""
        part = cute.make_rmem_tensor(self._total.shape, self._dtype)
        part.fill(0)
        multiplier.multiply(stage, step, part)
        new, total = self._values(part).to(Float32), self._values(self._total)
        self._total.store(total + new if factor is None else cute.math.fma(new, factor, total))

    def store(self, result: cute.Tensor, fusion: Fusion | None) -> None:
        """Finish the sums, and store those that are inside `result`, of shape (M, N, L)."""
        row, column, batch, row_limit = self._place
        start = result.iterator + batch_offset(result, batch)
        matrix = cute.make_tensor(start, cute.select(result.layout, [0, 1]))
        values, factor = self._values(self._total), self._factor(None)
        values = values if factor is None else values.to(Float32) * factor
        places = [(row + down * ROWS, column) for down in range(self._down)]
        columns = self._groups * GROUP_COLUMNS
        early = [fusion.fetch(at, columns, batch, row_limit) for at in places] if fusion else []
        for down, coords in enumerate(places):
            parts = [values[None, None, down, None, part] for part in range(len(self._starts))]
            finished = parts[0]
            if fusion is not None:
                sums = tuple(parts) if fusion.is_gated else parts[0]
                finished = fusion.apply(sums, coords, batch, row_limit, early[down])
            Piece(coords, self._groups, (row_limit, result.shape[1])).store(matrix, finished)

    def _values(self, sums: cute.Tensor) -> Any:
        return sums.load().reshape((2, 2, self._down, self._groups, len(self._starts)))

    def _factor(self, k: Int32 | None) -> Any:
        """Return the product of the scales that vary along K, or for None of those that don't."""
        factor = None
        for operand, scale in self._scales:
            if (scale.block[1] is None) == (k is None):
                own = self._of_operand(scale, operand, 0 if k is None else k // scale.block[1])
                factor = own if factor is None else factor * own
        return factor

    def _of_operand(self, scale: Scale, operand: int, k_block: Any) -> cute.TensorSSA:
        row, column, batch, _ = self._place
        height, parts = scale.block[0], len(self._starts)
        if height is None:
            rows, shape = [Int32(0)], (1, 1, 1, 1, 1)
        elif operand == 0:
            rows = [own + down * ROWS for down in range(self._down) for own in own_rows(row)]
            shape = (1, 2, self._down, 1, 1)
        elif parts == 1 and height % (self._groups * GROUP_COLUMNS) == 0:
            rows, shape = [column], (1, 1, 1, 1, 1)
        else:
            pairs = own_columns(column, self._groups * GROUP_COLUMNS)
            rows = [
                start + pair + side for start in self._starts for pair in pairs for side in (0, 1)
            ]
            shape = (2, 1, 1, self._groups, parts)
        return cute.TensorSSA([at.load() for at in scale.places(rows, k_block, batch)], shape)
