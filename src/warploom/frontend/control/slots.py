"""The places where Python keeps state, seen alike: each is a mapping from keys to values."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import weakref
from enum import Enum
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FrameType,
    MemberDescriptorType,
    MethodType,
    SimpleNamespace,
)
from typing import Any, NoReturn

import numpy as np

from ...errors import CompileError
from ...layout.value import Value as LayoutValue
from ...locations import is_library_file
from ..immutable import Immutable
from ..numeric import Numeric

Fields = dict[Any, Any]
MISSING: Any = object()  # The value of a slot that is not bound.

# Packages whose objects hold no state of a kernel, and would be slow to search.
_OPAQUE_PACKAGES = frozenset(
    {"torch", "numpy", "ml_dtypes", "cuda", "jax", "logging", "threading", "typing", "_io", "rich"}
    | {"_pytest", "pytest", "pluggy"}  # A rewritten `assert` leads to all of pytest's session.
)
_OPAQUE_MODULES = ("warploom.ir.", "warploom.isa.", "warploom.frontend.", "warploom.runtime.")
_CONSTANTS = (int, float, complex, str, bytes, range, Enum, Numeric, Immutable, LayoutValue)
# Wrappers that are written in C, and the attributes that hold all their state.
WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class TracedFunction:
    """The base of `jit` and `kernel` functions. Only the function inside one is searched."""

    _traced_function: Any


def package_of(module: object) -> str:
    """Return the top-level package of a module's name."""
    return str(module).partition(".")[0]


def is_standard(package: str) -> bool:
    """Whether a package is Python's own, and not one of the user's that has the same name."""
    if package not in sys.stdlib_module_names or package == "test":
        return False
    file = getattr(sys.modules.get(package), "__file__", None)
    return not (file and file.endswith(".py")) or is_library_file(file)


@functools.lru_cache(maxsize=4096)
def is_library_module(name: object) -> bool:
    """Whether a module's functions, classes and globals are no part of the user's program."""
    package = package_of(name)
    return is_standard(package) or package == "warploom" or package in _OPAQUE_PACKAGES


def class_attribute(cls: type, name: str) -> Any:
    """Return what a class or one of its bases has under a name, unbound, or MISSING."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def slot_members(cls: type) -> dict[str, MemberDescriptorType]:
    """Return the descriptor of each name in the `__slots__` of a class and its bases."""
    return {
        name: member
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    }


class Unmerged:
    """Stands in a slot that holds different kinds of thing on different paths. Any use raises.

    It `is_partial` if some paths don't have the slot at all.
    """

    reason: CompileError
    is_partial: bool

    def __init__(self, reason: CompileError, is_partial: bool = False) -> None:
        vars(self).update(reason=reason, is_partial=is_partial)

    def __repr__(self) -> str:
        return f"<unusable: {self.reason.cause}>"

    def refuse(self, *_: object, **__: object) -> NoReturn:
        raise CompileError(self.reason.cause, self.reason.hint)

    __getattr__ = refuse

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for this before it says no. Only warploom may have the answer."""
        frame = sys._getframe(1)
        while frame.f_code.co_name == "__instancecheck__" and frame.f_back:
            frame = frame.f_back
        return Unmerged if is_library_file(frame.f_code.co_filename) else self.refuse()


_BINARY = "add sub mul matmul truediv floordiv mod divmod pow and or xor lshift rshift"
_SPECIAL = (
    "abs bool call ceil contains delattr delitem enter eq exit float floor format ge getitem gt "
    "hash index int invert iter le len lt ne neg pos round setattr setitem str trunc"
)
for _name in (*_BINARY.split(), *(f"r{name}" for name in _BINARY.split()), *_SPECIAL.split()):
    setattr(Unmerged, f"__{_name}__", Unmerged.refuse)


class Access:
    """How one kind of container is read and written."""

    is_variable = False  # Its one slot can be unbound, and Python then refuses to read it.
    is_resizable = True

    def read(self, container: Any) -> Fields:
        raise NotImplementedError

    def write(self, container: Any, key: Any, value: Any) -> None:
        """Set a slot, or remove it if `value` is MISSING."""
        if value is MISSING:
            container.pop(key, None)
        else:
            container[key] = value

    def default(self, container: Any, key: Any) -> Any:
        """Return what reading a slot gives when it is not there."""
        return MISSING


class _Cell(Access):
    is_variable = True

    def read(self, cell: CellType) -> Fields:
        try:
            return {None: cell.cell_contents}
        except ValueError:
            return {}

    def write(self, cell: CellType, key: None, value: Any) -> None:
        if value is MISSING:
            del cell.cell_contents
        else:
            cell.cell_contents = value


class _Global(Access):
    """The container is a module's dict and one name in it."""

    is_variable = True

    def read(self, place: tuple[dict[str, Any], str]) -> Fields:
        namespace, name = place
        return {None: namespace[name]} if name in namespace else {}

    def write(self, place: tuple[dict[str, Any], str], key: None, value: Any) -> None:
        super().write(place[0], place[1], value)


class _List(Access):
    is_resizable = False

    def read(self, items: list[Any]) -> Fields:
        return dict(enumerate(items))


class _Dict(Access):
    is_resizable = False

    def read(self, items: Fields) -> Fields:
        return dict(items)


class Attributes(Access):
    """The attributes of an instance."""

    def __init__(self, cls: type) -> None:
        self._slots = slot_members(cls)
        self._has_dict = cls.__dictoffset__ != 0
        # What a cached property stores may simply be computed again.
        self._cached = [
            name
            for base in cls.__mro__
            for name, member in vars(base).items()
            if isinstance(member, functools.cached_property)
        ]

    def __bool__(self) -> bool:
        return bool(self._slots or self._has_dict)

    def read(self, instance: object) -> Fields:
        fields = dict(vars(instance)) if self._has_dict else {}
        for name, member in self._slots.items():
            with contextlib.suppress(AttributeError):
                fields[name] = member.__get__(instance)
        return fields

    def write(self, instance: object, key: str, value: Any) -> None:
        if isinstance(value, Unmerged) and key in self._cached:
            value = MISSING
        if key not in self._slots:
            super().write(vars(instance), key, value)
        elif value is MISSING:
            with contextlib.suppress(AttributeError):
                self._slots[key].__delete__(instance)
        else:
            self._slots[key].__set__(instance, value)

    def default(self, instance: object, key: str) -> Any:
        value = class_attribute(type(instance), key)
        return MISSING if hasattr(type(value), "__get__") else value


class _Class(Access):
    def read(self, cls: type) -> Fields:
        # Python itself adds dunder entries, such as `__slotnames__` when an instance is copied.
        # The function that computes annotations leads to all of them.
        return {
            name: value
            for name, value in vars(cls).items()
            if not name.startswith("__") or (callable(value) and not name.startswith("__annotate"))
        }

    def write(self, cls: type, key: str, value: Any) -> None:
        if value is MISSING:
            delattr(cls, key)
        else:
            setattr(cls, key, value)


class _Vars(Access):
    """The attributes of something that is more than its attributes, such as a function."""

    def read(self, thing: object) -> Fields:
        return dict(vars(thing))

    def write(self, thing: object, key: str, value: Any) -> None:
        super().write(vars(thing), key, value)


CELL, GLOBAL, LIST, DICT, CLASS, VARS = _Cell(), _Global(), _List(), _Dict(), _Class(), _Vars()


@functools.lru_cache(maxsize=4096)
def is_constant_type(cls: Any) -> bool:
    """Whether instances of `cls` can be taken to hold nothing that changes."""
    module = str(cls.__module__)  # That of Cython's metaclass is a descriptor.
    if cls is type(None) or issubclass(cls, _CONSTANTS) or module.startswith(_OPAQUE_MODULES):
        return not issubclass(cls, TracedFunction)
    return cls is not np.ndarray and package_of(module) in _OPAQUE_PACKAGES


@functools.lru_cache(maxsize=4096)
def access_for(cls: type) -> Access | None:
    """Return how to reach the slots of a mutable instance of `cls`, if it has any."""
    if is_constant_type(cls) or issubclass(cls, type | tuple) or cls.__module__ == "builtins":
        return LIST if cls is list else DICT if cls is dict else None
    if issubclass(cls, list | dict):
        return LIST if issubclass(cls, list) else DICT
    return None if issubclass(cls, TracedFunction) else Attributes(cls) or None


@functools.lru_cache(maxsize=4096)
def is_only_slots(cls: type) -> bool:
    """Whether an instance is no more than its slots, unlike one of a class that is written in C."""
    return all(
        base in (object, list, dict, SimpleNamespace)
        or not isinstance(vars(base).get("__new__"), BuiltinFunctionType)
        for base in cls.__mro__
    )


def contents(thing: Any) -> list[Any]:
    """Return what something leads to other than by its slots: a set's items, a method's object."""
    if isinstance(thing, weakref.ref):
        return [thing()]
    if isinstance(thing, dict):
        return list(thing)
    if isinstance(thing, np.ndarray):
        return list(np.asarray(thing).flat) if thing.dtype == object else []
    if hasattr(type(thing), "cache_info"):  # A memo may grow, but what it holds can be changed.
        held = gc.get_referents(thing)
        return [item for each in held for item in (each.values() if type(each) is dict else [each])]
    is_builtin = type(thing).__module__ in ("builtins", "collections", "itertools")
    has_none = isinstance(thing, list | FrameType | CodeType)
    return gc.get_referents(thing) if is_builtin and not has_none else []
