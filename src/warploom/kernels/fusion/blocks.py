"""Block-scaled FP8 from an epilogue: 128 neighbouring columns of a row share a scale."""

from __future__ import annotations

from collections.abc import Sequence

from warploom import Boolean, Float32, Int32, Int64, Numeric, cute, utils

from ..common.fp8 import factor_of, scale_of
from ..common.fragments import WARP_ROWS, own_rows
from ..common.runs import store_if
from ..common.strip import Strip
from ..common.tensors import Index, batch_offset
from .program import BLOCK_COLUMNS
from .subtile import Subtile

_MAX = cute.ReductionOp.MAX  # A NaN wins.


def quantize_subtiles(
    subtiles: Sequence[Subtile],
    values: Sequence[cute.TensorSSA],
    dtype: type[Numeric],
    scales: cute.Tensor,
    batch: Index,
    warps: tuple[int, int] = (1, 1),
) -> list[cute.TensorSSA]:
    """Return the values of one block's subtiles scaled for an FP8 type, and store their `scales`.

    The whole warp calls this. If several share the block, so does the whole CTA, whose `warps` are
    numbered down its tile and then across.
    """
    amax = cute.full((2,), 0, Float32)
    for subtile, own in zip(subtiles, values):
        amax = cute.where(subtile.columns_inside(), abs(own), 0).reduce(_MAX, amax, (0, None, 0))
    amax = _over_lanes(amax, 4)
    if warps[1] > 1:
        amax = _over_warps(amax, *warps)
    first, own_scales = subtiles[0], [scale_of(x, dtype) for x in amax]
    is_writer = (first.column % BLOCK_COLUMNS == 0) & first.has_column(0, 0)
    for lower, scale in enumerate(own_scales):
        place = _scale_at(scales, first.row + 8 * lower, first.column, batch)
        store_if(is_writer & first.has_row(lower), place, scale)
    factors = cute.TensorSSA(map(factor_of, own_scales), (1, 2, 1))
    return [own * factors for own in values]


def quantize_strip(
    strip: Strip,
    lanes: int,
    values: cute.TensorSSA,
    dtype: type[Numeric],
    scales: cute.Tensor,
    batch: Index,
) -> cute.TensorSSA:
    """Do the same for a strip, whose rows `lanes` threads share. They have whole blocks."""
    amax = cute.where(strip.inside(), abs(values), 0).reduce(_MAX, 0.0, (0, None))
    amax = _over_lanes(amax, min(lanes, BLOCK_COLUMNS // strip.shape[0]))
    own_scales = [scale_of(x, dtype) for x in amax]
    store_scales(strip, own_scales, scales, batch)
    return values * cute.TensorSSA(map(factor_of, own_scales), (1, len(own_scales)))


def store_scales(
    strip: Strip, values: Sequence[Float32], scales: cute.Tensor, batch: Index
) -> None:
    """Store the scale of each of a strip's rows, if the strip begins a block."""
    is_writer: Boolean = (strip.column % BLOCK_COLUMNS == 0) & strip.has_columns
    for row, has_row, scale in zip(strip.rows, strip.has_rows, values):
        store_if(is_writer & has_row, _scale_at(scales, row, strip.column, batch), scale)


def _scale_at(scales: cute.Tensor, row: Int32, column: Int32, batch: Index) -> cute.Pointer:
    down, across, _ = scales.stride
    within = Int64(row) * down + Int64(column // BLOCK_COLUMNS) * across
    return scales.iterator + (batch_offset(scales, batch) + within)


def _over_lanes(amax: cute.TensorSSA, lanes: int) -> cute.TensorSSA:
    return cute.arch.warp_reduction(amax, lambda a, b: a.apply_op(_MAX, b), threads_in_group=lanes)


@cute.jit
def _over_warps(amax: cute.TensorSSA, warps_m: int, warps_n: int) -> cute.TensorSSA:
    layout = cute.make_layout((warps_n, WARP_ROWS, warps_m))
    by_warp = utils.SmemAllocator().allocate_tensor(Float32, layout, byte_alignment=16)
    warp_n, warp_m = divmod(cute.arch.warp_idx(), warps_m)
    if cute.arch.lane_idx() % 4 == 0:
        for row, own in zip(own_rows(0), amax):
            by_warp[warp_n, row, warp_m] = own
    cute.arch.sync_threads()
    totals = [by_warp[None, row, warp_m].load().reduce(_MAX, 0.0, 0) for row in own_rows(0)]
    return cute.TensorSSA(totals, 2)
