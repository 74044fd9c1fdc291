"""Split-K: the partial accumulators, and the kernel that adds them in a fixed order."""

from __future__ import annotations

from collections.abc import Callable

import warploom
from warploom import Int32, Int64, Numeric, cute, utils

from ...fusion import Subtile
from ..dependent_launch import has_pdl
from ..fragments import (
    GROUP_COLUMNS,
    GROUP_VALUES,
    LANE_VALUES,
    WARP_ROWS,
    WARPGROUP_ROWS,
    own_columns,
)
from ..tensors import Index, batch_of, divisor_of
from ..tile_scheduler import WorkTile
from ..workspace import workspace_start
from .op import EpilogueOp
from .unbuffered import UnbufferedEpilogue

REDUCTION_COLUMNS = 16  # Of a warp's subtile in the second kernel.
_WARPS = 4
REDUCTION_CTA_COLUMNS = _WARPS * REDUCTION_COLUMNS


def partials_bytes(m: int, n: int, batches: int, split_k: int) -> int:
    """Return the size of the workspace for the partial accumulators."""
    return 4 * (m + -m % WARP_ROWS) * (n + -n % GROUP_COLUMNS) * batches * split_k


class SplitKEpilogue(UnbufferedEpilogue):
    """Stores partial accumulators in a workspace, for `reduce_split_k`.

    Each group of 16 by 8 lies as a warp holds it, so it moves in whole lines, and needs no shared
    memory on the way.
    """

    def __init__(
        self,
        workspace: cute.Tensor | None,
        dtype: type[Numeric],
        shape: tuple[Int32, Int32, Int32],
        split_k: Index,
    ) -> None:
        self.split_k, (_, self._n, batches) = split_k, shape
        m_groups, n_groups = cute.ceil_div(shape[:2], (WARP_ROWS, GROUP_COLUMNS))
        row_stride = Int64(n_groups) * GROUP_VALUES
        needed = row_stride * m_groups * batches * split_k * dtype.bytes
        self._start = workspace_start(workspace, needed, dtype, "a split-K GEMM")
        self._strides = row_stride, row_stride * m_groups

    def start(self, allocator: utils.SmemAllocator, buffers: int, own_warp: Int32) -> None:
        """This is epilogue warp number `own_warp`."""
        self._first_row = own_warp % 4 * WARP_ROWS

    def _group(self, row: Int32, column: Int32, layer: Int32) -> cute.Pointer:
        row_stride, layer_stride = self._strides
        groups = self._start + (row // WARP_ROWS * row_stride + layer * layer_stride)
        return groups + column // GROUP_COLUMNS * GROUP_VALUES

    @cute.jit
    def store(self, acc: cute.Tensor, tile: WorkTile, first_row: Index) -> None:
        """Store a warpgroup's accumulators, which hold the tile's rows from `first_row` on."""
        mmas = acc.shape[1]
        groups = cute.size(acc) // (LANE_VALUES * mmas)
        by_group = cute.make_tensor(acc.iterator, (LANE_VALUES, groups, mmas))
        layer, own = tile.batch * self.split_k + tile.split, cute.arch.lane_idx() * LANE_VALUES
        for m in warploom.range_constexpr(mmas):
            row = tile.row + first_row + m * WARPGROUP_ROWS + self._first_row
            first = self._group(row, tile.column, layer) + own
            room = cute.where(row < tile.row_limit, tile.column_limit - tile.column, 0)
            for group in warploom.range_constexpr(groups):
                if group * GROUP_COLUMNS < room:
                    target = cute.make_tensor(first + group * GROUP_VALUES, LANE_VALUES)
                    target.store(by_group[None, group, m].load())

    @cute.jit
    def total(self, row: Int32, column: Int32, batch: Int32) -> cute.TensorSSA:
        """Return a warp's subtile, summed over the splits in their order."""
        first = batch * self.split_k
        if warploom.const_expr(isinstance(self.split_k, int)):
            splits = warploom.range_constexpr(self.split_k)
            loaded = [self._load(row, column, first + split) for split in splits]
            return sum(loaded[1:], loaded[0])
        total = self._load(row, column, first)
        for split in warploom.range(1, self.split_k, unroll=4):
            total = total + self._load(row, column, first + split)
        return total

    def _load(self, row: Int32, column: Int32, layer: Int32) -> cute.TensorSSA:
        """Return a warp's subtile. What lies past the last column is a copy, and later dropped."""
        lane, last = cute.arch.lane_idx(), self._n - 1
        values: list[Numeric] = []
        for first in range(0, REDUCTION_COLUMNS, GROUP_COLUMNS):
            if divisor_of(column) % GROUP_COLUMNS == 0:
                group = self._group(row, (column + first).minimum(last), layer)
                values += cute.make_tensor(group + lane * LANE_VALUES, LANE_VALUES).load()
                continue
            # The second half of a gate may start inside a group, and then in another lane.
            (pair,) = own_columns(column + first, GROUP_COLUMNS)
            for lower, at in [(i, (pair + j).minimum(last)) for i in (0, 1) for j in (0, 1)]:
                holder = lane - lane % 4 + at % GROUP_COLUMNS // 2
                inside = holder * LANE_VALUES + 2 * lower + at % 2
                values.append((self._group(row, at, layer) + inside).load())
        return cute.TensorSSA(values, (2, 2, REDUCTION_COLUMNS // GROUP_COLUMNS), self._start.dtype)


@cute.jit
def reduce_split_k(
    partials: SplitKEpilogue, result: cute.Tensor, op: EpilogueOp, stream: object
) -> None:
    """Launch the kernel that adds the partial accumulators, applies `op` and writes the result."""
    m, n, batches = result.shape
    counts = cute.ceil_div((n, m, batches), (REDUCTION_CTA_COLUMNS, WARP_ROWS, 1))
    split_k_reduction(partials, result, op, counts).launch(
        grid=cute.size(counts),
        block=32 * _WARPS,
        stream=stream,
        use_pdl=has_pdl(),
        min_blocks_per_mp=1,
    )


@cute.kernel
def split_k_reduction(
    partials: SplitKEpilogue, result: cute.Tensor, op: EpilogueOp, counts: tuple[Index, ...]
) -> None:
    n_idx, m_idx, batch = cute.idx2crd(cute.arch.block_idx()[0], counts)
    row, column = m_idx * WARP_ROWS, (n_idx * _WARPS + cute.arch.warp_idx()) * REDUCTION_COLUMNS
    if has_pdl():
        cute.arch.griddepcontrol_launch_dependents()
        cute.arch.griddepcontrol_wait()
    m, n, _ = result.shape
    store_totals(
        result,
        op,
        WorkTile(row, column, batch, m, n),
        REDUCTION_COLUMNS,
        lambda: [partials.total(row, source, batch) for source in op.sources(column)],
    )


def store_totals(
    result: cute.Tensor,
    op: EpilogueOp,
    subtile: WorkTile,
    columns: int,
    totals: Callable[[], list[cute.TensorSSA]],
) -> None:
    """Take a warp's subtile through `op` to the result, straight from the registers.

    `totals` adds up the accumulators at each gate offset, while the epilogue's inputs arrive.
    """
    coord, limits = (subtile.row, subtile.column), (subtile.row_limit, subtile.column_limit)
    fetched = op.fetch(coord, columns, subtile.batch, subtile.row_limit)
    values = op.apply(totals(), fetched, coord, subtile.batch, subtile.row_limit)
    matrix = result[None, None, batch_of(result, subtile.batch)]
    Subtile(coord, columns // GROUP_COLUMNS, limits).store(matrix, values)
