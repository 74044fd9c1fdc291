"""Loads narrow weights by TMA, with the scales and zero points of their groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from warploom import Boolean, Int32, Numeric, Uint8, Uint32, cute, utils

from ....common.scales import Scale
from ....common.tensors import CHUNK_BYTES, SWIZZLE_BYTES, Index, is_constant
from ....common.tile_scheduler import WorkTile
from ....common.tma_load import Staging, TmaLoader

_BOX_ALIGNMENT = 128  # In shared memory.


class Grouping(NamedTuple):
    """How the scales of groups of `size` along K are stored, or their zero points."""

    size: int
    element_bytes: int
    is_k_major: bool

    @classmethod
    def of(cls, values: cute.Tensor, size: int) -> Grouping:
        return cls(size, values.element_type.bytes, not is_constant(values.stride[0], 1))

    def per_box(self, tile_k: int) -> int:
        """Return the groups that a stage holds. Along the major mode, TMA moves whole chunks."""
        return max(tile_k // self.size, CHUNK_BYTES // self.element_bytes * self.is_k_major, 1)

    def box_bytes(self, rows: int, tile_k: int) -> int:
        """Return the shared memory for a box of so many rows."""
        return int(cute.round_up(rows * self.per_box(tile_k) * self.element_bytes, _BOX_ALIGNMENT))


class _GroupLoader(TmaLoader):
    """Loads a value for each row and group. A box may have more groups than its stage needs."""

    def __init__(self, values: cute.Tensor, staging: Staging, group: int) -> None:
        self._grouping, self._stage_k = Grouping.of(values, group), staging.tile_k
        per_box = self._grouping.per_box(staging.tile_k)
        self._stages_per_box = per_box * group // staging.tile_k
        super().__init__(values, staging._replace(tile_k=per_box, cluster=(1, 1)))

    def _order_of(self, operand: cute.Tensor) -> utils.LayoutEnum:
        return (
            utils.LayoutEnum.ROW_MAJOR if self._grouping.is_k_major else utils.LayoutEnum.COL_MAJOR
        )

    def _make_layout(self, slots: int) -> cute.ComposedLayout:
        steps = (self.tile_k, 1) if self.is_k_major else (1, self.box_rows)
        pitch = self._grouping.box_bytes(self.box_rows, self._stage_k) // self.dtype.bytes
        layout = cute.make_layout((self.box_rows, self.tile_k, slots), stride=(*steps, pitch))
        return cute.make_composed_layout(cute.make_swizzle(0, 4, 3), 0, layout)

    def _k_coord(self, k: Int32) -> Int32:
        return Int32(Uint32(k) // self._stages_per_box)

    def value(self, row: Int32, below: int, k: Index, k_tile: Int32, stage: Int32) -> Numeric:
        """Return that of element `k` of a K tile, in the row `below` one of the first box."""
        boxes, rows = divmod(below, self.box_rows)
        group = Int32(Uint32(k) // self._grouping.size)
        if self.is_k_major:
            group += Int32(
                Uint32(k_tile) % self._stages_per_box * self._stage_k // self._grouping.size
            )
        return self._targets[(row + rows, group), stage * self._slots + boxes]


class WeightLoader:
    """Loads K-major weights of shape (rows, K, L) as they are stored, and reads them back."""

    is_k_major, order = True, utils.LayoutEnum.ROW_MAJOR
    smem: cute.Tensor  # Of bytes.

    def __init__(self, weights: cute.Tensor, scale: Scale | None, staging: Staging) -> None:
        self.dtype, self.rows, self.tile_k = weights.element_type, staging.rows, staging.tile_k
        self._row_bytes = self.tile_k * self.dtype.width // 8
        self._values = TmaLoader(_as_bytes(weights), staging._replace(tile_k=self._row_bytes))
        self.k_tiles, self.group = self._values.k_tiles, scale and scale.block[1]
        self._groups = []
        if scale and self.group:
            tensors = [x for x in (scale.tensor, scale.zero_points) if x is not None]
            self._groups = [_GroupLoader(x, staging, self.group) for x in tensors]
        self._loaders = [self._values, *self._groups]
        self.stage_bytes = sum(loader.stage_bytes for loader in self._loaders)

    def evict_first_if(self, is_read_once: Boolean) -> None:
        """Have L2 drop the weights first, if they are read once and are too large to stay."""
        self._values.evict_first_if(is_read_once)

    def prefetch_descriptor(self) -> None:
        """Fetch the tensor maps ahead of the first load."""
        for loader in self._loaders:
            loader.prefetch_descriptor()

    def start(self, allocator: utils.SmemAllocator) -> None:
        """Allocate the stages."""
        for loader in self._loaders:
            loader.start(allocator)
        self.smem = self._values.smem

    def begin(self, tile: WorkTile) -> None:
        """Do nothing: `load` is told all that it needs."""

    def prefetch_to_l2(self, row: Int32, k: Int32, batch: Int32) -> None:
        """Start to bring into L2 what `load` will read. A whole warp calls this."""
        for loader in self._loaders:
            loader.prefetch_to_l2(row, k, batch)

    def load(self, row: Int32, k: Int32, batch: Int32, stage: Int32, barrier: cute.Pointer) -> None:
        """Start the copies of the tile at `row`, counted at `barrier`. A whole warp calls this."""
        for loader in self._loaders:
            loader.load(row, k, batch, stage, barrier)

    def words(
        self, row: Int32, below: Sequence[int], start: Index, k: range, stage: Int32
    ) -> list[list[Uint32]]:
        """Return a range along K, counted from `start`, of some rows `below` one by eights.

        The swizzle is applied here, once for all rows and stages: the compiler wouldn't see that.
        """
        width, line = self.dtype.width, min(self._row_bytes, SWIZZLE_BYTES)
        swizzled = row * line ^ row * line // SWIZZLE_BYTES % (line // CHUNK_BYTES) * CHUNK_BYTES
        first = self.smem.iterator.toint() + stage * (self.rows * self._row_bytes)
        box_rows = self._values.box_rows
        found: list[list[Uint32]] = [[] for _ in below]
        for byte in range(k.start * width // 8, k.stop * width // 8, CHUNK_BYTES):
            lines, within = divmod(start * width // 8 + byte, line)
            own = first + (swizzled ^ within) + lines * (box_rows * line)
            for words, rows in zip(found, below):
                boxes, rows = divmod(rows, box_rows)
                address = own + (boxes * box_rows * self._row_bytes + rows * line)
                pointer = cute.make_ptr(Uint32, address, cute.AddressSpace.smem, assumed_align=16)
                words += cute.make_tensor(pointer, CHUNK_BYTES // Uint32.bytes).load()
        return found

    def of_group(
        self, row: Int32, below: int, k: Index, k_tile: Int32, stage: Int32
    ) -> list[Numeric]:
        """Return the scale and any zero point of element `k` of a K tile, if there are groups."""
        return [loader.value(row, below, k, k_tile, stage) for loader in self._groups]


def _as_bytes(weights: cute.Tensor) -> cute.Tensor:
    per_byte, (rows, k, batches) = 8 // weights.element_type.width, weights.shape
    down, _, apart = weights.stride
    strides = cute.transform_leaf(lambda step: step // per_byte, (down, apart))
    shape = rows, cute.ceil_div(k, per_byte), batches
    layout = cute.make_layout(shape, stride=(strides[0], 1, strides[1]))
    return cute.make_tensor(cute.recast_ptr(weights.iterator, dtype=Uint8), layout)
