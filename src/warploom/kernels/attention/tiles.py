"""Moves tiles of a sequence's rows by TMA, which stops at the sequence's end."""

from __future__ import annotations

from typing import Any

from warploom import Float32, Int32, Int64, Uint64, cute, utils
from warploom.cute.nvgpu import cpasync
from warploom.utils import hopper_helpers

from ..common.epilogue.subtile_buffer import SubtileLayout
from ..common.fragments import WARP_ROWS
from ..common.tensors import Index
from .sequences import Span

_EDGE, _WRAP = 2**30, 2**34  # Their product is a multiple of 2**64, at which addresses wrap.


def sliding(start: cute.Pointer, shape: tuple[Any, ...], stride: tuple[Any, ...]) -> cute.Tensor:
    """Return a tensor of three modes, rows first, as one whose rows can end at any of its own.

    TMA knows only a tensor's edges. So the rows are made many, and a fourth mode with their stride
    slides the end up to their edge. A fifth takes all those rows off the address again, since a
    load fills with zeros by reading at the tensor map's start, which must therefore be its memory.
    """
    (rows, *rest), step = shape, Int64(stride[0])
    shape, stride = (_EDGE, *rest, Int32(rows) + 1, _EDGE + 1), (*stride, step, _WRAP - step)
    return cute.make_tensor(start, cute.make_layout(shape, stride=stride))


def slid(coords: cute.Tensor, third: Int32, end: Int32) -> tuple[cute.Tensor, Int32]:
    """Return a matrix of a `sliding` tensor whose rows stop at `end`, and where that end is."""
    return coords[None, None, third, end, _EDGE], Int32(_EDGE)


def _by_rows(tensor: cute.Tensor) -> cute.Tensor:
    """Return (batch, length, heads, size) as (length, size, heads, batch), with no extent of 0."""
    *batch, length, heads, size = tensor.shape
    *batch_stride, row_stride, head_stride, _ = tensor.stride
    shape, strides = (Int32(length).maximum(1), size, heads), (row_stride, 1, head_stride)
    if not batch:
        return sliding(tensor.iterator, shape, strides)
    layout = cute.make_layout((*shape, *batch), stride=(*strides, *batch_stride))
    return cute.make_tensor(tensor.iterator, layout)


def copy_ends(
    atom: cute.CopyAtom, buffer: cute.Tensor, matrix: cute.Tensor, origin: Any, tile: Any
) -> tuple[cute.Tensor, cute.Tensor]:
    """Return the ends of a copy: a buffer, and the tile at `origin` of a tensor map's matrix."""
    far = cute.local_tile(cute.domain_offset(origin, matrix), tile, (0, 0))
    ends = cute.group_modes(buffer, 0, 2), cute.group_modes(far, 0, 2)
    near, far = cpasync.tma_partition(atom, 0, cute.make_layout(1), *ends)
    return near, far


class _SequenceMap:
    """The tensor map of (batch, length, heads, size), or of packed (length, heads, size)."""

    def __init__(
        self, op: cute.CopyOp, tensor: cute.Tensor, box: cute.ComposedLayout, tile: tuple[int, int]
    ) -> None:
        self._tile, self._is_packed = tile, cute.rank(tensor) == 3
        self._atom, self._coords = cpasync.make_tiled_tma_atom(op, _by_rows(tensor), box, tile)

    def prefetch_descriptor(self) -> None:
        """Fetch the tensor map ahead of its first use."""
        cpasync.prefetch_descriptor(self._atom)

    def _ends(
        self, buffer: cute.Tensor, span: Span, head: Int32, row: Int32, column: Index = 0
    ) -> tuple[cute.Tensor, cute.Tensor]:
        """Return the two ends of a copy, in shared and in global memory."""
        if self._is_packed:
            matrix, edge = slid(self._coords, head, span.start + span.length)
            row += edge - span.length
        else:
            matrix = self._coords[None, None, head, span.batch]
        return copy_ends(self._atom, buffer, matrix, (row, column), self._tile)


class Stages:
    """Stages in shared memory, each of `rows` rows of a tensor's heads.

    A WGMMA may start at any multiple of `columns`, if that is given. It limits the swizzle.
    """

    smem: cute.Tensor
    policy: Uint64 | None = None  # How L2 is to keep what is loaded.

    def __init__(self, tensor: cute.Tensor, rows: int, stages: int, columns: int = 0) -> None:
        self._dtype, size = tensor.element_type, tensor.shape[-1]
        self.stages, self.stage_bytes = stages, rows * size * self._dtype.bytes
        self._layout = hopper_helpers.make_smem_layout_epi(
            self._dtype,
            utils.LayoutEnum.ROW_MAJOR,
            (rows, columns or size),
            stages,
            smem_trg_shape=(rows, size, stages),
        )
        self.stage_layout = cute.slice_(self._layout, (None, None, 0))

    def start(self, allocator: utils.SmemAllocator) -> None:
        """Allocate `smem`, which is (rows, size, stage)."""
        layout = self._layout
        self.smem = allocator.allocate_tensor(self._dtype, layout.outer, 1024, layout.inner)


class TileLoader(Stages, _SequenceMap):
    """Loads `rows` rows of one head into a stage. Those past their sequence's end are zeros."""

    def __init__(self, tensor: cute.Tensor, rows: int, stages: int, columns: int = 0) -> None:
        Stages.__init__(self, tensor, rows, stages, columns)
        load, tile = cpasync.CopyBulkTensorTileG2SOp(), (rows, tensor.shape[-1])
        _SequenceMap.__init__(self, load, tensor, self.stage_layout, tile)

    def load(
        self, span: Span, head: Int32, row: Int32, stage: Index, barrier: cute.Pointer
    ) -> None:
        """Start the copy of a sequence's rows from `row` on. A whole warp calls this."""
        target, source = self._ends(self.smem[None, None, stage], span, head, row)
        cute.copy(self._atom, source, target, tma_bar_ptr=barrier, cache_policy=self.policy)


class TileStore(_SequenceMap):
    """Stores each warp's 16 rows of one head, but for those past their sequence's end.

    Each of the `warps` has room for `columns` columns of its own, so that none waits for another.
    """

    def __init__(self, tensor: cute.Tensor, warps: int, columns: int) -> None:
        self._dtype, self._size = tensor.element_type, tensor.shape[-1]
        self._warps, self._columns = warps, columns
        self._width = next(x for x in (64, 32, 16, 8) if not (columns % x or self._size % x))
        self._subtile = subtile = SubtileLayout(_by_rows(tensor), self._width)
        super().__init__(cpasync.CopyBulkTensorTileS2GOp(), tensor, subtile.layout, subtile.tile)

    def start(self, allocator: utils.SmemAllocator, own_warp: Int32) -> None:
        """Allocate the buffers. This is warp number `own_warp` of those that store."""
        count = self._warps * WARP_ROWS * self._columns
        self.start_at(allocator.allocate_array(self._dtype, count, byte_alignment=1024), own_warp)

    def start_at(self, buffers: cute.Pointer, own_warp: Int32) -> None:
        """As `start`, with buffers in memory that is no longer used otherwise."""
        plain = cute.recast_ptr(buffers, dtype=self._dtype)
        self._buffers = plain + own_warp * (WARP_ROWS * self._columns)

    def store(
        self, values: list[Float32], span: Span, head: Int32, row: Int32, first_column: Index = 0
    ) -> None:
        """Round and store a fragment whose first row is `row`. A whole warp calls this."""
        width, size = self._width, 2 * len(values)
        for first in range(0, size, self._columns):
            cute.arch.cp_async_bulk_wait_group(0, read=True)
            cute.arch.sync_warp()
            written = {}
            for column in range(first, min(first + self._columns, size), width):
                buffer = self._subtile.buffer_at(self._buffers + WARP_ROWS * (column - first))
                own = values[column // 2 : (column + width) // 2]
                self._subtile.write(buffer, cute.TensorSSA(own, (2, 2, width // 8), Float32))
                written[column] = buffer
            cute.arch.fence_view_async_shared()
            cute.arch.sync_warp()
            for column, buffer in written.items():
                cute.copy(self._atom, *self._ends(buffer, span, head, row, first_column + column))
            cute.arch.cp_async_bulk_commit_group()

    def finish(self) -> None:
        """Wait until the buffers have been read, since they go away with the CTA."""
        cute.arch.cp_async_bulk_wait_group(0, read=True)
