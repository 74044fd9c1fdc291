"""Loads the tiles of one operand by TMA into stages in shared memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from warploom import Boolean, Int32, Int64, Uint64, cute, utils
from warploom.cute.nvgpu import cpasync
from warploom.layout import concat
from warploom.utils import hopper_helpers

from .convolution import Convolution
from .tensors import acc_dtype_of, batch_of
from .tile_scheduler import Cluster, WorkTile

_EVICT_NORMAL, _EVICT_FIRST = 0x1000 << 48, 0x12F0 << 48  # L2 policies, as TMA takes them.
_CACHED_BYTES = 24 << 20  # About the most that L2 keeps, since both its halves may hold a line.


def eviction_policy(size: Int64, is_read_once: Boolean) -> Uint64:
    """Return TMA's policy for so many bytes: L2 drops first what is read once and can't stay."""
    is_wanted = (size > _CACHED_BYTES) & is_read_once
    return cute.where(is_wanted, Uint64(_EVICT_FIRST), Uint64(_EVICT_NORMAL))


class Staging(NamedTuple):
    """The tiles that a loader brings, in elements, and how the CTAs of a cluster share them."""

    rows: int
    tile_k: int
    stages: int
    cluster: Cluster = (1, 1)
    multicast_mode: int = 0  # The mode of the cluster along which CTAs need the same tile.
    min_rows: int = 0  # A stage has room for this many, if an MMA reads more than a tile has.
    is_gated: bool = False  # A tile takes half of its rows from each half of the operand.
    cluster_depth: int = 1  # The most CTAs along the cluster's z, which share no tiles.


def joined_stages(slots: cute.Tensor, slots_per_stage: int) -> cute.Tensor:
    """Return (rows, K, slot) as (rows, K, stage), where a stage's slots lie side by side."""
    by_stage = cute.logical_divide(slots.layout, (None, None, slots_per_stage))
    rows = cute.coalesce(concat(by_stage[0], by_stage[2][0]))
    return cute.make_tensor(slots.iterator, concat(rows, by_stage[1], by_stage[2][1]))


class TmaLoader:
    """Loads an operand of shape (rows, K, L). TMA fills with zeros past its edges.

    The CTAs that need the same tile each load a slice of it, and multicast that to all.
    """

    smem: cute.Tensor

    def __init__(self, operand: cute.Tensor, staging: Staging) -> None:
        self.dtype, self.order = operand.element_type, self._order_of(operand)
        self.is_k_major = self.order == utils.LayoutEnum.ROW_MAJOR
        self.rows, self.tile_k = max(staging.rows, staging.min_rows), staging.tile_k
        self.stage_bytes = staging.rows * self.tile_k * self.dtype.bytes
        self._cluster = cute.make_layout((*staging.cluster, staging.cluster_depth))
        self._multicast_mode = staging.multicast_mode
        self._multicast_count = staging.cluster[staging.multicast_mode]
        self._gate_offsets = (0, cute.size(operand, mode=[0]) // 2) if staging.is_gated else (0,)
        self.box_rows = staging.rows // len(self._gate_offsets)
        if self.box_rows % 8:
            raise ValueError(f"a tile needs a multiple of eight rows of each half, not {staging}")
        self._slots = self.rows // self.box_rows  # In a stage.
        self._layout = self._make_layout(staging.stages * self._slots)
        self._atom, self._source = self._make_atom(
            operand, cute.slice_(self._layout, (None, None, 0))
        )
        self.k_tiles = cute.size(cute.zipped_divide(self._source, self._tiler), mode=[1, 1])
        self._policy: Uint64 | None = None

    def evict_first_if(self, is_read_once: Boolean) -> None:
        """Have L2 drop the operand first, if it is read once and is too large to stay anyway."""
        rows, k, batches = self._source.shape
        size = Int64(rows) * k * cute.size(batches) * self.dtype.bytes
        self._policy = eviction_policy(size, is_read_once)

    def _order_of(self, operand: cute.Tensor) -> utils.LayoutEnum:
        return utils.LayoutEnum.from_tensor(operand)

    def _make_layout(self, slots: int) -> cute.ComposedLayout:
        tile = self.box_rows, None, self.tile_k
        return hopper_helpers.make_smem_layout_a(self.order, tile, self.dtype, slots)

    @property
    def _tiler(self) -> tuple[int, int | tuple[int]]:
        return self.box_rows, self.tile_k

    def _make_atom(self, operand: cute.Tensor, slot: cute.ComposedLayout) -> cpasync.TmaInfo:
        op = (
            cpasync.CopyBulkTensorTileG2SMulticastOp()
            if self._multicast_count > 1
            else cpasync.CopyBulkTensorTileG2SOp()
        )
        return cpasync.make_tiled_tma_atom(op, operand, slot, self._tiler, self._multicast_count)

    def prefetch_descriptor(self) -> None:
        """Fetch the tensor map ahead of the first load."""
        cpasync.prefetch_descriptor(self._atom)

    def start(self, allocator: utils.SmemAllocator) -> None:
        """Allocate `smem`, which is (rows, K, stage)."""
        slots = allocator.allocate_tensor(self.dtype, self._layout.outer, 1024, self._layout.inner)
        self._targets = cute.group_modes(slots, 0, 2)
        self._cta_coord = self._cluster.get_flat_coord(cute.arch.block_idx_in_cluster())
        self.smem = joined_stages(slots, self._slots)

    def begin(self, tile: WorkTile) -> None:
        """Do nothing: `load` is told all that it needs."""

    def load(self, row: Int32, k: Int32, batch: Int32, stage: Int32, barrier: cute.Pointer) -> None:
        """Start the copy of the tile at `row`, counted at `barrier`. A whole warp calls this."""
        mask = None
        if self._multicast_count > 1:
            mask = cute.make_layout_image_mask(self._cluster, self._cta_coord, self._multicast_mode)
        for slot, (targets, source) in enumerate(self._boxes(row, k, batch)):
            target = targets[None, stage * self._slots + slot]
            cute.copy(
                self._atom,
                source,
                target,
                tma_bar_ptr=barrier,
                mcast_mask=mask,
                cache_policy=self._policy,
            )

    def prefetch_to_l2(self, row: Int32, k: Int32, batch: Int32) -> None:
        """Start to bring into L2 what `load` will read. A whole warp calls this."""
        for _, source in self._boxes(row, k, batch):
            cute.prefetch(self._atom.with_(cache_policy=self._policy), source)

    def _boxes(
        self, row: Int32, k: Int32, batch: Int32
    ) -> Iterator[tuple[cute.Tensor, cute.Tensor]]:
        """Yield, for each box of a tile, this CTA's slice of shared memory and of the operand."""
        for offset in self._gate_offsets:
            rows = cute.domain_offset((offset + row, 0), self._matrix(batch))
            targets, sources = cpasync.tma_partition(
                self._atom,
                self._cta_coord[self._multicast_mode],
                cute.make_layout(self._multicast_count),
                self._targets,
                cute.zipped_divide(rows, self._tiler),
            )
            yield targets, sources[None, (0, self._k_coord(k))]

    def _k_coord(self, k: Int32) -> Any:
        return k

    def _matrix(self, batch: Int32) -> cute.Tensor:
        return self._source[None, None, batch_of(self._source, batch)]


class _ChannelsLastLoader(TmaLoader):
    """Loads an operand of a convolution. A K tile is some channels of one tap."""

    def __init__(self, operand: cute.Tensor, staging: Staging) -> None:
        super().__init__(operand, staging)
        tiles_per_tap = Int32(cute.ceil_div(operand.shape[-1], self.tile_k))
        self._tiles_per_tap = cute.FastDivmodDivisor(tiles_per_tap.maximum(1))

    def _k_coord(self, k: Int32) -> Any:
        tap, tile = divmod(k, self._tiles_per_tap)
        return tile, *cute.idx2crd(tap, self._source.shape[1][1:])

    def _order_of(self, operand: cute.Tensor) -> utils.LayoutEnum:
        return utils.LayoutEnum.ROW_MAJOR

    @property
    def _tiler(self) -> tuple[int, int | tuple[int]]:
        return self.box_rows, (self.tile_k,)

    def _matrix(self, batch: Int32) -> cute.Tensor:
        return self._source


class FilterLoader(_ChannelsLastLoader):
    """Loads filters of shape (N, *window, C)."""

    def _make_atom(self, operand: cute.Tensor, slot: cute.ComposedLayout) -> cpasync.TmaInfo:
        filters, *window, channels = operand.shape
        filter_step, *_, tap_step, _ = operand.stride
        layout = cute.make_layout(
            (filters, (channels, cute.size(tuple(window)))), stride=(filter_step, (1, tap_step))
        )
        return super()._make_atom(cute.make_tensor(operand.iterator, layout), slot)


class Im2colLoader(_ChannelsLastLoader):
    """Loads images of shape (batch, *spatial, C), with a row for each output pixel."""

    def __init__(
        self,
        operand: cute.Tensor,
        staging: Staging,
        convolution: Convolution,
        window: Sequence[int],
    ) -> None:
        self._convolution, self._window = convolution, tuple(window)
        super().__init__(operand, staging)

    def _make_atom(self, operand: cute.Tensor, slot: cute.ComposedLayout) -> cpasync.TmaInfo:
        (*pixels, channels), (*steps, _) = operand.shape, operand.stride
        layout = cute.make_layout((tuple(pixels[::-1]), channels), stride=(tuple(steps[::-1]), 1))
        moves, k_major = self._convolution, self.order.mma_major_mode()
        acc_dtype = acc_dtype_of(self.dtype)
        multicast, single = (
            cpasync.CopyBulkTensorIm2ColG2SMulticastOp,
            cpasync.CopyBulkTensorIm2ColG2SOp,
        )
        return cute.nvgpu.make_im2col_tma_atom_A(
            multicast() if self._multicast_count > 1 else single(),
            cute.make_tensor(operand.iterator, layout),
            slot,
            (self.box_rows, 8, self.tile_k),
            hopper_helpers.make_trivial_tiled_mma(
                self.dtype, self.dtype, k_major, k_major, acc_dtype, (1, 1, 1), (64, 8)
            ),
            self._window,
            moves.padding,
            moves.padding,
            moves.stride,
            moves.dilation,
            (1, *self._cluster.shape),
        )
