"""The types that only describe stored data, and finding a type by its name."""

from __future__ import annotations

from .numeric import SCALAR_TYPES, Float, Integer, Numeric, TFloat32


class Int4(Integer):
    width = 4


class Int128(Integer):
    width = 128


class Uint128(Integer):
    width, signed = 128, False


class Float4E2M1FN(Float):
    width, exponent_width, mantissa_width = 4, 2, 1


class Float6E2M3FN(Float):
    width, exponent_width, mantissa_width = 6, 2, 3


class Float6E3M2FN(Float):
    width, exponent_width, mantissa_width = 6, 3, 2


class Float8E4M3(Float):
    width, exponent_width, mantissa_width = 8, 4, 3


class Float8E8M0FNU(Float):
    width, exponent_width, mantissa_width, signed = 8, 8, 0, False


_BY_NAME = {kind.__name__: kind for kind in (*Integer.__subclasses__(), *Float.__subclasses__())}
_BY_ARRAY_NAME = {kind.ir_type.dtype.name: kind for kind in SCALAR_TYPES if kind is not TFloat32}


def dtype(name: str | type[Numeric]) -> type[Numeric]:
    """Return the numeric type of a name such as "Float16"; it suits `argparse`'s `type=`."""
    if str(name) not in _BY_NAME:
        raise TypeError(f"{name!r} is not a numeric type; the types are {', '.join(_BY_NAME)}")
    return _BY_NAME[str(name)]


def array_dtype(name: str) -> type[Numeric]:
    """Return the numeric type for a dtype as NumPy and torch name it, such as "bfloat16"."""
    if name not in _BY_ARRAY_NAME:
        raise TypeError(f"arrays of {name} are not supported; only {', '.join(_BY_ARRAY_NAME)}")
    return _BY_ARRAY_NAME[name]
