"""Widens a whole quantised weight, for the GEMMs that the mixed-input kernel can't take."""

from __future__ import annotations

from typing import Any, NamedTuple

import warploom
from warploom import Float16, Float32, Int32, Numeric, Uint32, cute
from warploom.cute.arch import WARP_SIZE

from .common.dependent_launch import follow_previous_kernel, has_pdl
from .common.strip import Strip
from .common.widening import RUN, Widening, to_float

_WARPS = 4
_STRIP_ROWS = 4
_TILE = _WARPS * _STRIP_ROWS, WARP_SIZE * RUN


class DequantizeConfig(NamedTuple):
    """The type that the bytes hold, and how many columns share a scale. None is a whole row."""

    dtype: type[Numeric]
    group_size: int | None


class Dequantize:
    """`out` is `(codes - zero_point) * scale`, computed in FP32.

    `codes` is (L, N, bytes), and `scale` and `zero_point` are (L, groups, N). `out` is (L, N, K),
    where K is a multiple of eight.
    """

    def __init__(self, config: DequantizeConfig) -> None:
        self._config = config

    @cute.jit
    def __call__(
        self, codes: cute.Tensor, scale: cute.Tensor, out: cute.Tensor, zero_point: Any = None
    ) -> None:
        batches, rows, columns = out.shape
        tiles = cute.ceil_div(rows, _TILE[0]), cute.ceil_div(columns, _TILE[1])
        self.dequantize_tile(codes, scale, out, zero_point, tiles).launch(
            batches * tiles[0] * tiles[1], _WARPS * WARP_SIZE, use_pdl=has_pdl()
        )

    @cute.kernel
    def dequantize_tile(
        self,
        codes: cute.Tensor,
        scale: cute.Tensor,
        out: cute.Tensor,
        zero_point: Any,
        tiles: tuple[Int32, Int32],
    ) -> None:
        (_, rows, columns), (dtype, group_size) = out.shape, self._config
        outer, k_idx = divmod(cute.arch.block_idx()[0], tiles[1])
        batch, n_idx = divmod(outer, tiles[0])
        warp, lane = divmod(cute.arch.thread_idx()[0], WARP_SIZE)
        first, chunk = n_idx * _TILE[0] + warp * _STRIP_ROWS, k_idx * WARP_SIZE + lane
        own = [first + at for at in warploom.range_constexpr(_STRIP_ROWS)]
        has_rows, column = [row < rows for row in own], chunk * RUN
        follow_previous_kernel()
        if column < columns and first < rows:
            width = RUN * dtype.width // 8
            source = Strip(own, has_rows, chunk * width, width, codes.shape[2])
            group = 0 if group_size is None else column // group_size
            values = _widened(
                dtype,
                source.fetch(codes[batch, None, None]).words,
                _of_rows(scale[batch, group, None], first),
                None if zero_point is None else _of_rows(zero_point[batch, group, None], first),
            )
            Strip(own, has_rows, column, RUN, columns).store(out[batch, None, None], values)


def _of_rows(factors: cute.Tensor, first: Int32) -> cute.TensorSSA:
    """Return the factors of a strip's rows. Their number is padded to a multiple of a strip's."""
    start = factors.iterator + cute.assume(first, _STRIP_ROWS)
    return cute.make_tensor(start, _STRIP_ROWS).load()


def _widened(
    dtype: type[Numeric], words: cute.TensorSSA, scales: cute.TensorSSA, zero_points: Any
) -> cute.TensorSSA:
    """Return a strip's values in FP32. FP16 holds any code, less its zero point, exactly."""
    widening, values = Widening(dtype, Float16), list[Float32]()
    by_row = words.bitcast(Uint32).reshape((widening.words, _STRIP_ROWS))
    for row in range(_STRIP_ROWS):
        factors = widening.factors(None, None if zero_points is None else zero_points[row])
        pairs = [widening.pair([*by_row[None, row]], at, factors) for at in range(RUN // 2)]
        numbers = cute.TensorSSA(pairs, len(pairs)).bitcast(Float16).to(Float32)
        values.extend(numbers * to_float(scales[row]))
    return cute.TensorSSA(values, (RUN, _STRIP_ROWS))
