"""The sources of grouped GEMMs: one group's part of K, and rows or K that are gathered."""

from __future__ import annotations

from warploom import Boolean, Int32, Int64, Uint32, cute

from ...common.groups import Groups
from ...common.offsets import end_of_groups, group_end, index_at
from ...common.scales import BLOCK_K
from ...common.tensors import Index
from .sources import ALONG_K, ALONG_ROWS, Matrices, Source


class GatheredRows(Matrices):
    """The rows `indices` of a matrix (rows, K, 1). One that it doesn't have is zeros."""

    def __init__(self, tensor: cute.Tensor, indices: cute.Tensor) -> None:
        super().__init__(tensor)
        self._indices = indices
        if self.mode == ALONG_ROWS:
            self.run = 1

    def locate(self, row: Int32, k: Int32, batch: Int32) -> tuple[Int64, Boolean]:
        row, is_inside = _look_up(self._indices, row, self.tensor.shape[0])
        offset, exists = super().locate(row, k, batch)
        return offset, exists & is_inside


class GroupOfK(Matrices):
    """A matrix (rows, K, 1), gathered along K or not, of which a CTA sees one group's part."""

    def __init__(self, tensor: cute.Tensor, ends: cute.Tensor, indices: cute.Tensor | None) -> None:
        super().__init__(tensor)
        self._ends, self._indices = ends, indices
        if self.mode == ALONG_K:  # A group starts and ends anywhere.
            self.run = 1

    def start(self, batch: Int32) -> None:
        limit = Int32(self.tensor.shape[1] if self._indices is None else cute.size(self._indices))
        self._first = end_of_groups(self._ends, batch, cute.arch.lane_idx()).minimum(limit)
        self.k = group_end(self._ends, batch, self._first, limit) - self._first

    def locate(self, row: Int32, k: Int32, batch: Int32) -> tuple[Int64, Boolean]:
        at, exists = self._first + k, k < self.k
        if self._indices is not None:
            at, is_inside = _look_up(self._indices, at, self.tensor.shape[1])
            exists &= is_inside
        return super().locate(row, at, batch)[0], exists


class BlocksOfK(Matrices):
    """The same for groups of whole blocks of scales. K counts from 0, as those blocks do."""

    def __init__(self, tensor: cute.Tensor, ends: cute.Tensor) -> None:
        super().__init__(tensor)
        self._ends, self.first_k = ends, Int32(0)
        if self.mode == ALONG_K:  # The last group may end anywhere.
            self.run = 1

    def start(self, batch: Int32) -> None:
        limit = Int32(self.tensor.shape[1])
        first = end_of_groups(self._ends, batch, cute.arch.lane_idx()).minimum(limit)
        end = group_end(self._ends, batch, first, limit)
        self.first_k = first & -BLOCK_K
        self.k = Int32(cute.where(end > first, end, self.first_k))


def matrix_sources(
    a: cute.Tensor, b: cute.Tensor, groups: Groups, has_blocks: bool = False
) -> tuple[Source, Source]:
    """Return A and B as the loaders see them."""
    if (ends := groups.k_offsets) is not None:
        if has_blocks:
            return BlocksOfK(_one(a), ends), BlocksOfK(_one(b), ends)
        return GroupOfK(_one(a), ends, groups.a_indices), GroupOfK(_one(b), ends, groups.b_indices)
    if groups.a_indices is not None:
        return GatheredRows(_one(a), groups.a_indices), Matrices(b)
    return Matrices(a if groups.offsets is None else _one(a)), Matrices(b)


def _one(matrices: cute.Tensor) -> cute.Tensor:
    """Return the only matrix as a batch that is broadcast, since a tile's batch is its group."""
    return cute.append_ones(matrices[None, None, 0])


def _look_up(indices: cute.Tensor, position: Int32, extent: Index) -> tuple[Int32, Boolean]:
    """Return an index, and whether it is in range. A tile may reach past the last one."""
    index = index_at(indices, position, Uint32(position) < Uint32(cute.size(indices)))
    return index, Uint32(index) < Uint32(extent)
