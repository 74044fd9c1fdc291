"""Takes accumulators that hold the transpose of a tile through any epilogue."""

from __future__ import annotations

import warploom
from warploom import Float32, Int32, Int64, cute, utils
from warploom.cute.nvgpu import cpasync

from ....common.epilogue.epilogue import SubtileEpilogue
from ....common.epilogue.op import EpilogueOp
from ....common.epilogue.split_k import store_totals
from ....common.fragments import GROUP_COLUMNS, WARP_ROWS
from ....common.tensors import Index
from ....common.tile_scheduler import WorkTile
from .config import MixedConfig
from .mainloop import RowOrder

_PER_ACCESS = 4


class SwappedEpilogue(SubtileEpilogue):
    """Stores the transpose of the result, by TMA. Only its `WorkTile`s are the result's own."""

    def begin(self, tile: WorkTile, first_row: Index) -> None:
        self._tile = WorkTile(tile.column, tile.row, tile.batch, tile.column_limit, tile.row_limit)
        super().begin(self._tile, first_row)

    def store(self, acc: cute.Tensor, tile: WorkTile, first_row: Index) -> None:
        super().store(acc, self._tile, first_row)


class ClusterSum:
    """Adds the parts of K in order, through distributed shared memory. It serves one tile.

    The warps that hold the same rows send their accumulators to one of them, and the CTAs of the
    cluster take turns at being the one.
    """

    def __init__(self, config: MixedConfig) -> None:
        self._config, self._warps = config, 4 * config.warpgroups_m
        self._parts = config.split_k * config.warpgroups_k
        self._owned = -(-self._warps // config.split_k)  # By one CTA, at most.
        self._slot = 32 * config.acc_regs
        self.bytes = self._owned * self._parts * self._slot * Float32.bytes

    @cute.jit
    def start(self, allocator: utils.SmemAllocator, own_warp: Int32) -> None:
        """This is consumer warp number `own_warp`. A cluster barrier must follow."""
        self._received = allocator.allocate_array(Float32, self.bytes // 4, byte_alignment=16)
        self._landed, self._own_warp = allocator.allocate_array(Int64, self._owned), own_warp
        if own_warp == 0 and cute.arch.lane_idx() < self._owned:
            cute.arch.mbarrier_init(self._landed + cute.arch.lane_idx(), 1)

    @cute.jit
    def add(self, acc: cute.Tensor, split: Int32) -> warploom.Boolean:
        """Send this warp's part, and return whether it now has the total."""
        config = self._config
        within, warp = divmod(self._own_warp.maximum(0), self._warps)
        turn, owner = divmod(warp, config.split_k)
        part, landed = split * config.warpgroups_k + within, self._landed + turn
        chunks = cute.make_tensor(acc.iterator, (_PER_ACCESS, config.acc_regs // _PER_ACCESS))
        atom = cute.make_copy_atom(cpasync.CopyDsmemStoreOp(), Float32, num_bits_per_copy=128)
        cute.copy(atom, chunks, self._part(turn, part), mbar_ptr=landed, cta_rank=owner)
        has_total = part == owner * config.warpgroups_k
        if has_total:
            with cute.arch.elect_one():
                cute.arch.mbarrier_arrive_and_expect_tx(landed, self.bytes // self._owned)
            cute.arch.mbarrier_wait(landed, 0)
            parts = [self._part(turn, each).load() for each in range(self._parts)]
            chunks.store(sum(parts[1:], parts[0]))
        return has_total

    def _part(self, turn: Int32, part: Index) -> cute.Tensor:
        slot = turn * self._parts + part
        start = self._received + (slot * self._slot + cute.arch.lane_idx() * _PER_ACCESS)
        shape = _PER_ACCESS, self._slot // (32 * _PER_ACCESS)
        return cute.make_tensor(start, cute.make_layout(shape, stride=(1, 32 * _PER_ACCESS)))


class TransposingEpilogue:
    """Each warp transposes its accumulators by shuffles, and stores straight from the registers.

    Its `order` gives it the halves of a gate, or RoPE's partners, of each of its columns.
    """

    bytes_per_buffer = subtiles = 0

    def __init__(
        self, config: MixedConfig, result: cute.Tensor, op: EpilogueOp, order: RowOrder
    ) -> None:
        self._config, self._result, self._op, self._order = config, result, op, order
        self.sum = ClusterSum(config) if config.cluster_split_k else None

    def prefetch_descriptor(self) -> None:
        """There is no tensor map."""

    def start(self, allocator: utils.SmemAllocator, buffers: int, own_warp: Int32) -> None:
        """This is epilogue warp number `own_warp`."""
        self._own_warp = own_warp
        if self.sum:
            self.sum.start(allocator, own_warp)

    def begin(self, tile: WorkTile, first_row: Index) -> None:
        """What the epilogue reads is loaded by `store`."""

    def store_deferred(self) -> None:
        """No store is deferred."""

    def finish(self) -> None:
        """No store reads shared memory."""

    @cute.jit
    def store(self, acc: cute.Tensor, tile: WorkTile, first_row: Index) -> None:
        """Store a warpgroup's accumulators, which hold the tile's columns from `first_row` on."""
        config = self._config
        first = tile.column + self._order.first(first_row % config.tile_m, self._own_warp % 4)
        limit = (tile.row + config.tile_n).minimum(tile.row_limit)
        if self.sum is None or self.sum.add(acc, tile.split):
            for row in warploom.range_constexpr(0, config.tile_n, WARP_ROWS):
                if tile.row + row < limit:
                    own = tile._replace(row=tile.row + row, column=first, row_limit=limit)
                    self._store_rows(acc, own, row // GROUP_COLUMNS)

    def _store_rows(self, acc: cute.Tensor, tile: WorkTile, group: int) -> None:
        """Store 16 rows of the result, which are two of the accumulators' groups of columns."""
        op, groups = self._op, self._config.tile_n // GROUP_COLUMNS
        for block, offset in enumerate(self._order.blocks(self._config.rows)):
            near, far = (
                [
                    value
                    for at in (group, group + 1)
                    for value in (
                        _transposed(*acc[(None, lower, at), block, 0].load())
                        if at < groups
                        else (Float32(0), Float32(0))
                    )
                ]
                for lower in (0, 1)
            )
            if op.partner:
                subtiles = {offset: [near, far], offset + op.partner.distance: [far, near]}
            else:
                subtiles = {offset: [near, far] if len(op.gate_offsets) > 1 else [near + far]}
            for column, sources in subtiles.items():
                accs = [cute.TensorSSA(x, (2, 2, len(x) // 4)) for x in sources]
                subtile = tile._replace(column=cute.assume(tile.column + column, GROUP_COLUMNS))
                store_totals(self._result, op, subtile, 2 * len(sources[0]), accs.copy)


def _transposed(even: Float32, odd: Float32) -> tuple[Float32, Float32]:
    """Return this lane's pair of the transpose of eight by eight values."""
    lane = cute.arch.lane_idx()
    is_odd = lane // 4 % 2 != 0
    source = lane % 4 * 8 + lane // 4 % 2 * 4 + lane // 8
    early = cute.arch.shuffle_sync(cute.where(is_odd, odd, even), source)
    late = cute.arch.shuffle_sync(cute.where(is_odd, even, odd), source ^ 4)
    return cute.where(is_odd, late, early), cute.where(is_odd, early, late)
