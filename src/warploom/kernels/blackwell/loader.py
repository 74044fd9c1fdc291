"""Brings the tiles of an operand, or of its block scales, into a ring in shared memory."""

from __future__ import annotations

from typing import Any

from warploom import Int32, Uint64, cute, utils
from warploom.cute.nvgpu import cpasync, tcgen05
from warploom.layout import concat
from warploom.utils import blackwell_helpers

from ..hopper.config import TILE_K_BYTES
from ..operands import batch_of
from ..scales import Scale
from .config import TILE_M, BlackwellConfig, Cluster
from .scaling import CHUNK_BLOCKS, CHUNK_ROWS

_CHUNK_WORDS = CHUNK_ROWS * CHUNK_BLOCKS // Uint64.bytes
_M, _N = 1, 2  # The modes of a cluster (V, M, N, K).


def depth_of(dtype: Any) -> int:
    """Return the extent along K of a stage."""
    return int(8 * TILE_K_BYTES // dtype.width)


def cta_group(config: BlackwellConfig) -> tcgen05.CtaGroup:
    """Return the instructions' name for the blocks that share an MMA."""
    return tcgen05.CtaGroup.TWO if config.paired else tcgen05.CtaGroup.ONE


class Loader:
    """Loads a matrix (rows, K, L) by TMA, which fills with zeros past its edges.

    `ring` is the layout (rows, K, slot) in shared memory. A stage has a slot for each of
    `starts`, which is where that part of a tile begins. `sharing` gives, for each shape of
    cluster, its layout and the mode along which blocks need the same tile; each of them loads a
    slice for all. Make the loader on the host, and call `start` in the kernel.
    """

    def __init__(
        self,
        matrix: cute.Tensor,
        ring: Any,
        starts: tuple[Any, ...],
        sharing: dict[Cluster, tuple[cute.Layout, int]],
        config: BlackwellConfig,
    ) -> None:
        self._dtype, self._ring, self._starts = matrix.element_type, ring, starts
        self._tiler = cute.size(ring, mode=[0]), cute.size(ring, mode=[1])
        self._sharing, slot = sharing, cute.slice_(ring, (None, None, 0))
        self._atoms = {}
        for cluster, (blocks, mode) in sharing.items():
            op: Any = cpasync.CopyBulkTensorTileG2SOp(cta_group(config))
            if blocks.shape[mode] > 1:
                op = cpasync.CopyBulkTensorTileG2SMulticastOp(cta_group(config))
            self._atoms[cluster] = cpasync.make_tiled_tma_atom(
                op, matrix, slot, self._tiler, blocks.shape[mode]
            )

    def prefetch(self, cluster: Cluster) -> None:
        """Fetch the tensor map ahead of the first load."""
        cpasync.prefetch_descriptor(self._atoms[cluster].atom)

    def start(self, allocator: utils.SmemAllocator) -> None:
        """Allocate the ring."""
        ring = self._ring
        layout, swizzle = (
            (ring, None) if isinstance(ring, cute.Layout) else (ring.outer, ring.inner)
        )
        self.slots = allocator.allocate_tensor(self._dtype, layout, 128, swizzle)

    def load(
        self, cluster: Cluster, row: Int32, k: Int32, batch: Int32, stage: Int32, barrier: Any
    ) -> None:
        """Start the copy of the tile at `row`, counted at `barrier`. A whole warp calls this."""
        (atom, source), (blocks, mode) = self._atoms[cluster], self._sharing[cluster]
        place = blocks.get_flat_coord(cute.arch.block_idx_in_cluster())
        receivers = cpasync.create_tma_multicast_mask(blocks, place, mode)
        matrix = source[None, None, batch_of(source, batch)]
        for part, start in enumerate(self._starts):
            targets, sources = cpasync.tma_partition(
                atom,
                place[mode],
                cute.make_layout(blocks.shape[mode]),
                cute.group_modes(self.slots, 0, 2),
                cute.zipped_divide(cute.domain_offset((start + row, 0), matrix), self._tiler),
            )
            target = targets[None, stage * len(self._starts) + part]
            cute.copy(
                atom, sources[None, (0, k)], target, tma_bar_ptr=barrier, mcast_mask=receivers
            )


class OperandLoader(Loader):
    """Loads A, or B if it is given `starts`: where the halves begin of a B that is taken in two.

    Each block of a pair holds half the rows of B, which is one of those halves if there are two.
    """

    def __init__(
        self,
        operand: cute.Tensor,
        config: BlackwellConfig,
        stages: int,
        starts: tuple[Any, ...] | None = None,
    ) -> None:
        self.dtype = dtype = operand.element_type
        self.major = utils.LayoutEnum.from_tensor(operand).mma_major_mode()
        self.is_k_major = self.major is cute.nvgpu.OperandMajorMode.K
        self._partner_start = None
        if starts is None:
            rows, starts, mode = TILE_M, (0,), _N
        elif config.paired:
            rows, mode = config.tile_n // 2, _M
            self._partner_start, starts = starts[1] if len(starts) > 1 else rows, (0,)
        else:
            rows, mode = config.tile_n // len(starts), _M
        tile = rows, depth_of(dtype)
        kind = blackwell_helpers.get_smem_layout_atom_ab(self.major, dtype, tile)
        order = (0, 1, 2) if self.is_k_major else (1, 0, 2)
        ring = cute.tile_to_shape(
            tcgen05.make_smem_layout_atom(kind, dtype), (*tile, stages * len(starts)), order
        )
        sharing = {x: (cute.make_layout(config.vmnk(x)), mode) for x in config.clusters}
        super().__init__(operand, ring, starts, sharing, config)

    def stages(self) -> cute.Tensor:
        """Return the ring as (rows, K, stage). A stage's slots lie side by side."""
        by_stage = cute.logical_divide(self.slots.layout, (None, None, len(self._starts)))
        rows = cute.coalesce(concat(by_stage[0], by_stage[2][0]))
        return cute.make_tensor(self.slots.iterator, concat(rows, by_stage[1], by_stage[2][1]))

    def load(self, cluster: Cluster, row: Int32, *rest: Any) -> None:
        if self._partner_start is not None:
            row += cute.arch.block_idx_in_cluster() % 2 * self._partner_start
        super().load(cluster, row, *rest)


class ScaleLoader(Loader):
    """Loads the swizzled scales of A, or of B if it is given `starts`, a chunk at a time.

    Both blocks of a pair need all of B's.
    """

    def __init__(
        self,
        scale: Scale,
        depth: int,
        config: BlackwellConfig,
        stages: int,
        starts: tuple[Any, ...] | None = None,
    ) -> None:
        (rows, blocks, batches), self.dtype = scale.tensor.shape, scale.tensor.element_type
        self.length: int = scale.block[1] or depth
        down, across = rows // CHUNK_ROWS, blocks // CHUNK_BLOCKS * _CHUNK_WORDS
        words = cute.make_tensor(
            cute.recast_ptr(scale.tensor.iterator, dtype=Uint64),
            cute.make_layout(
                (down, across, batches), stride=(across, 1, cute.Int64(down) * across)
            ),
        )
        mode = _N if starts is None else _M
        if starts is None:
            starts = (0,)
        elif len(starts) == 1:
            starts = tuple(range(0, config.tile_n, CHUNK_ROWS))
        starts = tuple(start // CHUNK_ROWS for start in starts)
        slot = depth // self.length // CHUNK_BLOCKS * _CHUNK_WORDS
        ring = cute.make_layout((1, slot, stages * len(starts)), stride=(0, 1, slot))
        sharing = {x: (cute.make_layout((1, *x, 1)), mode) for x in config.clusters}
        super().__init__(words, ring, starts, sharing, config)

    def load(self, cluster: Cluster, row: Int32, *rest: Any) -> None:
        super().load(cluster, row // CHUNK_ROWS, *rest)
