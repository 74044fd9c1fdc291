"""The two ends of a bulk copy: a tile of shared memory, and a run or a box of global memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ...hw.packing import pack_bits
from ...hw.spaces import Space
from ...hw.tensor_map import (
    ADDRESS_SPAN,
    PADDED_ROW,
    DataType,
    Interleave,
    OobFill,
    SwizzleMode,
    TensorMap,
)
from ..checks import overruns, races
from ..checks.footprint import footprint_of_runs
from ..checks.history import WEAK, AsyncAccess
from ..lanes import Bytes
from ..memory.accesses import require_store
from ..memory.global_memory import Region
from ..memory.shared_memory import SharedMemory
from ..mma.formats import TF32_BITS
from .boxes import CHUNK, CHUNK_BYTES, chunk_order, rows_of
from .map_cache import fetch_tensor_map

if TYPE_CHECKING:
    from ..warp import Warp

_PADDING = 0xA5  # Stands for what the gaps of a padded box hold, which is anything.
_NAN_FILL = 0x7FF7  # Repeated, this is a NaN in every float type of 16 bits or more.


@dataclass(slots=True)
class Tile:
    """`size` bytes of shared memory. They are read and written in their order before swizzling."""

    shared: SharedMemory
    address: int
    size: int
    swizzle: int = 0

    def _chunks(self, contents: Bytes) -> tuple[Any, Any]:
        offset = self.address - self.shared.address
        chunks = contents[offset : offset + self.size].view(CHUNK)
        return chunks, chunk_order(self.address % 1024, self.size, self.swizzle)

    def read(self, contents: Bytes) -> Bytes:
        """Return its part of the memory's data or shadow bits."""
        chunks, order = self._chunks(contents)
        data: Bytes = chunks.take(order).view(np.uint8)
        return data

    def first_undefined(self) -> int:
        """Return the offset in shared memory of the tile's first undefined byte."""
        offset = self.address - self.shared.address
        return offset + int(np.flatnonzero(self.shared.shadow[offset : offset + self.size])[0])

    def write(self, contents: Bytes, data: Bytes) -> None:
        chunks, order = self._chunks(contents)
        chunks[order] = data.view(CHUNK)

    def start(
        self, warp: Warp, writes: bool, scope: int = WEAK, source: Tile | None = None
    ) -> list[AsyncAccess]:
        """Check an access, as `Run.start` does."""
        base, footprint = footprint_of_runs(np.array([self.address]), warp.mask, self.size)
        overruns.check(warp, self.shared, base, footprint, writes)
        contents = None
        if source is not None:
            contents = hash((self.address, source.read(source.shared.data).tobytes()))
        return [
            races.start_async(warp, self.shared, base, footprint, writes, True, scope, contents)
        ]

    def tile(self, warp: Warp, space: Space, address: int) -> Tile:
        """Return the tile at `address` that can hold a copy of this."""
        return _tile_at(warp, space, address, self.size, CHUNK_BYTES)


@dataclass(slots=True)
class Run:
    """Rows of global memory, which together are `shape` bytes, rows by columns.

    Only the `columns` of the `rows` lie inside the tensor; they begin at `starts`.
    """

    region: Region | None
    shape: tuple[int, int]
    rows: Any
    columns: slice
    starts: Any

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def _width(self) -> int:
        return int(self.columns.stop - self.columns.start)

    def _windows(self, region: Region) -> tuple[Any, Any]:
        """The region as overlapping rows, one at each byte, and the numbers of ours among them."""
        shape = (len(region.data) - self._width + 1, self._width)
        return np.ndarray(shape, np.uint8, region.data, 0, (1, 1)), self.starts - region.address

    def _blank(self) -> Bytes:
        return np.zeros(self.shape, np.uint8)

    def read(self) -> Bytes:
        data = self._blank()
        if self.region is not None:
            windows, ours = self._windows(self.region)
            data[self.rows, self.columns] = windows[ours]
        return data.ravel()

    def inside(self, data: Bytes) -> Bytes:
        """Return the part of a whole tile that lies inside the tensor."""
        part: Bytes = data.reshape(self.shape)[self.rows, self.columns]
        return part

    def write(self, data: Bytes) -> None:
        if self.region is not None:
            windows, ours = self._windows(self.region)
            windows[ours] = self.inside(data)

    def start(
        self, warp: Warp, writes: bool, scope: int = WEAK, source: Tile | None = None
    ) -> list[AsyncAccess]:
        """Check an access. Plain stores of the same bytes, from their `source`s, don't race."""
        if self.region is None or not warp.device.check:
            return []
        base, footprint = footprint_of_runs(self.starts, warp.mask, self._width)
        overruns.check(warp, self.region, base, footprint, writes)
        contents = None
        if source is not None:
            data = self.inside(source.read(source.shared.data))
            contents = hash((self.starts.tobytes(), data.tobytes()))
        return [
            races.start_async(warp, self.region, base, footprint, writes, True, scope, contents)
        ]

    def tile(self, warp: Warp, space: Space, address: int) -> Tile:
        """Return the tile at `address` that this is copied to or from."""
        return _tile_at(warp, space, address, self.size, CHUNK_BYTES)


@dataclass(slots=True)
class Box(Run):
    """The rows that a tensor map and coordinates pick."""

    tensor_map: TensorMap

    def _blank(self) -> Bytes:
        fill = _NAN_FILL if self.tensor_map.oob_fill is OobFill.NAN else 0
        return np.full((self.shape[0], self.shape[1] // 2), fill, np.uint16).view(np.uint8)

    def read(self) -> Bytes:
        data = Run.read(self)
        if self.tensor_map.data_type in (DataType.TFLOAT32, DataType.TFLOAT32_FTZ):
            words = data.view(np.uint32)
            rounded = words + (0xFFF + (words >> 13 & 1)) & TF32_BITS
            np.copyto(words, rounded, where=np.isfinite(words.view(np.float32)))
        return data

    def tile(self, warp: Warp, space: Space, address: int) -> Tile:
        kind = self.tensor_map.data_type
        tile = _tile_at(warp, space, address, self.size * kind.shared_bits // kind.bits, 128)
        tile.swizzle = self.tensor_map.swizzle
        return tile


@dataclass(slots=True)
class PaddedBox(Box):
    """A box of 4- or 6-bit elements, of which 16 take 16 bytes in shared memory.

    A load packs them at the start of those bytes. A store takes one from each byte.
    """

    def read(self) -> Bytes:
        packed = Run.read(self).reshape(-1, 2 * self.tensor_map.data_type.bits)
        padding = ((0, 0), (0, CHUNK_BYTES - packed.shape[1]))
        return np.pad(packed, padding, constant_values=_PADDING).ravel()

    def inside(self, data: Bytes) -> Bytes:
        return Run.inside(self, pack_bits(data, self.tensor_map.data_type.bits))


def _tile_at(warp: Warp, space: Space, address: int, size: int, alignment: int) -> Tile:
    shared = require_store(warp, space, address, size, space is Space.SHARED_CLUSTER, alignment)
    assert isinstance(shared, SharedMemory)
    return Tile(shared, address, size)


def check_run(warp: Warp, address: int, size: int) -> None:
    """Refuse an address or a size that a bulk copy can't take."""
    if size <= 0 or size % CHUNK_BYTES:
        warp.fail("invalid-operand", f"needs a size that is a positive multiple of 16, not {size}")
    if address % CHUNK_BYTES:
        fault = f"needs an address that is a multiple of 16, but this lies {address % 16} past one"
        warp.fail("misaligned", fault)


def shared_run(warp: Warp, address: int, size: int) -> Tile:
    """Return a range of the CTA's own shared memory."""
    check_run(warp, address, size)
    return _tile_at(warp, Space.SHARED, address, size, CHUNK_BYTES)


def global_run(warp: Warp, address: int, size: int, writing: bool = False) -> Run:
    """Return a range of global memory."""
    check_run(warp, address, size)
    region = require_store(warp, Space.GLOBAL, address, size, writing, CHUNK_BYTES)
    assert isinstance(region, Region)
    return Run(region, (1, size), slice(None), slice(0, size), np.array([address]))


def box_of(
    warp: Warp,
    address: int,
    rank: int,
    start: Sequence[int],
    offsets: Sequence[int],
    writing: bool = False,
) -> Box:
    """Return the box at `start` of the tensor map at `address`. Only im2col has `offsets`."""
    tensor_map = fetch_tensor_map(warp, address, rank, bool(offsets))
    kind = tensor_map.data_type
    element, bits = kind.type.bytes, kind.bits
    _check_box(warp, tensor_map, start, offsets, writing)
    distances, inside = rows_of(tensor_map, start, offsets)
    first = max(start[0], 0)
    extent = tensor_map.dims[0]
    if writing:  # The hardware stores whole chunks, even where a row ends inside one.
        extent += -extent % (8 * CHUNK_BYTES // kind.shared_bits)
    last = max(min(start[0] + tensor_map.box[0], extent), first)
    columns = slice((first - start[0]) * bits // 8, (last - start[0]) * bits // 8)
    origin = (tensor_map.address + first * bits // 8) % ADDRESS_SPAN
    starts = (distances[inside] + origin) % ADDRESS_SPAN
    region = None
    if first < last and len(starts):
        memory, end = warp.device.memory, int(starts.max()) + (last - first) * bits // 8
        region = memory.find(int(starts.min()), end, writing)
        if region is None:
            is_last = memory.find(int(starts.min()), int(starts.min()) + 1, writing)
            rule, target = memory.explain_fault(
                end - element if is_last else int(starts.min()), element
            )
            extents = f"dimensions {tensor_map.dims} and strides {tensor_map.strides}"
            hint = f"check the tensor map's {extents}"
            warp.fail(rule, f"{'writes' if writing else 'reads'} {target}", hint)
    is_filled = not writing and (len(starts) < len(inside) or last - first < tensor_map.box[0])
    base = tensor_map.address  # That of an empty array is 0 here, whatever it is on a GPU.
    if is_filled and base and not warp.device.memory.find(base, base + 1):
        fault = (
            "fills with zeros, for which TMA reads the tensor map's start, but no array has that"
        )
        warp.fail("tensor-map", fault, "a tensor map that is loaded from must start in its tensor")
    shape = (len(inside), tensor_map.box[0] * bits // 8)
    return (PaddedBox if kind.is_padded else Box)(
        region, shape, inside, columns, starts, tensor_map
    )


def _check_box(
    warp: Warp, tensor_map: TensorMap, start: Sequence[int], offsets: Sequence[int], writing: bool
) -> None:
    kind, swizzle = tensor_map.data_type, tensor_map.swizzle
    if kind.bits < 8 and warp.device.kernel.target.capability < 100:
        warp.fail("tensor-map", f"has a map of {kind.name}, which needs sm_100")
    if kind is DataType.U4_ALIGN16B and writing:
        warp.fail("tensor-map", f"can't store through a map of {kind.name}")
    if kind.is_padded and start[0] % PADDED_ROW:
        fault = f"starts at inner coordinate {start[0]}, which is not a multiple of {PADDED_ROW}"
        warp.fail("misaligned", fault)
    if len(start) > len(tensor_map.dims) and (rows := tensor_map.box[1]) != 1:
        warp.fail("tensor-map", f"takes four boxes of one row, but the map's box has {rows} rows")
    if tensor_map.interleave is not Interleave.NONE:
        warp.fail("unsupported", "is not simulated for interleaved layouts")
    if swizzle is not SwizzleMode.NONE and tensor_map.box[0] * kind.shared_bits != 8 * swizzle.span:
        warp.fail("unsupported", "is not simulated for a box that is narrower than its swizzle")
    if start[0] * kind.shared_bits % (8 * CHUNK_BYTES):
        fault = f"starts at inner coordinate {start[0]}, which is not on a multiple of 16 bytes"
        warp.fail("misaligned", fault)
    if writing and min(start) < 0:
        warp.fail("invalid-operand", f"can't store at the negative coordinates {tuple(start)}")
    for axis, offset in enumerate(offsets):
        low = tensor_map.lower_corner[axis]
        end = tensor_map.dims[axis + 1] + tensor_map.upper_corner[axis]
        if not low <= start[axis + 1] < end:
            fault = f"starts at {tuple(start)}, but coordinate {axis + 1} must be in [{low}, {end})"
            warp.fail("invalid-operand", fault)
        if offset >> 16 // len(offsets):
            fault = f"has the im2col offset {offset}, which must be below {1 << 16 // len(offsets)}"
            warp.fail("invalid-operand", fault)
