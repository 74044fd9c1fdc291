"""Brings the tiles of one operand into a ring of stages in shared memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from warploom import Int32, Uint64, cute, utils
from warploom.cute.nvgpu import cpasync
from warploom.layout import concat
from warploom.utils import hopper_helpers

from ..convolution import Convolution
from ..operands import batch_of
from .config import MMA_ROWS, TILE_K_BYTES, GemmConfig

_EVICT_NORMAL, _EVICT_FIRST = 0x1000 << 48, 0x12F0 << 48  # L2 policies, as TMA takes them.
_CACHED_BYTES = 24 << 20  # About the most that L2 keeps, since both its halves may hold a line.


class TmaLoader:
    """Loads an operand of shape (M or N, K, L) by TMA, which fills with zeros past its edges.

    `mode` is 0 for A and 1 for B. The blocks of a cluster that need the same tile each load a part
    of it for all. With `halves`, a tile is half its rows from each half of the operand. Make the
    loader on the host, and call `start` in the kernel.
    """

    def __init__(
        self, operand: cute.Tensor, config: GemmConfig, stages: int, mode: int, halves: bool = False
    ) -> None:
        self.dtype, self.order = operand.element_type, self._order_of(operand)
        self.is_k_major = self.order == utils.LayoutEnum.ROW_MAJOR
        self.depth = TILE_K_BYTES // self.dtype.bytes
        loaded = (config.tile_m, config.tile_n)[mode]
        self.stage_bytes = loaded * TILE_K_BYTES
        # A WGMMA reads 64 rows of A even if the tile is shorter. Their sums are never stored.
        self.rows = loaded if mode else max(loaded, MMA_ROWS)
        self._cluster, self._shared_mode = cute.make_layout(config.cluster), 1 - mode
        self._sharers = config.cluster[self._shared_mode]
        self._part_starts = (0, cute.size(operand, mode=[0]) // 2) if halves else (0,)
        self._part_rows = loaded // len(self._part_starts)
        if self._part_rows % 8:
            raise ValueError(f"{config} doesn't have a multiple of eight rows of each half")
        self._slots = self.rows // self._part_rows
        self._parts = hopper_helpers.make_smem_layout_a(
            self.order, (self._part_rows, None, self.depth), self.dtype, stages * self._slots
        )
        one_part = cute.slice_(self._parts, (None, None, 0))
        self._atom, self._source = self._make_atom(operand, one_part)
        self.k_tiles = cute.size(cute.zipped_divide(self._source, self._tiler), mode=[1, 1])
        self._policy: Any = None

    def stream_if(self, is_read_once: Any) -> None:
        """Have L2 drop the operand first, if it is read once and is too large to stay anyway."""
        rows, depth, _ = self._source.shape
        is_wanted = (cute.Int64(rows) * depth * self.dtype.bytes > _CACHED_BYTES) & is_read_once
        self._policy = cute.where(is_wanted, Uint64(_EVICT_FIRST), Uint64(_EVICT_NORMAL))

    def _order_of(self, operand: cute.Tensor) -> utils.LayoutEnum:
        return utils.LayoutEnum.from_tensor(operand)

    @property
    def _tiler(self) -> Any:
        return self._part_rows, self.depth

    def _make_atom(self, operand: cute.Tensor, part: Any) -> Any:
        op: Any = cpasync.CopyBulkTensorTileG2SOp()
        if self._sharers > 1:
            op = cpasync.CopyBulkTensorTileG2SMulticastOp()
        return cpasync.make_tiled_tma_atom(op, operand, part, self._tiler, self._sharers)

    def prefetch(self) -> None:
        """Fetch the tensor map ahead of the first load."""
        cpasync.prefetch_descriptor(self._atom)

    def start(self, allocator: utils.SmemAllocator) -> cute.Tensor:
        """Allocate the ring, and return it as (rows, K, stage)."""
        stages = allocator.allocate_tensor(self.dtype, self._parts.outer, 1024, self._parts.inner)
        self._targets = cute.group_modes(stages, 0, 2)
        self._place = self._cluster.get_flat_coord(cute.arch.block_idx_in_cluster())
        # A stage's parts lie side by side, so the ring is also one of whole tiles.
        by_stage = cute.logical_divide(stages.layout, (None, None, self._slots))
        rows = cute.coalesce(concat(by_stage[0], by_stage[2][0]))
        return cute.make_tensor(stages.iterator, concat(rows, by_stage[1], by_stage[2][1]))

    def load(self, row: Int32, k: Int32, batch: Int32, stage: Int32, barrier: cute.Pointer) -> None:
        """Start the copy of the tile at `row`, counted at `barrier`. A whole warp calls this."""
        receivers = None
        if self._sharers > 1:
            receivers = cute.make_layout_image_mask(self._cluster, self._place, self._shared_mode)
        for part, (targets, source) in enumerate(self._boxes(row, k, batch)):
            target = targets[None, stage * self._slots + part]
            options = {"mcast_mask": receivers, "cache_policy": self._policy}
            cute.copy(self._atom, source, target, tma_bar_ptr=barrier, **options)

    def warm(self, row: Int32, k: Int32, batch: Int32) -> None:
        """Start to bring into L2 what `load` will read. A whole warp calls this."""
        for _, source in self._boxes(row, k, batch):
            cute.prefetch(self._atom.with_(cache_policy=self._policy), source)

    def _boxes(self, row: Int32, k: Int32, batch: Int32) -> Iterator[tuple[Any, Any]]:
        """Yield, for each part of a tile, this block's slice of the ring and of the operand."""
        for start in self._part_starts:
            rows = cute.domain_offset((start + row, 0), self._matrix(batch))
            targets, sources = cpasync.tma_partition(
                self._atom,
                self._place[self._shared_mode],
                cute.make_layout(self._sharers),
                self._targets,
                cute.zipped_divide(rows, self._tiler),
            )
            yield targets, sources[None, (0, k)]

    def _matrix(self, batch: Int32) -> Any:
        return self._source[None, None, batch_of(self._source, batch)]


class FilterLoader(TmaLoader):
    """Loads filters of shape (N, *window, C). A tile of K is some channels of one tap."""

    def _order_of(self, operand: cute.Tensor) -> utils.LayoutEnum:
        return utils.LayoutEnum.ROW_MAJOR

    @property
    def _tiler(self) -> Any:
        return self._part_rows, (self.depth,)

    def _make_atom(self, operand: cute.Tensor, part: Any) -> Any:
        filters, *window, channels = operand.shape
        filter_step, *_, tap_step, _ = operand.stride
        layout = cute.make_layout(
            (filters, (channels, cute.size(tuple(window)))), stride=(filter_step, (1, tap_step))
        )
        return super()._make_atom(cute.make_tensor(operand.iterator, layout), part)

    def _matrix(self, batch: Int32) -> Any:
        return self._source


class ImageLoader(FilterLoader):
    """Loads images of shape (batch, *spatial, C) by im2col: a row for each output pixel."""

    def __init__(self, convolution: Convolution, window: Any, *args: Any, **kwargs: Any) -> None:
        self._convolution, self._window = convolution, tuple(window)
        super().__init__(*args, **kwargs)

    def _make_atom(self, operand: cute.Tensor, part: Any) -> Any:
        (*pixels, channels), (*steps, _) = operand.shape, operand.stride
        layout = cute.make_layout((tuple(pixels[::-1]), channels), stride=(tuple(steps[::-1]), 1))
        moves, k_major = self._convolution, self.order.mma_major_mode()
        sums = cute.Float32 if self.dtype.is_float else Int32
        multicast, single = (
            cpasync.CopyBulkTensorIm2ColG2SMulticastOp,
            cpasync.CopyBulkTensorIm2ColG2SOp,
        )
        return cute.nvgpu.make_im2col_tma_atom_A(
            multicast() if self._sharers > 1 else single(),
            cute.make_tensor(operand.iterator, layout),
            part,
            (self._part_rows, 8, self.depth),
            hopper_helpers.make_trivial_tiled_mma(
                self.dtype, self.dtype, k_major, k_major, sums, (1, 1, 1), (64, 8)
            ),
            self._window,
            moves.padding,
            moves.padding,
            moves.stride,
            moves.dilation,
            (1, *self._cluster.shape),
        )
