"""A GEMM that is split along K: its parts' sums, and the kernel that adds them in one order."""

from __future__ import annotations

from typing import Any

import warploom
from warploom import Int32, cute, utils

from ..fragments import GROUP_COLUMNS, own_columns
from ..fusion import Piece
from ..fusion.piece import divisor_of
from ..operands import batch_of
from .config import MMA_ROWS, WARP_ROWS
from .epilogue import Finisher
from .tiles import Tile

_GROUP = WARP_ROWS * GROUP_COLUMNS
_PER_LANE = _GROUP // 32
_PIECE_COLUMNS = 16
_WARPS = 4


def parts_bytes(m: int, n: int, batches: int, splits: int) -> int:
    """Return the size of the workspace for the parts' sums."""
    return 4 * (m + -m % WARP_ROWS) * (n + -n % GROUP_COLUMNS) * batches * splits


class PartialSums:
    """The workspace, which stands in for the first kernel's epilogue. Make it on the host.

    Each group of 16 by 8 sums lies as a warp holds it, so it moves in whole lines, and needs no
    shared memory on the way.
    """

    bytes_per_buffer = pieces = 0

    @cute.jit
    def __init__(self, workspace: Any, dtype: Any, shape: Any, splits: int) -> None:
        if workspace is None:
            raise ValueError("a GEMM that is split along K needs a workspace")
        self.splits, (_, self._columns, batches) = splits, shape
        down, across = cute.ceil_div(shape[:2], (WARP_ROWS, GROUP_COLUMNS))
        band = cute.Int64(across) * _GROUP
        needed = band * down * batches * splits * dtype.bytes
        assert cute.size(workspace) * cute.Int64(workspace.element_type.bytes) >= needed, (
            "the workspace is too small"
        )
        self._start = cute.recast_ptr(workspace.iterator, dtype=dtype)
        self._strides = band, band * down

    def prefetch(self) -> None:
        """There is no tensor map."""

    def start(self, allocator: utils.SmemAllocator, buffers: int, own_warp: Int32) -> None:
        """This is multiplying warp number `own_warp`."""
        self._first_row = own_warp % 4 * WARP_ROWS

    def store_held_piece(self) -> None:
        """No piece is held."""

    def finish(self) -> None:
        """No store reads shared memory."""

    def _group(self, row: Int32, column: Int32, layer: Int32) -> Any:
        band, whole = self._strides
        groups = self._start + (row // WARP_ROWS * band + layer * whole)
        return groups + column // GROUP_COLUMNS * _GROUP

    @cute.jit
    def store(self, sums: cute.Tensor, tile: Tile, first_row: Any) -> None:
        """Store a warpgroup's sums, which are those of the tile's rows from `first_row` on."""
        blocks = sums.shape[1]
        groups = cute.size(sums) // (_PER_LANE * blocks)
        by_group = cute.make_tensor(sums.iterator, (_PER_LANE, groups, blocks))
        layer, own = tile.batch * self.splits + tile.split, cute.arch.lane_idx() * _PER_LANE
        for m in warploom.range_constexpr(blocks):
            row = tile.row + first_row + m * MMA_ROWS + self._first_row
            first = self._group(row, tile.column, layer) + own
            room = cute.where(row < tile.row_limit, tile.column_limit - tile.column, 0)
            for group in warploom.range_constexpr(groups):
                if group * GROUP_COLUMNS < room:
                    target = cute.make_tensor(first + group * _GROUP, _PER_LANE)
                    target.store(by_group[None, group, m].load())

    def load(self, row: Int32, column: Int32, layer: Int32) -> cute.TensorSSA:
        """Return a warp's piece. What lies past the last column is a copy, and later dropped."""
        lane, last = cute.arch.lane_idx(), self._columns - 1
        values: list[Any] = []
        for first in range(0, _PIECE_COLUMNS, GROUP_COLUMNS):
            if divisor_of(column) % GROUP_COLUMNS == 0:
                group = self._group(row, (column + first).minimum(last), layer)
                values += cute.make_tensor(group + lane * _PER_LANE, _PER_LANE).load()
                continue
            # The second half of a gate may start inside a group, and then in another lane.
            (pair,) = own_columns(column + first, GROUP_COLUMNS)
            for lower, at in [(i, (pair + j).minimum(last)) for i in (0, 1) for j in (0, 1)]:
                holder = lane - lane % 4 + at % GROUP_COLUMNS // 2
                inside = holder * _PER_LANE + 2 * lower + at % 2
                values.append((self._group(row, at, layer) + inside).load())
        return cute.TensorSSA(values, (2, 2, _PIECE_COLUMNS // GROUP_COLUMNS), self._start.dtype)


@cute.jit
def add_parts(parts: PartialSums, result: cute.Tensor, finisher: Finisher, stream: Any) -> None:
    """Launch the kernel that writes the result."""
    m, n, batches = result.shape
    counts = cute.ceil_div((n, m, batches), (_WARPS * _PIECE_COLUMNS, WARP_ROWS, 1))
    add_parts_kernel(parts, result, finisher, counts).launch(
        grid=cute.size(counts), block=32 * _WARPS, stream=stream, use_pdl=True, min_blocks_per_mp=1
    )


@cute.kernel
def add_parts_kernel(
    parts: PartialSums, result: cute.Tensor, finisher: Finisher, counts: Any
) -> None:
    across, down, batch = cute.idx2crd(cute.arch.block_idx()[0], counts)
    row, column = down * WARP_ROWS, (across * _WARPS + cute.arch.warp_idx()) * _PIECE_COLUMNS
    cute.arch.griddepcontrol_launch_dependents()
    cute.arch.griddepcontrol_wait()
    fetched = finisher.fetch((row, column), _PIECE_COLUMNS, batch, result.shape[0])
    sums = []
    for start in finisher.starts:
        loaded = [
            parts.load(row, start + column, batch * parts.splits + split)
            for split in warploom.range_constexpr(parts.splits)
        ]
        sums.append(sum(loaded[1:], loaded[0]))
    values = finisher.values(sums, fetched, (row, column), batch, result.shape[0])
    piece = Piece((row, column), _PIECE_COLUMNS // GROUP_COLUMNS, result.shape[:2])
    piece.store(result[None, None, batch_of(result, batch)], values)
