"""Stores accumulators that hold the transpose of a tile, whose rows may end anywhere."""

from __future__ import annotations

import warploom
from warploom import Int32, Int64, Uint32, cute, utils
from warploom.utils import hopper_helpers

from ..fragments import GROUP_COLUMNS, WARP_ROWS, WARPGROUP_ROWS, WARPGROUP_THREADS
from ..tensors import CHUNK_BYTES, Coord, Index, batch_of, transposed
from ..tile_scheduler import WorkTile
from .deferred_store import DeferredStores, OutputSubtile, Place
from .subtile_buffer import SubtileLayout, has_whole_chunks

_SUBTILE_ROWS = 32
_FIRST_BARRIER = 9


class TransposedEpilogue:
    """Stores tiles of up to `rows` rows of a 16-bit `result`. Each warpgroup has `columns`.

    A warp has only 16 neighbouring columns, so a warpgroup puts its 64 together in shared memory,
    and stores whole lines. As many of a tile's first subtiles as fit `spare_registers` are
    deferred, and stored during the next tile's mainloop.
    """

    def __init__(
        self, result: cute.Tensor, rows: int, columns: int, warpgroups: int, spare_registers: int
    ) -> None:
        dtype = result.element_type
        if dtype.width != 16 or not has_whole_chunks(result, WARPGROUP_ROWS, at_any_row=True):
            raise ValueError("swapped groups need a 16-bit C whose rows are aligned to 16 bytes")
        self._result = result
        self._subtiles = [  # As the accumulators have them.
            OutputSubtile(Place(column, row, min(_SUBTILE_ROWS, rows - row)), 0, dtype)
            for row in range(0, rows, _SUBTILE_ROWS)
            for column in range(0, columns, WARPGROUP_ROWS)
        ]
        self._copies = {
            subtile.place.width: SubtileLayout(transposed(result), subtile.place.width)
            for subtile in self._subtiles
        }
        self._layout = hopper_helpers.make_smem_layout_epi(
            dtype, utils.LayoutEnum.COL_MAJOR, (WARPGROUP_ROWS, _SUBTILE_ROWS), 1
        )(None, None, 0)
        self.subtiles, self._warpgroups = len(self._subtiles), warpgroups
        self.bytes_per_buffer = warpgroups * cute.size(self._layout) * dtype.bytes
        self._to_defer = self._subtiles[: max(spare_registers, 0) // self._subtiles[0].registers]

    def prefetch_descriptor(self) -> None:
        """Do nothing: there is no tensor map."""

    def start(self, allocator: utils.SmemAllocator, buffers: int, own_warp: Int32) -> None:
        """Allocate two or more `buffers` for each warpgroup. This is epilogue warp `own_warp`."""
        dtype, size = self._result.element_type, cute.size(self._layout)
        rings = allocator.allocate_array(dtype, self._warpgroups * buffers * size, 1024)
        self._warpgroup, self._warp = divmod(own_warp, 4)
        self._ring = rings + self._warpgroup * (buffers * size)
        self._buffers, self._next_buffer = buffers, 0
        held = sum(subtile.registers for subtile in self._to_defer)
        self._deferred = DeferredStores(self._to_defer, cute.make_rmem_tensor(held or 1, Uint32))

    def begin(self, tile: WorkTile, first_row: Index) -> None:
        """Do nothing: there are no inputs."""

    def store_deferred(self) -> None:
        """Store a subtile of the last tile, if one is left."""
        self._deferred.store_next(self._store_subtile)

    def store(self, acc: cute.Tensor, tile: WorkTile, first_row: Index) -> None:
        """Store a warpgroup's accumulators, which hold the tile's columns from `first_row` on."""
        tile = tile.transposed()
        self._deferred.store_all(self._store_subtile)
        self._deferred.begin(tile, tile.row + first_row)
        for subtile in self._subtiles:
            row, column, width = subtile.place
            start = acc.layout(((0, 0, column // GROUP_COLUMNS), row // WARPGROUP_ROWS, 0))
            values = cute.make_tensor(acc.iterator + start, (2, 2, width // GROUP_COLUMNS)).load()
            if subtile in self._deferred:
                self._deferred.defer(subtile, values)
            else:
                coord = tile.row + first_row + row, tile.column + column
                self._store_subtile({0: values}, coord, tile)

    @cute.jit
    def _store_subtile(
        self, outputs: dict[int, cute.TensorSSA], coord: Coord, tile: WorkTile
    ) -> None:
        """`coord` and `tile` are transposed, like the values of the one output."""
        (values,) = outputs.values()
        width = GROUP_COLUMNS * values.shape[2]
        if coord[1] < tile.column_limit:
            start = self._ring + self._next_buffer * cute.size(self._layout)
            buffer = cute.make_tensor(
                cute.recast_ptr(start, self._layout.inner), self._layout.outer
            )
            self._next_buffer = (self._next_buffer + 1) % self._buffers
            own = cute.local_tile(buffer, (WARP_ROWS, width), (self._warp, 0))
            self._copies[width].write(own, values)
            # It also keeps any warp from writing the other buffer before all have read that.
            barrier = _FIRST_BARRIER + self._warpgroup
            cute.arch.barrier(barrier_id=barrier, number_of_threads=WARPGROUP_THREADS)
            self._copy_lines(buffer, width, coord, tile)

    @cute.jit
    def _copy_lines(self, buffer: cute.Tensor, lines: int, coord: Coord, tile: WorkTile) -> None:
        matrix = self._result[None, None, batch_of(self._result, tile.batch)]
        count = CHUNK_BYTES // matrix.element_type.bytes
        per_line = WARPGROUP_ROWS // count
        first, chunk = divmod(cute.arch.thread_idx()[0] % WARPGROUP_THREADS, per_line)
        column = coord[0] + chunk * count
        for passed in warploom.range_constexpr(0, lines, WARPGROUP_THREADS // per_line):
            line = first + passed
            near = buffer.iterator + cute.assume(buffer.layout((chunk * count, line)), count)
            words = cute.make_tensor(near, count).load()
            far = matrix.iterator + (Int64(coord[1] + line) * matrix.stride[0] + column)
            far = cute.make_ptr(matrix.element_type, far, assumed_align=CHUNK_BYTES)
            if (line < lines) & (coord[1] + line < tile.column_limit) & (column < tile.row_limit):
                cute.make_tensor(far, count).store(words)

    def finish(self) -> None:
        """Store what is still deferred."""
        self._deferred.store_all(self._store_subtile)
