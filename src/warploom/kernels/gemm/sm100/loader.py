"""Loads the tiles of an operand, or of its block scales, into stages in shared memory.

Unlike `common.tma_load`, these serve 2-CTA MMAs, and a kernel with two shapes of cluster.
"""

from __future__ import annotations

from typing import NamedTuple

from warploom import Int32, Int64, Uint64, cute, utils
from warploom.cute.nvgpu import cpasync, tcgen05
from warploom.utils import blackwell_helpers

from ...common.scales import Scale
from ...common.tensors import Index, batch_of
from ...common.tile_scheduler import Cluster, WorkTile
from ...common.tma_load import joined_stages
from .block_scales import CHUNK_BLOCKS, CHUNK_ROWS

ALONG_M, ALONG_N = 1, 2  # The modes of a cluster (V, M, N, K).
_CHUNK_WORDS = CHUNK_ROWS * CHUNK_BLOCKS // Uint64.bytes


def vmnk_of(cluster: Cluster, mma_ctas: int) -> tuple[int, int, int, int]:
    """Return a cluster's shape, with the CTAs of an MMA as a mode of their own."""
    return mma_ctas, cluster[0] // mma_ctas, cluster[1], 1


class Staging(NamedTuple):
    """The tiles of one operand, in elements, and how CTAs share them."""

    rows: int
    tile_k: int
    stages: int
    clusters: tuple[Cluster, ...]  # Each shape that a cluster may have.
    cta_group: tcgen05.CtaGroup
    multicast_mode: int  # ALONG_N for A, and ALONG_M for B.
    gate_offsets: tuple[Index, ...] = (0,)  # Where a tile's halves begin, if it has two.


class Loader:
    """Loads a matrix (rows, K, L) by TMA, which fills with zeros past its edges.

    `layout` is (rows, K, slot) in shared memory. A stage has a slot for each of `slot_rows`, which
    is where that slot begins in a tile. The CTAs that need the same tile each load a slice for all;
    `mma_ctas` is 2 if those of a pair need different ones.
    """

    slots: cute.Tensor  # Once started.
    uses_tma = True

    def __init__(
        self,
        matrix: cute.Tensor,
        layout: cute.Layout | cute.ComposedLayout,
        slot_rows: tuple[Index, ...],
        staging: Staging,
        mma_ctas: int,
    ) -> None:
        self._dtype, self._layout, self._slot_rows = matrix.element_type, layout, slot_rows
        self._tiler = cute.size(layout, mode=[0]), cute.size(layout, mode=[1])
        self._mode, slot = staging.multicast_mode, cute.slice_(layout, (None, None, 0))
        self._ctas = {x: cute.make_layout(vmnk_of(x, mma_ctas)) for x in staging.clusters}
        self._atoms = {}
        for cluster, ctas in self._ctas.items():
            count = ctas.shape[self._mode]
            op = (
                cpasync.CopyBulkTensorTileG2SMulticastOp(staging.cta_group)
                if count > 1
                else cpasync.CopyBulkTensorTileG2SOp(staging.cta_group)
            )
            self._atoms[cluster] = cpasync.make_tiled_tma_atom(op, matrix, slot, self._tiler, count)

    def prefetch_descriptor(self, cluster: Cluster) -> None:
        """Fetch the tensor map ahead of the first load."""
        cpasync.prefetch_descriptor(self._atoms[cluster].atom)

    def start(self, allocator: utils.SmemAllocator) -> None:
        """Allocate `slots`."""
        whole = self._layout
        layout, swizzle = (
            (whole, None) if isinstance(whole, cute.Layout) else (whole.outer, whole.inner)
        )
        self.slots = allocator.allocate_tensor(self._dtype, layout, 128, swizzle)

    def begin(self, tile: WorkTile) -> None:
        """Do nothing: `load` is told all that it needs."""

    def load(
        self,
        cluster: Cluster,
        row: Int32,
        k: Int32,
        batch: Int32,
        stage: Int32,
        barrier: cute.Pointer,
    ) -> None:
        """Start the copy of the tile at `row`, counted at `barrier`. A whole warp calls this."""
        row = self._first_row(row)
        (atom, source), ctas, mode = self._atoms[cluster], self._ctas[cluster], self._mode
        coord = ctas.get_flat_coord(cute.arch.block_idx_in_cluster())
        mask = cpasync.create_tma_multicast_mask(ctas, coord, mode)
        matrix = self._matrix(source, batch)
        for slot, offset in enumerate(self._slot_rows):
            targets, sources = cpasync.tma_partition(
                atom,
                coord[mode],
                cute.make_layout(ctas.shape[mode]),
                cute.group_modes(self.slots, 0, 2),
                cute.zipped_divide(cute.domain_offset((offset + row, 0), matrix), self._tiler),
            )
            target = targets[None, stage * len(self._slot_rows) + slot]
            cute.copy(atom, sources[None, (0, k)], target, tma_bar_ptr=barrier, mcast_mask=mask)

    def _first_row(self, row: Int32) -> Int32:
        """Return the row of the matrix from which this CTA loads a tile that begins at `row`."""
        return row

    def _matrix(self, source: cute.Tensor, batch: Int32) -> cute.Tensor:
        return source[None, None, batch_of(source, batch)]


class OperandLoader(Loader):
    """Loads A or B. Each CTA of a pair holds half the rows of B: one gate half, if it has two."""

    def __init__(self, operand: cute.Tensor, staging: Staging) -> None:
        self.dtype = dtype = operand.element_type
        self.major = utils.LayoutEnum.from_tensor(operand).mma_major_mode()
        self.is_k_major, self.tile_k = self.major is cute.nvgpu.OperandMajorMode.K, staging.tile_k
        mma_ctas = 2 if staging.cta_group is tcgen05.CtaGroup.TWO else 1
        self._peer_offset: Index | None = None
        rows, slot_rows = staging.rows // len(staging.gate_offsets), staging.gate_offsets
        if mma_ctas == 2 and staging.multicast_mode == ALONG_M:
            rows = staging.rows // 2
            self._peer_offset, slot_rows = slot_rows[1] if len(slot_rows) > 1 else rows, (0,)
        tile = rows, staging.tile_k
        kind = blackwell_helpers.get_smem_layout_atom_ab(self.major, dtype, tile)
        layout = cute.tile_to_shape(
            tcgen05.make_smem_layout_atom(kind, dtype),
            (*tile, staging.stages * len(slot_rows)),
            (0, 1, 2) if self.is_k_major else (1, 0, 2),
        )
        super().__init__(operand, layout, slot_rows, staging, mma_ctas)

    def smem(self) -> cute.Tensor:
        """Return the stages as (rows, K, stage)."""
        return joined_stages(self.slots, len(self._slot_rows))

    def _first_row(self, row: Int32) -> Int32:
        if self._peer_offset is None:
            return row
        return row + cute.arch.block_idx_in_cluster() % 2 * self._peer_offset


class ScaleLoader(Loader):
    """Loads the swizzled scales of A or B, a chunk at a time. Both CTAs of a pair need all B's."""

    def __init__(self, scale: Scale, staging: Staging) -> None:
        (rows, blocks, batches), self.dtype = scale.tensor.shape, scale.tensor.element_type
        self.block_k: int = scale.block[1] or staging.tile_k
        chunks, words = rows // CHUNK_ROWS, blocks // CHUNK_BLOCKS * _CHUNK_WORDS
        matrix = cute.make_tensor(
            cute.recast_ptr(scale.tensor.iterator, dtype=Uint64),
            cute.make_layout((chunks, words, batches), stride=(words, 1, Int64(chunks) * words)),
        )
        offsets = staging.gate_offsets
        if len(offsets) == 1:
            offsets = tuple(range(0, staging.rows, CHUNK_ROWS))
        slot_rows = tuple(offset // CHUNK_ROWS for offset in offsets)
        slot = staging.tile_k // self.block_k // CHUNK_BLOCKS * _CHUNK_WORDS
        layout = cute.make_layout((1, slot, staging.stages * len(slot_rows)), stride=(0, 1, slot))
        super().__init__(matrix, layout, slot_rows, staging, mma_ctas=1)

    def _first_row(self, row: Int32) -> Int32:
        return row // CHUNK_ROWS
