"""Fails an assertion on the device if the offsets, counts or indices of `Groups` are wrong."""

from __future__ import annotations

import warploom
from warploom import Boolean, Int32, Uint32, cute

from .groups import Groups
from .scales import BLOCK_K, Scales, varies_along_k
from .tensors import Index

_INDICES_PER_CTA, _MAX_CHECKING_CTAS = 256, 128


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
