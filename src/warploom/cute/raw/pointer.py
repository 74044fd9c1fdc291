"""The pointer that loads and stores vectors, and is indexed as in C."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...frontend.numeric import Numeric, Scalar, Uint32, Uint64, is_dynamic
from ...frontend.user_op import public_op
from ...hw.spaces import Space
from ...ir import Value
from ...isa.memory import FromGeneric, ToGeneric
from ...layout import Layout, Swizzle
from .. import pointer
from ..access import group_offsets, load_vector, store_vector, vector_groups
from ..pointer import check_alignment, check_dtype, make_ptr, recast_ptr
from ..ssa import TensorSSA
from ..storage import AddressSpace
from ..tensor import Tensor
from .vector import Vector, full


class Pointer(pointer.Pointer):
    """A `cute.Pointer` with C's conveniences; `raw_ptr()` and `Array.data_ptr()` give one.

    A vector moves by the widest accesses that the address is known to allow. `alignment`, in
    bytes, is a promise that adds to what is known; the simulator checks it. In TMEM an
    offset moves it by a column for each element, whatever its type.
    """

    __slots__ = ()

    @public_op
    def __init__(
        self,
        base: pointer.Pointer,
        dtype: type[Numeric] | None = None,
        *,
        space: AddressSpace | int | None = None,
    ) -> None:
        """Point where `base` does, by default to elements of its type and in its space."""
        if not isinstance(base, pointer.Pointer):
            raise TypeError(f"expected a pointer, not {type(base).__name__}; see inttoptr")
        if space is not None:
            base = Pointer(base).tospace(space)
        check_dtype(dtype or base.dtype)
        super().__init__(dtype or base.dtype, base.memspace, base.address, base.swizzle, base.array)
        self._bounds = base._bounds

    @classmethod
    def _from_argument(cls, value: Any) -> Any:
        """Return what a parameter with this annotation makes of its argument."""
        return cls(value) if isinstance(value, pointer.Pointer) else value

    def _rejoin(self, parts: Sequence[Any]) -> Pointer:
        return Pointer(super()._rejoin(parts))

    def _moved(self, offset: Any) -> Value:
        if self.memspace is AddressSpace.tmem:
            return pointer.Pointer(Uint32, self.memspace, self.address)._moved(offset)
        return super()._moved(offset)

    @public_op
    def load(
        self,
        *,
        count: int | None = None,
        alignment: int | None = None,
        is_volatile: bool = False,
        is_invariant: bool = False,
    ) -> Any:
        """Return the element that is pointed to, or a Vector of `count` from there on.

        `is_invariant` promises that the kernel never writes the data.
        """
        return Run(self._within(None), count, alignment).load(is_volatile, is_invariant)

    @public_op
    def store(self, value: Any, *, alignment: int | None = None, is_volatile: bool = False) -> None:
        """Write a number, converted to this pointer's type, or a Vector of that type."""
        Run(self._within(None), length_of(value), alignment).store(value, is_volatile)

    @public_op
    def masked_load(self, mask: TensorSSA, *, alignment: int | None = None) -> Vector:
        """Return a Vector as long as `mask`. Where that is false it is 0, and nothing is read."""
        return Run(self._within(None), length_of(mask), alignment).masked_load(mask, 0)

    @public_op
    def masked_store(
        self, value: TensorSSA, mask: TensorSSA, *, alignment: int | None = None
    ) -> None:
        """Write the elements of a Vector where `mask` is true."""
        Run(self._within(None), length_of(value), alignment).masked_store(value, mask)

    @public_op
    def apply_swizzle(self, swizzle: Swizzle) -> Pointer:
        """Return the pointer to where a swizzle puts this address. Offsets from it are plain."""
        swizzled = pointer.Pointer(self.dtype, self.memspace, self.address, swizzle)
        plain = pointer.Pointer(self.dtype, self.memspace, self.address.wrap(swizzled.address_of()))
        return Pointer(promised(plain, swizzled.max_alignment))

    @public_op
    def load_swizzled(
        self, swizzle: Swizzle, *, count: int | None = None, alignment: int | None = None
    ) -> Any:
        """As `load`, from where a swizzle puts each of the elements."""
        return Run(recast_ptr(self, swizzle), count, alignment).load(False, False)

    @public_op
    def store_swizzled(self, value: Any, swizzle: Swizzle, *, alignment: int | None = None) -> None:
        """As `store`, to where a swizzle puts each of the elements."""
        Run(recast_ptr(self, swizzle), length_of(value), alignment).store(value, False)

    @public_op
    def toint(self, dtype: type[Numeric] | None = None) -> Any:
        """Return the address as `dtype`: by default an Int64, or an Int32 for shared memory."""
        address = super().toint()
        if dtype is None:
            return address
        return dtype(address if self.memspace is AddressSpace.tmem else self.address)

    @public_op
    def tospace(self, space: AddressSpace | int) -> Pointer:
        """Return the same place as an address of another space, which must contain it."""
        memspace = AddressSpace(space)
        if memspace is self.memspace:
            return self
        old, new = self.space, pointer.Pointer(self.dtype, memspace, self.address).space
        address = self.address.ir
        if old is Space.GENERIC:
            address = FromGeneric(new)(address)
        elif new is Space.GENERIC:
            address = ToGeneric(old)(address)
        elif not (old.is_shared and new.is_shared):
            raise ValueError(f"a pointer to {self.memspace} can't become one to {memspace}")
        number = (Uint32 if new.is_shared else Uint64).wrap(address)
        return Pointer(pointer.Pointer(self.dtype, memspace, number, self.swizzle))


pointer.Pointer._raw_class = Pointer


@public_op
def inttoptr(value: Scalar, mem_space: AddressSpace | int, dtype: type[Numeric]) -> Pointer:
    """Return a pointer to an address in bytes, which must be aligned for `dtype`."""
    return Pointer(make_ptr(dtype, value, AddressSpace(mem_space)))


def promised(start: pointer.Pointer, alignment: int | None) -> pointer.Pointer:
    """Return a pointer that is known to have an alignment. Registers have no use for one."""
    if alignment is None:
        return start
    check_alignment(alignment)
    if alignment <= start.alignment or start.array is not None:
        return start
    aligned = make_ptr(start.dtype, start, assumed_align=alignment, swizzle_=start.swizzle)
    return aligned._within(start._bounds)


def length_of(value: Any) -> int | None:
    """Return how many elements a vector has, and None for a number."""
    return len(value.elements) if isinstance(value, TensorSSA) else None


class Run:
    """The elements that one load or store covers: `count` of them, or a scalar if it is None."""

    def __init__(
        self, start: pointer.Pointer, count: Any, alignment: int | None = None, stride: Any = 1
    ) -> None:
        if count is not None and (is_dynamic(count) or count < 1):
            raise ValueError(f"the length of a vector is a positive constant, not {count!r}")
        self._is_scalar = count is None
        self._count = 1 if count is None else int(count)
        self._tensor = Tensor(promised(start, alignment), Layout(self._count, stride))

    def load(self, is_volatile: bool, is_invariant: bool) -> Any:
        if self._tensor.dtype.width == 128:  # No number is so wide, so each comes as two.
            halves = Run(Pointer(self._tensor.iterator, Uint64), 2 * self._count)
            return halves.load(is_volatile, is_invariant)
        if is_volatile and is_invariant:
            raise ValueError("a load can't be both volatile and invariant")
        start = self._tensor.iterator
        order = "volatile" if is_volatile else "weak"
        constant = is_invariant and start.memspace is AddressSpace.gmem
        values = [
            value
            for offset, width in self._accesses()
            for value in load_vector(start, offset, width, order=order, non_coherent=constant)
        ]
        return values[0] if self._is_scalar else Vector(values)

    def store(self, value: Any, is_volatile: bool) -> None:
        values = iter(self._vector(value))
        for offset, width in self._accesses():
            part = [next(values) for _ in range(width)]
            order = "volatile" if is_volatile else "weak"
            store_vector(self._tensor.iterator, offset, part, order=order)

    def masked_load(self, mask: TensorSSA, default: Any) -> Vector:
        return Vector(self._tensor.load(mask=mask, pass_thru=self._vector(default)))

    def masked_store(self, value: Any, mask: TensorSSA) -> None:
        self._tensor.store(self._vector(value), mask=mask)

    def _accesses(self) -> list[tuple[Any, int]]:
        """Return the offset and the number of elements of each instruction, in order."""
        layout = self._tensor.layout
        groups = vector_groups(self._tensor.iterator, layout)
        return list(zip(group_offsets(layout, groups), map(len, groups)))

    def _vector(self, value: Any) -> TensorSSA:
        dtype = self._tensor.dtype
        if not isinstance(value, TensorSSA):
            return full(self._count, value, dtype)
        if value.dtype is not dtype:
            raise TypeError(
                f"a vector of {value.dtype} can't be stored as {dtype}; "
                "convert it with .to(), or keep its bits with .bitcast()"
            )
        if len(value.elements) != self._count:
            raise ValueError(f"{len(value.elements)} values don't fill {self._count} elements")
        return Vector(value.to_elements()) if isinstance(value, Vector) else value
