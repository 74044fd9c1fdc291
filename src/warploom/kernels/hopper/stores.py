"""Stores a warp's values by way of shared memory and TMA."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from warploom import Float16, Float32, Int32, cute, utils
from warploom.cute.nvgpu import cpasync, warp
from warploom.utils import hopper_helpers

from ..fusion.piece import divisor_of, is_constant
from .config import WARP_ROWS
from .tiles import Axis

_CHUNK_BYTES = 16


class _Shape:
    """What it takes to store pieces of one width."""

    def __init__(self, result: cute.Tensor, columns: int, across: Axis) -> None:
        dtype, order = result.element_type, utils.LayoutEnum.from_tensor(result)
        self.tile = (WARP_ROWS, columns)
        self.layout = hopper_helpers.make_smem_layout_epi(dtype, order, self.tile, 1)(None, None, 0)
        self._whole = self._to(result)
        # The tiles before a shifted one stop where it starts.
        m, _, layers = result.shape
        shape = m, across.last_start.maximum(across.step), layers
        inner = cute.make_tensor(result.iterator, cute.make_layout(shape, stride=result.stride))
        self._inner = self._to(inner) if across.shifts else None
        self._columns = across.extent
        # Every MMA spreads its sums over a warp alike, so any one will do to place them.
        mma = cute.make_tiled_mma(
            warp.MmaF16BF16Op(Float16, Float32, (WARP_ROWS, 8, 16)),
            permutation_mnk=(*self.tile, 16),
        )
        atom = hopper_helpers.get_smem_store_op(order, dtype, Float32)
        if dtype.width == 16 and columns == 8:
            atom = cute.make_copy_atom(warp.StMatrix8x8x16bOp(order.is_m_major_c(), 2), dtype)
        self.spread = cute.make_tiled_copy_C(atom, mma)

    def _to(self, result: cute.Tensor) -> Any:
        store = cpasync.CopyBulkTensorTileS2GOp()
        return tuple(cpasync.make_tiled_tma_atom(store, result, self.layout, self.tile))

    def prefetch(self) -> None:
        for atom, _ in filter(None, (self._whole, self._inner)):
            cpasync.prefetch_descriptor(atom)

    @cute.jit
    def send(self, buffer: cute.Tensor, place: Any, layer: Any, column_limit: Int32) -> None:
        if self._inner and column_limit < self._columns:
            self._copy(self._inner, buffer, place, layer)
        else:
            self._copy(self._whole, buffer, place, layer)

    def _copy(self, way: Any, buffer: cute.Tensor, place: Any, layer: Any) -> None:
        atom, result = way
        rest = cute.domain_offset(place, result[None, None, layer])
        ends = [
            cute.group_modes(x, 0, 2) for x in (buffer, cute.local_tile(rest, self.tile, (0, 0)))
        ]
        cute.copy(atom, *cpasync.tma_partition(atom, 0, cute.make_layout(1), *ends))


class TmaStore:
    """Stores pieces of 16 rows, and drops what lies past the edges. Make it on the host.

    Each of the `warps` has a ring of its own, so that none waits for another.
    """

    def __init__(
        self, result: cute.Tensor, widths: Iterable[int], across: Axis, warps: int
    ) -> None:
        self._dtype, self._warps = result.element_type, warps
        self._shapes = {
            columns: _Shape(result, columns, across) for columns in dict.fromkeys(widths)
        }
        self._buffer = WARP_ROWS * max(self._shapes)
        self.bytes_per_buffer = warps * self._buffer * self._dtype.bytes

    @staticmethod
    def can_store(result: cute.Tensor, width: int, at_any_row: bool) -> bool:
        """Whether tiles of a width are sure to be whole, aligned chunks, which TMA writes."""
        count = _CHUNK_BYTES // result.element_type.bytes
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
                return bool(result.iterator.alignment >= _CHUNK_BYTES)
        return False

    def prefetch(self) -> None:
        """Fetch the tensor maps ahead of the first store."""
        for shape in self._shapes.values():
            shape.prefetch()

    def start(self, allocator: utils.SmemAllocator, buffers: int, own_warp: Int32) -> None:
        """Allocate `buffers` for each multiplying warp, of which this is number `own_warp`."""
        staging = allocator.allocate_array(
            self._dtype, self._warps * buffers * self._buffer, byte_alignment=1024
        )
        self._ring = staging + own_warp * (buffers * self._buffer)
        self._buffers, self._turn = buffers, 0

    def store(self, values: cute.TensorSSA, place: Any, layer: Any, column_limit: Int32) -> None:
        """Store the piece that begins at `place`. A whole warp calls this."""
        shape = self._shapes[8 * values.shape[2]]
        start = cute.recast_ptr(self._ring + self._turn * self._buffer, shape.layout.inner)
        buffer = cute.make_tensor(start, shape.layout.outer)
        self._turn = (self._turn + 1) % self._buffers
        own = shape.spread.get_slice(cute.arch.lane_idx())
        rounded = cute.make_rmem_tensor(own.partition_S(buffer).shape, self._dtype)
        rounded.store(values)
        cute.arch.cp_async_bulk_wait_group(self._buffers - 1, read=True)
        cute.arch.sync_warp()
        cute.copy(shape.spread, rounded, own.partition_D(buffer))
        cute.arch.fence_view_async_shared()
        cute.arch.sync_warp()
        shape.send(buffer, place, layer, column_limit)
        cute.arch.cp_async_bulk_commit_group()

    def finish(self) -> None:
        """Wait until the buffers have been read, since they go away with the block."""
        cute.arch.cp_async_bulk_wait_group(0, read=True)
