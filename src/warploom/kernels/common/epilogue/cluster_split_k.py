"""Split-K that is reduced in a cluster, through distributed shared memory.

The subtiles of a tile are dealt out to the CTAs that share it. Each CTA sends every subtile of its
partial accumulators to the owner, which adds them in the order of the splits and stores the total.
That gives the bits of `split_k`'s second kernel, with no workspace and no second launch.
"""

from __future__ import annotations

from functools import partial

import warploom
from warploom import Int32, Int64, Numeric, Uint32, cute, utils
from warploom.cute.nvgpu import cpasync

from ..fragments import (
    GROUP_COLUMNS,
    GROUP_VALUES,
    LANE_VALUES,
    WARP_ROWS,
    WARPGROUP_ROWS,
    lane_layout,
)
from ..tensors import Index
from ..tile_scheduler import MAX_CLUSTER_SIZE, WorkTile
from .op import EpilogueOp
from .split_k import REDUCTION_COLUMNS, store_totals
from .unbuffered import UnbufferedEpilogue


class ClusterSplitKEpilogue(UnbufferedEpilogue):
    """Stores one tile of `result`, whose `split_k` parts are in the CTAs along the cluster's z.

    `warps` call `store`. A CTA receives the parts in `own_bytes` of shared memory. With
    `in_stages` it receives them in the operands' stages, once all its peers have left those.
    """

    stages: cute.Pointer  # The start of the operands' stages, which the kernel sets.

    def __init__(
        self,
        result: cute.Tensor,
        tile_shape: tuple[int, int],
        op: EpilogueOp,
        acc_dtype: type[Numeric],
        split_k: Index,
        warps: int,
        in_stages: bool,
    ) -> None:
        self._result, self._op, self._dtype = result, op, acc_dtype
        (self._rows, columns), self._split_k, self._warps = tile_shape, split_k, warps
        self._width = GROUP_COLUMNS if columns % REDUCTION_COLUMNS else REDUCTION_COLUMNS
        self._per_row = columns // self._width
        self._slot = WARP_ROWS * self._width * len(op.gate_offsets)  # One part of one subtile.
        self._slots = self._rows // WARP_ROWS * self._per_row + MAX_CLUSTER_SIZE - 1
        self._in_stages = in_stages
        self.own_bytes = 0 if in_stages else self._slots * self._slot * acc_dtype.bytes

    @cute.jit
    def start(self, allocator: utils.SmemAllocator, buffers: int, own_warp: Int32) -> None:
        """This is epilogue warp number `own_warp`. A cluster barrier must follow."""
        size = self._slots * self._slot
        if warploom.const_expr(self._in_stages):
            memory = cute.make_ptr(
                self._dtype, self.stages.toint(), cute.AddressSpace.smem, assumed_align=16
            )
        else:
            memory = allocator.allocate_array(self._dtype, size, byte_alignment=16)
        self._received = cute.make_tensor(memory, size)
        self._own_warp = own_warp
        self._landed, self._left_stages = (allocator.allocate_array(Int64, 1) for _ in range(2))
        if own_warp == 0:
            with cute.arch.elect_one():
                cute.arch.mbarrier_init(self._landed, 1)
                if self._in_stages:
                    cute.arch.mbarrier_init(self._left_stages, self._split_k * self._warps)

    @cute.jit
    def store(self, acc: cute.Tensor, tile: WorkTile, first_row: Index) -> None:
        """Store a warpgroup's accumulators, which hold the tile's rows from `first_row` on."""
        split_k = Uint32(self._split_k)
        rows = (tile.row_limit - tile.row).maximum(0).minimum(self._rows)
        count = cute.ceil_div(rows, WARP_ROWS) * self._per_row
        own_count = Int32(Uint32(count - tile.split + self._split_k - 1) // split_k)
        if self._own_warp == 0:
            with cute.arch.elect_one():
                part_bytes = self._slot * self._dtype.bytes
                arriving = own_count * self._split_k * part_bytes
                cute.arch.mbarrier_arrive_and_expect_tx(self._landed, arriving)
        if self._in_stages:
            self._wait_for_stages()
        for m in warploom.range_constexpr(acc.shape[1]):
            row = first_row + m * WARPGROUP_ROWS + self._own_warp % 4 * WARP_ROWS
            if row < rows:
                self._send(acc[None, m, 0], row // WARP_ROWS * self._per_row, tile.split)
        for turn in warploom.range(self._own_warp, own_count, self._warps, unroll=1):
            first_slot = turn * self._split_k
            down, across = divmod(Uint32(first_slot + tile.split), self._per_row)
            subtile = tile._replace(
                row=tile.row + Int32(down) * WARP_ROWS,
                column=tile.column + Int32(across) * self._width,
            )
            store_totals(
                self._result,
                self._op,
                subtile,
                self._width,
                partial(self._totals, first_slot),
            )

    def _rank_of(self, split: Int32) -> Int32:
        """Return the rank of the CTA that has a part of this one's tile."""
        (x, y, _), (width, height, _) = (
            cute.arch.block_in_cluster_idx(),
            cute.arch.block_in_cluster_dim(),
        )
        return x + width * (y + height * split)

    @cute.jit
    def _wait_for_stages(self) -> None:
        lane = cute.arch.lane_idx()
        cute.arch.sync_warp()
        if lane < self._split_k:
            cute.arch.mbarrier_arrive(self._left_stages, self._rank_of(lane))
        cute.arch.mbarrier_wait(self._left_stages, 0)

    def _send(self, acc: cute.Tensor, first: Int32, split: Int32) -> None:
        """Send a warp's 16 rows, whose subtiles have the numbers from `first` on."""
        groups = self._width // GROUP_COLUMNS
        shape = LANE_VALUES, groups, self._per_row, len(self._op.gate_offsets)
        parts = cute.make_tensor(acc.iterator, shape)
        atom = cute.make_copy_atom(cpasync.CopyDsmemStoreOp(), self._dtype, num_bits_per_copy=128)
        owner = Int32(Uint32(first) % Uint32(self._split_k))
        for index in range(self._per_row):
            target = self._part(first + index - owner + split)
            rank = self._rank_of(owner)
            own = cute.group_modes(parts[None, None, index, None], 1, 3)
            cute.copy(atom, own, target, mbar_ptr=self._landed, cta_rank=rank)
            owner = cute.where(owner + 1 < self._split_k, owner + 1, 0)

    def _part(self, slot: Int32) -> cute.Tensor:
        """Return this lane's values in a slot."""
        start = self._received.iterator + (slot * self._slot + cute.arch.lane_idx() * LANE_VALUES)
        return cute.make_tensor(start, lane_layout(self._slot // GROUP_VALUES))

    @cute.jit
    def _totals(self, first_slot: Int32) -> list[cute.TensorSSA]:
        cute.arch.mbarrier_wait(self._landed, 0)
        total = self._part(first_slot).load() + self._part(first_slot + 1).load()
        for split in warploom.range(2, self._split_k, unroll=2):
            total = total + self._part(first_slot + split).load()
        halves = len(self._op.gate_offsets)
        by_half = total.reshape((2, 2, self._width // GROUP_COLUMNS, halves))
        return [by_half[None, None, None, half] for half in range(halves)]
