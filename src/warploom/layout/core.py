"""`Layout` and `ComposedLayout`, and how an operation on layouts reaches whatever holds one."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Protocol, Self, TypeAlias, TypeVar, Union

from ..errors import LayoutError
from ..locations import hide_library_frames
from . import alignment
from .basis import ScaledBasis, add_offsets, scale
from .coordinates import compact_stride, coord_of_offset, evaluate
from .leaf import DynamicInt, Leaf, Tree, as_leaf, equals
from .swizzle import Swizzle
from .tuples import has_underscore, keep_modes, leaves, wrap
from .value import Render, Value, is_static, pretty_str


class Layout(Value):
    """A function from the coordinates of `shape` to offsets: the sum of coordinate times stride.

    The stride is nested as the shape is. It is column-major if left out.
    """

    __slots__ = ("_hash", "_offsets", "shape", "stride")
    shape: Tree
    stride: Tree
    _hash: int
    _offsets: tuple[Tree, ...]

    def __init__(self, shape: Tree, stride: Tree = None) -> None:
        shape = as_shape(shape)
        checked = compact_stride(shape) if stride is None else _as_stride(stride, shape)
        if checked is None:
            raise LayoutError(
                f"the stride {pretty_str(stride)} is not nested like the shape {pretty_str(shape)}"
            )
        _set_shape(self, shape)
        _set_stride(self, checked)

    def __call__(self, *coord: Tree) -> Tree:
        """Return the offset of a coordinate, or the layout of the modes where it is `None`."""
        point = coord[0] if len(coord) == 1 else coord
        try:
            if has_underscore(point):
                return sliced(self, point)
            return evaluate(point, self.shape, self.stride)
        except LayoutError as error:
            hide_library_frames(error)
            raise

    def __getitem__(self, index: int | slice) -> Layout:
        """Return one mode, or a range of modes."""
        try:
            return raw_layout(wrap(self.shape)[index], wrap(self.stride)[index])
        except IndexError:
            raise IndexError(f"{self} has no mode {index}") from None

    def get_hier_coord(self, idx: Leaf, *, loc: object = None, ip: object = None) -> Tree:
        """Return the coordinate, nested like the shape, whose offset is `idx`."""
        return coord_of_offset(as_leaf(idx), self.shape, self.stride)

    def get_flat_coord(self, idx: Leaf, *, loc: object = None, ip: object = None) -> Tree:
        """Return the coordinate whose offset is `idx`, with one integer for each mode."""
        coord = self.get_hier_coord(idx)
        if type(coord) is not tuple:
            return coord
        return tuple([evaluate(c, s, compact_stride(s)) for c, s in zip(coord, self.shape)])

    @property
    def max_alignment(self) -> int:
        """The largest n for which the offsets are known to form aligned runs of n elements."""
        return alignment.of_modes(leaves(self.shape), leaves(self.stride))

    def __hash__(self) -> int:
        try:
            return self._hash
        except AttributeError:
            object.__setattr__(self, "_hash", super().__hash__())
            return self._hash

    def _parts(self) -> tuple[Any, ...]:
        return self.shape, self.stride

    def _text(self, render: Render) -> str:
        return f"{pretty_str(self.shape, render)}:{pretty_str(self.stride, render)}"


_set_shape = vars(Layout)["shape"].__set__
_set_stride = vars(Layout)["stride"].__set__


def raw_layout(shape: Tree, stride: Tree) -> Layout:
    """Make a layout, without checks, from parts that are already normalised and congruent."""
    layout = object.__new__(Layout)
    _set_shape(layout, shape)
    _set_stride(layout, stride)
    return layout


def as_shape(x: Tree) -> Tree:
    """Normalise a tree of extents."""
    if type(x) is not int:
        if isinstance(x, (tuple, list)):
            return tuple([s if type(s) is int and s >= 0 else as_shape(s) for s in x])
        x = as_leaf(x)
    if type(x) is int and x < 0:
        raise LayoutError(f"an extent can't be negative, got {x}")
    return x


def _as_stride(x: Tree, shape: Tree) -> Tree:
    """Normalise a tree of strides, or return `None` if it is not nested like `shape`."""
    if not isinstance(x, (tuple, list)):
        if type(shape) is tuple:
            return None
        return x if type(x) is int or type(x) is ScaledBasis else as_leaf(x)
    if type(shape) is not tuple or len(x) != len(shape):
        return None
    modes = tuple(map(_as_stride, x, shape))
    return None if any(mode is None for mode in modes) else modes


def sliced(layout: Layout, coord: Tree) -> Layout:
    """Return the layout of the modes where `coord` is `None`."""
    return raw_layout(keep_modes(layout.shape, coord, True), keep_modes(layout.stride, coord, True))


class ComposedLayout(Value):
    """The function `inner(offset + outer(coordinate))`. Its coordinates are those of `outer`.

    `inner` is a swizzle, a layout or any other callable.
    """

    __slots__ = ("inner", "offset", "outer")
    inner: Any
    offset: Tree
    outer: Any

    def __init__(self, inner: Callable[[Any], Any], offset: Tree, outer: AnyLayout) -> None:
        if not callable(inner):
            raise LayoutError(f"inner must be a swizzle, a layout or a function, got {inner!r}")
        if not isinstance(outer, (Layout, ComposedLayout)):
            raise LayoutError(f"outer must be a layout, got {pretty_str(outer)}")
        object.__setattr__(self, "inner", inner)
        object.__setattr__(self, "offset", add_offsets(0, offset))
        object.__setattr__(self, "outer", outer)

    @property
    def shape(self) -> Tree:
        """The shape of `outer`."""
        return self.outer.shape

    @property
    def is_normal(self) -> bool:
        """Whether this is the same function as `outer`: an empty swizzle and no offset."""
        return type(self.inner) is Swizzle and not self.inner.num_bits and equals(self.offset, 0)

    @property
    def max_alignment(self) -> int:
        """The largest n for which the offsets are known to form aligned runs of n elements."""
        return alignment.through(self.inner, self.offset, self.outer.max_alignment)

    def __call__(self, *coord: Tree) -> Tree:
        """Return the value at a coordinate, or the layout of the modes where it is `None`."""
        point = coord[0] if len(coord) == 1 else coord
        if has_underscore(point):
            return relocate(self, slice_with_offset, point)
        return self.inner(add_offsets(self.offset, self.outer(point)))

    def __getitem__(self, index: int | slice) -> ComposedLayout:
        """Return one mode, or a range of modes."""
        return ComposedLayout(self.inner, self.offset, self.outer[index])

    def _parts(self) -> tuple[Any, ...]:
        return self.inner, self.offset, self.outer

    def _text(self, render: Render) -> str:
        inner = getattr(self.inner, "__name__", None) or pretty_str(self.inner, render)
        return f"{inner} o {pretty_str(self.offset, render)} o {self.outer._text(render)}"


class LayoutHolder(Protocol):
    """Something that is seen through a layout, such as a tensor."""

    @property
    def layout(self) -> AnyLayout:
        """The layout."""

    def with_layout(self, layout: Any, offset: Any = 0) -> Self:
        """Return the same kind of object, with `layout` and its start advanced by `offset`."""


AnyLayout: TypeAlias = Layout | ComposedLayout
Viewed = TypeVar("Viewed", bound=Layout | ComposedLayout | LayoutHolder)

# For annotating kernels. `Union` takes the forward references that `|` would refuse.
#: An integer, static or not, or a tuple of them nested to any depth.
IntTuple: TypeAlias = Union[int, DynamicInt, tuple["IntTuple", ...]]  # noqa: UP007
#: The extents of a layout's modes.
Shape: TypeAlias = IntTuple
#: The strides of a layout's modes, nested as its shape is.
Stride: TypeAlias = Union[int, DynamicInt, ScaledBasis, tuple["Stride", ...]]  # noqa: UP007
#: A place in a layout. None keeps a mode, and so makes a slice.
Coord: TypeAlias = Union[int, DynamicInt, tuple["Coord", ...], None]  # noqa: UP007
#: What cuts a layout into tiles: a layout, an extent, or a tuple with one for each mode.
Tile: TypeAlias = Union[int, DynamicInt, Layout, tuple["Tile", ...], None]  # noqa: UP007
#: Another name for `Tile`.
Tiler: TypeAlias = Tile
#: Any of the nested tuples that the layout algebra takes.
XTuple: TypeAlias = Stride | Tile


def has_layout(x: object) -> bool:
    """Whether `x` is a layout of either kind, or a holder of one."""
    kind = type(x)
    return kind is Layout or kind is ComposedLayout or hasattr(kind, "with_layout")


def layout_of(x: Any) -> Any:
    """Return a layout of either kind as it is, and a holder's layout."""
    if type(x) is Layout or type(x) is ComposedLayout:
        return x
    if not has_layout(x):
        raise LayoutError(f"expected a layout or a tensor, got {pretty_str(x)}")
    return x.layout


def domain_of(x: Any) -> Layout:
    """Return the plain layout that the coordinates of `x` meet first."""
    x = layout_of(x)
    while type(x) is ComposedLayout:
        x = x.outer
    layout: Layout = x
    return layout


def relayout(x: Viewed, operation: Callable[..., Layout], *args: Any) -> Viewed:
    """Apply `operation(layout, *args)` to a layout, or inside a composed layout or a holder."""
    source: Any = x
    result: Any
    if type(source) is Layout:
        result = operation(source, *args)
    elif type(source) is ComposedLayout:
        outer = relayout(source.outer, operation, *args)
        result = ComposedLayout(source.inner, source.offset, outer)
    else:
        layout = relayout(layout_of(source), operation, *args)
        result = followed(source, source.with_layout(layout), relayout, operation, *args)
    return result  # type: ignore[no-any-return]


def relayout_with_offset(
    layout: AnyLayout, operation: Callable[..., tuple[Layout, Tree]], *args: Any
) -> tuple[Any, Tree]:
    """Apply an operation that also gives an offset. A composed layout absorbs that offset."""
    if isinstance(layout, Layout):
        return operation(layout, *args)
    outer, offset = relayout_with_offset(layout.outer, operation, *args)
    return ComposedLayout(layout.inner, add_offsets(layout.offset, offset), outer), 0


def relocate(x: Viewed, operation: Callable[..., tuple[Layout, Tree]], *args: Any) -> Viewed:
    """As `relayout`, for an operation that also gives an offset. A plain layout loses it."""
    source: Any = x
    current = layout_of(source)
    layout, offset = relayout_with_offset(current, operation, *args)
    if current is not source:
        layout = followed(source, source.with_layout(layout, offset), relocate, operation, *args)
    result: Viewed = layout
    return result


def followed(holder: Any, result: Any, function: Callable[..., Any], *args: Any) -> Any:
    """Return what `function` made of a holder, which may repeat that on a companion of its own."""
    follow = getattr(holder, "_follow", None)
    return follow(result, function, *args) if follow else result


def slice_with_offset(layout: Layout, coord: Tree) -> tuple[Layout, Tree]:
    """Return the modes where `coord` is `None`, and the offset of its other entries."""
    return sliced(layout, coord), evaluate(coord, layout.shape, layout.stride)


def offsets(layout: AnyLayout) -> tuple[Tree, ...]:
    """Return `layout(i)` for each index `i`. The shape must be static.

    The result is cached unless it depends on run-time values.
    """
    if isinstance(layout, ComposedLayout):
        return (_cached_composed if is_static(layout) else _composed_offsets)(layout)
    try:
        return layout._offsets
    except AttributeError:
        pass
    if not is_static(layout.shape):
        raise LayoutError(f"cannot list the offsets of {layout}: its shape is not static")
    if not is_static(layout.stride):
        return _plain_offsets(layout.shape, layout.stride)
    object.__setattr__(layout, "_offsets", _cached_plain(layout.shape, layout.stride))
    return layout._offsets


def _plain_offsets(shape: Tree, stride: Tree) -> tuple[Tree, ...]:
    found: list[Tree] = [0]
    steps = leaves(stride)
    plain = all(type(step) is int for step in steps)
    for extent, step in zip(leaves(shape), steps):
        if plain:
            found = [base + at * step for at in range(extent) for base in found]
        else:
            terms = [scale(at, step) for at in range(extent)]
            found = [add_offsets(base, term) for term in terms for base in found]
    return tuple(found)


def _composed_offsets(layout: ComposedLayout) -> tuple[Tree, ...]:
    return tuple([layout.inner(add_offsets(layout.offset, at)) for at in offsets(layout.outer)])


_cached_plain = lru_cache(maxsize=1024)(_plain_offsets)
_cached_composed = lru_cache(maxsize=256)(_composed_offsets)
