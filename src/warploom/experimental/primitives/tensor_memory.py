"""Blackwell's tensor memory: its addresses, allocating it, and a warp's loads and stores.

All 32 lanes of a warp call each instruction here, with the same address.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import index
from typing import Any

from ...cute import AddressSpace, TensorSSA
from ...cute.arch.operands import choice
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
from .modifiers import CTAGroup, Tcgen05LdStShape, Tcgen05Wait, blocks_in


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
    tmem_addr: Scalar, warp_idx: Scalar, col: Scalar, dtype: type[Numeric]
) -> Array:
    """As `make_tmem_ptr`, for column `col` in the 32 rows of an allocation that a warp reaches."""
    row = TmemAddr(tmem_addr).row_id + Int32(warp_idx) % 4 * 32
    return Array(TmemAddr.from_row_col(row, col).as_ptr(dtype))


@public_op
def tcgen05_alloc(addr: Address, n_cols: Scalar, *, group: CTAGroup | str | None = None) -> None:
    """Allocate 32, 64, 128, 256 or 512 columns, and write their address to shared memory.

    For a `group` of two, one warp of each block calls this, as it does `tcgen05_dealloc`.
    """
    result = in_own_shared(addr, "the result")
    AllocateTmem(blocks_in(group))(result, check_columns(to_ir(n_cols, Int32)))


@public_op
def tcgen05_dealloc(taddr: Address, n_cols: Scalar, *, group: CTAGroup | str | None = None) -> None:
    """Free an allocation. A block must free them all before it exits."""
    FreeTmem(blocks_in(group))(in_tmem(taddr, "what is freed"), check_columns(to_ir(n_cols, Int32)))


@public_op
def tcgen05_relinquish_alloc_permit(*, group: CTAGroup | str | None = None) -> None:
    """Promise that this block allocates no more, so that another on its SM may."""
    RelinquishTmem(blocks_in(group))()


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
    word = Float32 if dtype is Float32 else Uint32
    load = LoadTmem(_shape(shape), index(num), bool(pack), _offset(offset), word.ir_type)
    words = load(address) if load.count > 1 else [load(address)]
    return Vector(Vector(map(word.wrap, words)).bitcast(dtype))


@public_op
def tcgen05_st(
    shape: Tcgen05LdStShape | str,
    tmem_addr: Address,
    r: TensorSSA | Scalar,
    *,
    unpack: bool | None = None,
    offset: int | None = None,
) -> None:
    """Store the bits of a vector, as many times a shape as they fill; see `tcgen05_ld`."""
    values = Vector(r if isinstance(r, TensorSSA) else [as_numeric(r)])
    words = values if values.dtype is Float32 else Vector(values.bitcast(Uint32))
    modifiers = (bool(unpack), _offset(offset), words.dtype.ir_type)
    each = StoreTmem(_shape(shape), 1, *modifiers).count
    if len(words) % each:
        raise ValueError(f"the shape {_shape(shape)} takes a multiple of {each} words a thread")
    store = StoreTmem(_shape(shape), len(words) // each, *modifiers)
    store(in_tmem(tmem_addr, "the destination"), *[word.ir for word in words.elements])


@public_op
def tcgen05_wait(kind: Tcgen05Wait | str) -> None:
    """Wait until the warp's loads, or its stores, of tensor memory are done."""
    WaitTmem(choice("kind", kind, Tcgen05Wait).value)()


def _shape(shape: Tcgen05LdStShape | str) -> str:
    return choice("shape", shape, Tcgen05LdStShape).value


def _offset(offset: int | None) -> int | None:
    return None if offset is None else index(offset)
