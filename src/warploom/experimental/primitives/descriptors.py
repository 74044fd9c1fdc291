"""The descriptors that WGMMA and tcgen05's instructions take. Each is a number with methods."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, ClassVar, Self

from ...cute import assume
from ...frontend import numeric
from ...frontend.control.parts import is_number
from ...frontend.numeric import Int32, Int64, Numeric, Scalar, Uint32, is_dynamic
from ...frontend.user_op import public_op
from ...ir import Value
from ..cuda import TensorMapSwizzle
from .addresses import Address, in_own_shared

_NARROW: dict[Any, int] = {
    numeric.Float8E4M3FN: 0,
    numeric.Float8E5M2: 1,
    numeric.Float6E2M3FN: 3,
    numeric.Float6E3M2FN: 4,
    numeric.Float4E2M1FN: 5,
}
_INPUTS: dict[Any, int] = _NARROW | {
    numeric.Float16: 0,
    numeric.BFloat16: 1,
    numeric.TFloat32: 2,
    numeric.Float32: 2,
    numeric.Uint8: 0,
    numeric.Int8: 1,
}
_ACCUMULATORS: dict[Any, int] = {numeric.Float16: 0, numeric.Float32: 1, numeric.Int32: 2}
_SCALE_IDS = 3 << 29 | 3 << 4


class Tcgen05SmemSwizzle(IntEnum):
    """The swizzle of a matrix. `TensorMapSwizzle.to` gives the one that a TMA load leaves."""

    NONE = 0
    SWIZZLE_128B_BASE32B = 1
    SWIZZLE_128B_ATOM_32B = 1
    SWIZZLE_128B = 2
    SWIZZLE_64B = 4
    SWIZZLE_32B = 6

    @classmethod
    def from_tensor_map(cls, swizzle: TensorMapSwizzle) -> Tcgen05SmemSwizzle:
        """Return the swizzle that reads what a tensor map's has written."""
        return cls((0, 6, 4, 2, 1)[_at_most(TensorMapSwizzle.s128b_atom_32b, swizzle)])


class WgmmaSwizzle(IntEnum):
    """As `Tcgen05SmemSwizzle`, in WGMMA's numbering."""

    NONE = 0
    SWIZZLE_128B = 1
    SWIZZLE_64B = 2
    SWIZZLE_32B = 3

    @classmethod
    def from_tensor_map(cls, swizzle: TensorMapSwizzle) -> WgmmaSwizzle:
        """Return the swizzle that reads what a tensor map's has written."""
        return cls((0, 3, 2, 1)[_at_most(TensorMapSwizzle.s128b, swizzle)])


def _at_most(last: TensorMapSwizzle, swizzle: TensorMapSwizzle) -> int:
    if swizzle > last:
        raise ValueError(f"these tensor cores can't read the swizzle {swizzle.name}")
    return swizzle


def matrix_descriptor(of: str, descriptor: Any) -> Value:
    """Return the operand for a matrix in shared memory."""
    if not (is_number(descriptor) and numeric.dtype_of(descriptor).width == 64):
        raise TypeError(f"{of} is given by the 64 bits of a Tcgen05SmemDesc, not by {descriptor!r}")
    return numeric.to_ir(descriptor, numeric.Uint64)


def _field(name: str, value: Any, first: int, width: int, unit: int = 1) -> Any:
    """Return `value / unit` in its bits of a descriptor. One that is known must fit them."""
    if is_dynamic(value):
        return (assume(Int64(value), unit) // unit & (1 << width) - 1) << first
    if int(value) % unit or not 0 <= int(value) < unit << width:
        steps = f", in steps of {unit}" if unit > 1 else ""
        raise ValueError(f"`{name}` goes from 0 to {(unit << width) - unit}{steps}, not {value}")
    return int(value) // unit << first


def _format(name: str, dtype: type[Numeric], formats: dict[Any, int]) -> int:
    if dtype not in formats:
        raise ValueError(f"`{name}` must be one of {', '.join(map(str, formats))}, not {dtype}")
    return formats[dtype]


class _SmemDesc(Int64):
    __slots__ = ()
    _swizzles: ClassVar[type[IntEnum]]

    @staticmethod
    def _mode(layout: int) -> int:
        """Return the bits that the architectures define differently."""
        raise NotImplementedError

    @classmethod
    @public_op
    def build(
        cls,
        start_address: Address,
        leading_byte_offset: Scalar,
        stride_byte_offset: Scalar,
        base_offset: Scalar = 0,
        layout: Tcgen05SmemSwizzle | WgmmaSwizzle | int = 0,
    ) -> Self:
        """Return the descriptor of a matrix. The address and both offsets are multiples of 16.

        In a K-major matrix, `stride_byte_offset` is from 8 rows to the next 8, and only without a
        swizzle is `leading_byte_offset` used, from 16 bytes of a row to the next 16.
        """
        if isinstance(layout, IntEnum) and not isinstance(layout, cls._swizzles):
            kind = cls._swizzles.__name__
            raise TypeError(f"`layout` numbers its swizzles otherwise: use .to({kind})")
        address = Uint32.wrap(in_own_shared(start_address, "a matrix"))
        fixed = Int64(cls._mode(cls._swizzles(layout)))
        fixed |= _field("leading_byte_offset", leading_byte_offset, 16, 14, 16)
        fixed |= _field("stride_byte_offset", stride_byte_offset, 32, 14, 16)
        fixed |= _field("base_offset", base_offset, 49, 3)
        return cls(fixed | Int64((assume(address, 16) & 0x3FFFF) >> 4))

    @public_op
    def advance_start_address(self, byte_offset: Scalar) -> Self:
        """Return the descriptor of what lies a multiple of 16 bytes further on."""
        if not is_dynamic(byte_offset) and int(byte_offset) % 16:
            raise ValueError(f"a descriptor moves by multiples of 16 bytes, not by {byte_offset}")
        return type(self)(self + (assume(Int64(byte_offset), 16) >> 4))


class Tcgen05SmemDesc(_SmemDesc):
    """Where a matrix lies in shared memory. Adding 1 moves it by 16 bytes."""

    __slots__ = ()
    _swizzles = Tcgen05SmemSwizzle

    @staticmethod
    def _mode(layout: int) -> int:
        return 1 << 46 | layout << 61


class WgmmaSmemDesc(_SmemDesc):
    """As `Tcgen05SmemDesc`, for `wgmma_mma_async`."""

    __slots__ = ()
    _swizzles = WgmmaSwizzle

    @staticmethod
    def _mode(layout: int) -> int:
        return layout << 62


def _common_bits(
    n_dim: Scalar, m_dim: Scalar, m_unit: int, flags: dict[str, tuple[Scalar, int]]
) -> Any:
    """Return the bits that the instruction descriptors of all kinds have in the same places."""
    m_first = 20 + m_unit.bit_length() - 1
    bits = _field("n_dim", n_dim, 17, 6, 8) | _field("m_dim", m_dim, m_first, 29 - m_first, m_unit)
    for name, (flag, first) in flags.items():
        bits |= _field(name, flag, first, 1)
    return bits


def _operand_flags(*values: Scalar) -> dict[str, tuple[Scalar, int]]:
    names = ("a_negate", "b_negate", "a_major", "b_major")
    return {name: (value, first) for first, (name, value) in enumerate(zip(names, values), 13)}


class Tcgen05InstrDesc(Int32):
    """The shape and the types of a `tcgen05_mma`."""

    __slots__ = ()

    @classmethod
    @public_op
    def build(
        cls,
        *,
        n_dim: Scalar,
        m_dim: Scalar,
        c_dtype: type[Numeric] = numeric.Float16,
        a_dtype: type[Numeric] = numeric.Float16,
        b_dtype: type[Numeric] = numeric.Float16,
        a_major: Scalar = 0,
        b_major: Scalar = 0,
        a_negate: Scalar = 0,
        b_negate: Scalar = 0,
        saturate: Scalar = 0,
        sparse_flag: Scalar = 0,
        sparse_id2: Scalar = 0,
        max_shift: Scalar = 0,
    ) -> Self:
        """Return a descriptor. M and N are those of the whole pair, if two CTAs multiply.

        A major of 0 is K-major, and 1 is M- or N-major. A Float32 input is read as TFloat32.
        A sparse MMA needs `sparse_flag`, and `sparse_id2` is its sparsity selector. A `max_shift`
        of 1, 2 or 3 lets a weight-stationary MMA shift B by 8, 16 or 32 columns.
        """
        formats = _format("c_dtype", c_dtype, _ACCUMULATORS) << 4
        formats |= _format("a_dtype", a_dtype, _INPUTS) << 7
        formats |= _format("b_dtype", b_dtype, _INPUTS) << 10
        flags = _operand_flags(a_negate, b_negate, a_major, b_major) | {"saturate": (saturate, 3)}
        flags["sparse_flag"] = (sparse_flag, 2)
        rest = _field("sparse_id2", sparse_id2, 0, 2) | _field("max_shift", max_shift, 30, 2)
        return cls(formats | rest | _common_bits(n_dim, m_dim, 16, flags))


class Tcgen05MxInstrDesc(Int32):
    """The shape and the types of a `tcgen05_mma_block_scale` of kind MXF8F6F4."""

    __slots__ = ()
    _formats = _NARROW

    @classmethod
    @public_op
    def build(
        cls,
        *,
        n_dim: Scalar,
        m_dim: Scalar,
        a_dtype: type[Numeric],
        b_dtype: type[Numeric],
        scale_format: Scalar,
        a_major: Scalar = 0,
        b_major: Scalar = 0,
        a_negate: Scalar = 0,
        b_negate: Scalar = 0,
        a_sf_id: Scalar = 0,
        b_sf_id: Scalar = 0,
        sparse_flag: Scalar = 0,
    ) -> Self:
        """As `Tcgen05InstrDesc.build`. A `scale_format` of 0 is UE4M3, and 1 is UE8M0."""
        formats = _format("a_dtype", a_dtype, cls._formats) << 7
        formats |= _format("b_dtype", b_dtype, cls._formats) << 10
        flags = _operand_flags(a_negate, b_negate, a_major, b_major) | {
            "scale_format": (scale_format, 23)
        }
        flags["sparse_flag"] = (sparse_flag, 2)
        return cls(formats | _common_bits(n_dim, m_dim, 128, flags)).set_sf_ids(a_sf_id, b_sf_id)

    @public_op
    def set_sf_ids(self, a_sf_id: Scalar, b_sf_id: Scalar) -> Self:
        """Return the descriptor whose scales start at these bytes of their words."""
        ids = _field("a_sf_id", a_sf_id, 29, 2) | _field("b_sf_id", b_sf_id, 4, 2)
        return type(self)(self & ~_SCALE_IDS | Int32(ids))


class Tcgen05MxOmmaInstrDesc(Tcgen05MxInstrDesc):
    """The same for the kinds MXF4 and MXF4NVF4, whose inputs lie two to a byte."""

    __slots__ = ()
    _formats = {numeric.Float4E2M1FN: 1}  # noqa: RUF012
