"""`cutlass._mlir.ir`: values and types."""

from __future__ import annotations

import re
from abc import ABC
from dataclasses import dataclass
from typing import Any

from ...cute import AddressSpace, Pointer, TensorSSA
from ...frontend.numeric import (
    BFloat16,
    Boolean,
    Float16,
    Float32,
    Float64,
    Int8,
    Int16,
    Int32,
    Int64,
    Numeric,
    NumericMeta,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
)
from .cute import PtrType

__all__ = [
    "BF16Type", "F16Type", "F32Type", "F64Type", "InsertionPoint", "IntegerAttr", "IntegerType",
    "Location", "Type", "Value", "VectorType",
]  # fmt: skip

SIGNED = {dtype.width: dtype for dtype in (Boolean, Int8, Int16, Int32, Int64)}
UNSIGNED = {dtype.width: dtype for dtype in (Boolean, Uint8, Uint16, Uint32, Uint64)}
_BY_NAME: dict[str, type[Numeric]] = {
    "f16": Float16,
    "bf16": BFloat16,
    "f32": Float32,
    "f64": Float64,
    **{f"i{width}": dtype for width, dtype in SIGNED.items()},
}


class Value(ABC):  # noqa: B024
    """Any run-time value. A subclass wraps one, and is accepted in its place."""

    def __init__(self, value: Any) -> None:
        self._wrapped = unwrapped(value)


def unwrapped(value: Any) -> Any:
    """Return our own value for one that a program may have wrapped."""
    return value._wrapped if Value in type(value).__mro__ else value


class Type(ABC):  # noqa: B024
    """The type of any value."""

    @staticmethod
    def parse(text: str) -> Any:
        """Return the type of a number, a vector, a pointer or a flat struct, from MLIR's syntax."""
        text = text.strip()
        if struct := re.fullmatch(r"!llvm\.struct<\((.*)\)>", text):
            return StructType(tuple(map(Type.parse, struct[1].split(","))))
        if vector := re.fullmatch(r"vector<(\d+) *x *(\w+)>", text):
            return VectorType((int(vector[1]),), Type.parse(vector[2]))
        if pointer := re.fullmatch(r"!llvm\.ptr(?:<(\d)>)?", text):
            return PointerType.get(int(pointer[1] or 0))
        if typed := re.fullmatch(r"!cute\.ptr<(.+?), *(\w+)(?:, *align<(\d+)>)?>", text):
            element = Uint8 if "tma_descriptor" in typed[1] else Type.parse(typed[1])
            return PtrType(element, AddressSpace[typed[2]], int(typed[3] or element.bytes))
        if text not in _BY_NAME:
            raise ValueError(
                f"warploom knows no type {text!r}, only numbers, vectors, pointers and flat structs"
            )
        return _BY_NAME[text]


for _cls in (Numeric, Pointer, TensorSSA):
    Value.register(_cls)
Type.register(NumericMeta)


@dataclass(frozen=True)
class PointerType(Type):
    """A pointer into an address space."""

    address_space: int

    @staticmethod
    def get(address_space: int | None = None) -> PointerType:
        """Return the type of a pointer into an address space, by default the generic one."""
        return PointerType(AddressSpace(address_space or 0))


@dataclass(frozen=True)
class StructType(Type):
    """Several values, as inline assembly gives them."""

    body: tuple[Any, ...]

    @staticmethod
    def get_literal(elements: list[Any], *, loc: object = None) -> StructType:
        """Return the type of a struct with members of these types."""
        return StructType(tuple(elements))


@dataclass(frozen=True, init=False)
class VectorType(Type):
    """The type of a `TensorSSA`."""

    shape: tuple[int, ...]
    element_type: type[Numeric]

    def __init__(self, shape: Any, element_type: type[Numeric] | None = None) -> None:
        """Take the extents and the type of an element, or else a vector's type, as a cast does."""
        if element_type is None:
            if not isinstance(shape, VectorType):
                raise ValueError(f"{shape!r} is not the type of a vector")
            shape, element_type = shape.shape, shape.element_type
        vars(self).update(shape=tuple(shape), element_type=element_type)

    @staticmethod
    def get(shape: list[int], element_type: type[Numeric], *, loc: object = None) -> VectorType:
        """Return the type of a vector with this shape and element type."""
        return VectorType(tuple(shape), element_type)


class IntegerAttr:
    """A constant, as `arith.constant` takes it."""

    @staticmethod
    def get(type: type[Numeric], value: int) -> Numeric:
        """Return `value` as a constant of this type."""
        return type(value)


class IntegerType:
    """Finds the integer types by their width."""

    @staticmethod
    def get_signless(width: int) -> type[Numeric]:
        """Return the signed integer type of a width."""
        if width not in SIGNED:
            raise ValueError(f"there is no integer of {width} bits, only of {list(SIGNED)}")
        return SIGNED[width]

    get_signed = get_signless

    @staticmethod
    def get_unsigned(width: int) -> type[Numeric]:
        """Return the unsigned integer type of a width."""
        return UNSIGNED[IntegerType.get_signless(width).width]


@dataclass(frozen=True)
class _FloatType:
    dtype: type[Numeric]

    def get(self) -> type[Numeric]:
        return self.dtype


F16Type, BF16Type, F32Type, F64Type = map(_FloatType, (Float16, BFloat16, Float32, Float64))


class Location:
    """The annotation of `loc=`, which is ignored: source lines come from the call stack."""


class InsertionPoint:
    """The annotation of `ip=`, which is ignored: operations go where the trace is."""
