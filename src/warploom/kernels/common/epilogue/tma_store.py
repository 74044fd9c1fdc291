"""Stores a warp's values by way of shared memory and TMA."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import warploom
from warploom import Int32, Uint8, cute, utils
from warploom.cute.nvgpu import cpasync

from ..fragments import GROUP_COLUMNS, WARP_ROWS
from ..tensors import Coord, batch_of
from ..tile_scheduler import Axis, WorkTile
from .subtile_buffer import SubtileLayout

_Tma = tuple[cute.CopyAtom, cute.Tensor]


def slots_per_buffer(outputs: int) -> int:
    """Return the subtiles that a buffer holds, so that two hold one of each of a few outputs."""
    return 1 if outputs <= 2 else 2


class _SubtileStore(SubtileLayout):
    """What it takes to store one tensor's subtiles of one width."""

    def __init__(self, output: cute.Tensor, width: int, columns: Axis, is_grouped: bool) -> None:
        super().__init__(output, width)
        self._output, self._is_grouped = output, is_grouped
        self._whole = self._make_atom(output)
        # The tiles before a shifted one stop where it starts.
        m, _, batches = output.shape
        shape = m, columns.last_start.maximum(columns.step), batches
        inner = cute.make_tensor(output.iterator, cute.make_layout(shape, stride=output.stride))
        self._inner = self._make_atom(inner) if columns.shifts else None
        self._n = columns.extent

    def _make_atom(self, output: cute.Tensor) -> _Tma:
        store = cpasync.CopyBulkTensorTileS2GOp()
        atom, coords = cpasync.make_tiled_tma_atom(store, output, self.layout, self.tile)
        return atom, coords

    def prefetch_descriptor(self) -> None:
        for atom, _ in filter(None, (self._whole, self._inner)):
            cpasync.prefetch_descriptor(atom)

    @cute.jit
    def send(self, buffer: cute.Tensor, coord: Coord, tile: WorkTile) -> None:
        if self._is_grouped and coord[0] + WARP_ROWS > tile.row_limit:
            self._copy_chunks(buffer, coord, tile)
        elif self._inner and tile.column_limit < self._n:
            self._copy(self._inner, buffer, coord, tile)
        else:
            self._copy(self._whole, buffer, coord, tile)

    def _copy(self, tma: _Tma, buffer: cute.Tensor, coord: Coord, tile: WorkTile) -> None:
        atom, output = tma
        rest = cute.domain_offset(coord, output[None, None, batch_of(self._output, tile.batch)])
        ends = [
            cute.group_modes(x, 0, 2) for x in (buffer, cute.local_tile(rest, self.tile, (0, 0)))
        ]
        cute.copy(atom, *cpasync.tma_partition(atom, 0, cute.make_layout(1), *ends))

    @cute.jit
    def _copy_chunks(self, buffer: cute.Tensor, coord: Coord, tile: WorkTile) -> None:
        """TMA stops only at the tensor's edge, so the lanes copy the rows before a group's end."""
        matrix = self._output[None, None, batch_of(self._output, tile.batch)]
        limits = tile.row_limit, tile.column_limit
        for turn in warploom.range(cute.ceil_div(self.chunks, 32), unroll=1):
            chunk = self.chunk(turn, buffer, matrix, coord, limits)
            if chunk.exists:
                chunk.in_matrix.store(chunk.in_buffer.load())


class TmaStore:
    """Stores subtiles of 16 rows of the `outputs`, and drops what lies past a tile's limits.

    Each of the `warps` has a ring of buffers of its own, so that none waits for another. All
    outputs share it.
    """

    def __init__(
        self,
        outputs: Mapping[int, cute.Tensor],
        widths: Iterable[int],
        columns: Axis,
        warps: int,
        is_grouped: bool,
    ) -> None:
        self._stores = {
            (index, width): _SubtileStore(output, width, columns, is_grouped)
            for width in dict.fromkeys(widths)
            for index, output in outputs.items()
        }
        sizes = [width * outputs[index].element_type.bytes for index, width in self._stores]
        self._slot_bytes, self._warps = WARP_ROWS * max(sizes), warps
        self._slots_per_buffer = slots_per_buffer(len(outputs))
        self.bytes_per_buffer = warps * self._slots_per_buffer * self._slot_bytes

    def prefetch_descriptor(self) -> None:
        """Fetch the tensor maps ahead of the first store."""
        for store in self._stores.values():
            store.prefetch_descriptor()

    def start(self, allocator: utils.SmemAllocator, buffers: int, own_warp: Int32) -> None:
        """Allocate `buffers` for each epilogue warp, of which this is number `own_warp`."""
        self._slots, self._next_slot = buffers * self._slots_per_buffer, 0
        ring_bytes = self._slots * self._slot_bytes
        rings = allocator.allocate_array(Uint8, self._warps * ring_bytes, byte_alignment=1024)
        self._ring = rings + own_warp * ring_bytes

    def store(self, subtiles: Mapping[int, cute.TensorSSA], coord: Coord, tile: WorkTile) -> None:
        """Store the subtiles of some outputs, which begin at `coord`. A whole warp calls this.

        As many as the ring holds share one fence.
        """
        items = list(subtiles.items())
        for first in range(0, len(items), self._slots):
            together, written = items[first : first + self._slots], []
            cute.arch.cp_async_bulk_wait_group(self._slots - len(together), read=True)
            cute.arch.sync_warp()
            for output, values in together:
                store = self._stores[output, GROUP_COLUMNS * values.shape[2]]
                buffer = store.buffer_at(self._ring + self._next_slot * self._slot_bytes)
                self._next_slot = (self._next_slot + 1) % self._slots
                store.write(buffer, values)
                written.append((store, buffer))
            cute.arch.fence_view_async_shared()
            cute.arch.sync_warp()
            for store, buffer in written:
                store.send(buffer, coord, tile)
                cute.arch.cp_async_bulk_commit_group()

    def finish(self) -> None:
        """Wait until the buffers have been read, since they go away with the CTA."""
        cute.arch.cp_async_bulk_wait_group(0, read=True)
