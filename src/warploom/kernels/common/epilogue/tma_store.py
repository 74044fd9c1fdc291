"""Stores a warp's values by way of shared memory and TMA."""

from __future__ import annotations

from collections.abc import Iterable

from warploom import Float16, Float32, Int32, cute, utils
from warploom.cute.nvgpu import cpasync, warp
from warploom.utils import hopper_helpers

from ..fragments import GROUP_COLUMNS, WARP_ROWS
from ..tensors import CHUNK_BYTES, Coord, Index, divisor_of, is_constant
from ..tile_scheduler import Axis

_Tma = tuple[cute.CopyAtom, cute.Tensor]


class _SubtileStore:
    """What it takes to store subtiles of one width."""

    def __init__(self, result: cute.Tensor, width: int, columns: Axis) -> None:
        dtype, order = result.element_type, utils.LayoutEnum.from_tensor(result)
        self.tile = (WARP_ROWS, width)
        self.layout = hopper_helpers.make_smem_layout_epi(dtype, order, self.tile, 1)(None, None, 0)
        self._whole = self._make_atom(result)
        # The tiles before a shifted one stop where it starts.
        m, _, batches = result.shape
        shape = m, columns.last_start.maximum(columns.step), batches
        inner = cute.make_tensor(result.iterator, cute.make_layout(shape, stride=result.stride))
        self._inner = self._make_atom(inner) if columns.shifts else None
        self._n = columns.extent
        # Every MMA has the same accumulator layout, so any one will do to make the copy.
        mma = cute.make_tiled_mma(
            warp.MmaF16BF16Op(Float16, Float32, (WARP_ROWS, 8, 16)),
            permutation_mnk=(*self.tile, 16),
        )
        atom = hopper_helpers.get_smem_store_op(order, dtype, Float32)
        if dtype.width == 16 and width == 8:
            atom = cute.make_copy_atom(warp.StMatrix8x8x16bOp(order.is_m_major_c(), 2), dtype)
        self.to_smem = cute.make_tiled_copy_C(atom, mma)

    def _make_atom(self, result: cute.Tensor) -> _Tma:
        store = cpasync.CopyBulkTensorTileS2GOp()
        atom, coords = cpasync.make_tiled_tma_atom(store, result, self.layout, self.tile)
        return atom, coords

    def prefetch_descriptor(self) -> None:
        for atom, _ in filter(None, (self._whole, self._inner)):
            cpasync.prefetch_descriptor(atom)

    @cute.jit
    def send(self, buffer: cute.Tensor, coord: Coord, batch: Index, column_limit: Int32) -> None:
        if self._inner and column_limit < self._n:
            self._copy(self._inner, buffer, coord, batch)
        else:
            self._copy(self._whole, buffer, coord, batch)

    def _copy(self, tma: _Tma, buffer: cute.Tensor, coord: Coord, batch: Index) -> None:
        atom, result = tma
        rest = cute.domain_offset(coord, result[None, None, batch])
        ends = [
            cute.group_modes(x, 0, 2) for x in (buffer, cute.local_tile(rest, self.tile, (0, 0)))
        ]
        cute.copy(atom, *cpasync.tma_partition(atom, 0, cute.make_layout(1), *ends))


class TmaStore:
    """Stores subtiles of 16 rows, and drops what lies past the edges.

    Each of the `warps` has buffers of its own, so that none waits for another.
    """

    def __init__(
        self, result: cute.Tensor, widths: Iterable[int], columns: Axis, warps: int
    ) -> None:
        self._dtype, self._warps = result.element_type, warps
        self._shapes = {
            width: _SubtileStore(result, width, columns) for width in dict.fromkeys(widths)
        }
        self._buffer = WARP_ROWS * max(self._shapes)
        self.bytes_per_buffer = warps * self._buffer * self._dtype.bytes

    @staticmethod
    def can_store(result: cute.Tensor, width: int, at_any_row: bool) -> bool:
        """Whether tiles of a width are sure to be whole, aligned chunks, which TMA writes."""
        count = CHUNK_BYTES // result.element_type.bytes
        for mode in (1,) if at_any_row else (1, 0):
            others = [
                other
                for other in range(3)
                if other != mode and not is_constant(result.shape[other], 1)
            ]
            sizes = [width, result.shape[mode], *[result.stride[other] for other in others]]
            if is_constant(result.stride[mode], 1) and not any(
                divisor_of(x) % count for x in sizes
            ):
                return bool(result.iterator.alignment >= CHUNK_BYTES)
        return False

    def prefetch_descriptor(self) -> None:
        """Fetch the tensor maps ahead of the first store."""
        for shape in self._shapes.values():
            shape.prefetch_descriptor()

    def start(self, allocator: utils.SmemAllocator, buffers: int, own_warp: Int32) -> None:
        """Allocate `buffers` for each epilogue warp, of which this is number `own_warp`."""
        staging = allocator.allocate_array(
            self._dtype, self._warps * buffers * self._buffer, byte_alignment=1024
        )
        self._staging = staging + own_warp * (buffers * self._buffer)
        self._buffers, self._next_buffer = buffers, 0

    def store(
        self, values: cute.TensorSSA, coord: Coord, batch: Index, column_limit: Int32
    ) -> None:
        """Store the subtile that begins at `coord`. A whole warp calls this."""
        shape = self._shapes[GROUP_COLUMNS * values.shape[2]]
        start = cute.recast_ptr(
            self._staging + self._next_buffer * self._buffer, shape.layout.inner
        )
        buffer = cute.make_tensor(start, shape.layout.outer)
        self._next_buffer = (self._next_buffer + 1) % self._buffers
        own = shape.to_smem.get_slice(cute.arch.lane_idx())
        rounded = cute.make_rmem_tensor(own.partition_S(buffer).shape, self._dtype)
        rounded.store(values)
        cute.arch.cp_async_bulk_wait_group(self._buffers - 1, read=True)
        cute.arch.sync_warp()
        cute.copy(shape.to_smem, rounded, own.partition_D(buffer))
        cute.arch.fence_view_async_shared()
        cute.arch.sync_warp()
        shape.send(buffer, coord, batch, column_limit)
        cute.arch.cp_async_bulk_commit_group()

    def finish(self) -> None:
        """Wait until the buffers have been read, since they go away with the CTA."""
        cute.arch.cp_async_bulk_wait_group(0, read=True)
