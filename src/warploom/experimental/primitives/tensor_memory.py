"""Blackwell's tensor memory: its addresses, allocating it, and a warp's loads and stores.

All 32 lanes of a warp call each instruction here, with the same address.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import index
from typing import Any

from ...cute import AddressSpace, TensorSSA
from ...cute.raw import Array, Pointer, Vector, inttoptr
from ...frontend.immutable import Immutable
from ...frontend.numeric import Float32, Int32, Numeric, Scalar, Uint32, as_numeric, to_ir
from ...frontend.user_op import public_op
from ...isa.tensor_memory import (
    AllocateTmem,
    FreeTmem,
    LoadTmem,
    RelinquishTmem,
    StoreTmem,
    WaitTmem,
    check_columns,
)
from .addresses import Address, in_own_shared, in_tmem, pointer_to
from .modifiers import CTAGroup, Modifier, cta_count, word


class Tcgen05LdStShape(Modifier):
    """The lanes, and the bits in each, of one repetition of a load or store of tensor memory."""

    SHAPE_16X64B = "16x64b"
    SHAPE_16X128B = "16x128b"
    SHAPE_16X256B = "16x256b"
    SHAPE_32X32B = "32x32b"
    SHAPE_16X32BX2 = "16x32bx2"


class Tcgen05Wait(Modifier):
    """The accesses to tensor memory that a warp waits for."""

    LOAD = "ld"
    STORE = "st"


class TmemAddr(Immutable):
    """An address in tensor memory as a number: the row (its lane) times 2^16, plus the column."""

    __slots__ = ("_address",)

    def __init__(self, address: Scalar) -> None:
        self._address = Int32(address)

    def _split(self) -> tuple[object, tuple[Any, ...]]:
        return None, (self._address,)

    def _rejoin(self, parts: Sequence[Any]) -> TmemAddr:
        return TmemAddr(*parts)

    @staticmethod
    def from_row_col(row: Scalar, col: Scalar) -> TmemAddr:
        """Return the address of a row and a column."""
        return TmemAddr(Int32(row) << 16 | Int32(col))

    @property
    def row_id(self) -> Any:
        return self._address >> 16

    @property
    def col_id(self) -> Any:
        return self._address & 0xFFFF

    @public_op
    def as_ptr(self, dtype: type[Numeric]) -> Pointer:
        """Return a pointer, whose `dtype` is what `tcgen05_ld` gives."""
        return inttoptr(self._address, AddressSpace.tmem, dtype)


@public_op
def make_tmem_ptr(tmem_addr: Scalar, dtype: type[Numeric]) -> Array:
    """Return an address as an array. An offset moves it by that many columns, whatever `dtype`."""
    return Array(TmemAddr(tmem_addr).as_ptr(dtype))


@public_op
def make_tmem_ptr_from_warp_row_col(
    tmem_base: Scalar, warp: Scalar, base_col: Scalar, dtype: type[Numeric]
) -> Array:
    """As `make_tmem_ptr`, for a column in the 32 rows of an allocation that a warp reaches."""
    row = TmemAddr(tmem_base).row_id + Int32(warp) % 4 * 32
    return Array(TmemAddr.from_row_col(row, base_col).as_ptr(dtype))


@public_op
def tcgen05_alloc(addr: Address, n_cols: Scalar, *, group: CTAGroup | str | None = None) -> None:
    """Allocate 32, 64, 128, 256 or 512 columns, and write their address to shared memory.

    For a `group` of two, one warp of each CTA calls this, as it does `tcgen05_dealloc`.
    """
    result = in_own_shared(addr, "the result")
    AllocateTmem(cta_count(group))(result, check_columns(to_ir(n_cols, Int32)))


@public_op
def tcgen05_dealloc(taddr: Address, n_cols: Scalar, *, group: CTAGroup | str | None = None) -> None:
    """Free an allocation. A CTA must free them all before it exits."""
    FreeTmem(cta_count(group))(in_tmem(taddr, "what is freed"), check_columns(to_ir(n_cols, Int32)))


@public_op
def tcgen05_relinquish_alloc_permit(*, group: CTAGroup | str | None = None) -> None:
    """Promise that this CTA allocates no more, so that another on its SM may."""
    RelinquishTmem(cta_count(group))()


@public_op
def tcgen05_ld(
    shape: Tcgen05LdStShape | str,
    tmem_addr: Address,
    *,
    num: int = 1,
    pack: bool | None = None,
    offset: int | None = None,
) -> Vector:
    """Load `num` repetitions of a shape, and return each thread's words as the pointer's type.

    With `pack`, a word holds the low halves of two columns. `offset` is the columns between the
    two halves of a 16x32bx2. Call `tcgen05_wait` before anything may overwrite the memory.
    """
    address, dtype = in_tmem(tmem_addr, "the source"), pointer_to(tmem_addr).dtype
    register = Float32 if dtype is Float32 else Uint32
    load = LoadTmem(_shape(shape), index(num), bool(pack), _offset(offset), register.ir_type)
    words = load(address) if load.count > 1 else [load(address)]
    return Vector(Vector(map(register.wrap, words)).bitcast(dtype))


@public_op
def tcgen05_st(
    shape: Tcgen05LdStShape | str,
    tmem_addr: Address,
    val: TensorSSA | Scalar,
    *,
    unpack: bool | None = None,
    offset: int | None = None,
) -> None:
    """Store the bits of a vector, as many times a shape as they fill; see `tcgen05_ld`."""
    values = Vector(val if isinstance(val, TensorSSA) else [as_numeric(val)])
    words = values if values.dtype is Float32 else Vector(values.bitcast(Uint32))
    modifiers = (bool(unpack), _offset(offset), words.dtype.ir_type)
    each = StoreTmem(_shape(shape), 1, *modifiers).count
    if len(words) % each:
        raise ValueError(f"the shape {_shape(shape)} takes a multiple of {each} words a thread")
    store = StoreTmem(_shape(shape), len(words) // each, *modifiers)
    store(in_tmem(tmem_addr, "the destination"), *[number.ir for number in words])


@public_op
def tcgen05_wait(kind: Tcgen05Wait | str) -> None:
    """Wait until the warp's loads, or its stores, of tensor memory are done."""
    WaitTmem(word("kind", kind, Tcgen05Wait))()


def _shape(shape: Tcgen05LdStShape | str) -> Any:
    return word("shape", shape, Tcgen05LdStShape)


def _offset(offset: int | None) -> int | None:
    return None if offset is None else index(offset)
