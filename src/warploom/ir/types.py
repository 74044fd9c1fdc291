"""The scalar types of the IR, named as PTX names them."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

Number: TypeAlias = bool | int | float


class Kind(Enum):
    PREDICATE = auto()
    SIGNED = auto()
    UNSIGNED = auto()
    FLOAT = auto()
    OPAQUE = auto()


class Type:
    """A scalar type. There is one instance of each, so types are compared with `is`."""

    __slots__ = ("bits", "dtype", "high", "is_float", "is_integer", "is_signed", "low", "name")

    def __init__(self, name: str, kind: Kind, dtype: Any) -> None:
        self.name = name
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.bits = 1 if kind is Kind.PREDICATE else 8 * self.dtype.itemsize
        self.is_float = kind is Kind.FLOAT
        self.is_signed = kind is Kind.SIGNED
        self.is_integer = kind in (Kind.SIGNED, Kind.UNSIGNED)
        self.low = -(1 << self.bits - 1) if self.is_signed else 0
        self.high = self.low + (1 << self.bits) - 1

    def __repr__(self) -> str:
        return self.name

    @property
    def bytes(self) -> int:
        """The size in memory."""
        return self.dtype.itemsize

    @property
    def packed_bits(self) -> int:
        """The bits that a value needs. One of fewer than 8 lies in the low bits of its byte."""
        return int(ml_dtypes.finfo(self.dtype).bits) if self.is_float else self.bits

    def holds(self, number: int) -> bool:
        """Whether an integer is in this type's range."""
        return self.low <= number <= self.high

    def wrap(self, number: int) -> int:
        """Return the integer of this type that has the same low bits."""
        return (number - self.low & self.high - self.low) + self.low

    def nearest(self, number: Number) -> Number:
        """Return the Python number that stands for `number` in this type."""
        if self.is_integer:
            return self.wrap(int(number))
        if not self.is_float:
            return bool(number)
        with np.errstate(over="ignore"):
            return float(self.dtype.type(float(number)))

    def encode(self, number: Number) -> int:
        """Return the bits of a number of this type, as an unsigned integer."""
        return int(np.array(number, self.dtype).view(f"u{self.bytes}"))


PRED = Type("pred", Kind.PREDICATE, np.bool_)
S8 = Type("s8", Kind.SIGNED, np.int8)
S16 = Type("s16", Kind.SIGNED, np.int16)
S32 = Type("s32", Kind.SIGNED, np.int32)
S64 = Type("s64", Kind.SIGNED, np.int64)
U8 = Type("u8", Kind.UNSIGNED, np.uint8)
U16 = Type("u16", Kind.UNSIGNED, np.uint16)
U32 = Type("u32", Kind.UNSIGNED, np.uint32)
U64 = Type("u64", Kind.UNSIGNED, np.uint64)
E2M1 = Type("e2m1", Kind.FLOAT, ml_dtypes.float4_e2m1fn)
E2M3 = Type("e2m3", Kind.FLOAT, ml_dtypes.float6_e2m3fn)
E3M2 = Type("e3m2", Kind.FLOAT, ml_dtypes.float6_e3m2fn)
UE8M0 = Type("ue8m0", Kind.FLOAT, ml_dtypes.float8_e8m0fnu)
E4M3 = Type("e4m3", Kind.FLOAT, ml_dtypes.float8_e4m3fn)
E5M2 = Type("e5m2", Kind.FLOAT, ml_dtypes.float8_e5m2)
F16 = Type("f16", Kind.FLOAT, np.float16)
BF16 = Type("bf16", Kind.FLOAT, ml_dtypes.bfloat16)
F32 = Type("f32", Kind.FLOAT, np.float32)
F64 = Type("f64", Kind.FLOAT, np.float64)
# What host code encodes for the TMA unit; a kernel can only take its address.
TENSOR_MAP = Type("tensormap", Kind.OPAQUE, "V128")

_SIGNED = {8: S8, 16: S16, 32: S32, 64: S64}
_UNSIGNED = {8: U8, 16: U16, 32: U32, 64: U64}


def integer_type(bits: int, signed: bool = False) -> Type:
    """Return the integer type of a width."""
    return (_SIGNED if signed else _UNSIGNED)[bits]
