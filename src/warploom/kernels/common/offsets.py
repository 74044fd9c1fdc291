"""The offsets of a grouped GEMM, which are read on the device so that the host never waits.

The GEMMs clamp the offsets that they use, and so stay inside their tensors whatever those are.
One warp checks them apart from that.
"""

from __future__ import annotations

import warploom
from warploom import Int32, cute

_THREADS, _MAX_CTAS = 128, 256
_ROWS_PER_CTA = 32  # Of the whole matrix: most often few of its rows are left over, or none.


@cute.jit
def group_end(offsets: cute.Tensor, group: Int32, start: Int32, limit: Int32) -> Int32:
    """Return where a group ends, within its `start` and `limit`."""
    return min(max(offsets[group], start), limit)


@cute.jit
def end_of_groups(offsets: cute.Tensor, groups: Int32, lane: Int32) -> Int32:
    """Return where the first `groups` end, even if `offsets` decrease. A whole warp calls this."""
    end = Int32(0)
    for group in range(lane, groups, 32):
        end = max(end, offsets[group])
    return Int32(cute.arch.warp_reduction(end, lambda a, b: a.maximum(b)))


@cute.jit
def assert_offsets(offsets: cute.Tensor, limit: Int32) -> None:
    """Fail unless the offsets rise from 0 to at most `limit`. A whole warp calls this."""
    for group in warploom.range(cute.arch.lane_idx(), cute.size(offsets), 32, unroll=1):
        start, end = _offset(offsets, (group - 1).maximum(0)), _offset(offsets, group)
        cute.arch.device_assert(end >= 0, "a grouped GEMM has a negative offset")
        cute.arch.device_assert(
            end >= start,
            "a grouped GEMM's offsets decrease: they are the ends of the groups, so if you have "
            "the sizes, pass their cumulative sum",
        )
        cute.arch.device_assert(end <= limit, "a grouped GEMM has an offset past the last row")


def _offset(offsets: cute.Tensor, group: Int32) -> Int32:
    """Read from L2, since `check_offsets` reads before it waits for the kernel ahead of it."""
    address = offsets.iterator + offsets.layout(group)
    return Int32(cute.arch.load(address, Int32, sem="relaxed", scope="gpu"))


@cute.jit
def launch_offsets_check(offsets: cute.Tensor, limit: Int32, stream: object) -> None:
    """Check the offsets beside the GEMM that has just been launched with `use_pdl`.

    It takes a kernel of its own, because an assertion with a message is a function call, and any
    call makes the assembler serialise a kernel's WGMMAs.
    """
    check_offsets(offsets, limit).launch(grid=1, block=32, stream=stream, use_pdl=True)


@cute.kernel
def check_offsets(offsets: cute.Tensor, limit: Int32) -> None:
    cute.arch.griddepcontrol_launch_dependents()
    # The GEMM lets this kernel start only after whatever wrote the offsets has ended.
    assert_offsets(offsets, limit)
    cute.arch.griddepcontrol_wait()  # The next kernel waits only for this one.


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
