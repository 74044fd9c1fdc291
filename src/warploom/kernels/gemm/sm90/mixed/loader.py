"""Loads narrow weights by TMA, with the scales and zero points of their groups."""

from __future__ import annotations

from typing import NamedTuple

from warploom import Boolean, Int32, Numeric, Uint8, Uint32, cute, utils

from ....common.scales import Scale
from ....common.tensors import CHUNK_BYTES, SWIZZLE_BYTES, Index, is_constant
from ....common.tile_scheduler import WorkTile
from ....common.tma_load import Staging, TmaLoader

SECOND_HALF_REFUSAL = "the scales of the second half of B must start on a multiple of 16 bytes"
_BOX_ALIGNMENT = 128  # In shared memory.


class SwizzledStages:
    """Finds words in K-major stages of `rows` by `tile_k`, which are in boxes of `box_rows`.

    A thread's `offset` has the swizzle once for all rows and stages, which the compiler would not
    see in a tensor's.
    """

    def __init__(
        self, smem: cute.Tensor, dtype: type[Numeric], rows: int, box_rows: int, tile_k: int
    ) -> None:
        self._start, self._width = smem.iterator.toint(), dtype.width
        self._rows, self._box_rows, self._row_bytes = rows, box_rows, tile_k * dtype.width // 8
        self._line = min(self._row_bytes, SWIZZLE_BYTES)

    def offset(self, row: Int32, k: Index) -> Int32:
        """Return the byte of an element in the first box."""
        lines, within = divmod(k * self._width // 8, self._line)
        swizzle = row * self._line // SWIZZLE_BYTES % (self._line // CHUNK_BYTES) * CHUNK_BYTES
        return Int32((lines * self._box_rows + row) * self._line + (swizzle ^ within))

    def bytes_below(self, rows: int) -> int:
        """Return how far it is to go down by a multiple of eight rows, or to the next box."""
        boxes, rows = divmod(rows, self._box_rows)
        return boxes * self._box_rows * self._row_bytes + rows * self._line

    def words(self, offset: Int32, below: int, k: int, stage: Int32, count: int) -> cute.Tensor:
        """Return those further down and along K. That `k` shares no bit with the offset's."""
        lines, within = divmod(k * self._width // 8, self._line)
        constant = lines * self._box_rows * self._line + self.bytes_below(below)
        address = (
            self._start + stage * (self._rows * self._row_bytes) + (offset ^ within) + constant
        )
        space, size = cute.AddressSpace.smem, count * Uint32.bytes
        return cute.make_tensor(cute.make_ptr(Uint32, address, space, assumed_align=size), count)


class Grouping(NamedTuple):
    """How the scales of groups of `size` along K are stored, or their zero points."""

    size: int
    element_bytes: int
    is_k_major: bool

    @classmethod
    def of(cls, values: cute.Tensor, size: int) -> Grouping:
        return cls(size, values.element_type.bytes, not is_constant(values.stride[0], 1))

    @classmethod
    def all_of(cls, scale: Scale | None) -> list[Grouping]:
        """Return that of the factors and that of any zero points, if they vary along K."""
        return [cls.of(values, size) for values, size in _grouped(scale)]

    def can_start_at(self, row: Index) -> Boolean | bool:
        """Whether TMA can load a box from a row on."""
        return self.is_k_major or row * self.element_bytes % CHUNK_BYTES == 0

    def per_box(self, tile_k: int) -> int:
        """Return the groups that a stage holds. Along the major mode, TMA moves whole chunks."""
        return max(tile_k // self.size, CHUNK_BYTES // self.element_bytes if self.is_k_major else 1)

    def box_bytes(self, rows: int, tile_k: int) -> int:
        """Return the shared memory for a box of so many rows."""
        return int(cute.round_up(rows * self.per_box(tile_k) * self.element_bytes, _BOX_ALIGNMENT))


@cute.jit
def check_second_half(groupings: list[Grouping], half: Index) -> None:
    """Refuse a gate whose second half, from row `half` on, has scales that TMA can't load."""
    for grouping in groupings:
        assert grouping.can_start_at(half), SECOND_HALF_REFUSAL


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
    """Loads K-major weights of shape (rows, K, L) as they are stored."""

    is_k_major, order = True, utils.LayoutEnum.ROW_MAJOR
    smem: cute.Tensor  # Of bytes.
    stages: SwizzledStages  # Once started.

    def __init__(self, weights: cute.Tensor, scale: Scale | None, staging: Staging) -> None:
        self.dtype, self.rows, self.tile_k = weights.element_type, staging.rows, staging.tile_k
        in_bytes = staging._replace(tile_k=self.tile_k * self.dtype.width // 8)
        self._values = TmaLoader(_as_bytes(weights), in_bytes)
        self.k_tiles, self.group = self._values.k_tiles, scale.block[1] if scale else None
        self._groups = [_GroupLoader(values, staging, size) for values, size in _grouped(scale)]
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
        self.smem, box_rows = self._values.smem, self._values.box_rows
        self.stages = SwizzledStages(self.smem, self.dtype, self.rows, box_rows, self.tile_k)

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

    def of_group(
        self, row: Int32, below: int, k: Index, k_tile: Int32, stage: Int32
    ) -> list[Numeric]:
        """Return the scale and any zero point of element `k` of a K tile, if there are groups."""
        return [loader.value(row, below, k, k_tile, stage) for loader in self._groups]


def _grouped(scale: Scale | None) -> list[tuple[cute.Tensor, int]]:
    if scale is None or (size := scale.block[1]) is None:
        return []
    return [(values, size) for values in (scale.tensor, scale.zero_points) if values is not None]


def _as_bytes(weights: cute.Tensor) -> cute.Tensor:
    """Unlike `recast_tensor`, it takes an odd K."""
    per_byte, (rows, k, batches) = 8 // weights.element_type.width, weights.shape
    down, _, apart = weights.stride
    strides = cute.transform_leaf(lambda step: step // per_byte, (down, apart))
    shape = rows, cute.ceil_div(k, per_byte), batches
    layout = cute.make_layout(shape, stride=(strides[0], 1, strides[1]))
    return cute.make_tensor(cute.recast_ptr(weights.iterator, dtype=Uint8), layout)
