"""`cute.struct` and `cute.union`: C's layout rules for what a kernel keeps in shared memory."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeAlias

from ..errors import CompileError
from ..frontend.immutable import Immutable
from ..frontend.numeric import Numeric, NumericMeta, is_dynamic
from ..frontend.user_op import public_op
from ..ir import Bounds, SharedBuffer
from ..layout import ComposedLayout, Swizzle
from ..locations import is_library_file
from .access import load_vector, store_vector
from .bounds import spanning
from .pointer import Pointer, check_alignment, check_dtype, recast_ptr
from .shared import bytes_for, natural_alignment
from .tensor import Tensor, make_tensor

FieldType: TypeAlias = "type[Numeric] | MemRange | Align | struct"


def _pair(name: str, arguments: Any, second: str) -> tuple[Any, int]:
    if not isinstance(arguments, tuple) or len(arguments) != 2:
        raise TypeError(f"write cute.struct.{name}[type, {second}]")
    if is_dynamic(arguments[1]):
        raise CompileError(f"the {second} in cute.struct.{name} must be known while compiling")
    return arguments[0], arguments[1].__index__()


@dataclass(frozen=True)
class MemRange(Immutable):
    """`MemRange[dtype, size]` is an array of `size` elements."""

    dtype: type[Numeric]
    size: int

    def __class_getitem__(cls, arguments: Any) -> MemRange:
        dtype, size = _pair("MemRange", arguments, "size")
        check_dtype(dtype)
        if size < 0:
            raise ValueError(f"a MemRange can't have {size} elements")
        return cls(dtype, size)

    @property
    def elem_width(self) -> int:
        """The bits of one element."""
        return self.dtype.width

    @property
    def size_in_bytes(self) -> int:
        return int(bytes_for(self.dtype, self.size))


@dataclass(frozen=True)
class Align(Immutable):
    """`Align[type, bytes]` is a field of that type at a multiple of `bytes`."""

    dtype: FieldType
    align: int

    def __class_getitem__(cls, arguments: Any) -> Align:
        inner, alignment = _pair("Align", arguments, "alignment")
        check_alignment(alignment)
        _measure(inner)
        return cls(inner, alignment)


def _measure(kind: Any) -> tuple[int, int]:
    """Return the size and the alignment of a field's type."""
    if isinstance(kind, Align):
        size, alignment = _measure(kind.dtype)
        return size, max(alignment, kind.align)
    if isinstance(kind, MemRange):
        return kind.size_in_bytes, natural_alignment(kind.dtype)
    if isinstance(kind, struct):
        return kind.__sizeof__(), kind.__alignof__()
    if isinstance(kind, NumericMeta):
        return natural_alignment(kind), natural_alignment(kind)  # type: ignore[arg-type]
    raise TypeError(f"a field is a numeric type, a MemRange, an Align or a struct, not {kind!r}")


def field_annotations(cls: type) -> dict[str, Any]:
    """Return the annotations of a class that is being defined, with postponed ones evaluated."""
    annotations = {
        name: annotation
        for base in reversed(cls.__mro__)
        for name, annotation in inspect.get_annotations(base).items()
    }
    if not any(isinstance(annotation, str) for annotation in annotations.values()):
        return annotations
    names = {**_names_around(cls), **vars(cls)}
    for field, annotation in annotations.items():
        try:
            while isinstance(annotation, str):
                annotations[field] = annotation = eval(annotation, names)
        except NameError as error:
            raise CompileError(
                f"the type of the field `{cls.__name__}.{field}` can't be found: {error}",
                "under `from __future__ import annotations`, a name from an enclosing function "
                "must also be used outside annotations",
            ) from None
    return annotations


def _names_around(cls: type) -> dict[str, Any]:
    """The variables of the function that defines a class, and of those that it is nested in."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        encloses = f".{frame.f_code.co_name}.<locals>." in f".{cls.__qualname__}"
        if not is_library_file(frame.f_code.co_filename) and (encloses or not frames):
            frames.append(frame)
        frame = frame.f_back
    names = dict(frames[0].f_globals) if frames else {}
    for outer in reversed(frames):
        names.update(outer.f_locals)
    return names


class struct(Immutable):
    """Decorate a class whose annotations are fields in shared memory, laid out as in C.

    A field is a numeric type, `struct.MemRange[dtype, size]` for an array, another struct, or
    `struct.Align[type, bytes]` around any of those. `SmemAllocator.allocate` gives an instance, and
    so does calling the struct on a pointer.

    In an instance, an array has `data_ptr()` and `get_tensor(layout, swizzle=None)`. A scalar field
    reads as a pointer to it, and assigning to the field stores.
    """

    MemRange = MemRange
    Align = Align
    _overlaps = False

    def __init__(self, cls: type) -> None:
        self.__name__, self.__doc__ = cls.__name__, cls.__doc__
        self._fields: dict[str, tuple[int, FieldType]] = {}
        end, self._alignment = 0, 1
        for name, kind in field_annotations(cls).items():
            try:
                size, alignment = _measure(kind)
            except TypeError as error:
                raise TypeError(f"in `{cls.__name__}.{name}`: {error}") from None
            offset = 0 if self._overlaps else self.align_offset(end, alignment)
            while isinstance(kind, Align):
                kind = kind.dtype
            self._fields[name] = offset, kind
            end, self._alignment = max(end, offset + size), max(self._alignment, alignment)
        self._size: int = self.align_offset(end, self._alignment)

    def __repr__(self) -> str:
        return f"<cute.{type(self).__name__} {self.__name__}>"

    def __sizeof__(self) -> int:
        return self._size

    def __alignof__(self) -> int:
        return self._alignment

    def size_in_bytes(self) -> int:
        """Return the size, which is a multiple of the alignment."""
        return self._size

    @staticmethod
    def align_offset(offset: Any, align: int) -> Any:
        """Return the least multiple of `align` that is not below `offset`."""
        return offset + -offset % align

    def __call__(self, base: Pointer) -> Any:
        if not isinstance(base, Pointer):
            raise TypeError(f"a {self.__name__} is made from a pointer, not from {base!r}")
        return StructView(self, base)

    def buffers(self) -> Iterator[SharedBuffer]:
        """Yield the name and the place of each field, through nested structs."""
        for name, (offset, kind) in self._fields.items():
            if isinstance(kind, struct):
                for inner, start, size in kind.buffers():
                    yield SharedBuffer(f"{name}.{inner}", offset + start, size)
            else:
                yield SharedBuffer(name, offset, _measure(kind)[0])


class union(struct):
    """Decorate a class as `struct` does, but with every field at offset 0."""

    _overlaps = True


class _View(Immutable):
    """Something of a static type, in memory at a pointer."""

    __slots__ = ("_base", "_type")
    _base: Pointer
    _type: Any

    def __init__(self, type: Any, base: Pointer) -> None:
        object.__setattr__(self, "_type", type)
        object.__setattr__(self, "_base", base)

    def _split(self) -> tuple[object, tuple[Any, ...]]:
        return self._type, (self._base,)

    def _rejoin(self, parts: Sequence[Any]) -> Any:
        return type(self)(self._type, *parts)


class StructView(_View):
    """A struct in memory. Reading a field gives its place; assigning a scalar field stores."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"{self._type.__name__} at {self._base}"

    def __getattr__(self, name: str) -> Any:
        fields = self._type._fields
        if name not in fields:
            raise AttributeError(
                f"{self._type.__name__} has no field `{name}`; it has {', '.join(fields)}"
            )
        offset, kind = fields[name]
        place = self._base._rejoin([self._base.address + offset])
        if isinstance(kind, struct):
            return StructView(kind, place)
        if isinstance(kind, MemRange):
            size = kind.size_in_bytes
            bounds = Bounds((place.address.ir,), 0, size, is_field=True) if size else None
            return RangeView(kind, recast_ptr(place, dtype=kind.dtype)._within(bounds))
        return ScalarField(kind, place.memspace, place.address, array=place.array)

    def __setattr__(self, name: str, value: Any) -> None:
        field = getattr(self, name)
        if not isinstance(field, ScalarField):
            raise TypeError(f"`{name}` is not a scalar field; assign to its elements or fields")
        store_vector(field, 0, [value])


class ScalarField(Pointer):
    """The place of a scalar field. It can stand wherever a pointer can."""

    __slots__ = ()

    @property
    def ptr(self) -> Pointer:
        """The pointer to the field; `.ptr.load()` reads it."""
        return recast_ptr(self)


class RangeView(_View):
    """An array field in memory."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"{self.size} elements at {self._base}"

    @property
    def size(self) -> Any:
        """The number of elements."""
        return self._type.size

    @property
    def elem_width(self) -> Any:
        """The bits of one element."""
        return self._type.elem_width

    @property
    def size_in_bytes(self) -> Any:
        return self._type.size_in_bytes

    @public_op
    def data_ptr(self) -> Pointer:
        """Return the pointer to the first element."""
        return self._base

    @public_op
    def get_tensor(
        self, layout: Any, swizzle: Swizzle | None = None, dtype: type[Numeric] | None = None
    ) -> Tensor:
        """Return the memory as a tensor. `swizzle` permutes byte addresses, as TMA does."""
        tensor = swizzled_tensor(self._base, layout, swizzle, dtype)
        return Tensor(spanning(tensor.iterator, tensor.layout, self.size_in_bytes), tensor.layout)

    def __getitem__(self, index: Any) -> Any:
        return load_vector(self._base, self._checked(index))[0]

    def __setitem__(self, index: Any, value: Any) -> None:
        store_vector(self._base, self._checked(index), [value])

    def _checked(self, index: Any) -> Any:
        if not is_dynamic(index) and not 0 <= index < self.size:
            raise IndexError(f"index {index} is outside a MemRange of {self.size} elements")
        return index


def swizzled_tensor(
    pointer: Pointer, layout: Any, swizzle: Swizzle | None, dtype: type[Numeric] | None = None
) -> Tensor:
    """Return a tensor whose swizzle, if any, is in either its pointer or its layout."""
    if swizzle is not None and isinstance(layout, ComposedLayout):
        raise TypeError(
            f"the layout {layout} is composed already; pass its `.outer` with the swizzle"
        )
    return make_tensor(recast_ptr(pointer, swizzle, dtype), layout)
