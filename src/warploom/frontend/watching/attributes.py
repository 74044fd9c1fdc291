"""Looks up attributes as Python does, without running the user's code, and watches each step."""

from __future__ import annotations

import functools
import logging
import re
from collections import deque
from enum import Enum
from functools import partial
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any

from ..calling.constants import Identities, static_key
from ..control.slots import MISSING, class_attribute, package_of, slot_members
from . import kinds
from .bytecode import INERT, UNKNOWN
from .callables import function_in, name_of
from .kinds import Kind, is_constant, kind_of, namespace_of
from .ledger import Ledger
from .libraries import is_followed
from .objects import Objects

_WRITE_ONLY: dict[type, tuple[str, ...]] = {
    list: ("append", "extend"),
    deque: ("append", "extend"),
    set: ("add",),
}
# The methods of torch's tensors that draw random numbers.
_RANDOM_DRAWS = frozenset(
    {"bernoulli", "bernoulli_", "cauchy_", "exponential_", "geometric_", "log_normal_"}
    | {"multinomial", "normal_", "random_", "uniform_"}
)
_OF_AUTOGRAD = frozenset({"grad", "grad_fn", "is_leaf", "_version"})
_LOG_LEVEL = frozenset({"isEnabledFor", "getEffectiveLevel", "level", "disabled"})


class Attributes(Objects):
    """Old objects, and the attributes that are read of them."""

    def __init__(self, ledger: Ledger, is_ambient: bool) -> None:
        super().__init__(ledger, is_ambient)
        # Read of unknown objects, or of new ones of a class: those may be copies of old ones.
        self._loose: dict[tuple[type, str], bool] = {}
        self._whole: dict[int, Any] = {}
        self._whole_classes: set[type] = set()

    def expose(self, value: Any) -> None:
        if id(value) in self.used:
            return
        self.used[id(value)] = value
        for (cls, name), watches_absence in list(self._loose.items()):
            if cls is object or cls is type(value):
                self.use(self.attribute(value, name, watches_absence))
        if self._whole_classes & {object, type(value)}:
            self.use_whole(value)

    def _of_class(self, cls: type) -> list[Any]:
        return [each for each in self.used.values() if cls is object or type(each) is cls]

    def _read_loosely(self, cls: type, name: str, watches_absence: bool) -> None:
        if (cls, name) in self._loose and (self._loose[cls, name] or not watches_absence):
            return
        self._loose[cls, name] = watches_absence
        if name in _RANDOM_DRAWS:
            self.ledger.give_up(f"`{name}`")
        for each in self._of_class(cls):
            self.use(self.attribute(each, name, watches_absence))

    def use_whole(self, value: Any) -> None:
        kind = kind_of(value)
        if not self.is_old(value):
            cls = object if value is UNKNOWN else type(value)
            if (value is UNKNOWN or kind is Kind.INSTANCE) and cls not in self._whole_classes:
                self._whole_classes.add(cls)
                for each in self._of_class(cls):
                    self.use_whole(each)
            return
        if id(value) in self._whole:
            return
        self._whole[id(value)] = value
        self.use(value)
        if kind is Kind.CLASS:
            for base in filter(kinds.is_own_class, value.__mro__):
                self._use_namespace(value, vars(base))
        elif kind is Kind.MODULE:
            module = namespace_of(value).get("__name__")
            if is_followed(module):
                self._use_namespace(value, namespace_of(value))
            elif package_of(module) not in ("warploom", "math", "operator"):
                self.ledger.give_up(f"a member of `{module}` whose name is computed")
        elif id(value) in self.used:
            self._use_namespace(value, namespace_of(value))
            for name in slot_members(type(value)):
                self.use(self.attribute(value, name))
            if kinds.is_own_class(type(value)):
                self.use_whole(type(value))

    def _use_namespace(self, owner: Any, namespace: Any) -> None:
        # Python and libraries add private entries of their own, as caches.
        is_shared = kind_of(owner) in (Kind.CLASS, Kind.MODULE)
        for name in list(namespace):
            if not (is_shared and name.startswith(("__", "_abc_"))):
                self.use(self.attribute(owner, name))
        if not kinds.is_warploom_instance(owner):
            self.ledger.probe((id(namespace), len), "the set of attributes", namespace.__len__)

    def attribute(self, owner: Any, name: str, watches_absence: bool = True) -> Any:
        if owner is UNKNOWN:
            self._read_loosely(object, name, watches_absence)
            return UNKNOWN
        match kind_of(owner):
            case Kind.VALUE:
                if type(owner) is str and name in ("format", "format_map"):
                    for field in re.findall(r"\.([A-Za-z_]\w*)", owner):
                        self._read_loosely(object, field, False)
                return INERT
            case Kind.MODULE:
                return self._of_module(owner, name, watches_absence)
            case Kind.CLASS:
                return self._of_a_class(owner, name, watches_absence)
            case Kind.ARRAY if name in _RANDOM_DRAWS:
                self.ledger.give_up(f"`{name}`")
                return UNKNOWN
            case Kind.ARRAY if name in kinds.METADATA and self.is_old(owner):
                self.ledger.probe((id(owner), name), f"`{name}`", partial(_fact, owner, name))
                return INERT
            case Kind.ARRAY if name in _OF_AUTOGRAD and self.is_old(owner):
                return self._computed(owner, name, watches_absence)
            case Kind.SPECIAL if isinstance(owner, logging.Logger | logging.LoggerAdapter):
                if name in _LOG_LEVEL and self.is_ambient:
                    self.ledger.probe(id(owner), "the log level", partial(_log_level, owner))
                return INERT
            case Kind.CONTAINER if name in _WRITE_ONLY.get(type(owner), ()):
                if self.is_old(owner):
                    self.ledger.grow(owner)
                return INERT
            case Kind.ARRAY | Kind.SPECIAL:
                self.use(owner)
                return UNKNOWN
        if self.is_old(owner):
            return self._of_old_instance(owner, name, watches_absence)
        return self._of_new_instance(owner, name)

    def _read_attribute(self, owner: Any, name: str) -> Any:
        return self.read((id(owner), name), f"`{name}`", partial(getattr, owner, name, MISSING))

    def entry(self, namespace: Any, name: Any) -> Any:
        """Return what a dict has under a key, or MISSING, and watch that."""
        return self.read((id(namespace), name), f"`{name}`", partial(namespace.get, name, MISSING))

    def _computed(self, owner: Any, name: str, watches_absence: bool) -> Any:
        """Read an attribute that a library computes. It is watched by its result."""
        value = getattr(owner, name, MISSING)
        if value is MISSING and not watches_absence:
            return MISSING
        if getattr(owner, name, MISSING) is value:
            return self._read_attribute(owner, name)
        if is_constant(value):
            self.ledger.probe((id(owner), name), f"`{name}`", partial(_key_of, owner, name))
            return value
        if kind_of(owner) is Kind.INSTANCE:
            self.use_whole(owner)
        else:
            self.use(owner)
        return UNKNOWN

    def _of_module(self, module: Any, name: str, watches_absence: bool) -> Any:
        namespace = namespace_of(module)
        module_name = namespace.get("__name__")
        if package_of(module_name) == "warploom":
            return namespace.get(name, INERT)
        if not (self.is_ambient or self.is_old(module)):
            return namespace.get(name, UNKNOWN)
        if module_name == "sys" and name in ("stdout", "stderr"):
            return INERT
        if name in namespace:
            return self.entry(namespace, name)
        if class_attribute(type(module), name) is not MISSING:
            return self._of_old_instance(module, name, watches_absence)
        is_dynamic = "__getattr__" in namespace or hasattr(type(module), "__getattr__")
        if is_dynamic and not is_followed(module_name):
            return self._computed(module, name, watches_absence) if watches_absence else MISSING
        if is_dynamic or watches_absence:
            self.entry(namespace, name)
        if is_dynamic:
            self.use(self.entry(namespace, "__getattr__"))
            self.meet(type(module))
        return UNKNOWN if is_dynamic else MISSING

    def member(self, cls: type, name: str) -> Any:
        for base in cls.__mro__:
            namespace = vars(base)
            if kinds.is_own_class(base):
                read = partial(namespace.get, name, MISSING)
                self.read((id(base), name, "member"), f"`{base.__name__}.{name}`", read)
            if name in namespace:
                return self.meet(namespace[name])
        return MISSING

    def _of_a_class(self, cls: type, name: str, watches_absence: bool) -> Any:
        found = class_attribute(cls, name)
        if not (self.is_ambient or self.is_old(cls)):
            return UNKNOWN
        if package_of(cls.__module__) == "warploom":
            return INERT
        self.meet(cls)
        if found is MISSING:
            of_metaclass = class_attribute(type(cls), name)
            if function_in(of_metaclass) or hasattr(type(cls), "__getattr__"):
                self.member(cls, name)
                self.use(self.member(self.meet(type(cls)), name))
                return UNKNOWN
            if of_metaclass is not MISSING:
                return self.meet(vars(cls)) if name == "__dict__" else getattr(cls, name)
            return self._read_attribute(cls, name) if watches_absence else MISSING
        if not hasattr(type(found), "__get__"):
            return self._read_attribute(cls, name) if kinds.is_own_class(cls) else self.meet(found)
        found = self.member(cls, name)
        if type(found) in (FunctionType, staticmethod) or kind_of(found) is Kind.BUILTIN:
            return self.meet(getattr(cls, name))
        self.use(found)
        return UNKNOWN

    def _of_new_instance(self, owner: Any, name: str) -> Any:
        cls = type(owner)
        if kind_of(owner) is Kind.INSTANCE:
            self._read_loosely(cls, name, True)
        namespace, found = namespace_of(owner), class_attribute(cls, name)
        if name in namespace and not hasattr(type(found), "__set__"):
            return namespace[name]
        if name == "__class__":
            return cls
        if kinds.is_own_class(cls) and (self.is_ambient or self.is_old(cls)):
            self.use(self.member(self.meet(cls), name))
        return _through(found, owner)

    def _of_old_instance(self, owner: Any, name: str, watches_absence: bool) -> Any:
        cls = type(owner)
        if issubclass(cls, Enum) and name in ("name", "value"):
            return self.meet(getattr(owner, f"_{name}_"))
        namespace, found = namespace_of(owner), class_attribute(cls, name)
        if name in namespace and not hasattr(type(found), "__set__"):
            return self._read_attribute(owner, name)
        if found is MISSING:
            return self._missing(owner, name, watches_absence)
        if not hasattr(type(found), "__get__") or type(found) is MemberDescriptorType:
            return self._read_attribute(owner, name)
        if type(found).__name__ == "_tuplegetter":
            return self.meet(getattr(owner, name))
        if kind_of(found) is Kind.BUILTIN:  # A method in C may read any of the object.
            self.use_whole(owner)
            return UNKNOWN
        function = function_in(found)
        if type(found) in (FunctionType, staticmethod, classmethod) or (
            kind_of(found) is Kind.DECORATED
        ):
            read = partial(getattr, owner, name)
            method = self.ledger.probe((id(owner), name), f"`{name}`", read)
            self.meet(method.__func__ if type(method) is MethodType else method)
            return method
        if function and package_of(name_of(function)[0]) == "warploom":
            return UNKNOWN  # A property of ours. All the object's attributes are watched.
        self._read_attribute(owner, "__class__")
        self.member(cls, name)
        if isinstance(found, functools.cached_property):
            self.entry(namespace, name)
            self.ledger.memo((id(namespace), name))
        elif not hasattr(type(found), "__set__"):
            self.entry(namespace, name)
        getter = function or function_in(class_attribute(type(found), "__get__"))
        if not (getter and is_followed(name_of(getter)[0])):
            if hasattr(type(found), "__set__"):
                return self._computed(owner, name, watches_absence)
            self.use_whole(owner)
        self.use(found)
        self.use(self.meet(function))
        return UNKNOWN

    def _missing(self, owner: Any, name: str, watches_absence: bool) -> Any:
        cls = type(owner)
        fallback = function_in(class_attribute(cls, "__getattr__"))
        if fallback is None:
            if kind_of(owner) is Kind.OPAQUE or hasattr(cls, "__getattr__"):
                return self._computed(owner, name, watches_absence)
            return self._read_attribute(owner, name) if watches_absence else MISSING
        if package_of(fallback.__module__) == "torch" or not is_followed(fallback.__module__):
            return self._computed(owner, name, watches_absence)
        if watches_absence:
            self.entry(namespace_of(owner), name)
            self.member(cls, name)
        return UNKNOWN

    def store(self, owner: Any, name: str) -> None:
        """Note that an attribute is about to be assigned."""
        kind, label = kind_of(owner), f"`{name}`"
        if kind is Kind.MODULE:
            namespace = namespace_of(owner)
            self.ledger.write((id(namespace), name), label, partial(namespace.get, name, MISSING))
        elif self.is_old(owner) and kind in (Kind.INSTANCE, Kind.CLASS):
            cls = owner if kind is Kind.CLASS else type(owner)
            found = class_attribute(cls, name)
            if hasattr(type(found), "__get__") and type(found) is not MemberDescriptorType:
                self.use(self.member(cls, name))
            else:
                read = partial(getattr, owner, name, MISSING)
                if hasattr(cls, "__getattr__"):
                    read = partial(_without_fallback, owner, name)
                self.ledger.write((id(owner), name), label, read)


def _key_of(owner: object, name: str) -> object:
    """An attribute that is a new object at each reading can't be known by its identity."""
    key = static_key(value := getattr(owner, name))
    return (type(value), value) if isinstance(key, Identities) else key


def _without_fallback(owner: object, name: str) -> object:
    try:
        return type(owner).__getattribute__(owner, name)
    except AttributeError:
        return MISSING


def _through(found: Any, owner: Any) -> Any:
    """Return what a class's member gives for an instance, if no code must run to find that."""
    if type(found) is MemberDescriptorType or type(found).__name__ == "_tuplegetter":
        try:
            return found.__get__(owner)
        except AttributeError:
            return UNKNOWN
    if type(found) is FunctionType:
        return INERT
    return UNKNOWN if found is MISSING or hasattr(type(found), "__get__") else found


def _fact(array: Any, name: str) -> object:
    """Return an attribute of an array. For a method, all that its result can depend on."""
    value = getattr(array, name, MISSING)
    if not callable(value):
        return value
    address = array.data_ptr() if name in ("data_ptr", "storage_offset") else None
    return array.shape, array.stride(), array.dtype, array.device, address


def _log_level(logger: Any) -> object:
    return logger.getEffectiveLevel(), logger.manager.disable, getattr(logger, "disabled", False)
