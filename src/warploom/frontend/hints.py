"""What the annotations of parameters and fields say about how they are passed."""

from __future__ import annotations

import inspect
import sys
import types
import typing
from typing import Any

from ..layout.leaf import DynamicInt
from .immutable import Immutable
from .numeric import SCALAR_TYPES, Float32, Numeric


class Constexpr:
    """Marks an argument as known while compiling: `Constexpr` or `Constexpr[int]`.

    The function is compiled anew for each value.
    """

    def __class_getitem__(cls, item: object) -> type[Constexpr]:
        return cls


class GridConstant:
    """`GridConstant[T]` marks a kernel's argument that is read in place, as tensor maps all are."""

    def __class_getitem__(cls, item: Any) -> Any:
        return item


def as_annotated(value: Any, annotation: Any) -> Any:
    """Let a parameter's class convert its argument, as `Array` does a tensor."""
    convert = getattr(annotation, "_from_argument", None)
    return convert(value) if convert else value


def is_traced_class(annotation: Any) -> bool:
    """Whether an annotation asks for a value of the language, such as a tensor or a pointer."""
    return isinstance(annotation, type) and issubclass(annotation, Immutable)


def is_int_tuple(annotation: Any) -> bool:
    """Whether an annotation is `Shape`, `Stride`, `Coord` or their kin, whose ints are static."""
    return DynamicInt in typing.get_args(annotation)


def resolve(annotation: Any, namespace: dict[str, Any]) -> Any:
    """Evaluate a postponed annotation, and drop an `Optional` around it."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        try:
            return resolve(eval(annotation, namespace), namespace)
        except (NameError, AttributeError, TypeError, SyntaxError):
            # It may name something local, or imported only for type checkers.
            name = annotation.partition("[")[0].rpartition(".")[2]
            return Constexpr if name == "Constexpr" else {str(t): t for t in SCALAR_TYPES}.get(name)
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        options = [option for option in typing.get_args(annotation) if option is not type(None)]
        if len(options) == 1:
            return resolve(options[0], namespace)
    return annotation


def of_fields(cls: type) -> dict[str, Any]:
    """Return the annotations of a class's fields, its bases' included."""
    return {
        name: resolve(annotation, getattr(sys.modules.get(base.__module__), "__dict__", {}))
        for base in reversed(cls.__mro__)
        for name, annotation in inspect.get_annotations(base).items()
    }


def of_items(annotation: Any, count: int) -> list[Any]:
    """Return the annotation of each item of a tuple or list."""
    is_sequence = typing.get_origin(annotation) in (tuple, list)
    items = [item for item in typing.get_args(annotation) if item is not ...] if is_sequence else []
    return items if len(items) == count else (items[:1] or [None]) * count


def numeric_type(annotation: Any) -> type[Numeric] | None:
    """Return the numeric type that an annotation asks for, if it does."""
    if annotation is float:
        return Float32
    return annotation if isinstance(annotation, type) and annotation in SCALAR_TYPES else None
