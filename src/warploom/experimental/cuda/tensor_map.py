"""A tensor map, and making one from an address, extents and strides."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from math import prod
from typing import Any

from ... import ir
from ...cute import make_ptr
from ...cute.pointer import check_dtype
from ...cute.raw import Pointer
from ...cute.storage import storage_bits
from ...frontend.immutable import Immutable
from ...frontend.numeric import Int64, Numeric, Scalar, TFloat32, Uint8, Uint64, is_dynamic, to_ir
from ...frontend.user_op import public_op
from ...hw.tensor_map import DataType, L2Promotion, SwizzleMode
from ...isa.tensor_map import EncodeTensorMap, TensorMapAddress

_STRIDE_UNIT = 16


class TensorMapSwizzle(IntEnum):
    """The bytes of a row in shared memory within which chunks of 16 change places."""

    none = 0
    s32b = 1
    s64b = 2
    s128b = 3
    s128b_atom_32b = 4  # Blackwell's, in which pairs of chunks do.

    def to(self, kind: Any) -> Any:
        """Return the same swizzle as a member of `primitives.Tcgen05SmemSwizzle`."""
        if not hasattr(kind, "from_tensor_map"):
            raise TypeError(f"a tensor map's swizzle converts to Tcgen05SmemSwizzle, not to {kind}")
        return kind.from_tensor_map(self)


class TensorMapL2Promotion(IntEnum):
    """A hint of how many bytes L2 fetches at a time."""

    none = 0
    l2_64b = 1
    l2_128b = 2
    l2_256b = 3


class TensorMapDataFormat(IntEnum):
    """How elements are stored: as their type says, or a byte each. The rest are Blackwell's.

    Those are packed in global memory. In shared memory B4X16 is too, and the others pad each 16
    elements to 16 bytes, which is also the default for types of 4 and 6 bits.
    """

    DEFAULT = 0
    BYTE = 1
    B4X16 = 2
    B4X16_P64 = 3
    B6X16_P32 = 4


_PACKED = {
    TensorMapDataFormat.B4X16: DataType.U4_ALIGN8B,
    TensorMapDataFormat.B4X16_P64: DataType.U4_ALIGN16B,
    TensorMapDataFormat.B6X16_P32: DataType.U6_ALIGN16B,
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
    swizzle: TensorMapSwizzle = TensorMapSwizzle.none,
    l2_promotion: TensorMapL2Promotion | None = None,
    tma_format: TensorMapDataFormat | None = None,
) -> TensorMap:
    """Return the tensor map of the tensor at an address. Host code calls this.

    Every sequence goes from the innermost dimension out. `global_strides` leaves that dimension
    out, since it is contiguous, and counts in units of 16 bytes. A load gives zeros for what lies
    outside the tensor, and a store skips it. L2 promotion is 128 bytes unless it is given.
    """
    strides = [Int64(stride) * _STRIDE_UNIT for stride in global_strides]
    return encode_tiled(
        global_address, dtype, global_dims, strides, box_dims, swizzle, l2_promotion, tma_format
    )


def encode_tiled(
    address: Scalar,
    dtype: type[Numeric],
    dims: Sequence[Scalar],
    byte_strides: Sequence[Scalar],
    box_dims: Sequence[int],
    swizzle: TensorMapSwizzle,
    l2_promotion: TensorMapL2Promotion | None,
    tma_format: TensorMapDataFormat | None,
) -> TensorMap:
    """As `create_tensor_map_tiled`, with strides in bytes."""
    rank = len(dims)
    if (len(byte_strides), len(box_dims)) != (rank - 1, rank):
        raise ValueError(
            f"a tensor map of {rank} dimensions has {rank - 1} strides and a box of {rank} sides, "
            f"not {len(byte_strides)} and {len(box_dims)}"
        )
    if any(map(is_dynamic, box_dims)):
        raise ValueError("the box of a tensor map must be known while compiling")
    box, stored = tuple(map(int, box_dims)), TensorMapDataFormat(tma_format or 0)
    encode = EncodeTensorMap(
        _data_type(dtype, stored),
        rank,
        box,
        swizzle=SwizzleMode(swizzle),
        l2_promotion=L2Promotion.BYTES_128 if l2_promotion is None else L2Promotion(l2_promotion),
    )
    value = encode(to_ir(address, Uint64), *[to_ir(n, Int64) for n in (*dims, *byte_strides)])
    return TensorMap(value, TensorMapSwizzle(swizzle), dtype, stored, box)


def _data_type(dtype: type[Numeric], stored: TensorMapDataFormat) -> DataType:
    check_dtype(dtype)
    bits = storage_bits(dtype)
    if stored is TensorMapDataFormat.DEFAULT and bits < 8:
        return DataType.U4_ALIGN16B if bits == 4 else DataType.U6_ALIGN16B
    if stored in _PACKED and bits in (8, _PACKED[stored].bits):
        return _PACKED[stored]
    if (
        stored in _PACKED
        or bits not in (8, 16, 32, 64)
        or (stored is TensorMapDataFormat.BYTE and bits != 8)
    ):
        raise ValueError(f"a tensor map of the format {stored.name} can't hold {dtype}")
    if dtype is TFloat32:
        return DataType.TFLOAT32
    return DataType.UINT8 if bits == 8 else DataType.of(dtype.ir_type)
