"""The offsets, counts and indices of `Groups`, read on the device so that the host never waits.

The GEMMs clamp what they use, and so stay inside their tensors whatever that is. Another kernel
checks it.
"""

from __future__ import annotations

import warploom
from warploom import Boolean, Int32, Int64, Uint32, cute

from .groups import Groups
from .scales import BLOCK_K, Scales, varies_along_k
from .tensors import CHUNK_BYTES, Index, divisor_of, is_constant, is_shape_only

_THREADS, _MAX_CTAS, _MAX_MASKING_CTAS = 128, 256, 2048
_ROWS_PER_CTA = 32  # Of the whole matrix: most often few of its rows are left over, or none.
_INDICES_PER_CTA, _MAX_CHECKING_CTAS = 256, 128


@cute.jit
def group_end(offsets: cute.Tensor, group: Int32, start: Int32, limit: Int32) -> Int32:
    """Return where a group ends, within its `start` and `limit`."""
    return min(max(offsets[group], start), limit)


@cute.jit
def row_count(counts: cute.Tensor, group: Int32, limit: Index) -> Int32:
    """Return how many of a masked group's `limit` rows are in use."""
    return Int32(min(max(counts[group], 0), limit))


@cute.jit
def end_of_groups(offsets: cute.Tensor, groups: Int32, lane: Int32) -> Int32:
    """Return where the first `groups` end, even if `offsets` decrease. A whole warp calls this."""
    end = Int32(0)
    for group in range(lane, groups, 32):
        end = max(end, offsets[group])
    return Int32(cute.arch.warp_reduction(end, lambda a, b: a.maximum(b)))


@cute.jit
def assert_offsets(offsets: cute.Tensor, limit: Index, end_name: str = "the last row") -> None:
    """Fail unless the offsets rise from 0 to at most `limit`. A whole warp calls this."""
    for group in warploom.range(cute.arch.lane_idx(), cute.size(offsets), 32, unroll=1):
        start, end = _offset(offsets, (group - 1).maximum(0)), _offset(offsets, group)
        cute.arch.device_assert(end >= 0, "a grouped GEMM has a negative offset")
        cute.arch.device_assert(
            end >= start,
            "a grouped GEMM's offsets decrease: they are the ends of the groups, so if you have "
            "the sizes, pass their cumulative sum",
        )
        cute.arch.device_assert(end <= limit, f"a grouped GEMM has an offset past {end_name}")


@cute.jit
def _assert_whole_blocks(offsets: cute.Tensor, limit: Index) -> None:
    for group in warploom.range(cute.arch.lane_idx(), cute.size(offsets), 32, unroll=1):
        end = _offset(offsets, group)
        cute.arch.device_assert(
            (end % BLOCK_K == 0) | (end == limit),
            f"with block scales, a group along K must end at a multiple of {BLOCK_K} or where K "
            "does: pad the groups with zeros",
        )


@cute.jit
def _assert_counts(counts: cute.Tensor, limit: Index) -> None:
    for group in warploom.range(cute.arch.lane_idx(), cute.size(counts), 32, unroll=1):
        count = _offset(counts, group)
        cute.arch.device_assert(count >= 0, "a masked GEMM has a negative count")
        cute.arch.device_assert(count <= limit, "a masked GEMM has a count over the rows of `A`")


@cute.jit
def _assert_indices(indices: cute.Tensor, ends: cute.Tensor, extent: Index, name: str) -> None:
    """Check those that are in a group. Every CTA has one warp, and takes a share."""
    used = Int32(0)
    if cute.size(ends) > 0:
        used = min(_offset(ends, cute.size(ends) - 1), cute.size(indices))
    first, step = cute.arch.block_idx()[0] * 32 + cute.arch.lane_idx(), cute.arch.grid_dim()[0] * 32
    is_inside = Boolean(True)
    for position in warploom.range(first, used, step, unroll=4):
        is_inside &= Uint32(_offset(indices, position)) < Uint32(extent)
    cute.arch.device_assert(
        is_inside, f"an index of the gathered `{name}` is negative, or past the last row"
    )


def _offset(offsets: cute.Tensor, group: Int32) -> Int32:
    """Read from L2, since `check_groups` reads before it waits for the kernel ahead of it."""
    address = offsets.iterator + offsets.layout(group)
    return Int32(cute.arch.load(address, Int32, sem="relaxed", scope="gpu"))


@cute.jit
def launch_groups_check(
    groups: Groups,
    a: cute.Tensor,
    b: cute.Tensor,
    c: cute.Tensor,
    stream: object,
    use_pdl: bool = True,
    scales: Scales | None = None,
) -> None:
    """Check any groups, beside the GEMM that has just been launched if that has `use_pdl`.

    It takes a kernel of its own, because an assertion with a message is a function call, and any
    call makes the assembler serialise a kernel's WGMMAs. Its CTAs are of one warp, for which a
    GEMM leaves room on an SM.
    """
    if not groups.is_dense:
        limit, sources = c.shape[0], (a.shape[0], b.shape[0])
        if groups.k_offsets is not None:
            limit, sources = groups.k_of(a), (a.shape[1], b.shape[1])
        ctas = 1
        if groups.is_gathered:
            ctas = min(max(cute.ceil_div(limit, _INDICES_PER_CTA), 1), _MAX_CHECKING_CTAS)
        check_groups(groups, limit, sources, use_pdl, varies_along_k(scales)).launch(
            grid=ctas, block=32, stream=stream, use_pdl=use_pdl
        )


@cute.kernel
def check_groups(
    groups: Groups, limit: Index, sources: tuple[Index, Index], use_pdl: bool, has_blocks: bool
) -> None:
    if use_pdl:
        cute.arch.griddepcontrol_launch_dependents()
    # The GEMM lets this kernel start only after whatever wrote the vectors has ended.
    if cute.arch.block_idx()[0] == 0:
        if groups.offsets is not None:
            assert_offsets(groups.offsets, limit)
        elif groups.k_offsets is not None:
            assert_offsets(groups.k_offsets, limit, "the end of K")
            if has_blocks:
                _assert_whole_blocks(groups.k_offsets, limit)
        elif groups.row_counts is not None:
            _assert_counts(groups.row_counts, limit)
    ends = groups.k_offsets if groups.offsets is None else groups.offsets
    for name, indices, extent in zip("AB", (groups.a_indices, groups.b_indices), sources):
        if indices is not None and ends is not None:
            _assert_indices(indices, ends, extent, name)
    if use_pdl:
        cute.arch.griddepcontrol_wait()  # The next kernel waits only for this one.


@cute.jit
def finish_groups(
    groups: Groups,
    a: cute.Tensor,
    b: cute.Tensor,
    c: cute.Tensor,
    stream: object,
    scales: Scales | None = None,
) -> None:
    """After a GEMM that only computes its tiles, zero the other rows and check any groups."""
    if is_shape_only(c):
        launch_groups_check(groups, a, b, c, stream, use_pdl=False, scales=scales)
        return
    if groups.offsets is not None:
        clear_ungrouped_rows(c[None, None, 0], groups.offsets, stream)
    if groups.row_counts is not None:
        clear_masked_rows(c, groups.row_counts, stream)
    if groups.offsets is None or groups.is_gathered:
        launch_groups_check(groups, a, b, c, stream, use_pdl=False, scales=scales)


@cute.jit
def zero_ungrouped_rows(
    matrix: cute.Tensor, offsets: cute.Tensor, thread: Int32, threads: int
) -> None:
    """Zero the rows after all groups. Whole warps of every CTA call this: `threads` in each."""
    rows, columns = matrix.shape
    end = end_of_groups(offsets, cute.size(offsets), thread % 32)
    (x, y, z), (width, height, depth) = cute.arch.block_idx(), cute.arch.grid_dim()
    cta = x + width * (y + height * z)
    for row in range(min(end, rows) + cta, rows, width * height * depth):
        for column in range(thread, columns, threads):
            matrix[row, column] = 0


@cute.jit
def clear_ungrouped_rows(matrix: cute.Tensor, offsets: cute.Tensor, stream: object = None) -> None:
    """Launch a kernel that checks the offsets, and zeroes the rows after all groups."""
    ctas = min(cute.ceil_div(matrix.shape[0], _ROWS_PER_CTA), _MAX_CTAS)
    if ctas > 0:
        clear_rows(matrix, offsets).launch(ctas, _THREADS, stream=stream)


@cute.kernel
def clear_rows(matrix: cute.Tensor, offsets: cute.Tensor) -> None:
    zero_ungrouped_rows(matrix, offsets, cute.arch.thread_idx()[0], _THREADS)
    if cute.arch.block_idx()[0] == 0 and cute.arch.warp_idx() == 0:
        assert_offsets(offsets, matrix.shape[0])


@cute.jit
def zero_masked_rows(
    matrices: cute.Tensor, counts: cute.Tensor, thread: Int32, threads: int
) -> None:
    """Zero the rows of (M, N, groups) that are not in use. `threads` of every CTA call this."""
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
def clear_masked_rows(matrices: cute.Tensor, counts: cute.Tensor, stream: object = None) -> None:
    """Launch a kernel that zeroes the rows of (M, N, groups) that are not in use."""
    warps = Int64(matrices.shape[0]) * matrices.shape[2]
    ctas = min(cute.ceil_div(warps, _THREADS // 32), _MAX_MASKING_CTAS)
    if ctas > 0:
        clear_masked(matrices, counts).launch(ctas, _THREADS, stream=stream)


@cute.kernel
def clear_masked(matrices: cute.Tensor, counts: cute.Tensor) -> None:
    zero_masked_rows(matrices, counts, cute.arch.thread_idx()[0], _THREADS)
