"""Takes a warpgroup's accumulators through an `EpilogueOp` to its outputs, a subtile at a time."""

from __future__ import annotations

from itertools import accumulate
from math import lcm

import warploom
from warploom import Int32, Numeric, Uint32, cute, utils

from ...fusion import Node, Subtile
from ...fusion.columns import HeldTables
from ...fusion.program import BLOCK_COLUMNS
from ..fragments import GROUP_COLUMNS, WARP_ROWS, WARPGROUP_ROWS
from ..tensors import SWIZZLE_BYTES, Coord, Index, batch_of
from ..tile_scheduler import Axis, WorkTile
from .deferred_store import DeferredStores, OutputSubtile, Place, place_at
from .input_loader import InputLoader, Inputs
from .op import EpilogueOp, Prefetched
from .subtile_buffer import has_whole_chunks
from .tma_store import TmaStore
from .unaligned_store import UnalignedStore

_WIDEST_SUBTILE, NARROW_SUBTILE = 64, 32
REGS_PER_INPUT_BYTE = 8  # For the addresses of the inputs, and a subtile on its way.
_REGS_FOR_A_BRANCH = 16  # Of a reduction, or at a group's end, while inputs are held.
STAGED_INPUT_BYTES = 8  # For each element of the result. Any more would cost the mainloop stages.


def subtile_widths(tile_n: int, dtype: type[Numeric], has_matrices: bool = False) -> list[int]:
    """Return the columns of each subtile, for a tile of `tile_n` columns of a result's type.

    They are narrower if the epilogue has other matrices of that size, which take registers too.
    """
    widest = NARROW_SUBTILE if has_matrices else min(_WIDEST_SUBTILE, SWIZZLE_BYTES // dtype.bytes)
    return [widest] * (tile_n // widest) + [bit for bit in (32, 16, 8) if tile_n % widest & bit]


class SubtileEpilogue:
    """Stores the tiles of `result`, and of the other outputs of `op`.

    Each of the `warps` goes through its share of a warpgroup's `rows` in subtiles. With `use_tma`,
    outputs and full-size inputs pass through shared memory where their layouts allow. Others go
    straight between registers and global memory. As many of a tile's last subtiles as fit
    `spare_registers` are deferred, and stored during the next tile's mainloop. After that, the
    same registers take the first subtiles of that tile's inputs. An epilogue `is_hidden` if
    another warpgroup's mainloop runs meanwhile.
    """

    def __init__(
        self,
        result: cute.Tensor,
        columns: Axis,
        op: EpilogueOp,
        is_grouped: bool,
        *,
        use_tma: bool = True,
        warps: int = 8,
        rows: int = WARPGROUP_ROWS,
        spare_registers: int = 0,
        is_hidden: bool = False,
    ) -> None:
        self._outputs, self._tile_n, self._op = op.outputs(result), columns.tile, op
        multiple = 2 * op.partner.distance if op.partner else GROUP_COLUMNS * op.column_step
        if op.quantized:
            multiple = lcm(multiple, BLOCK_COLUMNS * op.column_step)
        if multiple > GROUP_COLUMNS and columns.tile % multiple:
            raise ValueError(f"this epilogue needs tiles of a multiple of {multiple} columns")
        if op.column_step > 1:
            columns = Axis(columns.extent // op.column_step, columns.tile // op.column_step, False)
        widths = subtile_widths(columns.tile, result.element_type, op.has_matrices)
        self._places = [
            Place(row, column, width)
            for row in range(0, rows, WARPGROUP_ROWS)
            for column, width in zip(accumulate(widths, initial=0), widths)
        ]

        def is_staged(matrices: cute.Tensor) -> bool:
            return use_tma and has_whole_chunks(matrices, columns.tile, is_grouped)

        self._staged = {at: x for at, x in enumerate(self._outputs) if is_staged(x)}
        inputs = _within_budget({node: x for node, x in op.inputs.items() if is_staged(x)})
        input_bytes = sum(x.element_type.bytes for x in inputs.values())
        reserved = REGS_PER_INPUT_BYTE * input_bytes
        if inputs and is_grouped:
            reserved += _REGS_FOR_A_BRANCH
        if inputs and op.reduces:
            reserved += _REGS_FOR_A_BRANCH
        spare_registers = max(spare_registers - reserved, 0)
        is_crowded = bool(inputs) and not spare_registers
        self._zeroes_accumulators = is_crowded or (is_hidden and op.has_matrices)
        # Unrolled, with two ways to store each output, it would not fit the instruction cache.
        is_long = is_hidden and is_crowded and is_grouped
        self._loops = is_long and len(set(widths)) == 1 and not op.quantized
        self._spare_registers, self._tma, self._loader = spare_registers, None, None
        if self._staged:
            self._tma = TmaStore(self._staged, widths, columns, warps, is_grouped)
        if inputs:
            self._loader = InputLoader(inputs, self._places, warps, spare_registers)
        unaligned = {
            at: x
            for at, x in enumerate(self._outputs)
            if use_tma and at not in self._staged and UnalignedStore.can_store(x, widths)
        }
        self._unaligned = UnalignedStore(unaligned, widths, warps) if unaligned else None
        parts = self._tma, self._loader, self._unaligned
        self.bytes_per_buffer = sum(part.bytes_per_buffer for part in parts if part)
        self.subtiles = len(self._places) * max(len(self._staged), 1)
        self._to_defer = [
            OutputSubtile(place, at, output.element_type)
            for place in self._places
            for at, output in self._staged.items()
        ]
        while sum(subtile.registers for subtile in self._to_defer) > spare_registers:
            del self._to_defer[0]

    def prefetch_descriptor(self) -> None:
        """Fetch any tensor maps ahead of the first store."""
        if self._tma:
            self._tma.prefetch_descriptor()

    def start(self, allocator: utils.SmemAllocator, buffers: int, own_warp: Int32) -> None:
        """Allocate any buffers. This is epilogue warp number `own_warp`."""
        self._first_row, self._has_begun = own_warp % 4 * WARP_ROWS, False
        self._registers = cute.make_rmem_tensor(max(self._spare_registers, 1), Uint32)
        self._deferred = DeferredStores(self._to_defer, self._registers)
        if self._tma:
            self._tma.start(allocator, buffers, own_warp)
        if self._loader:
            self._loader.start(allocator, buffers, own_warp)
            self._loader.share(self._registers, free_after=len(self._to_defer))
        if self._unaligned:
            self._unaligned.start(allocator, own_warp)

    def begin(self, tile: WorkTile, first_row: Index) -> None:
        """Start to load a tile's inputs. Calling this before the mainloop is optional."""
        if self._loader:
            self._loader.begin(self._of_outputs(tile), tile.row + first_row + self._first_row)
            self._has_begun = True

    @cute.jit
    def store_deferred(self) -> None:
        """Store a subtile of the last tile, if one is left, or make room for more inputs."""
        self._deferred.store_next(self._store_subtiles)
        if self._loader and self._has_begun:
            self._loader.advance()

    store_held_piece = store_deferred  # Kernels built on `HopperGemm` may use this name.

    @cute.jit
    def store(self, acc: cute.Tensor, tile: WorkTile, first_row: Index) -> None:
        """Store a warpgroup's accumulators, which hold the tile's rows from `first_row` on."""
        shape = (2, 2, self._tile_n // GROUP_COLUMNS), len(self._op.gate_offsets), acc.shape[1]
        by_mma = cute.make_tensor(acc.iterator, shape)
        top = tile.row + first_row + self._first_row
        if not self._has_begun:
            self.begin(tile, first_row)
        tile = self._of_outputs(tile)
        self._deferred.store_all(self._store_subtiles)
        self._deferred.begin(tile, top)
        held = self._loader.held() if self._loader else []
        self._has_begun = False
        if self._loops:
            self._store_in_a_loop(by_mma, top, tile)
            return
        for m in warploom.range_constexpr(shape[2]):
            row = top + m * WARPGROUP_ROWS
            if row < tile.row_limit and tile.column < tile.column_limit:
                self._store_rows(by_mma[None, None, m], held, row, tile, m * WARPGROUP_ROWS)
            else:
                self._deferred.skip(m * WARPGROUP_ROWS)
        if self._zeroes_accumulators:  # The next MMA reads them, which would keep all of them live.
            acc.fill(0)
        if held:  # This tells the compiler that the registers which no output needs are free.
            deferred = sum(subtile.registers for subtile in self._to_defer)
            for index in warploom.range_constexpr(deferred, self._spare_registers):
                self._registers[index] = 0

    def _of_outputs(self, tile: WorkTile) -> WorkTile:
        step = self._op.column_step
        return tile._replace(column=tile.column // step, column_limit=tile.column_limit // step)

    def _accumulators(self, acc: cute.Tensor, place: Place) -> list[cute.TensorSSA]:
        """Return those that make a subtile, at each of its `sources`."""
        step, partner = self._op.column_step, self._op.partner
        own = range(step * place.column, step * (place.column + place.width), GROUP_COLUMNS)
        sources = [[(column, half) for column in own] for half in range(acc.shape[1])]
        if partner:
            sources.append([(partner.source(column), 0) for column in own])
        return [
            cute.TensorSSA(
                [
                    x
                    for at, half in groups
                    for x in acc[(None, None, at // GROUP_COLUMNS), half].load()
                ],
                (2, 2, len(own)),
            )
            for groups in sources
        ]

    def _store_rows(
        self, acc: cute.Tensor, held: list[Inputs], row: Int32, tile: WorkTile, row_offset: int
    ) -> None:
        places = {at: place for at, place in enumerate(self._places) if place.row == row_offset}
        tables = HeldTables()

        def fetch(place: Place) -> Prefetched:
            fetched = self._fetch(place, row, tile)
            return fetched._replace(inputs=tables.reused(fetched.inputs or {}, place.column))

        coming, block = fetch(places[min(places)]), {}
        for index, place in places.items():
            # Each subtile's loads start one ahead: more would not fit beside the accumulators.
            fetched, coord = coming, (row, tile.column + place.column)
            if index + 1 in places:
                coming = fetch(places[index + 1])
            if self._loader:
                inputs = held[index] if index < len(held) else self._loader.take(index)
                fetched = fetched._replace(inputs=(fetched.inputs or {}) | inputs)
            computed = self._evaluate(self._accumulators(acc, place), fetched, coord, tile)
            block[place] = {output: computed.pop(output) for output in self._op.quantized}
            self._store_or_defer(computed, place, row, tile)
            if self._loader and index >= len(held):
                self._loader.refill(index)
            if self._op.quantized and (place.column + place.width) % BLOCK_COLUMNS == 0:
                self._store_block(block, row, tile)
                block = {}

    def _store_block(
        self, block: dict[Place, dict[int, cute.TensorSSA]], row: Int32, tile: WorkTile
    ) -> None:
        """Store the outputs that are block-scaled, now that all subtiles of a block are known."""
        limits = tile.row_limit, tile.column_limit
        subtiles = [
            Subtile((row, tile.column + place.column), place.width // GROUP_COLUMNS, limits)
            for place in block
        ]
        for place, scaled in zip(block, self._op.quantize(subtiles, [*block.values()], tile.batch)):
            self._store_or_defer(scaled, place, row, tile)

    def _store_or_defer(
        self, computed: dict[int, cute.TensorSSA], place: Place, row: Int32, tile: WorkTile
    ) -> None:
        for output in list(computed):
            subtile = OutputSubtile(place, output, self._outputs[output].element_type)
            if subtile in self._deferred:
                self._deferred.defer(subtile, computed.pop(output))
        self._store_subtiles(computed, (row, tile.column + place.column), tile)

    @cute.jit
    def _store_in_a_loop(self, acc: cute.Tensor, top: Int32, tile: WorkTile) -> None:
        """Registers have no run-time index, so each subtile is first moved to the same ones."""
        places, blocks = self._places, acc.shape[2]
        sources = [self._accumulators(acc[None, None, x.row // WARPGROUP_ROWS], x) for x in places]
        live = min(cute.ceil_div(max(tile.row_limit - top, 0), WARPGROUP_ROWS), blocks)
        count = cute.where(tile.column < tile.column_limit, live * (len(places) // blocks), 0)
        coming = self._fetch(places[0], top, tile)
        for index in warploom.range(count, unroll=1):
            accs = _choose(sources, index)
            place, after = place_at(places, index), place_at(places, min(index + 1, count - 1))
            fetched, coming = coming, self._fetch(after, top + after.row, tile)
            if self._loader:
                inputs = (fetched.inputs or {}) | self._loader.take(index)
                fetched = fetched._replace(inputs=inputs)
            coord = top + place.row, tile.column + place.column
            self._store_subtiles(self._evaluate(accs, fetched, coord, tile), coord, tile)
            if self._loader:
                self._loader.refill(index)

    def _fetch(self, place: Place, row: Int32, tile: WorkTile) -> Prefetched:
        step = self._op.column_step
        coord = row, step * (tile.column + place.column)
        return self._op.fetch(coord, step * place.width, tile.batch, tile.row_limit)

    def _evaluate(
        self, accs: list[cute.TensorSSA], fetched: Prefetched, coord: Coord, tile: WorkTile
    ) -> dict[int, cute.TensorSSA]:
        in_accumulators = coord[0], self._op.column_step * coord[1]
        computed = self._op.evaluate(accs, fetched, in_accumulators, tile.batch, tile.row_limit)
        return dict(enumerate(computed))

    def _store_subtiles(
        self, subtiles: dict[int, cute.TensorSSA], coord: Coord, tile: WorkTile
    ) -> None:
        """Store a subtile of each of some outputs."""
        staged = {output: values for output, values in subtiles.items() if output in self._staged}
        if self._tma:
            self._tma.store(staged, coord, tile)
        for output, values in subtiles.items():
            if self._unaligned and self._unaligned.takes(output, values):
                self._unaligned.store(output, values, coord, tile)
            elif output not in staged:
                matrices = self._outputs[output]
                subtile = Subtile(coord, values.shape[2], (tile.row_limit, tile.column_limit))
                subtile.store(matrices[None, None, batch_of(matrices, tile.batch)], values)

    def finish(self) -> None:
        """Store what is still deferred, and wait for the copies that use shared memory."""
        self._deferred.store_all(self._store_subtiles)
        if self._tma:
            self._tma.finish()
        if self._loader:
            self._loader.finish()


@cute.jit
def _choose(sources: list[list[cute.TensorSSA]], index: Int32) -> list[cute.TensorSSA]:
    chosen = [cute.make_rmem_tensor(x.shape, x.dtype) for x in sources[0]]
    for at, source in enumerate(sources):
        if at == 0 or index == at:
            cute.arch.sync_warp()  # This keeps the branch, which costs less than selects do.
            for target, values in zip(chosen, source):
                target.store(values)
    return [x.load() for x in chosen]


def _within_budget(inputs: dict[Node, cute.Tensor]) -> dict[Node, cute.Tensor]:
    totals = accumulate(tensor.element_type.bytes for tensor in inputs.values())
    return {x: inputs[x] for x, total in zip(inputs, totals) if total <= STAGED_INPUT_BYTES}
