"""How the arguments of a host function are passed.

An argument's `Spec` is what is compiled in: types, static shapes, constants. The spec declares
the parameters that stand for the rest, and at each call checks a value and supplies them.

A value may say how it is passed, as the runtime's tensors do. It then has `_argument_spec()`, and
either a reader for `runtime.signature` or an `_argument_token`, which is cheap to compare, and
equal only for values that pass the same.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ... import ir, runtime
from ...runtime.plan import Argument
from ...runtime.planning import note_argument
from .. import hints
from ..control.parts import is_number
from ..control.slots import Access, Fields, access_for
from ..hints import Constexpr
from ..immutable import Immutable
from ..numeric import Boolean, Float32, Float64, Numeric, Uint64, dtype_of, with_origin
from ..origins import Origin
from .constants import static_key

_DEEPEST_OBJECT = 6  # How far into an object's attributes tensors and numbers are looked for.


@dataclass
class Binding:
    """What one call passes: the parameters' values, and the memory that they refer to."""

    numbers: list[ir.Number] = field(default_factory=list)
    views: list[tuple[str, runtime.ArrayView]] = field(default_factory=list)
    pointed_into: list[tuple[str, object]] = field(default_factory=list)  # Owners behind pointers.
    devices: list[int | None] = field(default_factory=list)
    symbols: dict[Hashable, tuple[str, int]] = field(default_factory=dict)  # Where each was seen.
    is_compiling: bool = False  # Only the devices are wanted, so stand-ins without data will do.


class Spec(Protocol):
    """The compiled-in part of an argument. Specs are hashable."""

    def declare(self, function: ir.Function, name: str) -> Any:
        """Add parameters to `function`, and return what the traced code sees."""

    def bind(self, value: Any, name: str, binding: Binding) -> None:
        """Check that `value` fits, raising TypeError or ValueError, and add it to `binding`."""


_adapters: list[tuple[Callable[[Any], bool], Callable[[Any], Any]]] = []


def adapted(value: Any) -> Any:
    """Return a value as the first adapter that accepts it converts it, or else as it is."""
    return next((adapt(value) for accepts, adapt in _adapters if accepts(value)), value)


def register_adapter(accepts: Callable[[Any], bool], adapt: Callable[[Any], Any]) -> None:
    """Have the arguments that `accepts` picks be compiled for as `adapt` converts them."""
    _adapters.insert(0, (accepts, adapt))


@dataclass(frozen=True)
class StaticSpec:
    """A constant of the compilation."""

    key: Hashable
    value: Any = field(compare=False)
    annotation: Any = field(default=None, compare=False)
    # The key that tracing left it with, since traced code may change a list that it is given.
    traced_keys: set[Hashable] = field(default_factory=set, compare=False)

    def declare(self, function: ir.Function, name: str) -> Any:
        return self.value

    def bind(self, value: Any, name: str, binding: Binding) -> None:
        key = static_key(value)
        if key == self.key or (value is self.value and key in self.traced_keys):
            return
        if static_key(_filled_in(value, self.value, self.annotation)) == self.key:
            return
        if value is self.value:
            raise ValueError(
                f"`{name}` was compiled in, and has since been changed to {value!r}; "
                "compile the function again"
            )
        raise ValueError(f"`{name}` was compiled in as {self.value!r}, but is now {value!r}")


def _filled_in(given: Any, compiled: Any, annotation: Any) -> Any:
    """Return `given` with the compiled-in value of each Constexpr that it passes as None."""
    if given is None and annotation is Constexpr:
        return compiled
    cls = type(compiled)
    if type(given) is not cls or not isinstance(given, tuple) or len(given) != len(compiled):
        return given
    return tuple.__new__(cls, map(_filled_in, given, compiled, _item_hints(compiled, annotation)))


def _item_hints(items: Any, annotation: Any) -> list[Any]:
    if hasattr(items, "_fields"):
        return list(map(hints.of_fields(type(items)).get, items._fields))
    return hints.of_items(annotation, len(items))


@dataclass(frozen=True)
class ScalarSpec:
    """A number that is passed at each call."""

    dtype: type[Numeric]

    def declare(self, function: ir.Function, name: str) -> Any:
        if self.dtype.is_integer and self.dtype.width == 4:
            raise TypeError(
                f"`{name}` can't be passed as {self.dtype}; pass an Int32, and convert it"
            )
        note_argument(function, Argument(name, "scalar", self.dtype.__name__))
        return self.dtype.wrap(function.add_parameter(self.dtype.ir_type, name))

    def bind(self, value: Any, name: str, binding: Binding) -> None:
        dtype = self.dtype
        if not is_number(value) or (dtype.is_integer and dtype_of(value).is_float):
            raise TypeError(f"`{name}` must be {dtype}, not {type(value).__name__}")
        if dtype.is_integer and dtype is not Boolean and not dtype.ir_type.holds(int(value)):
            raise ValueError(f"`{name}` is {int(value)}, which does not fit in {dtype}")
        binding.numbers.append(dtype(value).value)


@dataclass(frozen=True)
class PythonNumberSpec:
    """A Python int or float. A float is a Float32, but is passed whole, for a Float64 to use."""

    dtype: type[Numeric]

    def declare(self, function: ir.Function, name: str) -> Numeric:
        if self.dtype is Float32:
            double = ScalarSpec(Float64).declare(function, name)
            single = Float32(double)
            single.ir.name = name
            return with_origin(single, Origin(double=lambda: double.ir))
        number: Numeric = ScalarSpec(self.dtype).declare(function, name)
        number.ir.is_untyped = True
        return with_origin(number, Origin())

    def bind(self, value: Any, name: str, binding: Binding) -> None:
        is_double = self.dtype is Float32 and is_number(value)
        ScalarSpec(Float64 if is_double else self.dtype).bind(value, name, binding)


class Stream(Immutable):
    """A stream, as traced code sees it. Without a handle, it is the caller's current one."""

    def __init__(self, handle: Uint64 | None) -> None:
        self.handle = handle


@dataclass(frozen=True)
class StreamSpec:
    """A stream. One that `is_implicit` is left out of calls, and is the caller's current one."""

    is_implicit: bool = False

    def declare(self, function: ir.Function, name: str) -> Stream:
        if self.is_implicit:
            return Stream(None)
        note_argument(function, Argument(name, "stream"))
        return Stream(Uint64.wrap(function.add_parameter(ir.U64, name)))

    def bind(self, value: Any, name: str, binding: Binding) -> None:
        if self.is_implicit or binding.is_compiling:
            return
        if not (runtime.is_stream(value) or type(value) is int):
            raise TypeError(f"`{name}` must be a CUDA stream, not {type(value).__name__}")
        binding.numbers.append(runtime.stream_handle(value))


@dataclass(frozen=True)
class TupleSpec:
    """A tuple or list of which some items are passed at each call."""

    cls: type
    items: tuple[Spec, ...]

    def names(self, name: str) -> list[str]:
        """Return the name of each item, given that of the whole."""
        fields = getattr(self.cls, "_fields", None)
        return [f"{name}.{fields[i]}" if fields else f"{name}[{i}]" for i in range(len(self.items))]

    def declare(self, function: ir.Function, name: str) -> Any:
        items = [spec.declare(function, own) for spec, own in zip(self.items, self.names(name))]
        return items if self.cls is list else tuple.__new__(self.cls, items)

    def bind(self, value: Any, name: str, binding: Binding) -> None:
        if not isinstance(value, tuple | list) or len(value) != len(self.items):
            raise TypeError(
                f"`{name}` must be a sequence of {len(self.items)} items, not {value!r}"
            )
        for spec, item, own in zip(self.items, value, self.names(name)):
            spec.bind(item, own, binding)


@dataclass(frozen=True)
class ObjectSpec:
    """An object or dict that holds tensors or run-time numbers. Traced code sees a copy."""

    cls: type
    fields: tuple[tuple[Any, Spec], ...]
    access: Access = field(compare=False)
    blank: Any = field(compare=False)

    def declare(self, function: ir.Function, name: str) -> Any:
        made = copy.copy(self.blank)
        for key, spec in self.fields:
            self.access.write(made, key, spec.declare(function, f"{name}.{key}"))
        return made

    def bind(self, value: Any, name: str, binding: Binding) -> None:
        held = self.access.read(value) if isinstance(value, self.cls) else {}
        if held.keys() != dict(self.fields).keys():
            keys = ", ".join(str(key) for key, _ in self.fields)
            raise TypeError(f"`{name}` must be a {self.cls.__name__} with the fields {keys}")
        for key, spec in self.fields:
            spec.bind(held[key], f"{name}.{key}", binding)


def needs_adapting(value: Any) -> bool:
    """Whether an `AdaptedSpec` has to convert a value. Arrays are read as they are."""
    return not (runtime.is_array(value) or hasattr(value, "_argument_spec"))


@dataclass(frozen=True)
class AdaptedSpec:
    """A value of some other library, converted at each call."""

    adapt: Callable[[Any], Any]
    spec: Spec

    def declare(self, function: ir.Function, name: str) -> Any:
        return self.spec.declare(function, name)

    def bind(self, value: Any, name: str, binding: Binding) -> None:
        if needs_adapting(value):
            value = self.adapt(value)
        self.spec.bind(value, name, binding)


class _ItemsAndAttributes(Access):
    """A subclass of list or dict. If it has attributes, they are one more item, as a dict."""

    def __init__(self, items: Access) -> None:
        self._items = items

    def read(self, container: Any) -> Fields:
        fields = self._items.read(container)
        return fields | {"__dict__": dict(vars(container))} if vars(container) else fields

    def write(self, container: Any, key: Any, value: Any) -> None:
        if key != "__dict__":
            self._items.write(container, key, value)
        else:
            vars(container).update(value or dict.fromkeys(vars(container)))


def fields_access(cls: type) -> Access | None:
    """Return how to reach all that an argument of a class holds, if it is a mutable object."""
    access = access_for(cls)
    has_both = issubclass(cls, list | dict) and cls.__dictoffset__
    return _ItemsAndAttributes(access) if access and has_both else access


def spec_of(value: Any, annotation: Any = None, depth: int = 0) -> Spec:
    """Return how to pass a value.

    Inside an object an unannotated Python number is a constant, as is an int of a shape.
    """
    if annotation is Constexpr or value is None or isinstance(value, type):
        return StaticSpec(static_key(value), value, annotation)
    if hints.is_int_tuple(annotation):
        depth = max(depth, 1)
    dtype = hints.numeric_type(annotation)
    if dtype and not (annotation is float and depth):
        return PythonNumberSpec(dtype) if annotation is float else ScalarSpec(dtype)
    if runtime.is_stream(value) or getattr(annotation, "__name__", None) == "CUstream":
        return value._argument_spec() if hasattr(value, "_argument_spec") else StreamSpec()
    if hasattr(value, "_argument_spec"):
        return value._argument_spec()  # type: ignore[no-any-return]
    if isinstance(value, Numeric) or (is_number(value) and not depth):
        is_wide = isinstance(value, int | float | np.int64)
        return (PythonNumberSpec if is_wide else ScalarSpec)(dtype_of(value))
    for accepts, adapt in _adapters:
        if accepts(value):
            return AdaptedSpec(adapt, spec_of(adapt(value), None, depth))
    spec = _container_spec(value, annotation, depth) if depth < _DEEPEST_OBJECT else None
    return spec or StaticSpec(static_key(value), value, annotation)


def _refuse_overrides(items: Any) -> None:
    """A tuple is passed by its items alone, so traced code would read its class's attribute."""
    cls = type(items)
    for name in getattr(items, "__dict__", ()):
        if hasattr(cls, name) and not isinstance(getattr(cls, name), cached_property):
            raise TypeError(
                f"a {cls.__name__} with run-time items can't have a `{name}` of its own; "
                "make that an item, or use a dataclass"
            )


def _container_spec(value: Any, annotation: Any, depth: int) -> Spec | None:
    cls: Any = type(value)
    if isinstance(value, tuple) or cls is list:
        wanted = _item_hints(value, annotation)
        specs = [spec_of(item, hint, depth) for item, hint in zip(value, wanted)]
        if _all_static(specs):
            return None
        _refuse_overrides(value)
        return TupleSpec(cls, tuple(specs))
    access = fields_access(cls)
    if access is None:
        return None
    held, by_name = access.read(value), hints.of_fields(cls)
    specs = [spec_of(item, by_name.get(key), depth + 1) for key, item in held.items()]
    if _all_static(specs):
        return None
    blank = copy.copy(value)
    for key in held:
        access.write(blank, key, None)  # So that the compiled function keeps no tensor alive.
    return ObjectSpec(cls, tuple(zip(held, specs)), access, blank)


def _all_static(specs: list[Spec]) -> bool:
    return all(isinstance(spec, StaticSpec) for spec in specs)


def constants_of(spec: Spec) -> Iterator[StaticSpec]:
    """Yield the parts of a spec that hand Python objects to traced code as they are."""
    if isinstance(spec, StaticSpec):
        yield spec
    elif isinstance(spec, AdaptedSpec):
        yield from constants_of(spec.spec)
    elif isinstance(spec, TupleSpec | ObjectSpec):
        yield StaticSpec(static_key(spec.cls), spec.cls)
        for inner in spec.items if isinstance(spec, TupleSpec) else dict(spec.fields).values():
            yield from constants_of(inner)
