"""Zeroes the rows of a result that are in no group: those after the last, or past a count."""

from __future__ import annotations

import warploom
from warploom import Int32, Int64, Uint32, cute

from .group_checks import assert_offsets, launch_groups_check
from .groups import Groups
from .offsets import end_of_groups
from .scales import Scales
from .tensors import CHUNK_BYTES, divisor_of, is_constant, is_shape_only

_THREADS, _MAX_CTAS, _MAX_MASKING_CTAS = 128, 256, 2048
_ROWS_PER_CTA = 32  # Of the whole matrix: most often few of its rows are left over, or none.


def zero_unused_rows(result: cute.Tensor, groups: Groups, thread: Int32, threads: int) -> None:
    """Zero those of (M, N, L) in a kernel. Whole warps of each CTA call this: `threads` in each."""
    if groups.offsets is not None:
        _zero_ungrouped_rows(result[None, None, 0], groups.offsets, thread, threads)
    elif groups.row_counts is not None:
        _zero_masked_rows(result, groups.row_counts, thread, threads)


def clear_unused_rows(result: cute.Tensor, groups: Groups, stream: object) -> None:
    """Launch a kernel that zeroes those of (M, N, L). It also checks any `offsets`."""
    if groups.offsets is not None:
        _clear_ungrouped_rows(result[None, None, 0], groups.offsets, stream)
    elif groups.row_counts is not None:
        _clear_masked_rows(result, groups.row_counts, stream)


@cute.jit
def finish_groups(
    groups: Groups,
    a: cute.Tensor,
    b: cute.Tensor,
    c: cute.Tensor,
    stream: object,
    scales: Scales | None,
) -> None:
    """After a GEMM that only computes its tiles, zero the other rows and check any groups."""
    has_result = not is_shape_only(c)
    if has_result:
        clear_unused_rows(c, groups, stream)
    is_checked = has_result and groups.offsets is not None and not groups.is_gathered
    if not is_checked:
        launch_groups_check(groups, a, b, c, stream, use_pdl=False, scales=scales)


@cute.jit
def _zero_ungrouped_rows(
    matrix: cute.Tensor, offsets: cute.Tensor, thread: Int32, threads: int
) -> None:
    rows, columns = matrix.shape
    end = end_of_groups(offsets, cute.size(offsets), thread % 32)
    (x, y, z), (width, height, depth) = cute.arch.block_idx(), cute.arch.grid_dim()
    cta = x + width * (y + height * z)
    for row in range(min(end, rows) + cta, rows, width * height * depth):
        for column in range(thread, columns, threads):
            matrix[row, column] = 0


@cute.jit
def _clear_ungrouped_rows(matrix: cute.Tensor, offsets: cute.Tensor, stream: object) -> None:
    ctas = min(cute.ceil_div(matrix.shape[0], _ROWS_PER_CTA), _MAX_CTAS)
    if ctas > 0:
        clear_rows(matrix, offsets).launch(ctas, _THREADS, stream=stream)


@cute.kernel
def clear_rows(matrix: cute.Tensor, offsets: cute.Tensor) -> None:
    _zero_ungrouped_rows(matrix, offsets, cute.arch.thread_idx()[0], _THREADS)
    if cute.arch.block_idx()[0] == 0 and cute.arch.warp_idx() == 0:
        assert_offsets(offsets, matrix.shape[0])


@cute.jit
def _zero_masked_rows(
    matrices: cute.Tensor, counts: cute.Tensor, thread: Int32, threads: int
) -> None:
    rows, _, groups = matrices.shape
    (x, y, z), (width, height, depth) = cute.arch.block_idx(), cute.arch.grid_dim()
    per_cta = threads // 32
    warp, warps = (x + width * (y + height * z)) * per_cta + thread // 32, width * height * depth
    for line in warploom.range(Int64(warp), Int64(rows) * groups, warps * per_cta, unroll=1):
        group, row = map(Int32, divmod(line, rows))
        if row >= counts[group]:
            _zero_row(matrices[row, None, group], thread % 32)


@cute.jit
def _zero_row(row: cute.Tensor, lane: Int32) -> None:
    """A warp stores whole chunks, if the row is known to be made of them."""
    size, per_chunk = row.shape[0], CHUNK_BYTES // row.element_type.bytes
    is_aligned = row.iterator.alignment % CHUNK_BYTES == 0 and divisor_of(size) % per_chunk == 0
    if is_aligned and is_constant(row.stride[0], 1):
        words = cute.recast_ptr(row.iterator, dtype=Uint32)
        for chunk in warploom.range(lane, size // per_chunk, 32, unroll=1):
            cute.arch.store(words + 4 * chunk, cute.full(4, 0, Uint32))
    else:
        for column in warploom.range(lane, size, 32, unroll=1):
            row[column] = 0


@cute.jit
def _clear_masked_rows(matrices: cute.Tensor, counts: cute.Tensor, stream: object) -> None:
    warps = Int64(matrices.shape[0]) * matrices.shape[2]
    ctas = min(cute.ceil_div(warps, _THREADS // 32), _MAX_MASKING_CTAS)
    if ctas > 0:
        clear_masked(matrices, counts).launch(ctas, _THREADS, stream=stream)


@cute.kernel
def clear_masked(matrices: cute.Tensor, counts: cute.Tensor) -> None:
    _zero_masked_rows(matrices, counts, cute.arch.thread_idx()[0], _THREADS)
