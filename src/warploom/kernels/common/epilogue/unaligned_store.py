"""Stores subtiles of a matrix that TMA can't write, by way of shared memory.

From the registers, each store of a warp would touch a few bytes in each of eight rows. From a
buffer, neighbouring lanes store neighbouring elements.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import warploom
from warploom import Boolean, Int32, Int64, Uint8, cute, utils
from warploom.cute.arch import WARP_SIZE

from ..fragments import GROUP_COLUMNS, WARP_ROWS, own_columns, own_rows
from ..tensors import CHUNK_BYTES, Coord, batch_of
from ..tile_scheduler import WorkTile

_PADDING = 8  # The elements after each row, which put a warp's eight rows in different banks.


class UnalignedStore:
    """Stores subtiles of the `outputs`, of any strides. Each of the `warps` has one buffer."""

    def __init__(
        self, outputs: Mapping[int, cute.Tensor], widths: Iterable[int], warps: int
    ) -> None:
        self._outputs = dict(outputs)
        size = max(output.element_type.bytes for output in outputs.values())
        self._buffer_bytes = WARP_ROWS * (max(widths) + _PADDING) * size
        self.bytes_per_buffer = warps * self._buffer_bytes

    @staticmethod
    def can_store(output: cute.Tensor, widths: Iterable[int]) -> bool:
        """Whether a buffer would serve an output's type, and any subtile of these widths."""
        dtype = output.element_type
        return dtype is not Boolean and dtype.width in (8, 16, 32) and max(widths) >= WARP_SIZE

    def takes(self, output: int, values: cute.TensorSSA) -> bool:
        """Whether it stores a subtile. A narrow one would leave lanes idle."""
        return output in self._outputs and GROUP_COLUMNS * values.shape[2] >= WARP_SIZE

    def start(self, allocator: utils.SmemAllocator, own_warp: Int32) -> None:
        """Allocate the buffers. This is epilogue warp number `own_warp`."""
        buffers = allocator.allocate_array(Uint8, self.bytes_per_buffer, byte_alignment=CHUNK_BYTES)
        self._buffer = buffers + own_warp * self._buffer_bytes

    def store(self, output: int, values: cute.TensorSSA, coord: Coord, tile: WorkTile) -> None:
        """Store an output's subtile that begins at `coord`. A whole warp calls this."""
        matrices, width = self._outputs[output], GROUP_COLUMNS * values.shape[2]
        dtype, pitch = matrices.element_type, width + _PADDING
        buffer, rounded = cute.recast_ptr(self._buffer, dtype=dtype), values.to(dtype)
        cute.arch.sync_warp()
        for group, column in enumerate(own_columns(0, width)):
            for lower, row in enumerate(own_rows(0)):
                pair = cute.make_tensor(buffer + cute.assume(row * pitch + column, 2), 2)
                pair.store(rounded[None, lower, group])
        cute.arch.sync_warp()
        matrix = matrices[None, None, batch_of(matrices, tile.batch)]
        for first in range(0, width, WARP_SIZE):
            _store_block(buffer + first, pitch, matrix, (coord[0], coord[1] + first), tile)


@cute.jit
def _store_block(
    block: cute.Pointer, pitch: int, matrix: cute.Tensor, coord: Coord, tile: WorkTile
) -> None:
    """Store 16 rows by 32 columns: a row in each step, or two columns if those are contiguous."""
    lane, (down, across) = cute.arch.lane_idx(), map(Int64, matrix.stride)
    by_rows = abs(across) <= abs(down)
    row = cute.where(by_rows, 0, lane % WARP_ROWS)
    column = cute.where(by_rows, lane, lane // WARP_ROWS)
    rows, columns = tile.row_limit - coord[0] - row, tile.column_limit - coord[1] - column
    steps = cute.where((rows > 0) & (columns > 0), cute.where(by_rows, rows, (columns + 1) // 2), 0)
    near, near_step = block + (row * pitch + column), cute.where(by_rows, Int32(pitch), 2)
    far = matrix.iterator + ((coord[0] + row) * down + (coord[1] + column) * across)
    far_step = cute.where(by_rows, down, 2 * across)
    for first in warploom.range(0, WARP_ROWS, 8, unroll=1):
        values = [(near + (first + step) * near_step).load() for step in range(8)]
        for step in warploom.range_constexpr(8):
            if first + step < steps:
                cute.arch.store(far, values[step])
            far += far_step
