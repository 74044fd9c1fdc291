"""The types that only describe stored data, and finding a type by its name."""

from __future__ import annotations

from .numeric import SCALAR_TYPES, Float, Float4E2M1FN, Integer, Numeric, TFloat32


class Int128(Integer):
    """A signed integer of 128 bits. It only describes stored data, and has no arithmetic."""

    width = 128


class Uint128(Integer):
    """An unsigned integer of 128 bits. It only describes stored data, and has no arithmetic."""

    width, signed = 128, False


class Float8E4M3(Float):
    """FP8 E4M3 with infinities. It only describes stored data; a GPU's E4M3 is Float8E4M3FN."""

    width, exponent_width, mantissa_width = 8, 4, 3


class Float8E4M3B11FNUZ(Float):
    """FP8 E4M3 with an exponent bias of 11. It only describes stored data."""

    width, exponent_width, mantissa_width = 8, 4, 3


class Float4E2M1FNx2(Float):
    """A byte that holds two Float4E2M1FNs."""

    width, exponent_width, mantissa_width = 8, 2, 1


class Float6E2M3FNx4(Float):
    """Three bytes that hold four Float6E2M3FNs."""

    width, exponent_width, mantissa_width = 24, 2, 3


class Float6E3M2FNx4(Float):
    """Three bytes that hold four Float6E3M2FNs."""

    width, exponent_width, mantissa_width = 24, 3, 2


_BY_NAME = {kind.__name__: kind for kind in (*Integer.__subclasses__(), *Float.__subclasses__())}
# ml_dtypes gives each number of 4 or 6 bits a byte of its own, where a kernel has them packed.
_UNPACKED = {kind.numpy_dtype.__name__: kind for kind in SCALAR_TYPES if 1 < kind.width < 8}
_BY_ARRAY_NAME = {
    kind.ir_type.dtype.name: kind
    for kind in SCALAR_TYPES
    if kind not in (TFloat32, *_UNPACKED.values())
} | {"float4_e2m1fn_x2": Float4E2M1FN}
_BY_ARRAY_NAME |= {f"{name}_packed": kind for name, kind in _UNPACKED.items()}  # From DLPack.


def dtype(name: str | type[Numeric]) -> type[Numeric]:
    """Return the numeric type of a name such as "Float16"; it suits `argparse`'s `type=`."""
    if str(name) not in _BY_NAME:
        raise TypeError(f"{name!r} is not a numeric type; the types are {', '.join(_BY_NAME)}")
    return _BY_NAME[str(name)]


def unpacked_dtype(name: str) -> type[Numeric]:
    """Return the numeric type for one of ml_dtypes' numbers of 4 or 6 bits."""
    if name not in _UNPACKED:
        raise TypeError(f"only arrays of {', '.join(_UNPACKED)} are packed, not of {name}")
    return _UNPACKED[name]


def array_dtype(name: str) -> type[Numeric]:
    """Return the numeric type for a dtype as NumPy and torch name it, such as "bfloat16"."""
    if name in _UNPACKED:
        raise TypeError(
            f"an array of {name} has a byte for each value, but a tensor of {_UNPACKED[name]} is "
            "packed; pass warploom.cute.runtime.packed(array)"
        )
    if name not in _BY_ARRAY_NAME:
        raise TypeError(f"arrays of {name} are not supported; only {', '.join(_BY_ARRAY_NAME)}")
    return _BY_ARRAY_NAME[name]
