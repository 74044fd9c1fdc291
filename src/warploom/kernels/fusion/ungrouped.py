"""The rows of a grouped GEMM's outputs that belong to no group."""

from __future__ import annotations

from typing import Any

import warploom
from warploom import Int32, cute

_THREADS, _MAX_BLOCKS = 128, 256
_ROWS_PER_BLOCK = 32  # Of the whole matrix: most often few of its rows are left over, or none.


@cute.jit
def clear_ungrouped_rows(matrix: cute.Tensor, offsets: cute.Tensor, stream: Any = None) -> None:
    """Zero the rows of `matrix` from the last of `offsets` on. Call it in host code."""
    blocks = min(cute.ceil_div(matrix.shape[0], _ROWS_PER_BLOCK), _MAX_BLOCKS)
    if blocks > 0:
        clear_rows(matrix, offsets).launch(blocks, _THREADS, stream=stream)


@cute.kernel
def clear_rows(matrix: cute.Tensor, offsets: cute.Tensor) -> None:
    rows, columns = matrix.shape
    groups = cute.size(offsets)
    first = min(max(offsets[groups - 1], 0), rows) if groups > 0 else Int32(0)
    for row in warploom.range(first + cute.arch.block_idx()[0], rows, cute.arch.grid_dim()[0]):
        for column in warploom.range(cute.arch.thread_idx()[0], columns, _THREADS):
            matrix[row, column] = 0
