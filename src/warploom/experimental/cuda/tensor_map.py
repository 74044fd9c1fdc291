"""A tensor map, and making one from an address, extents and strides."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from math import prod
from typing import Any, NamedTuple

from ... import ir
from ...cute import make_ptr
from ...cute.pointer import check_dtype
from ...cute.raw import Pointer
from ...cute.storage import storage_bits
from ...frontend.dtypes import Float6E2M3FNx4, Float6E3M2FNx4
from ...frontend.immutable import Immutable
from ...frontend.numeric import (
    Float4E2M1FN,
    Float6E3M2FN,
    Float32,
    Int32,
    Int64,
    Numeric,
    Scalar,
    TFloat32,
    Uint8,
    Uint64,
    from_ir,
    is_dynamic,
    to_ir,
)
from ...frontend.user_op import public_op
from ...hw.tensor_map import DataType, Interleave, L2Promotion, OobFill, SwizzleMode
from ...isa.tensor_map import EncodeTensorMap, TensorMapAddress
from ...layout import Swizzle

_STRIDE_UNIT = 16


class TensorMapSwizzle(IntEnum):
    """The bytes of a row in shared memory within which chunks of 16 change places."""

    none = 0
    s32b = 1
    s64b = 2
    s128b = 3
    s128b_atom_32b = 4  # Blackwell's, in which pairs of chunks do.
    s128b_atom_32b_flip_8b = 5  # No tensor map can be made with this one or the next.
    s128b_atom_64b = 6

    def to(self, kind: Any) -> Any:
        """Return the same swizzle as a `Swizzle`, a `Tcgen05SmemSwizzle` or a `WgmmaSwizzle`."""
        if hasattr(kind, "from_name"):
            return kind.from_name(self.name)
        if not hasattr(kind, "from_tensor_map"):
            raise TypeError(
                f"a tensor map's swizzle converts to another kind of swizzle, not {kind}"
            )
        return kind.from_tensor_map(self)


class TensorMapL2Promotion(IntEnum):
    """A hint of how many bytes L2 fetches at a time."""

    none = 0
    l2_64b = 1
    l2_128b = 2
    l2_256b = 3


class TensorMapInterleave(IntEnum):
    """The bytes of channels that lie together, as in NC/8HWC8. The simulator runs only `none`."""

    none = 0
    interleave_16b = 1
    interleave_32b = 2


class TensorMapFloatOOBFill(IntEnum):
    """What a load gives outside the tensor: zeros, or for floats a NaN."""

    none = 0
    nan_request_zero_fma = 1


class TensorMapDataType(IntEnum):
    """The driver's element types. As a `tma_format`, one stands for its `TensorMapDataFormat`."""

    uint8 = 0
    uint16 = 1
    uint32 = 2
    int32 = 3
    uint64 = 4
    int64 = 5
    float16 = 6
    float32 = 7
    float64 = 8
    bfloat16 = 9
    float32_ftz = 10
    tfloat32 = 11
    tfloat32_ftz = 12
    f416u4_align8b = 13
    f416u4_align16b = 14
    f416u6_align16b = 15

    @property
    def bit_width(self) -> int:
        """The width of an element in global memory."""
        return DataType(self).bits


class TensorMapDataFormat(IntEnum):
    """How elements are stored: as their type says, or a byte each. FTZ flushes in reductions.

    Blackwell's B4 and B6 are packed in global memory. In shared memory B4X16 is too, and the others
    pad each 16 elements to 16 bytes, which is also the default for types of 4 and 6 bits.
    """

    DEFAULT = 0
    BYTE = 1
    B4X16 = 2
    B4X16_P64 = 3
    B6X16_P32 = 4
    F32_FTZ = 5
    TF32_FTZ = 6


_PACKED = {
    TensorMapDataFormat.B4X16: DataType.U4_ALIGN8B,
    TensorMapDataFormat.B4X16_P64: DataType.U4_ALIGN16B,
    TensorMapDataFormat.B6X16_P32: DataType.U6_ALIGN16B,
}
_FLUSHED = {
    TensorMapDataFormat.F32_FTZ: DataType.FLOAT32_FTZ,
    TensorMapDataFormat.TF32_FTZ: DataType.TFLOAT32_FTZ,
}
_FORMATS = {kind: stored for stored, kind in (_PACKED | _FLUSHED).items()}
_NOT_BY_WIDTH = {
    DataType.TFLOAT32: TFloat32,
    DataType.TFLOAT32_FTZ: TFloat32,
    DataType.U4_ALIGN8B: Float4E2M1FN,
    DataType.U4_ALIGN16B: Float4E2M1FN,
    DataType.U6_ALIGN16B: Float6E3M2FN,
}


class TensorMap(Immutable):
    """How the TMA unit sees a tensor. A kernel takes it as `GridConstant[TensorMap]`.

    `box_dims`, the shape of what one copy moves, goes from the innermost dimension out.
    """

    __slots__ = ("_value", "box_dims", "dtype", "swizzle", "tma_format")

    def __init__(
        self,
        value: ir.Value,
        swizzle: TensorMapSwizzle,
        dtype: type[Numeric],
        tma_format: TensorMapDataFormat,
        box_dims: tuple[int, ...],
    ) -> None:
        self._value = value
        self.swizzle = swizzle
        self.dtype = dtype
        self.tma_format = tma_format
        self.box_dims = box_dims

    def __repr__(self) -> str:
        return f"TensorMap({self.dtype}, box_dims={self.box_dims}, swizzle={self.swizzle.name})"

    @public_op
    def get_ptr(self) -> Pointer:
        """Return, in a kernel, the address that the TMA primitives take."""
        return Pointer(make_ptr(Uint8, Uint64.wrap(TensorMapAddress()(self._value))))

    @property
    def element_type(self) -> type[Numeric]:
        return self.dtype

    @property
    def shared_storage_dtype(self) -> type[Numeric]:
        """A type as wide as the room that an element takes in shared memory."""
        kind = _data_type(self.dtype, self.tma_format)
        if kind is DataType.U4_ALIGN8B:
            return Float4E2M1FN
        return Uint8 if kind.is_padded else self.dtype

    @property
    def box_volume(self) -> int:
        """The elements in a box."""
        return prod(self.box_dims)

    @property
    def shared_storage_bytes(self) -> int:
        """The bytes that a box takes in shared memory, where a swizzle pads short rows."""
        if self.swizzle is TensorMapSwizzle.none:
            return self.box_volume * _data_type(self.dtype, self.tma_format).shared_bits // 8
        return SwizzleMode(self.swizzle).span * prod(self.box_dims[1:])

    @public_op
    def global_tx_bytes(self) -> int:
        """Return the bytes that the load of one box counts on its mbarrier."""
        return self.box_volume * _data_type(self.dtype, self.tma_format).bits // 8


@public_op
def create_tensor_map_tiled(
    global_address: Scalar,
    dtype: type[Numeric],
    global_dims: Sequence[Scalar],
    global_strides: Sequence[Scalar],
    box_dims: Sequence[int],
    *,
    traversal_strides: Sequence[int] | None = None,
    interleave: TensorMapInterleave | None = None,
    swizzle: TensorMapSwizzle | Swizzle | None = None,
    l2_promotion: TensorMapL2Promotion | None = None,
    oob_fill: TensorMapFloatOOBFill | None = None,
    tma_format: TensorMapDataFormat | TensorMapDataType | None = None,
) -> TensorMap:
    """Return the tensor map of the tensor at an address. Host code calls this.

    Every sequence goes from the innermost dimension out. `global_strides` leaves that dimension
    out, since it is contiguous, and counts in units of 16 bytes. A copy takes one in each
    `traversal_strides` of the box's outer sides. A load gives `oob_fill` for what lies outside the
    tensor, and a store skips it. L2 promotion is 128 bytes unless it is given.
    """
    if len(box_dims) != len(global_dims):
        raise ValueError(f"the box {box_dims} doesn't fit {len(global_dims)} dimensions")
    modes = Modes(interleave, swizzle, l2_promotion, oob_fill, tma_format)
    strides = [Int64(stride) * _STRIDE_UNIT for stride in global_strides]
    return encode(global_address, dtype, global_dims, strides, box_dims, modes, traversal_strides)


@public_op
def create_tensor_map_im2col(
    global_address: Scalar,
    dtype: type[Numeric],
    global_dims: Sequence[Scalar],
    global_strides: Sequence[Scalar],
    lower_corner: Sequence[Scalar],
    upper_corner: Sequence[Scalar],
    channels_per_pixel: int,
    pixels_per_column: int,
    *,
    traversal_strides: Sequence[Scalar] | None = None,
    interleave: TensorMapInterleave | None = None,
    swizzle: TensorMapSwizzle | Swizzle | None = None,
    l2_promotion: TensorMapL2Promotion | None = None,
    oob_fill: TensorMapFloatOOBFill | None = None,
    tma_format: TensorMapDataFormat | TensorMapDataType | None = None,
) -> TensorMap:
    """As `create_tensor_map_tiled`, for copies in the mode IM2COL of images (C, W, H, D, N).

    The corners move the two ends of the range that a filter's base walks, by `traversal_strides`.
    All three have a number for each dimension between the channels and the batch.
    """
    count = len(global_dims) - 2
    walk = lower_corner, upper_corner, traversal_strides or [1] * count
    if any(len(numbers) != count for numbers in walk):
        raise ValueError(f"the corners and traversal strides of this map have {count} numbers each")
    modes = Modes(interleave, swizzle, l2_promotion, oob_fill, tma_format)
    strides = [Int64(stride) * _STRIDE_UNIT for stride in global_strides]
    box, numbers = (channels_per_pixel, pixels_per_column), [n for each in walk for n in each]
    return encode(global_address, dtype, global_dims, strides, box, modes, im2col=numbers)


@public_op
def get_dsl_type_to_tensormap_type(dtype: type[Numeric]) -> TensorMapDataType:
    """Return the driver's type for elements of a numeric type."""
    return TensorMapDataType(_data_type(dtype, TensorMapDataFormat.DEFAULT))


@public_op
def get_tensormap_type_to_dsl_type(tensormap_type: TensorMapDataType) -> type[Numeric]:
    """Return a numeric type that one of the driver's holds."""
    kind = DataType(tensormap_type)
    return _NOT_BY_WIDTH.get(kind) or type(from_ir(ir.Constant(kind.type, 0)))


class Modes(NamedTuple):
    """The options that all builders take, as they were given."""

    interleave: TensorMapInterleave | None
    swizzle: TensorMapSwizzle | Swizzle | None
    l2_promotion: TensorMapL2Promotion | None
    oob_fill: TensorMapFloatOOBFill | None
    tma_format: TensorMapDataFormat | TensorMapDataType | None

    @property
    def stored(self) -> TensorMapDataFormat:
        if isinstance(self.tma_format, TensorMapDataType):
            return _FORMATS.get(DataType(self.tma_format), TensorMapDataFormat.DEFAULT)
        return TensorMapDataFormat(self.tma_format or 0)

    @property
    def swizzle_mode(self) -> TensorMapSwizzle:
        given = self.swizzle
        if not isinstance(given, Swizzle):
            mode = TensorMapSwizzle(given or 0)
        elif given.num_bits == 0 or (
            given.num_bits <= 3 and (given.num_base, given.num_shift) == (4, 3)
        ):
            mode = TensorMapSwizzle(given.num_bits)
        else:
            raise ValueError(f"a tensor map can't swizzle byte addresses by {given}")
        if mode > TensorMapSwizzle.s128b_atom_32b:
            raise ValueError(f"warploom's tensor maps don't have the swizzle {mode.name}")
        return mode


def encode(
    address: Scalar,
    dtype: type[Numeric],
    dims: Sequence[Scalar],
    byte_strides: Sequence[Scalar],
    box_dims: Sequence[int],
    modes: Modes,
    element_strides: Sequence[int] | None = None,
    im2col: Sequence[Scalar] | None = None,
) -> TensorMap:
    """Return a tensor map, given strides in bytes and any further operands of an im2col one."""
    rank = len(dims)
    if len(byte_strides) != rank - 1:
        raise ValueError(
            f"a tensor map of {rank} dimensions has {rank - 1} strides, not {len(byte_strides)}"
        )
    if any(map(is_dynamic, (*box_dims, *(element_strides or ())))):
        raise ValueError("the box of a tensor map must be known while compiling")
    box, promotion = tuple(map(int, box_dims)), modes.l2_promotion
    steps = None if element_strides is None else tuple(map(int, element_strides))
    value = EncodeTensorMap(
        _data_type(dtype, modes.stored),
        rank,
        box,
        steps,
        SwizzleMode(modes.swizzle_mode),
        Interleave(modes.interleave or 0),
        L2Promotion.BYTES_128 if promotion is None else L2Promotion(promotion),
        OobFill(modes.oob_fill or 0),
        im2col is not None,
    )(
        to_ir(address, Uint64),
        *[to_ir(number, Int64) for number in (*dims, *byte_strides)],
        *[to_ir(number, Int32) for number in im2col or ()],
    )
    if steps:
        box = (box[0], *[-(-side // step) for side, step in zip(box[1:], steps[1:])])
    return TensorMap(value, modes.swizzle_mode, dtype, modes.stored, box)


def _data_type(dtype: type[Numeric], stored: TensorMapDataFormat) -> DataType:
    check_dtype(dtype)
    bits = 6 if dtype in (Float6E2M3FNx4, Float6E3M2FNx4) else storage_bits(dtype)
    if stored is TensorMapDataFormat.DEFAULT and bits < 8:
        return DataType.U4_ALIGN16B if bits == 4 else DataType.U6_ALIGN16B
    if stored in _PACKED and bits in (8, _PACKED[stored].bits):
        return _PACKED[stored]
    if stored in _FLUSHED and dtype in (Float32, TFloat32):
        return _FLUSHED[stored]
    if (
        stored in _PACKED | _FLUSHED
        or bits not in (8, 16, 32, 64)
        or (stored is TensorMapDataFormat.BYTE and bits != 8)
    ):
        raise ValueError(f"a tensor map of the format {stored.name} can't hold {dtype}")
    if dtype is TFloat32:
        return DataType.TFLOAT32
    return DataType.UINT8 if bits == 8 else DataType.of(dtype.ir_type)
