"""Brings an epilogue's full-size inputs to a warp's registers, ahead of their use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate

import warploom
from warploom import Boolean, Int32, Uint8, cute, utils
from warploom.cute.nvgpu import cpasync

from ...fusion import Fetched, Node
from ..fragments import GROUP_COLUMNS, WARP_ROWS
from ..tensors import CHUNK_BYTES, Index, batch_of
from ..tile_scheduler import WorkTile
from .deferred_store import Place, place_at
from .subtile_buffer import SubtileLayout, registers_for

_AROUND = cute.nvgpu.L2PrefetchSize.SIZE_256B  # So the next subtiles are found in L2.
_LOAD_LATENCY = 3  # In stages of the mainloop.

Inputs = dict[Node, Fetched]


class InputLoader:
    """Loads the subtiles at `places` in order, by `cp.async`, into a ring of buffers for each warp.

    The ring is filled before a tile's mainloop. During the mainloop, the first subtiles move on to
    any `spare_registers`, which makes room for later ones.
    """

    def __init__(
        self,
        inputs: Mapping[Node, cute.Tensor],
        places: Sequence[Place],
        warps: int,
        spare_registers: int,
    ) -> None:
        self._inputs, self._places, self._warps = dict(inputs), tuple(places), warps
        widths = dict.fromkeys(place.width for place in places)
        self._layouts = {
            (node, width): SubtileLayout(tensor, width)
            for node, tensor in inputs.items()
            for width in widths
        }
        self._buffer_bytes = {
            node: WARP_ROWS * max(widths) * tensor.element_type.bytes
            for node, tensor in inputs.items()
        }
        self.bytes_per_buffer = warps * sum(self._buffer_bytes.values())
        self._spare_registers = spare_registers

    def start(self, allocator: utils.SmemAllocator, buffers: int, own_warp: Int32) -> None:
        """Allocate `buffers` for each epilogue warp, of which this is number `own_warp`."""
        self._rings = {}
        for node, size in sorted(self._buffer_bytes.items(), key=lambda item: -item[1]):
            rings = allocator.allocate_array(
                Uint8, self._warps * buffers * size, byte_alignment=min(size, 1024)
            )
            self._rings[node] = rings + own_warp * (buffers * size)
        self._buffers, self._stages = buffers, Int32(0)
        self._tile, self._row = WorkTile.empty(), Int32(0)

    def share(self, registers: cute.Tensor, free_after: int) -> None:
        """Hold subtiles in `registers`, which are in other use for so many stages of a mainloop."""
        self._held: list[dict[Node, cute.Tensor]] = []
        start = 0
        for place in self._places[: max(len(self._places) - self._buffers, 0)]:
            sizes = [registers_for(place.width, x.element_type) for x in self._inputs.values()]
            *starts, start = accumulate(sizes, initial=start)
            if start > self._spare_registers:
                break
            words = [cute.make_tensor(registers.iterator + at, n) for at, n in zip(starts, sizes)]
            self._held.append(dict(zip(self._inputs, words)))
        first, step = max(free_after, _LOAD_LATENCY), -(-_LOAD_LATENCY // self._buffers)
        self._held_at = [first + index * step for index in range(len(self._held))]

    def begin(self, tile: WorkTile, row: Int32) -> None:
        """Start on a tile's first subtiles. `row` is the warp's first."""
        self.finish()  # The last tile may not have taken all of its own.
        self._tile, self._row, self._stages = tile, row, Int32(0)
        for index in range(self._buffers):
            self._load(index)

    @cute.jit
    def advance(self) -> None:
        """Count a stage of the mainloop, and move a subtile to registers if it is time to."""
        if self._held and self._stages <= self._held_at[-1]:
            for index, stage in enumerate(self._held_at):
                if self._stages == stage:
                    self._hold(index)
            self._stages += 1

    @cute.jit
    def held(self) -> list[Inputs]:
        """Return the first subtiles, however short the mainloop was, and give up the registers."""
        for index, stage in enumerate(self._held_at):
            if self._stages <= stage:
                self._hold(index)
        # The compiler would keep the addresses that `begin` used, all through the mainloop.
        self._row = cute.arch.make_warp_uniform(self._row)
        return [
            self._fetched(place, {node: words.load() for node, words in each.items()})
            for place, each in zip(self._places, self._held)
        ]

    def take(self, index: Index) -> Inputs:
        """Return the next subtile after those that were held, which is number `index`.

        `refill` must follow, before the next is taken.
        """
        return self._fetched(place_at(self._places, index), self._read(index))

    def refill(self, index: Index) -> None:
        """Load a later subtile into the buffer from which number `index` has been taken."""
        cute.arch.sync_warp()
        self._load(index + self._buffers)

    def finish(self) -> None:
        """Wait for every load."""
        cute.arch.cp_async_wait_group(0)
        cute.arch.sync_warp()

    def _hold(self, index: int) -> None:
        for node, words in self._read(index).items():
            self._held[index][node].store(words)
        self.refill(index)

    def _fetched(self, place: Place, words: Mapping[Node, cute.TensorSSA]) -> Inputs:
        shape = 2, 2, place.width // GROUP_COLUMNS
        return {x: Fetched(words[x], self._inputs[x].element_type, shape) for x in words}

    def _read(self, index: Index) -> dict[Node, cute.TensorSSA]:
        cute.arch.cp_async_wait_group(self._buffers - 1)
        cute.arch.sync_warp()
        buffers = {node: self._buffer(node, index) for node in self._inputs}
        return {node: layout.read(buffer) for node, (layout, buffer) in buffers.items()}

    def _buffer(self, node: Node, index: Index) -> tuple[SubtileLayout, cute.Tensor]:
        layout = self._layouts[node, place_at(self._places, index).width]
        start = self._rings[node] + index % self._buffers * self._buffer_bytes[node]
        return layout, layout.buffer_at(start)

    @cute.jit
    def _load(self, index: Index) -> None:
        if index < len(self._places):
            for node in self._inputs:
                self._copy(node, index)
        cute.arch.cp_async_commit_group()  # Even an empty group, so that waits count subtiles.

    @cute.jit
    def _copy(self, node: Node, index: Index) -> None:
        """What lies past the tile's limits becomes zero."""
        tile, place, tensor = self._tile, place_at(self._places, index), self._inputs[node]
        layout, buffer = self._buffer(node, index)
        matrix = tensor[None, None, batch_of(tensor, tile.batch)]
        origin, limits = (self._row, tile.column), (tile.row_limit, tile.column_limit)
        op = cpasync.CopyG2SOp(cute.nvgpu.LoadCacheMode.GLOBAL)
        atom = cute.make_copy_atom(
            op,
            tensor.element_type,
            num_bits_per_copy=8 * CHUNK_BYTES,
            l2_prefetch_size=_AROUND,
        )
        for turn in warploom.range_constexpr(cute.ceil_div(layout.chunks, 32)):
            chunk = layout.chunk(turn, buffer, matrix, origin, limits, place[:2])
            exists = cute.make_rmem_tensor(1, Boolean)
            exists[0] = chunk.exists
            if layout.chunks >= 32 or cute.arch.lane_idx() < layout.chunks:
                cute.copy(atom, chunk.in_matrix, chunk.in_buffer, pred=exists)
