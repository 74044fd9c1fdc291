"""A tensor map: the arguments of `cuTensorMapEncodeTiled` or `cuTensorMapEncodeIm2col`."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from itertools import islice

from ..ir import BF16, F16, F32, F64, S32, S64, U8, U16, U32, U64, Type

MAX_RANK = 5
MAX_DIMENSION = 1 << 32
MAX_STRIDE = 1 << 40  # The first that is too large.
# TMA's addresses wrap at this. A map for ragged rows starts far below its tensor, even below zero.
ADDRESS_SPAN = 1 << 57
TENSOR_MAP_BYTES = 128


class DataType(IntEnum):
    """`CUtensorMapDataType`. Like the enums below, it has the driver's values."""

    UINT8 = 0
    UINT16 = 1
    UINT32 = 2
    INT32 = 3
    UINT64 = 4
    INT64 = 5
    FLOAT16 = 6
    FLOAT32 = 7
    FLOAT64 = 8
    BFLOAT16 = 9
    FLOAT32_FTZ = 10
    TFLOAT32 = 11
    TFLOAT32_FTZ = 12
    U4_ALIGN8B = 13
    U4_ALIGN16B = 14
    U6_ALIGN16B = 15

    @staticmethod
    def of(type: Type) -> DataType:
        """Return the data type that moves elements of an IR type unchanged."""
        if type in _STORAGE:
            return DataType(_STORAGE.index(type))
        return DataType.UINT8 if type.bytes == 1 else DataType.UINT16

    @property
    def type(self) -> Type:
        """The IR type of an element in memory, or of the bytes that narrower ones lie in."""
        return U8 if self in _PACKED_BITS else _STORAGE[self]

    @property
    def bits(self) -> int:
        """The width of an element in global memory."""
        return _PACKED_BITS.get(self) or self.type.bits

    @property
    def is_padded(self) -> bool:
        """Whether each 16 elements, packed as in global memory, begin 16 bytes of shared memory."""
        return self in (DataType.U4_ALIGN16B, DataType.U6_ALIGN16B)

    @property
    def shared_bits(self) -> int:
        """The room that an element takes in shared memory."""
        return 8 if self.is_padded else self.bits


_STORAGE = (U8, U16, U32, S32, U64, S64, F16, F32, F64, BF16, F32, F32, F32)
_PACKED_BITS = {DataType.U4_ALIGN8B: 4, DataType.U4_ALIGN16B: 4, DataType.U6_ALIGN16B: 6}
PADDED_ROW = 128  # The elements in a row of a padded box.


class Interleave(IntEnum):
    """`CUtensorMapInterleave`."""

    NONE = 0
    BYTES_16 = 1
    BYTES_32 = 2


class SwizzleMode(IntEnum):
    """`CUtensorMapSwizzle`. Up to 3, the value is also the number of address bits swizzled."""

    NONE = 0
    BYTES_32 = 1
    BYTES_64 = 2
    BYTES_128 = 3
    BYTES_128_ATOM_32 = 4  # Blackwell's: pairs of chunks change places.

    @property
    def span(self) -> int:
        """The bytes within which chunks of 16 change places."""
        return min(16 << self, 128)


class L2Promotion(IntEnum):
    """`CUtensorMapL2promotion`."""

    NONE = 0
    BYTES_64 = 1
    BYTES_128 = 2
    BYTES_256 = 3


class OobFill(IntEnum):
    """`CUtensorMapFloatOOBfill`: what a load gives for elements outside the tensor."""

    ZERO = 0
    NAN = 1


# The real encoding is opaque. In this one each field has a place whatever the rank, so that
# `tensormap.replace` can change one at a time.
_MAGIC = b"TMAP"
_FIELDS = {
    "address": "Q", "dims": "5Q", "strides": "4Q", "box": "5H", "element_strides": "5B",
    "lower_corner": "3h", "upper_corner": "3h", "last_dimension": "B", "data_type": "B",
    "interleave": "B", "swizzle": "B", "l2_promotion": "B", "oob_fill": "B", "is_im2col": "B",
}  # fmt: skip
_ENCODING = struct.Struct(f"<{''.join(_FIELDS.values())}10x4s")


def field_place(name: str, index: int = 0) -> tuple[int, int]:
    """Return the offset and size in bytes of one number of an encoded tensor map."""
    before = list(_FIELDS.values())[: list(_FIELDS).index(name)]
    size = struct.calcsize(f"<{_FIELDS[name][-1]}")
    return struct.calcsize(f"<{''.join(before)}") + index * size, size


@dataclass(frozen=True)
class TensorMap:
    """How the TMA unit sees a tensor in global memory. Every tuple runs from the innermost out.

    `strides` are in bytes and leave out the innermost dimension, which is contiguous. An im2col
    map has corners, one for each dimension between the channels and the batch (W, H, D), and its
    `box` is (channels per pixel, pixels per column).
    """

    data_type: DataType
    address: int
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    interleave: Interleave = Interleave.NONE
    swizzle: SwizzleMode = SwizzleMode.NONE
    l2_promotion: L2Promotion = L2Promotion.NONE
    oob_fill: OobFill = OobFill.ZERO
    lower_corner: tuple[int, ...] = ()
    upper_corner: tuple[int, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_im2col(self) -> bool:
        return bool(self.lower_corner)

    def validate(self) -> None:
        """Raise a ValueError that names the first of the driver's rules that this map breaks."""
        rank, interleaved = self.rank, self.interleave is not Interleave.NONE
        least = 3 if self.is_im2col or interleaved else 1
        _require(least <= rank <= MAX_RANK, f"the rank must be from {least} to 5", rank)
        lengths = (len(self.strides), len(self.box), len(self.element_strides))
        wanted = (rank - 1, 2 if self.is_im2col else rank, rank)
        _require(lengths == wanted, f"strides, box and element strides number {wanted}", lengths)
        unit = _alignment(self.data_type, self.interleave)
        _require(
            self.address % unit == 0,
            f"the tensor's address must be a multiple of {unit} bytes",
            hex(self.address),
        )
        _require(
            all(1 <= extent <= MAX_DIMENSION for extent in self.dims),
            "each dimension must be from 1 to 2^32",
            self.dims,
        )
        _require(
            all(0 <= stride < MAX_STRIDE and stride % unit == 0 for stride in self.strides),
            f"each stride but the innermost must be a multiple of {unit} bytes, from 0 to 2^40",
            self.strides,
        )
        _require(
            all(1 <= step <= 8 for step in self.element_strides),
            "each element stride must be from 1 to 8",
            self.element_strides,
        )
        _require(
            self.oob_fill is OobFill.ZERO or self.data_type.type.is_float,
            "only floats can be filled with NaN",
            self.data_type.name,
        )
        self._validate_box()
        if self.data_type in _PACKED_BITS:
            self._validate_packing()

    def _validate_packing(self) -> None:
        name, is_padded = self.data_type.name, self.data_type.is_padded
        unit = PADDED_ROW if is_padded else 2
        rule = f"with {name} the innermost dimension must be a multiple of {unit}"
        _require(self.dims[0] % unit == 0, rule, self.dims[0])
        if is_padded:
            rule = f"with {name} the box's inner side must be {PADDED_ROW}"
            _require(self.box[0] == PADDED_ROW, rule, self.box[0])
            allowed = self.swizzle in (SwizzleMode.NONE, SwizzleMode.BYTES_128)
            _require(allowed, f"{name} has the 128-byte swizzle or none", self.swizzle.name)

    def _validate_box(self) -> None:
        if self.is_im2col:
            _require(1 <= self.box[0] <= 256, "a pixel has 1 to 256 channels", self.box[0])
            _require(1 <= self.box[1] <= 1024, "a column has 1 to 1024 pixels", self.box[1])
            self._validate_corners()
        else:
            fits = all(1 <= side <= 256 for side in self.box)
            _require(fits, "each side of the box must be from 1 to 256", self.box)
        row = self.box[0] * self.data_type.shared_bits / 8
        if self.interleave is Interleave.NONE:
            _require(
                row % 16 == 0, "the box's inner side must be a multiple of 16 bytes", f"{row:g}"
            )
            _require(
                self.swizzle is SwizzleMode.NONE or row <= self.swizzle.span,
                f"the box's inner side must fit the swizzle's {self.swizzle.span} bytes",
                f"{row:g}",
            )
        elif self.interleave is Interleave.BYTES_32:
            matches = self.swizzle is SwizzleMode.BYTES_32
            _require(matches, "a 32-byte interleave needs the 32-byte swizzle", self.swizzle.name)

    def _validate_corners(self) -> None:
        corners = lower, upper = self.lower_corner, self.upper_corner
        count = self.rank - 2
        _require(len(lower) == len(upper) == count, f"a corner has {count} offsets", corners)
        limit = 1 << 16 // count - 1
        _require(
            all(-limit <= offset < limit for offset in lower + upper),
            f"at rank {self.rank} the corners must be from {-limit} to {limit - 1}",
            corners,
        )
        _require(
            all(extent + high > low for extent, low, high in zip(self.dims[1:], lower, upper)),
            "the box between the corners must not be empty",
            corners,
        )

    def to_bytes(self) -> bytes:
        """Return the 128 bytes that stand for a valid map in simulated memory."""

        def padded(numbers: tuple[int, ...], length: int, filler: int) -> tuple[int, ...]:
            return numbers + (filler,) * (length - len(numbers))

        return _ENCODING.pack(
            self.address,
            *padded(self.dims, 5, 1),
            *padded(self.strides, 4, 0),
            *padded(self.box, 5, 1),
            *padded(self.element_strides, 5, 1),
            *padded(self.lower_corner, 3, 0),
            *padded(self.upper_corner, 3, 0),
            self.rank - 1,
            self.data_type,
            self.interleave,
            self.swizzle,
            self.l2_promotion,
            self.oob_fill,
            self.is_im2col,
            _MAGIC,
        )

    @staticmethod
    @lru_cache(maxsize=256)
    def from_bytes(encoded: bytes) -> TensorMap:
        """Return the map that `to_bytes` gave these bytes for. Raises ValueError if invalid."""
        address, *numbers, magic = _ENCODING.unpack(encoded)
        if magic != _MAGIC:
            raise ValueError("these 128 bytes are not a tensor map")
        last, data_type, interleave, swizzle, promotion, fill, is_im2col = numbers[25:]
        rank = last + 1
        _require(rank <= MAX_RANK, "the rank must be from 1 to 5", rank)
        corners = rank - 2 if is_im2col else 0
        decoded = TensorMap(
            DataType(data_type),
            address,
            tuple(numbers[:rank]),
            tuple(numbers[5 : 4 + rank]),
            tuple(numbers[9 : 9 + (2 if is_im2col else rank)]),
            tuple(numbers[14 : 14 + rank]),
            Interleave(interleave),
            SwizzleMode(swizzle),
            L2Promotion(promotion),
            OobFill(fill),
            tuple(numbers[19 : 19 + corners]),
            tuple(numbers[22 : 22 + corners]),
        )
        decoded.validate()
        return decoded


@dataclass(frozen=True)
class TensorMapFormat:
    """The part of a tensor map that is compiled in: all but its address and its sizes."""

    data_type: DataType
    rank: int
    box: tuple[int, ...]
    element_strides: tuple[int, ...] | None = None
    swizzle: SwizzleMode = SwizzleMode.NONE
    interleave: Interleave = Interleave.NONE
    l2_promotion: L2Promotion = L2Promotion.BYTES_128
    oob_fill: OobFill = OobFill.ZERO
    im2col: bool = False

    @property
    def spatial_rank(self) -> int:
        """How many dimensions have corners and traversal strides."""
        return self.rank - 2 if self.im2col else 0

    @property
    def alignment(self) -> int:
        """What the address and the strides must be multiples of."""
        return _alignment(self.data_type, self.interleave)

    def build(self, address: int, *numbers: int) -> TensorMap:
        """Return the map for operands that are Python numbers. Raises ValueError if invalid."""
        rest = iter(numbers)
        dims, strides, lower, upper, steps = (
            tuple(islice(rest, max(count, 0)))
            for count in (self.rank, self.rank - 1, *[self.spatial_rank] * 3)
        )
        steps = (1, *steps, 1) if self.im2col else self.element_strides or (1,) * self.rank
        modes = (self.interleave, self.swizzle, self.l2_promotion, self.oob_fill)
        made = TensorMap(
            self.data_type, address, dims, strides, self.box, steps, *modes, lower, upper
        )
        made.validate()
        return made


def _alignment(data_type: DataType, interleave: Interleave) -> int:
    return 32 if interleave is Interleave.BYTES_32 or data_type.is_padded else 16


def _require(holds: bool, rule: str, found: object) -> None:
    if not holds:
        raise ValueError(f"invalid tensor map: {rule}, but got {found}")
