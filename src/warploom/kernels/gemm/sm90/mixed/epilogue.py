"""Takes accumulators that hold the transpose of a tile through any epilogue."""

from __future__ import annotations

import warploom
from warploom import Float32, Int32, Int64, cute, utils
from warploom.cute.nvgpu import cpasync

from ....common.epilogue.epilogue import SubtileEpilogue
from ....common.epilogue.op import EpilogueOp
from ....common.epilogue.split_k import store_totals
from ....common.epilogue.unbuffered import UnbufferedEpilogue
from ....common.fragments import GROUP_COLUMNS, GROUP_VALUES, LANE_VALUES, WARP_ROWS, lane_layout
from ....common.tensors import CHUNK_BYTES, Index
from ....common.tile_scheduler import WorkTile
from .config import MixedConfig
from .mainloop import RowOrder
from .warp_mainloop import activation_row

ROW_REDUCTION_REFUSAL = (
    "a reduction over rows needs tiles of a multiple of 16 rows, or only one tile"
)


@cute.jit
def check_row_reduction(config: MixedConfig, m: Index) -> None:
    """Refuse to reduce over `m` rows if two tiles would write the same partial result."""
    assert not config.splits_reduction_slots or m <= config.tile_n, ROW_REDUCTION_REFUSAL


class SwappedEpilogue(SubtileEpilogue):
    """Stores the transpose of the result, by TMA. Only its `WorkTile`s are the result's own."""

    def begin(self, tile: WorkTile, first_row: Index) -> None:
        self._tile = tile.transposed()
        super().begin(self._tile, first_row)

    def store(self, acc: cute.Tensor, tile: WorkTile, first_row: Index) -> None:
        super().store(acc, self._tile, first_row)


class ClusterReduction:
    """Adds the parts of K in order, through distributed shared memory. It serves one tile.

    The tile's blocks are dealt out to the CTAs of the cluster, and each is sent to its owner.
    """

    def __init__(self, config: MixedConfig) -> None:
        self._config, self._parts = config, config.split_k * config.warps_k
        self._slot = WARP_ROWS * config.tile_n  # One part of one block.
        self._block_bytes = self._parts * self._slot * Float32.bytes
        self.turns = -(-config.tile_m // WARP_ROWS // config.split_k)  # The most that a CTA owns.
        self.bytes = self.turns * self._block_bytes

    @cute.jit
    def start(self, allocator: utils.SmemAllocator, own_warp: Int32) -> None:
        """Allocate and set up the barriers. Every thread calls this, and then the CTA's barrier."""
        self._received = allocator.allocate_array(Float32, self.bytes // Float32.bytes, CHUNK_BYTES)
        self._landed = allocator.allocate_array(Int64, self.turns)
        if own_warp == 0 and cute.arch.lane_idx() < self.turns:
            cute.arch.mbarrier_init(self._landed + cute.arch.lane_idx(), 1)
        cute.arch.mbarrier_init_fence()
        cute.arch.cluster_arrive_relaxed()  # Only `send` waits for it, so loads start sooner.

    def send(self, acc: cute.Tensor, first_block: Int32, part: Int32) -> None:
        """Send a warp's accumulators, which are one part of the blocks from `first_block` on."""
        cute.arch.cluster_wait()
        atom = cute.make_copy_atom(cpasync.CopyDsmemStoreOp(), Float32, num_bits_per_copy=128)
        for block in range(self._config.blocks):
            turn, owner = divmod(first_block + block, self._config.split_k)
            target = self._part(turn, part)
            source = cute.make_tensor(acc[None, block, 0].iterator, target.shape)
            cute.copy(atom, source, target, mbar_ptr=self._landed + turn, cta_rank=owner)

    @cute.jit
    def total(self, turn: Int32) -> cute.TensorSSA:
        """Wait for one of this CTA's blocks, and return its total. One warp calls this."""
        with cute.arch.elect_one():
            cute.arch.mbarrier_arrive_and_expect_tx(self._landed + turn, self._block_bytes)
        cute.arch.mbarrier_wait(self._landed + turn, 0)
        parts = [self._part(turn, each).load() for each in range(self._parts)]
        return sum(parts[1:], parts[0])

    def _part(self, turn: Int32, part: Index) -> cute.Tensor:
        slot = turn * self._parts + part
        start = self._received + (slot * self._slot + cute.arch.lane_idx() * LANE_VALUES)
        return cute.make_tensor(start, lane_layout(self._slot // GROUP_VALUES))


class TransposingEpilogue(UnbufferedEpilogue):
    """Each warp transposes its accumulators by shuffles, and stores straight from the registers.

    Its `order` gives it the halves of a gate, or RoPE's partners, of each of its columns.
    """

    def __init__(
        self, config: MixedConfig, result: cute.Tensor, op: EpilogueOp, order: RowOrder
    ) -> None:
        self._config, self._result, self._op, self._order = config, result, op, order
        self._reduction = ClusterReduction(config) if config.cluster_split_k else None

    def start(self, allocator: utils.SmemAllocator, buffers: int, own_warp: Int32) -> None:
        """This is epilogue warp number `own_warp`."""
        self._own_warp = own_warp
        if self._reduction:
            self._reduction.start(allocator, own_warp)

    @cute.jit
    def store(self, acc: cute.Tensor, tile: WorkTile, first_row: Index) -> None:
        """Store a warp's accumulators."""
        config, warp = self._config, self._own_warp.maximum(0)
        part, own = divmod(warp, config.warps_m)
        first = self._order.first_block(config, own)
        if self._reduction is None:
            blocks = [acc[None, block, 0].load() for block in range(config.blocks)]
            self._store_blocks(first, blocks, tile)
            return
        self._reduction.send(acc, first, tile.split * config.warps_k + part)
        first, step = warp * config.split_k + tile.split, config.tile_warps * config.split_k
        for block in warploom.range(first, config.tile_m // WARP_ROWS, step, unroll=1):
            self._store_blocks(block, [self._reduction.total(block // config.split_k)], tile)

    @cute.jit
    def _store_blocks(self, first: Int32, blocks: list[cute.TensorSSA], tile: WorkTile) -> None:
        rows, order = self._config.tile_n, self._order
        limit = (tile.row + rows).minimum(tile.row_limit)
        column = tile.column + order.first_row(first)
        for row in warploom.range_constexpr(0, rows, WARP_ROWS):
            if tile.row + row < limit:
                for block, values in enumerate(blocks):
                    start = column + order.first_row(block)
                    own = tile._replace(row=tile.row + row, column=start, row_limit=limit)
                    self._store_subtile(list(values)[row // 2 : row // 2 + 8], own)

    def _store_subtile(self, values: list[Float32], tile: WorkTile) -> None:
        """Store 16 rows of the result, given a block's values in up to two groups of columns."""
        op, values = self._op, values + [Float32(0)] * (8 - len(values))
        near, far = (
            [x for at in (lower, lower + 4) for x in self._transposed(*values[at : at + 2])]
            for lower in (0, 2)
        )
        if op.partner:
            subtiles = {0: [near, far], op.partner.distance: [far, near]}
        else:
            subtiles = {0: [near, far] if len(op.gate_offsets) > 1 else [near + far]}
        for column, sources in subtiles.items():
            accs = [cute.TensorSSA(x, (2, 2, len(x) // 4)) for x in sources]
            subtile = tile._replace(column=cute.assume(tile.column + column, GROUP_COLUMNS))
            store_totals(self._result, op, subtile, 2 * len(sources[0]), accs.copy)

    def _transposed(self, even: Float32, odd: Float32) -> tuple[Float32, Float32]:
        """Return this lane's pair of the transpose of eight by eight values."""
        row, pair = divmod(cute.arch.lane_idx(), 4)
        column = row if self._config.uses_wgmma else activation_row(row)
        sends_odd, wants_odd = row % 2 != 0, column % 2 != 0
        source = (2 * pair + column % 2) * 4 + column // 2
        early = cute.arch.shuffle_sync(cute.where(sends_odd, odd, even), source)
        late = cute.arch.shuffle_sync(cute.where(sends_odd, even, odd), source ^ 4)
        return cute.where(wants_odd, late, early), cute.where(wants_odd, early, late)
