"""The offsets, counts and indices of `Groups`, read on the device so that the host never waits.

The kernels clamp what they use, and so stay inside their tensors whatever that is. `group_checks`
reports what is wrong with it.
"""

from __future__ import annotations

from warploom import Boolean, Int32, cute

from .tensors import Index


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
def index_at(indices: cute.Tensor, position: Index, exists: Boolean) -> Int32:
    """Return one of some indices if it `exists`, and otherwise -1, without reading it."""
    index = Int32(-1)
    if exists:
        index = indices[position]
    return index
