"""The rows of a grouped GEMM's outputs that belong to no group."""

from __future__ import annotations

from typing import Any

from warploom import Int32, cute

from ..offsets import assert_offsets

_THREADS, _MAX_BLOCKS = 128, 256
_ROWS_PER_BLOCK = 32  # Of the whole matrix: most often few of its rows are left over, or none.


@cute.jit
def end_of_groups(offsets: cute.Tensor, groups: Int32, lane: Int32) -> Int32:
    """Return where the first `groups` end, even if `offsets` decrease. A whole warp calls this."""
    end = Int32(0)
    for group in range(lane, groups, 32):
        end = max(end, offsets[group])
    return Int32(cute.arch.warp_reduction(end, lambda a, b: a.maximum(b)))


@cute.jit
def zero_ungrouped_rows(
    matrix: cute.Tensor, offsets: cute.Tensor, thread: Int32, threads: int
) -> None:
    """Zero the rows after all groups. Whole warps of every block call this: `threads` in each."""
    rows, columns = matrix.shape
    end = end_of_groups(offsets, cute.size(offsets), thread % 32)
    (x, y, z), (width, height, depth) = cute.arch.block_idx(), cute.arch.grid_dim()
    block = x + width * (y + height * z)
    for row in range(min(end, rows) + block, rows, width * height * depth):
        for column in range(thread, columns, threads):
            matrix[row, column] = 0


@cute.jit
def clear_ungrouped_rows(matrix: cute.Tensor, offsets: cute.Tensor, stream: Any = None) -> None:
    """Launch a kernel that checks the offsets, and zeroes the rows after all groups."""
    blocks = min(cute.ceil_div(matrix.shape[0], _ROWS_PER_BLOCK), _MAX_BLOCKS)
    if blocks > 0:
        clear_rows(matrix, offsets).launch(blocks, _THREADS, stream=stream)


@cute.kernel
def clear_rows(matrix: cute.Tensor, offsets: cute.Tensor) -> None:
    zero_ungrouped_rows(matrix, offsets, cute.arch.thread_idx()[0], _THREADS)
    if cute.arch.block_idx()[0] == 0 and cute.arch.warp_idx() == 0:
        assert_offsets(offsets, matrix.shape[0])
