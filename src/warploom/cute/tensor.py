"""Tensors: an iterator seen through a layout."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from .. import layout as algebra
from ..errors import CompileError
from ..frontend.control.branches import only_if
from ..frontend.control.parts import is_number
from ..frontend.control.ranges import check_unrolled
from ..frontend.immutable import Immutable
from ..frontend.numeric import Int32, Numeric, Uint8
from ..frontend.user_op import public_op
from ..isa.registers import declare_array
from ..layout import ComposedLayout, Layout, add_offsets, has_underscore, is_static, pretty_str
from ..locations import Location
from .access import Group, group_offsets, load_vector, store_vector, vector_groups
from .bounds import merged, spanning
from .pointer import Pointer, check_dtype
from .ssa import TensorSSA
from .storage import AddressSpace, storage_bits

MAX_REGISTER_TENSOR_BYTES = 64 * 1024


class Tensor(Immutable):
    """A view of memory or of coordinates: an `iterator` and a `layout`.

    `tensor[coord]` is the element at the offset `layout(coord)` from the iterator, and can be
    assigned to. A `None` in the coordinate keeps that mode, and gives a slice.

    The iterator is usually a `Pointer`. It may also be a coordinate, or anything else that an
    offset can be added to; the element is then that sum.
    """

    __slots__ = ("iterator", "layout")

    def __init__(self, iterator: Any, layout: Any) -> None:
        self.iterator = iterator
        self.layout = layout

    def _split(self) -> tuple[object, tuple[Any, ...]]:
        return None, (self.iterator, self.layout)

    def _rejoin(self, parts: Sequence[Any]) -> Any:
        iterator, layout = parts
        if isinstance(iterator, Pointer):
            iterator = merged(iterator, layout, self.iterator)
        return Tensor(iterator, layout)

    def with_layout(self, layout: Any, offset: Any = 0) -> Any:
        """Return a tensor with another layout, that starts `offset` further on."""
        return Tensor(self._at(offset), layout)

    def __repr__(self) -> str:
        return f"tensor<{pretty_str(self.iterator)} o {self.layout}>"

    @property
    def type(self) -> str:
        """What is known of the tensor while compiling, as text."""
        return repr(self)

    @property
    def shape(self) -> Any:
        """The layout's shape."""
        return self.layout.shape

    @property
    def stride(self) -> Any:
        """The layout's stride. A tensor with a composed layout has none."""
        if isinstance(self.layout, ComposedLayout):
            raise TypeError(f"the layout {self.layout} is composed, so it has no strides")
        return self.layout.stride

    @property
    def element_type(self) -> Any:
        """The type of the elements. Coordinates are made of Int32s."""
        return getattr(self.iterator, "dtype", Int32)

    @property
    def dtype(self) -> Any:
        """Another name for `element_type`."""
        return self.element_type

    @property
    def memspace(self) -> AddressSpace:
        """The address space that the tensor is in."""
        return getattr(self.iterator, "memspace", AddressSpace.generic)

    @property
    def leading_dim(self) -> Any:
        """The position of the mode whose stride is 1, or None."""
        return algebra.leading_dim(self.shape, self.stride)

    def __getitem__(self, coord: Any, *, loc: object = None, ip: object = None) -> Any:
        if has_underscore(coord):
            return algebra.slice_(self, coord)
        if isinstance(self.iterator, Pointer):
            return load_vector(self.iterator, self.layout(coord))[0]
        return self._at(self.layout(coord))

    def __setitem__(self, coord: Any, value: Any, *, loc: object = None, ip: object = None) -> None:
        if has_underscore(coord):
            part = algebra.slice_(self, coord)
            part.fill(value) if is_number(value) else part.store(value)
        else:
            store_vector(self._pointer("assigned to"), self.layout(coord), [value])

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(self._static_size("iterated over")))

    @public_op
    def load(
        self, *, mask: TensorSSA | None = None, pass_thru: TensorSSA | None = None
    ) -> TensorSSA:
        """Load all the elements as a `TensorSSA`, by the widest accesses known to be aligned.

        Where `mask` is false nothing is read, and the value is that of `pass_thru`, or zero.
        """
        size, dtype = self._static_size("loaded"), self.element_type
        if mask is not None:
            staged = make_rmem_tensor(size, dtype)
            staged.fill(0) if pass_thru is None else staged.store(pass_thru)
            for index, wanted in enumerate(self._elements_of(mask)):
                with only_if(wanted):
                    staged[index] = self[index]
            return TensorSSA(staged.load().elements, self.shape, dtype)
        if not isinstance(self.iterator, Pointer):
            return TensorSSA([dtype(element) for element in self], self.shape, dtype)
        values: list[Any] = [None] * size
        for group, offset in self._vectors():
            for index, value in zip(group, load_vector(self.iterator, offset, len(group))):
                values[index] = value
        return TensorSSA(values, self.shape, dtype)

    @public_op
    def store(self, data: TensorSSA, *, mask: TensorSSA | None = None) -> None:
        """Store a `TensorSSA`, converted to this tensor's type, except where `mask` is false."""
        pointer, values = self._pointer("stored to"), self._elements_of(data)
        if mask is not None:
            for index, wanted in enumerate(self._elements_of(mask)):
                with only_if(wanted):
                    self[index] = values[index]
            return
        for group, offset in self._vectors():
            store_vector(pointer, offset, [values[index] for index in group])

    @public_op
    def fill(self, value: Any) -> None:
        """Set every element to one value."""
        size, dtype = self._static_size("filled"), self._pointer("filled").dtype
        self.store(TensorSSA([dtype(value)] * size, self.shape, dtype))

    def _at(self, offset: Any) -> Any:
        if isinstance(self.iterator, tuple) or is_number(self.iterator):
            return add_offsets(self.iterator, offset)
        return self.iterator + offset

    def _pointer(self, use: str) -> Pointer:
        if not isinstance(self.iterator, Pointer):
            raise TypeError(f"{self} refers to no memory, so it can't be {use}")
        return self.iterator

    def _static_size(self, use: str) -> int:
        if not is_static(self.shape):
            raise CompileError(
                f"a tensor of shape {pretty_str(self.shape)} can't be {use} as a whole",
                "its shape must be static: take a tile of it, or loop over its elements",
            )
        return check_unrolled(int(algebra.size(self.shape)), "the tensor")

    def _elements_of(self, data: TensorSSA) -> tuple[Any, ...]:
        if not isinstance(data, TensorSSA):
            raise TypeError(f"expected a TensorSSA, as .load() gives, not {type(data).__name__}")
        if len(data.elements) != self._static_size("stored to"):
            shapes = (
                f"{pretty_str(data.shape)} don't fit a tensor of shape {pretty_str(self.shape)}"
            )
            raise ValueError(f"values of shape {shapes}")
        return data.elements

    def _vectors(self) -> Iterator[tuple[Group, Any]]:
        groups = vector_groups(self.iterator, self.layout)
        return zip(groups, group_offsets(self.layout, groups))


def _as_layout(layout_or_shape: Any) -> Any:
    is_layout = isinstance(layout_or_shape, Layout | ComposedLayout)
    return layout_or_shape if is_layout else Layout(layout_or_shape)


@public_op
def make_tensor(iterator: Any, layout: Any) -> Tensor:
    """Return the tensor with this iterator and layout. Nothing is allocated.

    `iterator` is a pointer or a coordinate. A shape as `layout` stands for the compact column-major
    layout.
    """
    if isinstance(iterator, Tensor) or not hasattr(iterator, "__add__"):
        raise TypeError(f"a tensor is made from a pointer or a coordinate, not {iterator!r}")
    layout = _as_layout(layout)
    return Tensor(spanning(iterator, layout) if isinstance(iterator, Pointer) else iterator, layout)


@public_op
def make_identity_tensor(shape: Any) -> Tensor:
    """Return the tensor whose element at each coordinate is that coordinate.

    Tile and partition it as you do the data, to find each element's position for a bounds check.
    """
    layout = algebra.make_identity_layout(shape)
    return Tensor(algebra.repeat_like(0, layout.shape), layout)


@public_op
def make_rmem_tensor(layout_or_shape: Any, dtype: type[Numeric]) -> Tensor:
    """Allocate an uninitialised tensor of `dtype` in this thread's registers.

    The layout must be static. A shape stands for the compact column-major layout.
    """
    check_dtype(dtype)
    layout = _as_layout(layout_or_shape)
    if not is_static(layout):
        raise CompileError(
            f"a register tensor needs a static layout, not {layout}",
            "make its sizes Python ints, or arguments annotated as warploom.Constexpr",
        )
    reach = algebra.offsets(layout) if isinstance(layout, ComposedLayout) else ()
    count = max((algebra.cosize(layout), 1, *(offset + 1 for offset in reach)))
    if count * storage_bits(dtype) > 8 * MAX_REGISTER_TENSOR_BYTES:
        raise CompileError(
            f"a register tensor of layout {layout} takes over {MAX_REGISTER_TENSOR_BYTES} bytes",
            "give it only one thread's part of the tile, with compact strides",
        )
    if storage_bits(dtype) % 8:
        array = declare_array(Uint8.ir_type, -(-count * dtype.width // 8), assigned_name())
    else:
        array = declare_array(dtype.ir_type, count, assigned_name())
    return Tensor(Pointer(dtype, AddressSpace.rmem, Int32(0), array=array), layout)


@public_op
def make_rmem_tensor_like(src: Any, dtype: type[Numeric] | None = None) -> Tensor:
    """Allocate a compact register tensor with the shape, and the order of strides, of `src`.

    `src` is a tensor, a TensorSSA, or a layout if `dtype` is given. The first mode is always the
    fastest, since atoms take their values from it, and modes of stride 0 stay broadcast.
    """
    if dtype is None and not hasattr(src, "dtype"):
        raise TypeError(f"give a dtype, since {type(src).__name__} has none")
    layout = Layout(src.shape) if isinstance(src, TensorSSA) else getattr(src, "layout", src)
    return make_rmem_tensor(_fragment_layout(layout), dtype or src.dtype)


def _fragment_layout(layout: Any) -> Layout:
    while isinstance(layout, ComposedLayout):
        layout = layout.outer
    strides = algebra.flatten_to_tuple(layout.stride)
    if any(isinstance(stride, algebra.ScaledBasis) for stride in strides):
        return Layout(layout.shape)
    if algebra.rank(layout) == 1:
        return algebra.make_layout_like(layout)
    values, rest = algebra.make_layout_like(layout[0]), algebra.make_layout_like(layout[1:])
    step = algebra.cosize(values)
    scaled = algebra.transform_leaf(lambda stride: stride * step, rest.stride)
    return Layout(layout.shape, (values.stride, *scaled))


@public_op
def recast_tensor(src: Tensor, dtype: type[Numeric], swizzle_: object = None) -> Tensor:
    """Return a view of the same memory as elements of `dtype`.

    If the widths differ, the extent of the contiguous mode changes. The tensor keeps its swizzle,
    and `swizzle_` is ignored.
    """
    if not isinstance(src, Tensor):
        raise TypeError(f"recast_tensor takes a tensor, not {type(src).__name__}")
    check_dtype(dtype)
    old = src._pointer("recast")
    layout = algebra.recast_layout(storage_bits(dtype), storage_bits(old.dtype), src.layout)
    pointer = Pointer(dtype, old.memspace, old.address, old.swizzle, old.array)
    return Tensor(pointer._within(old._bounds), layout)


def assigned_name() -> str:
    """Return the variable that the user's current line assigns, to call a buffer by."""
    location = Location.of_caller()
    target, equals, _ = (location.text if location else "").partition("=")
    name = target.partition(":")[0].strip().rpartition(".")[2]
    return name if equals and name.isidentifier() else ""
