"""The second kernel of a GEMM that is split along K: it adds the parts, always in one order."""

from __future__ import annotations

from typing import Any

import warploom
from warploom import Int32, cute

from ..fragments import own_columns, own_rows
from ..fusion import Piece
from ..operands import batch_of
from .config import WARP_ROWS
from .epilogue import Finisher

_ROW_STEP = 8  # The rows of a part are padded to whole sectors of 32 bytes.
_PIECE_COLUMNS = 16
_WARPS = 4


def parts_bytes(m: int, n: int, batches: int, splits: int) -> int:
    """Return the size of the workspace for the parts' sums."""
    return 4 * m * (n + -n % _ROW_STEP) * batches * splits


@cute.jit
def parts_in(workspace: Any, dtype: Any, m: Int32, n: Int32, layers: Int32) -> cute.Tensor:
    """Return the workspace as (M, N, batch and split), with N padded."""
    if workspace is None:
        raise ValueError("a GEMM that is split along K needs a workspace")
    padded = cute.round_up(n, _ROW_STEP)
    layout = cute.make_layout((m, padded, layers), stride=(padded, 1, cute.Int64(padded) * m))
    needed = layout.stride[2] * layers * dtype.bytes
    assert cute.size(workspace) * cute.Int64(workspace.element_type.bytes) >= needed, (
        "the workspace is too small"
    )
    return cute.make_tensor(cute.recast_ptr(workspace.iterator, dtype=dtype), layout)


@cute.jit
def add_parts(
    parts: cute.Tensor, result: cute.Tensor, finisher: Finisher, splits: int, stream: Any
) -> None:
    """Launch the kernel that writes the result."""
    m, n, batches = result.shape
    counts = cute.ceil_div((n, m, batches), (_WARPS * _PIECE_COLUMNS, WARP_ROWS, 1))
    add_parts_kernel(parts, result, finisher, splits, counts).launch(
        grid=cute.size(counts), block=32 * _WARPS, stream=stream, use_pdl=True, min_blocks_per_mp=1
    )


@cute.kernel
def add_parts_kernel(
    parts: cute.Tensor, result: cute.Tensor, finisher: Finisher, splits: int, counts: Any
) -> None:
    across, down, batch = cute.idx2crd(cute.arch.block_idx()[0], counts)
    row, column = down * WARP_ROWS, (across * _WARPS + cute.arch.warp_idx()) * _PIECE_COLUMNS
    cute.arch.griddepcontrol_launch_dependents()
    cute.arch.griddepcontrol_wait()
    fetched = finisher.fetch((row, column), _PIECE_COLUMNS, batch, result.shape[0])
    sums = []
    for start in finisher.starts:
        loaded = [
            _load_piece(parts[None, None, batch * splits + split], row, start + column)
            for split in warploom.range_constexpr(splits)
        ]
        sums.append(sum(loaded[1:], loaded[0]))
    values = finisher.values(sums, fetched, (row, column), batch, result.shape[0])
    piece = Piece((row, column), _PIECE_COLUMNS // 8, result.shape[:2])
    piece.store(result[None, None, batch_of(result, batch)], values)


def _load_piece(part: cute.Tensor, row: Int32, column: Int32) -> cute.TensorSSA:
    """What lies past the edges is read from the last row or pair, and later dropped."""
    m, n = part.shape
    starts = [
        part.iterator + part.layout((own_row.minimum(m - 1), pair.minimum(n - 2)))
        for pair in own_columns(column, _PIECE_COLUMNS)
        for own_row in own_rows(row)
    ]
    values = [value for start in starts for value in cute.make_tensor(start, 2).load()]
    return cute.TensorSSA(values, (2, 2, _PIECE_COLUMNS // 8), part.element_type)
