"""Stream-K's fixup: the pieces of a tile reach its owner through a workspace.

Each warp hands its accumulators to the same warp of the owner, and then raises a flag. Nothing
clears the workspace before a launch, since that would take a launch of its own. Instead a raised
flag is 64 bits that depend on its address, and the owner lowers it again.
"""

from __future__ import annotations

import warploom
from warploom import Int32, Int64, Numeric, Uint8, Uint64, cute

from ..fragments import LANE_VALUES, WARP_ROWS, lane_layout
from ..stream_k import StreamKScheduler
from ..tensors import CHUNK_BYTES, Index
from ..tile_scheduler import WorkTile
from ..workspace import workspace_start

_RAISED = 0x9D3F_A7C1_5B62_E84D
_FLAG_BYTES = 128  # It has a line to itself.


def slot_bytes(acc_regs: int) -> int:
    """Return the workspace for one warp of one piece, given each thread's accumulators."""
    return _FLAG_BYTES + 32 * 4 * acc_regs


class StreamKFixup:
    """Completes the accumulators of the tiles that a scheduler has cut. It is made in host code.

    `warps` in each of a cluster's `ctas` hold a tile, with `acc_regs` accumulators in each thread.
    """

    def __init__(
        self,
        workspace: cute.Tensor | None,
        scheduler: StreamKScheduler,
        ctas: int,
        warps: int,
        acc_regs: int,
    ) -> None:
        self._scheduler, self._ctas, self._warps = scheduler, ctas, warps
        self._slot_bytes = slot_bytes(acc_regs)
        _, last_tiles, _, pieces, _ = scheduler.partition
        needed = Int64(pieces * last_tiles) * (ctas * warps * self._slot_bytes)
        self._start = workspace_start(workspace, needed, Uint8, "a Stream-K GEMM")

    @cute.jit
    def exchange(self, acc: cute.Tensor, tile: WorkTile, first_row: Index, own_warp: Int32) -> None:
        """Hand over a piece's accumulators, or add the pieces to their owner's, in order.

        They hold the tile's rows from `first_row` on, in consumer warp number `own_warp`.
        """
        count = cute.size(acc) // LANE_VALUES
        chunks = cute.make_tensor(acc.iterator, (LANE_VALUES, count))
        if tile.row + first_row + own_warp % 4 * WARP_ROWS < tile.row_limit:
            if tile.split > 0:
                flag, values = self._slot(tile.split - 1, own_warp, acc.element_type, count)
                values.store(chunks.load())
                self._set(flag, _raised(flag), "release")
            else:
                for piece in warploom.range(*self._scheduler.pieces_of(tile), unroll=1):
                    flag, values = self._slot(piece, own_warp, acc.element_type, count)
                    while cute.arch.load(flag, Uint64, sem="acquire", scope="gpu") != _raised(flag):
                        pass
                    for at in warploom.range_constexpr(count):
                        chunks[None, at].store(chunks[None, at].load() + values[None, at].load())
                    self._set(flag, Uint64(0), "relaxed")

    def _slot(
        self, piece: Int32, own_warp: Int32, dtype: type[Numeric], count: int
    ) -> tuple[cute.Pointer, cute.Tensor]:
        """Return a warp's flag, and this lane's values, which a warp moves in whole lines."""
        cta = piece * self._ctas + cute.arch.block_idx_in_cluster()
        start = self._start + (cta * self._warps + own_warp % self._warps) * self._slot_bytes
        own = start + (_FLAG_BYTES + cute.arch.lane_idx() * CHUNK_BYTES)
        values = cute.make_tensor(cute.recast_ptr(own, dtype=dtype), lane_layout(count))
        return cute.recast_ptr(start, dtype=Uint64), values

    @cute.jit
    def _set(self, flag: cute.Pointer, value: Uint64, order: str) -> None:
        cute.arch.sync_warp()
        if cute.arch.lane_idx() == 0:
            cute.arch.store(flag, value, sem=order, scope="gpu")


def _raised(flag: cute.Pointer) -> Uint64:
    return Uint64(flag.toint()) ^ Uint64(_RAISED)
