"""The two protocols by which a CuTe DSL program takes its own objects apart.

An "MLIR value" is a number, pointer, tensor or layout of ours, as it is. The front end finds
those in any object by itself, so it never calls `__extract_mlir_values__`. It does use the
`JitArgument` protocol, which may pass what is no attribute at all.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from .. import ir, pipeline, utils
from ..cute.passing import PointerSpec
from ..cute.storage import AddressSpace
from ..errors import warn_ignored
from ..frontend.calling.arguments import (
    Binding,
    ScalarSpec,
    Spec,
    TupleSpec,
    register_adapter,
    spec_of,
)
from ..frontend.control.parts import put_together, take_apart
from ..frontend.immutable import Immutable
from ..frontend.numeric import Int8, Numeric, NumericMeta
from ..layout.value import Value as LayoutValue
from .mlir.ir import PointerType, StructType

C = TypeVar("C", bound=Callable[..., Any])
_VALUES = (Numeric, Immutable, LayoutValue)


@runtime_checkable
class DynamicExpression(Protocol):
    """An object that lists its run-time values, and can be made again from others."""

    def __extract_mlir_values__(self) -> list[Any]: ...

    def __new_from_mlir_values__(self, values: list[Any]) -> Any: ...


@runtime_checkable
class JitArgument(Protocol):
    """An argument that gives the types of its values, and at each call where they are."""

    def __c_pointers__(self) -> list[Any]: ...

    def __get_mlir_types__(self) -> list[Any]: ...

    def __new_from_mlir_values__(self, values: list[Any]) -> Any: ...


def extract_mlir_values(obj: Any, *, structured: bool = False) -> Any:
    """Return the run-time values in an object. Python's own numbers are not among them.

    They come in a list or, if `structured`, in dicts and lists that are nested as the object is.
    """
    return _tree_of(obj) if structured else _gather(obj, "__extract_mlir_values__")


def debug_print_mlir_values(obj: Any) -> str:
    """Return the types of the run-time values in an object, as an indented tree."""

    def lines(name: object, tree: Any) -> list[str]:
        if not isinstance(tree, dict | list):
            return [f"{name}: {type(tree) if isinstance(tree, Numeric) else tree}"]
        branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
        return [f"{name}:", *[f"  {line}" for branch in branches for line in lines(*branch)]]

    return "\n".join(lines(type(obj).__name__, _tree_of(obj)))


def set_dynamic_debug(enabled: bool, max_depth: int | None = None) -> None:
    """Warn that loops carry no lists of values here, so that there is nothing to print."""
    if enabled:
        warn_ignored("set_dynamic_debug", "call debug_print_mlir_values on an object")


def get_c_pointers(obj: Any) -> list[Any]:
    """Return what passes each run-time value in an object. For our values it is themselves."""
    return _gather(obj, "__c_pointers__")


def get_mlir_types(obj: Any) -> list[Any]:
    """Return the type of each run-time value in an object."""
    return _gather(obj, "__get_mlir_types__")


def new_from_mlir_values(obj: Any, values: Any, *, structured: bool = False) -> Any:
    """Return an object like `obj`, with `values` in place of those that it would extract."""
    flat = _leaves(values) if structured else list(values)
    method = _method(obj, "__new_from_mlir_values__")
    if method is None:
        return _rebuild(obj, flat)
    own = _tree_of(obj) if _method(obj, "__extract_mlir_values__") else None
    return method(_refilled(own, iter(flat)) if isinstance(own, dict) else flat)


def _tree_of(obj: Any) -> Any:
    if isinstance(obj, _VALUES):
        return obj
    if method := _method(obj, "__extract_mlir_values__"):
        return method()
    parts = take_apart(obj, lambda _: None)
    return {key: _tree_of(part) for key, part in parts.fields.items()} if parts else {}


def _leaves(tree: Any) -> list[Any]:
    if not isinstance(tree, dict | list):
        return [tree]
    branches = tree.values() if isinstance(tree, dict) else tree
    return [leaf for branch in branches for leaf in _leaves(branch)]


def _refilled(tree: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(tree, dict):
        return {key: _refilled(branch, leaves) for key, branch in tree.items()}
    return [_refilled(each, leaves) for each in tree] if isinstance(tree, list) else next(leaves)


def _method(obj: Any, name: str) -> Any:
    return getattr(obj, name) if hasattr(type(obj), name) else None


def _gather(obj: Any, name: str) -> list[Any]:
    method = _method(obj, name)
    found = method() if method else _gather_from_parts(obj, name)
    return _leaves(found) if isinstance(found, dict) else list(found)


def _gather_from_parts(obj: Any, name: str) -> list[Any]:
    if isinstance(obj, _VALUES):
        return [_type_of(obj) if name == "__get_mlir_types__" else obj]
    parts = take_apart(obj, lambda _: None)
    return [item for part in parts.fields.values() for item in _gather(part, name)] if parts else []


def _type_of(value: Any) -> Any:
    return type(value) if isinstance(value, Numeric) else spec_of(value)


def _rebuild(obj: Any, values: Sequence[Any]) -> Any:
    parts = None if isinstance(obj, _VALUES) else take_apart(obj, lambda _: None)
    fields = parts.fields if parts else {}
    counts = [len(extract_mlir_values(part)) for part in fields.values()]
    expected = 1 if isinstance(obj, _VALUES) else sum(counts)
    if len(values) != expected:
        raise ValueError(f"a {type(obj).__name__} takes {expected} values, not {len(values)}")
    if parts is None:
        return type(obj)(values[0]) if isinstance(obj, Numeric) else values[0] if values else obj
    rest = iter(values)
    made = {
        key: new_from_mlir_values(part, [next(rest) for _ in range(count)]) if count else part
        for (key, part), count in zip(fields.items(), counts)
    }
    return put_together(obj, parts, made)


@dataclass(frozen=True, eq=False)
class _JitArgumentSpec:
    """Nothing says what else the object compiles in, so no two of these are equal."""

    example: JitArgument
    types: list[Any]

    def declare(self, function: ir.Function, name: str) -> Any:
        values = self._values().declare(function, name)
        return self.example.__new_from_mlir_values__(values)

    def bind(self, value: _Passed, name: str, binding: Binding) -> None:
        pointers = value.argument.__c_pointers__()
        if len(pointers) != len(self.types):
            raise TypeError(f"`{name}` has {len(pointers)} C pointers for {len(self.types)} types")
        self._values().bind(list(map(_read, self.types, pointers)), name, binding)

    def _values(self) -> Spec:
        return TupleSpec(list, tuple(map(_spec_for, self.types)))


@dataclass(frozen=True)
class _Passed:
    argument: JitArgument
    _argument_token = None

    def __post_init__(self) -> None:
        if not isinstance(self.argument, JitArgument):
            raise TypeError(f"a {type(self.argument).__name__} is no JitArgument")

    def _argument_spec(self) -> _JitArgumentSpec:
        return _JitArgumentSpec(self.argument, list(self.argument.__get_mlir_types__()))


def _spec_for(type: Any) -> Spec:
    if isinstance(type, NumericMeta):
        return ScalarSpec(type)  # type: ignore[arg-type]
    if isinstance(type, PointerType):
        return PointerSpec(Int8, AddressSpace(type.address_space), 1)
    if isinstance(type, StructType):
        return TupleSpec(tuple, tuple(map(_spec_for, type.body)))
    if not hasattr(type, "declare"):
        raise TypeError(f"a JitArgument can't pass a value of the type {type!r}")
    return type  # type: ignore[no-any-return]


def _read(type: Any, pointer: Any) -> Any:
    """Return the value that a C pointer leads to."""
    if isinstance(pointer, _VALUES):
        return pointer
    layout = _c_layout(type)
    return np.frombuffer(ctypes.string_at(pointer, layout.itemsize), layout)[0].item()


def _c_layout(type: Any) -> np.dtype[Any]:
    if isinstance(type, StructType):
        return np.dtype([("", _c_layout(member)) for member in type.body], align=True)
    return np.dtype(type.numpy_dtype if isinstance(type, NumericMeta) else np.uintp)


def register_jit_arg_adapter(cls: type) -> Callable[[C], C]:
    """Return a decorator for what converts a `cls` to a `JitArgument`, or to any other argument."""

    def register(adapter: C) -> C:
        def adapt(value: Any) -> Any:
            adapted = adapter(value) if isinstance(value, cls) else value
            return _Passed(adapted) if _is_users_argument(adapted) else adapted

        register_adapter(lambda value: isinstance(value, cls), adapt)
        return adapter

    return register


def _is_users_argument(value: Any) -> bool:
    cls = type(value)
    if not hasattr(cls, "__c_pointers__") or cls.__module__.startswith("warploom."):
        return False
    # A tuple that only lists its fields' values goes by its fields, which may then be arrays.
    is_tuple = issubclass(cls, tuple)
    return not (is_tuple and all(isinstance(x, _VALUES) for x in get_c_pointers(value)))


def _library_classes() -> Iterable[type]:
    for package in (pipeline, utils):
        for thing in vars(package).values():
            if isinstance(thing, type) and not issubclass(thing, Enum | BaseException):
                yield thing


def install() -> None:
    """Give the library's classes the methods that programs' own implementations call."""

    def gatherer(name: str) -> Callable[[Any], list[Any]]:
        return lambda self: _gather_from_parts(self, name)

    for cls in (*_VALUES, *_library_classes()):
        passing = ("__c_pointers__", "__get_mlir_types__") if cls in _VALUES else ()
        for name in ("__extract_mlir_values__", *passing):
            setattr(cls, name, gatherer(name))
        cls.__new_from_mlir_values__ = _rebuild  # type: ignore[attr-defined]
    register_adapter(_is_users_argument, _Passed)
