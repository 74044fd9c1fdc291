"""`Array`: memory with a shape, indexed as in C."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from ...frontend.immutable import Immutable
from ...frontend.numeric import Int64, Numeric, Scalar, is_dynamic
from ...frontend.user_op import public_op
from ...layout import Layout, pretty_str
from .. import pointer
from ..bounds import merged, spanning
from ..pointer import check_alignment
from ..printing import print_tensor
from ..shared import allocate_shared, bytes_for
from ..ssa import TensorSSA
from ..storage import AddressSpace
from ..tensor import Tensor, make_rmem_tensor
from .pointer import Pointer, Run, length_of, promised
from .vector import Vector

_TMA_ALIGNMENT = 128


class Array(Immutable):
    """Elements in registers, shared or global memory, with the last mode fastest.

    `a[i, j]` is an element. One index into an array of several modes counts elements of memory
    from the start. `a[i, :]` is a view. `a[start:count]` and `a[i, start:count]` are Vectors: the
    second number is a *length*. As in C, indices are not held to the shape.

    A parameter of a kernel or of host code that is annotated `Array` takes a tensor.
    """

    __slots__ = ("_layout", "_start")

    @public_op
    def __init__(
        self,
        base: Any = None,
        shape: Any = None,
        *,
        dtype: type[Numeric] | None = None,
        space: AddressSpace | int | None = None,
        addrspace: AddressSpace | int | None = None,
        alignment: int | None = None,
    ) -> None:
        """`Array(dtype, shape)` allocates, and `Array(pointer, shape)` views what is there.

        New memory is uninitialised. It is in registers unless `space` is `AddressSpace.smem`;
        there, `alignment` defaults to the largest power of two up to 128 that divides its size.
        For a view, `dtype` and `space` default to the pointer's, and `alignment` is a promise.
        `addrspace` is another name for `space`.
        """
        if None not in (space, addrspace) and space != addrspace:
            raise ValueError(f"`space` is {space}, but `addrspace` is {addrspace}")
        space = addrspace if space is None else space
        if alignment is not None:
            check_alignment(alignment)
        base = base.data_ptr() if isinstance(base, Array) else base
        if isinstance(base, pointer.Pointer):
            self._layout = _row_major(1 if shape is None else shape)
            start = Pointer(base, dtype).tospace(base.memspace if space is None else space)
            self._start = Pointer(spanning(promised(start, alignment), self._layout))
            return
        if shape is None or (base is None) == (dtype is None):
            raise TypeError("an Array is made from a pointer, or from one dtype and a shape")
        self._layout = _row_major(shape)
        self._start = Pointer(_allocate(dtype or base, prod(self.shape), space, alignment))

    @classmethod
    def _from_argument(cls, value: Any) -> Any:
        """Return what a parameter with this annotation makes of its argument."""
        return make_array_view(value) if isinstance(value, Tensor) else value

    def _split(self) -> tuple[object, tuple[Any, ...]]:
        return None, (self._start, self._layout)

    def _rejoin(self, parts: Sequence[Any]) -> Array:
        start, layout = parts
        return _array(Pointer(merged(start, layout, self._start)), layout)

    def __repr__(self) -> str:
        return f"array<{self._start} o {self._layout}>"

    @property
    def dtype(self) -> type[Numeric]:
        return self._start.dtype

    @property
    def shape(self) -> Any:
        """The extent of each mode."""
        return self._layout.shape

    @property
    def strides(self) -> Any:
        """How many elements apart the neighbours along each mode are."""
        return self._layout.stride

    @public_op
    def data_ptr(self, idx: Any = 0) -> Pointer:
        """Return a pointer to an element, by default the first."""
        if isinstance(idx, tuple):
            self._check_rank(idx)
        elif self._counts_memory:
            return Pointer(self._start + idx)
        return Pointer(self._start + self._layout(idx))

    @public_op
    def ir_value(self) -> Pointer:
        """Return the pointer to the first element, which is what inline assembly takes."""
        return self._start

    @public_op
    def subview(self, offset: Any) -> Array:
        """Return an array like this one that starts at its element `offset`."""
        return rebased(self, self.data_ptr(offset))

    @public_op
    def load(
        self,
        idx: Any = 0,
        vector_size: int | None = None,
        *,
        alignment: int | None = None,
        is_volatile: bool = False,
        is_invariant: bool = False,
    ) -> Any:
        """Return an element, or a Vector of `vector_size` from it on; see `Pointer.load`."""
        return self._run(idx, vector_size, alignment).load(is_volatile, is_invariant)

    @public_op
    def store(
        self,
        value: Any,
        idx: Any = 0,
        vector_size: int | None = None,
        *,
        alignment: int | None = None,
        is_volatile: bool = False,
    ) -> None:
        """Write a Vector from an element on, or a number to `vector_size` elements or to one."""
        count = length_of(value) if vector_size is None else vector_size
        self._run(idx, count, alignment).store(value, is_volatile)

    @public_op
    def masked_load(
        self, idx: Any, vector_size: int, mask: Array | TensorSSA, default: Any = 0
    ) -> Vector:
        """Return a Vector that has `default`, and reads nothing, where `mask` is false."""
        return self._run(idx, vector_size).masked_load(_flags(mask), default)

    @public_op
    def masked_store(self, idx: Any, value: TensorSSA, mask: Array | TensorSSA) -> None:
        """Write the elements of a Vector where `mask` is true."""
        self._run(idx, length_of(value)).masked_store(value, _flags(mask))

    @public_op
    def print_runtime(self, max_elements: int | None = None) -> None:
        """Print when the program runs, at most `max_elements` along each mode."""
        shape = self.shape
        if max_elements is not None:
            shape = tuple([Int64(extent).minimum(max_elements) for extent in shape])
        print_tensor(Tensor(self._start, Layout(shape, self.strides)))

    def __getitem__(self, key: Any) -> Any:
        modes = key if isinstance(key, tuple) else (key,)
        if not any(map(_is_whole, modes)):
            return self.load(*_start_and_count(key))
        self._check_rank(modes)
        if not all(_is_whole(mode) for mode in modes if isinstance(mode, slice)):
            raise IndexError("an index can't have both a `:` and a `start:count`")
        kept = [place for place, mode in enumerate(modes) if _is_whole(mode)]
        start = self.data_ptr(tuple([0 if _is_whole(mode) else mode for mode in modes]))
        shape, strides = ([each[place] for place in kept] for each in (self.shape, self.strides))
        return _array(start, Layout(tuple(shape), tuple(strides)))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.store(value, *_start_and_count(key))

    __iter__ = None  # Indexing never ends, so Python must not iterate by it.

    @property
    def _counts_memory(self) -> bool:
        """Whether a single index has stride 1. The stride of a lone element means nothing."""
        return len(self.shape) > 1 or any(is_constant(x[0], 1) for x in (self.shape, self.strides))

    def _run(self, idx: Any, count: Any, alignment: int | None = None) -> Run:
        adjacent = count is None or (self._counts_memory and not isinstance(idx, tuple))
        return Run(self.data_ptr(idx), count, alignment, 1 if adjacent else self.strides[-1])

    def _check_rank(self, coord: tuple[Any, ...]) -> None:
        if len(coord) != len(self.shape):
            shape = pretty_str(self.shape)
            raise IndexError(f"{len(coord)} indices don't fit an array of shape {shape}")


@public_op
def make_array_view(tensor: Tensor | Array) -> Array:
    """Return a tensor's memory as an Array with the same shape and strides."""
    if isinstance(tensor, Array):
        return tensor
    if not (isinstance(tensor, Tensor) and isinstance(tensor.iterator, pointer.Pointer)):
        raise TypeError(f"expected a tensor in memory, not {tensor!r}")
    shape, strides = tensor.shape, tensor.stride
    layout = Layout(shape, strides) if isinstance(shape, tuple) else Layout((shape,), (strides,))
    return _array(Pointer(tensor.iterator), layout)


def rebased(array: Array, start: Pointer) -> Array:
    """Return an array with the same shape and strides at another address."""
    return _array(start, array._layout)


def is_constant(number: Any, value: int) -> bool:
    """Whether an extent or stride is known, while tracing, to be `value`."""
    return type(number) is int and number == value


def _array(start: Pointer, layout: Layout) -> Array:
    array = object.__new__(Array)
    array._start, array._layout = start, layout
    return array


def _row_major(shape: Any) -> Layout:
    extents = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not extents or any(not is_dynamic(extent) and extent < 0 for extent in extents):
        raise ValueError(f"{shape!r} is not the shape of an array")
    return Layout(extents, tuple([prod(extents[mode + 1 :]) for mode in range(len(extents))]))


def _allocate(dtype: Any, count: Scalar, space: Any, alignment: int | None) -> pointer.Pointer:
    memspace = AddressSpace(AddressSpace.rmem if space is None else space)
    if memspace is AddressSpace.rmem:
        registers: pointer.Pointer = make_rmem_tensor(count, dtype).iterator
        return registers
    if memspace is not AddressSpace.smem:
        raise ValueError(f"an Array is allocated in rmem or smem, not in {memspace}")
    size = bytes_for(dtype, count)
    if alignment is None and not is_dynamic(size):
        padded = int(size) | _TMA_ALIGNMENT
        alignment = padded & -padded
    return allocate_shared(dtype, size, alignment or 1)


def _is_whole(index: Any) -> bool:
    return isinstance(index, slice) and index.start is index.stop is index.step is None


def _start_and_count(key: Any) -> tuple[Any, Any]:
    *outer, last = key if isinstance(key, tuple) else (key,)
    if any(isinstance(index, slice) for index in outer):
        raise IndexError("a vector lies along the last mode of an array")
    if not isinstance(last, slice):
        return key, None
    if last.stop is None or last.step is not None:
        raise IndexError("a vector of an array is written `start:count`")
    start = 0 if last.start is None else last.start
    return (*outer, start) if isinstance(key, tuple) else start, last.stop


def _flags(mask: Array | TensorSSA) -> Any:
    return mask.load(0, prod(mask.shape)) if isinstance(mask, Array) else mask
