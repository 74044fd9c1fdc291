"""Brings the tiles of one operand into a ring of stages in shared memory."""

from __future__ import annotations

from typing import Any

from warploom import Int32, cute, utils
from warploom.cute.nvgpu import cpasync
from warploom.utils import hopper_helpers

from .config import TILE_K_BYTES


class TmaLoader:
    """Loads an operand of shape (M or N, K) by TMA, which fills with zeros past its edges.

    The blocks along `shared_mode` of the cluster need the same tile, so each loads a part of it
    for all. Make the loader on the host, and call `start` in the kernel.
    """

    def __init__(
        self, operand: cute.Tensor, rows: int, stages: int, cluster: Any, shared_mode: int
    ) -> None:
        self.dtype = operand.element_type
        self.order = utils.LayoutEnum.from_tensor(operand)
        self.tile = (rows, TILE_K_BYTES // self.dtype.bytes)
        self.stage_bytes = rows * TILE_K_BYTES
        self._cluster, self._shared_mode = cute.make_layout(cluster), shared_mode
        self._sharers = cluster[shared_mode]
        self._ring = hopper_helpers.make_smem_layout_a(
            self.order, (rows, None, self.tile[1]), self.dtype, stages
        )
        multicast, single = (
            cpasync.CopyBulkTensorTileG2SMulticastOp,
            cpasync.CopyBulkTensorTileG2SOp,
        )
        self._atom, self._source = cpasync.make_tiled_tma_atom(
            multicast() if self._sharers > 1 else single(),
            operand,
            cute.slice_(self._ring, (None, None, 0)),
            self.tile,
            num_multicast=self._sharers,
        )

    def prefetch(self) -> None:
        """Fetch the tensor map ahead of the first load."""
        cpasync.prefetch_descriptor(self._atom)

    def start(self, allocator: utils.SmemAllocator) -> cute.Tensor:
        """Allocate the ring, and return it as (rows, K, stage)."""
        ring = allocator.allocate_tensor(self.dtype, self._ring.outer, 1024, self._ring.inner)
        place = self._cluster.get_flat_coord(cute.arch.block_idx_in_cluster())
        tiles = cute.local_tile(self._source, self.tile, (None, None))
        self._stages, self._tiles = cpasync.tma_partition(
            self._atom,
            place[self._shared_mode],
            cute.make_layout(self._sharers),
            cute.group_modes(ring, 0, 2),
            cute.group_modes(tiles, 0, 2),
        )
        self._receivers = None
        if self._sharers > 1:
            self._receivers = cute.make_layout_image_mask(self._cluster, place, self._shared_mode)
        return ring

    def load(self, tile: Int32, k_tile: Int32, stage: Int32, barrier: cute.Pointer) -> None:
        """Start the copy of one tile. Its bytes are counted at `barrier`. A whole warp calls it."""
        source, target = self._tiles[None, tile, k_tile], self._stages[None, stage]
        cute.copy(self._atom, source, target, tma_bar_ptr=barrier, mcast_mask=self._receivers)
