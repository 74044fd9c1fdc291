"""Pointers: an address with its space, element type and, for shared memory, a swizzle."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from .. import ir
from ..errors import CompileError
from ..frontend.control.parts import is_integer
from ..frontend.immutable import Immutable
from ..frontend.numeric import (
    Boolean,
    Int8,
    Int32,
    Int64,
    Numeric,
    NumericMeta,
    Uint8,
    Uint32,
    Uint64,
    dtype_of,
    to_ir,
)
from ..frontend.user_op import public_op
from ..hw.spaces import Space
from ..isa.arithmetic import Add, Mul, made_by, split_constant
from ..isa.assumption import Assume
from ..isa.conversion import widen
from ..layout import Swizzle
from ..layout.leaf import divisibility
from .access import load_vector, store_vector
from .storage import AddressSpace, storage_bits, swizzle_period, whole_bytes_count

_REGISTER_ALIGNMENT = 32
_LARGEST_ALIGNMENT = 1024


_SPACES = {
    AddressSpace.generic: Space.GENERIC,
    AddressSpace.gmem: Space.GLOBAL,
    AddressSpace.smem: Space.SHARED,
    AddressSpace.dsmem: Space.SHARED_CLUSTER,
}


def short_name(dtype: type[Numeric]) -> str:
    """Return a type's name as pointers and tensors print it, such as "f16"."""
    if dtype.is_integer:
        return f"{'i' if dtype.signed or dtype is Boolean else 'ui'}{dtype.width}"
    return str(dtype).replace("BFloat", "bf").replace("TFloat", "tf").replace("Float", "f")


class Pointer(Immutable):
    """An address in `memspace` of elements of `dtype`. Adding n moves it by n elements.

    Get one from a tensor's `iterator`, from `make_ptr` or from an allocator. A `swizzle` permutes
    the byte address at each access, as TMA and the tensor cores do, so it doesn't depend on where a
    tensor starts.

    `address` counts bytes: a Uint64 for global and generic memory, a Uint32 for shared memory, and
    an Int32 offset into `array` for registers. In TMEM it is a Uint32, four times PTX's address of
    the column.
    """

    __slots__ = ("_bounds", "address", "array", "dtype", "memspace", "swizzle")
    _raw_class: ClassVar[Callable[[Pointer], Pointer]]  # The subclass in `raw` sets it.

    def __init__(
        self,
        dtype: type[Numeric],
        memspace: AddressSpace,
        address: Numeric,
        swizzle: Swizzle | None = None,
        array: ir.Array | None = None,
    ) -> None:
        self.dtype = dtype
        self.memspace = memspace
        self.address = address
        self.swizzle = swizzle if swizzle and swizzle.num_bits else None
        self.array = array
        # Those of the tensor or buffer that it comes from, which the simulator checks.
        self._bounds: ir.Bounds | None = None

    def _split(self) -> tuple[object, tuple[Any, ...]]:
        return (self.dtype, self.memspace, self.swizzle, self.array), (self.address,)

    def _rejoin(self, parts: Sequence[Any]) -> Pointer:
        return Pointer(self.dtype, self.memspace, parts[0], self.swizzle, self.array)

    def _within(self, bounds: ir.Bounds | None) -> Pointer:
        """Return the same pointer with other bounds, or with none."""
        return self if bounds is self._bounds else self._at(self.address, bounds)

    def _at(self, address: Numeric, bounds: ir.Bounds | None) -> Pointer:
        pointer = self._rejoin([address])
        pointer._bounds = bounds
        return pointer

    def _as_bytes(self) -> Pointer:
        start = Pointer(Uint8, self.memspace, self.address, self.swizzle, self.array)
        return start._within(self._bounds)

    def __repr__(self) -> str:
        natural = self.alignment == -(-storage_bits(self.dtype) // 8)
        extras = [*([] if natural else [f"align<{self.alignment}>"]), *filter(None, [self.swizzle])]
        return f"ptr<{', '.join(map(str, [short_name(self.dtype), self.memspace, *extras]))}>"

    @property
    def value_type(self) -> type[Numeric]:
        """Another name for `dtype`."""
        return self.dtype

    @property
    def space(self) -> Space:
        """The state space of PTX's loads and stores."""
        if self.memspace is AddressSpace.tmem:
            raise TypeError("TMEM is reached only by the copies of make_tmem_copy")
        if self.memspace not in _SPACES:
            raise TypeError(f"a pointer to {self.memspace} has no address that memory would know")
        return _SPACES[self.memspace]

    @property
    def alignment(self) -> int:
        """The power of two, in bytes, known to divide the address before and after any swizzle."""
        unswizzled = self._unswizzled_alignment
        if self.swizzle and unswizzled < swizzle_period(self.swizzle):
            return self.max_alignment
        return unswizzled

    @property
    def _unswizzled_alignment(self) -> int:
        limit = _REGISTER_ALIGNMENT if self.array else _LARGEST_ALIGNMENT
        divisor = self.address.ir.divisibility | limit
        return divisor & -divisor

    @property
    def max_alignment(self) -> int:
        """The alignment of runs of bytes that stay together under the swizzle."""
        alignment = self._unswizzled_alignment
        return min(alignment, 1 << self.swizzle.num_base) if self.swizzle else alignment

    @property
    def llvm_ptr(self) -> Self:
        """The pointer itself, which is what inline assembly takes."""
        return self

    @public_op
    def to_llvm_ptr(self) -> Self:
        """Return `llvm_ptr`."""
        return self

    def __add__(self, offset: Any) -> Pointer:
        if type(offset) is int and offset == 0:
            return self
        if not is_integer(offset):
            raise TypeError(f"a pointer moves by an integer, not by {offset!r}")
        return self._at(self.address.wrap(self._moved(offset)), self._bounds)

    __radd__ = __add__

    def __sub__(self, offset: Any) -> Pointer:
        is_narrow = isinstance(offset, Numeric) and not (offset.signed and offset.width >= 32)
        return self.__add__(-(Int64(offset) if is_narrow else offset))

    def _moved(self, offset: Any) -> ir.Value:
        address, bits = self.address.ir, storage_bits(self.dtype)
        add, multiply = Add(address.type), Mul(address.type)
        if bits % 8:
            offset, bits = self._bytes_in(offset), 8
        if type(offset) is int:
            return add(address, offset * (bits // 8))
        elements = to_ir(offset, dtype_of(offset))
        # A constant term is kept outermost, where it becomes the instruction's own offset.
        rest, constant = (not elements.may_wrap and split_constant(elements, Add)) or (elements, 0)
        moved = add(address, multiply(widen(rest, address.type), bits // 8))
        return add(moved, constant * (bits // 8))

    def _bytes_in(self, offset: Any) -> Any:
        """Return an offset in elements that are narrower than a byte as one in bytes."""
        count = whole_bytes_count(self.dtype)
        if divisibility(offset) % count:
            raise CompileError(
                f"a pointer to {self.dtype} moves by whole bytes, which is {count} elements at a "
                f"time, but {offset} isn't known to be a multiple of {count}",
                f"start at a whole byte; for a run-time offset or stride, cute.assume(x, {count})",
            )
        if isinstance(offset, Numeric) and self.address.width == 64:
            offset = Int64.wrap(widen(offset.ir, ir.S64))
        return offset // count * (count * storage_bits(self.dtype) // 8)

    def address_of(self, offset: Any = 0) -> ir.Value:
        """Return the address that an access to element `offset` uses, after any swizzle."""
        address = self._moved(offset)
        return _swizzled(address, self.swizzle) if self.swizzle else address

    def _column_of(self, offset: Any = 0) -> ir.Value:
        """Return PTX's address of the word of TMEM that holds element `offset`."""
        return _quarter(self._moved(offset))

    def _byte_of(self, offset: Any = 0) -> Any:
        """Return which byte of its word of TMEM element `offset` begins at."""
        address = self._moved(offset)
        rest, constant = split_constant(address, Add) or (address, 0)
        return Uint32(constant % 4) if rest.divisibility % 4 == 0 else Uint32.wrap(address) & 3

    def __getitem__(self, index: Any) -> Any:
        return (self + index).load()

    def __setitem__(self, index: Any, value: Any) -> None:
        (self + index).store(value)

    __iter__ = None  # Indexing never ends, so Python must not iterate by it.

    @public_op
    def load(self) -> Any:
        """Return the element that is pointed to."""
        return load_vector(self._within(None), 0)[0]

    @public_op
    def store(self, value: Any) -> None:
        """Write the element that is pointed to."""
        store_vector(self._within(None), 0, [value])

    @public_op
    def raw_ptr(self) -> Any:
        """Return this as a top-level `Pointer`, which is indexed and moves vectors."""
        return Pointer._raw_class(self)

    @public_op
    def toint(self) -> Any:
        """Return the address as an Int64, or as an Int32 for shared memory and TMEM.

        The top two bits of a TMEM address say which byte of the column is meant.
        """
        if self.memspace is AddressSpace.tmem:
            return Int32(Uint32.wrap(self._column_of()) | self._byte_of() << 30)
        return (Int64 if self.space.address_type is ir.U64 else Int32)(self.address)

    @public_op
    def align(self, min_align: int) -> Pointer:
        """Return the first address from this one on that is a multiple of `min_align` bytes."""
        check_alignment(min_align)
        if self._unswizzled_alignment >= min_align:
            return self
        kind = type(self.address)
        return self._at((self.address + (min_align - 1)) & kind(-min_align), self._bounds)


def _quarter(value: ir.Value) -> ir.Value:
    """Divide a U32 by 4, undoing the multiplications that it was made by where that is exact."""
    if isinstance(value, ir.Constant):
        return Uint32(Int32(Uint32(value.low)) >> 2).ir
    if (product := split_constant(value, Mul)) and product[1] % 4 == 0:
        quarter: ir.Value = Mul(ir.U32)(product[0], product[1] // 4)
    elif (terms := made_by(value, Add)) and any(term.divisibility % 4 == 0 for term in terms):
        quarter = Add(ir.U32)(*map(_quarter, terms))
    else:
        quarter = Uint32(Int32(Uint32.wrap(value)) >> 2).ir
    return quarter


def _swizzled(address: ir.Value, swizzle: Swizzle) -> ir.Value:
    """Terms that are multiples of the swizzle's period stay outside it, so the rest is shared."""
    period = swizzle_period(swizzle)
    add, kind = Add(address.type), Uint64 if address.type is ir.U64 else Uint32
    inside: ir.Value = ir.Constant(address.type, 0)
    outside = inside
    pending = [address]
    while pending:
        term = pending.pop()
        if isinstance(term, ir.Constant):
            inside, outside = add(inside, term.low % period), add(outside, term.low & -period)
        elif term.divisibility % period == 0:
            outside = add(outside, term)
        elif terms := made_by(term, Add):
            pending += reversed(terms)
        else:
            inside = add(inside, term)
    return add(outside, to_ir(swizzle(kind.wrap(inside)), kind))


def check_alignment(alignment: int) -> None:
    """Refuse an alignment that is not a power of two."""
    if not isinstance(alignment, int) or alignment < 1 or alignment & alignment - 1:
        raise ValueError(f"an alignment is a power of two, in bytes, not {alignment!r}")


def check_dtype(dtype: Any) -> None:
    """Refuse an element type that is not one of the numeric types."""
    if not isinstance(dtype, NumericMeta) or not hasattr(dtype, "width"):
        raise TypeError(f"expected a numeric type such as warploom.Float32, not {dtype!r}")


def check_swizzle(swizzle: Any) -> None:
    """Refuse anything but a swizzle or None."""
    if swizzle is not None and not isinstance(swizzle, Swizzle):
        raise TypeError(f"expected a swizzle, such as a layout's `inner`, not {swizzle!r}")


@public_op
def make_ptr(
    dtype: type[Numeric] | None,
    value: Any,
    mem_space: AddressSpace | None = None,
    *,
    assumed_align: int | None = None,
    swizzle_: Swizzle | None = None,
) -> Pointer:
    """Return a pointer to elements of `dtype` at the address `value`, an integer or a pointer.

    `mem_space` is by default that pointer's space, or else generic. The address is taken to be a
    multiple of `assumed_align` bytes, by default the element's size; the simulator checks that.
    `swizzle_` permutes the byte address at each access.

    A TMEM address is PTX's, the lane times 2^16 plus the column, and no alignment is assumed of it.
    """
    dtype = dtype or Int8
    check_dtype(dtype)
    check_swizzle(swizzle_)
    if isinstance(value, Pointer):
        mem_space = value.memspace if mem_space is None else mem_space
        value = value.toint() if value.memspace is AddressSpace.tmem else value.address
    space = AddressSpace(AddressSpace.generic if mem_space is None else mem_space)
    if space is AddressSpace.rmem:
        raise ValueError(f"a pointer to {space} can't be made from an integer")
    if not is_integer(value):
        raise TypeError(f"an address is an integer, not {value!r}")
    if space is AddressSpace.tmem:
        word = Uint32(value)
        return Pointer(dtype, space, word * 4 + (word >> 30 if dtype.width < 32 else 0))
    kind = Uint64 if _SPACES[space].address_type is ir.U64 else Uint32
    size = storage_bits(dtype) // 8
    alignment = assumed_align or max(size & -size, 1)
    check_alignment(alignment)
    promise = Assume(kind.ir_type, ir.Facts(alignment, 0, kind.ir_type.high))
    return Pointer(dtype, space, kind.wrap(promise(to_ir(value, kind))), swizzle_)


@public_op
def recast_ptr(
    ptr: Pointer, swizzle_: Swizzle | None = None, dtype: type[Numeric] | None = None
) -> Pointer:
    """Return a pointer to the same address, with the swizzle `swizzle_` and the type `dtype`.

    By default it keeps its element type, and loses any swizzle.
    """
    if not isinstance(ptr, Pointer):
        raise TypeError(f"recast_ptr takes a pointer, not {type(ptr).__name__}")
    check_swizzle(swizzle_)
    check_dtype(dtype or ptr.dtype)
    return Pointer(dtype or ptr.dtype, ptr.memspace, ptr.address, swizzle_, ptr.array)
