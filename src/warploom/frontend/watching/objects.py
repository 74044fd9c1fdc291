"""Watches the objects that a trace reaches, each only as far as it is used.

An object is *old* if the trace got it from an argument or from a place that it had not written.
Others were made by the trace, and follow from old ones. An old object is *used* once it goes where
it can't be followed, such as into a call or a list. From then on, an attribute that is read of an
unknown object may be its.
"""

from __future__ import annotations

import gc
import operator
import os
import sys
import weakref
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import partial
from types import (
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
)
from typing import Any

from ..control.slots import MISSING, class_attribute, package_of
from ..control.syntax import HOOKS
from . import kinds
from .bytecode import INERT, UNKNOWN
from .callables import cache_of, cell_value, function_in, name_of, place_of, results_of
from .kinds import Kind, is_constant, kind_of, namespace_of
from .ledger import Ledger
from .libraries import Effect, effect_of, is_followed

LARGEST_ARRAY = 16 << 20  # Comparing more bytes at each call would cost more than most traces.
_WATCHED_RESULTS = 16  # Of a memoised function. Any one shows that its cache has been cleared.
# By these, code that is not followed reads an object that is passed to it.
_PROTOCOLS = ("__getitem__", "__iter__", "__len__", "__call__", "__bool__", "__next__")


class Objects(ABC):
    """The old objects of one trace. Unless `is_ambient`, only arguments lead to them."""

    def __init__(self, ledger: Ledger, is_ambient: bool) -> None:
        self.ledger = ledger
        self.is_ambient = is_ambient
        self.cells: dict[str, list[CellType]] = defaultdict(list)
        self.methods: dict[Hashable, list[tuple[type, str]]] = defaultdict(list)
        self.memos: list[tuple[Any, int]] = []
        self.used: dict[int, Any] = {}  # Those that have attributes.
        self.seen_code: set[Hashable] = set()  # Of the functions that are used, or are new.
        self._old: dict[int, Any] = {}
        self._done: set[int] = set()

    def is_old(self, value: object) -> bool:
        return id(value) in self._old

    def may_be_read(self) -> bool:
        """Whether the user's code could read more of the old objects than is watched already."""
        return any(
            kind_of(each) in (Kind.ARRAY, Kind.MODULE)
            or not (kind_of(each) in (Kind.CONTAINER, Kind.CLASS) or _is_warplooms(each))
            or kinds.is_own_class(each if isinstance(each, type) else type(each))
            for each in self._old.values()
        )

    def meet(self, value: Any) -> Any:
        """Note that an object is old, and return it."""
        if id(value) in self._old or value is UNKNOWN or kind_of(value) is Kind.VALUE:
            return value
        self._old[id(value)] = value
        kind = kind_of(value)
        if kind is Kind.CLASS:
            self._index(value)
        elif kind in (Kind.INSTANCE, Kind.CONTAINER):
            cls = self.meet(type(value))
            if kind is Kind.CONTAINER and kinds.is_own_class(cls) and not issubclass(cls, tuple):
                self.use(value)  # Its methods may read its items through `super()`.
            has_lookup = type(class_attribute(cls, "__getattribute__")) is FunctionType
            if has_lookup or kinds.is_warploom_instance(value):
                self.use_whole(value)
        return value

    def _index(self, cls: type) -> None:
        """Methods can run without being named, as operators do. They are watched if they start."""
        for base in filter(kinds.is_own_class, cls.__mro__):
            for name, member in vars(base).items():
                function = function_in(member)
                if function is not None:
                    self.methods[place_of(function.__code__)].append((cls, name))

    def enter(self, code: CodeType) -> None:
        """Watch a function that has started, though no line may have named it."""
        for cls, name in self.methods.pop(place_of(code), ()):
            for base in cls.__mro__:  # `super()` reaches those that are overridden.
                function = function_in(vars(base).get(name))
                is_it = function is not None and place_of(function.__code__) == place_of(code)
                if is_it and id(function) not in self._done:
                    self.member(cls, name)
                    self.use(self.member(base, name))
                    self.use_old(function)
        is_seen = place_of(code) in self.seen_code
        if self.is_ambient and not is_seen and set(code.co_freevars) - {HOOKS, "__class__"}:
            # A library has kept it. Its frame does not lead to its cells, so search the heap.
            for function in gc.get_referrers(code):
                if type(function) is FunctionType:
                    self.use_old(function)
        self.seen_code.update(place_of(each) for each in code.co_consts if type(each) is CodeType)

    def read(self, key: Hashable, name: str, read: Callable[[], object]) -> Any:
        """Return what a place holds, and watch it."""
        value, is_old = self.ledger.slot(key, name, read)
        return self.meet(value) if is_old else value

    @abstractmethod
    def attribute(self, owner: Any, name: str, watches_absence: bool = True) -> Any:
        """Return an object's attribute, MISSING or UNKNOWN, and watch what decides it."""

    @abstractmethod
    def member(self, cls: type, name: str) -> Any:
        """Return what a class has under a name, unbound, and watch the way to it."""

    @abstractmethod
    def use_whole(self, value: Any) -> None:
        """Watch every attribute of an object."""

    @abstractmethod
    def expose(self, value: Any) -> None:
        """Watch the attributes of a used object that have been read of unknown ones."""

    def use_old(self, value: Any) -> None:
        self.use(self.meet(value))

    def use(self, value: Any) -> None:
        """Watch all of an object that may be read without naming an attribute."""
        if id(value) in self._done:
            return
        if id(value) not in self._old:
            if type(value) is MethodType:  # It was bound just now, perhaps to an old object.
                self._use_method(value)
            return
        self._done.add(id(value))
        if value is sys.stdout or value is sys.stderr:
            return
        match kind_of(value):
            case Kind.MODULE:
                if package_of(namespace_of(value).get("__name__")) != "warploom":
                    self.expose(value)
            case Kind.CLASS if kinds.is_own_class(value):
                self.expose(value)
            case Kind.CLASS:
                if value.__module__ != "builtins" and not _is_only_a_type(value):
                    self.depend_on(value)
            case Kind.DECORATED:
                self.use_old(value._traced_function)
            case Kind.FUNCTION:
                self._use_function(value)
            case Kind.BUILTIN:
                self._use_builtin(value)
            case Kind.CONTAINER:
                self._use_container(value)
            case Kind.ARRAY:
                self._use_array(value)
            case Kind.INSTANCE:
                self._use_instance(value)
            case Kind.SPECIAL:
                self._use_special(value)
            case _:
                self._use_opaque(value)

    def depend_on(self, function: Any, arguments: list[Any] | None = None) -> None:
        """Watch what a function or class that is not followed reads, beside its arguments."""
        module, name = name_of(function)
        effect, label = effect_of(module, name), f"`{module.lstrip('_')}.{name}`"
        if effect is Effect.NOTHING or not self.is_ambient:
            return
        torch = sys.modules.get("torch")
        if effect is Effect.DEFAULT_DTYPE and torch:
            self.ledger.probe("default dtype", "torch's default dtype", torch.get_default_dtype)
        elif effect is Effect.DEVICE and torch:
            self._watch_setting(torch.cuda.current_device, (), label)
        elif function is os.getenv and arguments and type(arguments[0]) is str:
            self._watch_setting(function, (arguments[0],), f"`{arguments[0]}`")
        elif function is os.getenv:
            self.use_old(os.environ)
        elif effect is Effect.SETTING and _can_be_asked(function, arguments):
            self._watch_setting(function, tuple(arguments or ()), label)
        else:
            self.ledger.give_up(label)

    def _watch_setting(self, function: Any, arguments: tuple[Any, ...], label: str) -> None:
        def read() -> object:
            try:
                return kinds.setting_of(function(*arguments))
            except Exception as error:
                return type(error)

        if self.ledger.probe((function, arguments), label, read) is MISSING:
            self.ledger.give_up(label)

    def _use_method(self, method: MethodType) -> None:
        self.use(method.__func__)
        function = function_in(method.__func__)
        if function is None or not is_followed(function.__globals__.get("__name__")):
            self.use_whole(method.__self__)

    def _use_function(self, function: FunctionType) -> None:
        module, code = function.__globals__.get("__name__"), function.__code__
        closure = dict(zip(code.co_freevars, function.__closure__ or ()))
        if not is_followed(module):
            self.depend_on(function)
            # A library's decorator holds the user's functions.
            for held in (*map(cell_value, closure.values()), *vars(function).values()):
                inner = function_in(held)
                is_wrapped = inner is held or (inner and is_followed(name_of(inner)[0]))
                if is_wrapped or type(held) is MappingProxyType:  # That is singledispatch's.
                    self.use_old(held)
            return
        self.seen_code.add(place_of(code))
        for name, cell in closure.items():
            self.cells[name].append(cell)
        for part in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, part) is not None:
                label = f"`{code.co_name}.{part}`"
                self.read((id(function), part), label, partial(getattr, function, part))
        for default in function.__defaults__ or ():
            self.meet(default)
        self.use(function.__kwdefaults__)
        if vars(function):
            self.expose(function)

    def _use_builtin(self, function: Any) -> None:
        owner = getattr(function, "__self__", None)
        is_record = type(owner).__name__.startswith(("PyCapsule", "pybind11"))  # Of the function.
        if owner is None or is_record or kind_of(owner) in (Kind.MODULE, Kind.CLASS):
            self.depend_on(function)
        else:
            self.use_old(owner)

    def _use_container(self, container: Any) -> None:
        cls = type(container)
        for view in kinds.views_of(container):
            is_fixed = issubclass(cls, tuple | frozenset)
            for item in view if is_fixed else self.ledger.contents(f"a {cls.__name__}", view):
                if kind_of(item) is not Kind.VALUE:
                    self.use_old(item)
        if issubclass(cls, defaultdict):
            self.use_old(container.default_factory)
        if kinds.is_own_class(cls):
            self.expose(container)

    def _use_array(self, array: Any) -> None:
        size, name = kinds.bytes_in(array), f"a {type(array).__name__}"
        if size is None and (self.is_ambient or array.device.type == "meta"):
            self.ledger.give_up(f"the elements of a tensor on `{array.device}`")
        elif size and size > LARGEST_ARRAY and self.is_ambient:
            self.ledger.give_up(f"the elements of {name} of {size >> 20} MiB")
        else:
            self.ledger.probe(id(array), name, partial(kinds.elements_of, array))
            if getattr(getattr(array, "dtype", None), "hasobject", False):
                self.use_old(array.tolist())
            if namespace_of(array):  # Such as the mask of a masked array.
                self.use_old(namespace_of(array))

    def _use_instance(self, value: Any) -> None:
        cls = type(value)
        if cls is MethodType:
            self.meet(value.__func__)
            self.meet(value.__self__)
            self._use_method(value)
            return
        if value is os.environ:
            self.ledger.probe("environment", "the environment", os.environ.copy)
            return
        for base in cls.__mro__:
            for part in kinds.PARTS.get(base, ()):
                self.use_old(getattr(value, part))
        if cls in kinds.PARTS:
            return
        self.expose(value)
        for name in _PROTOCOLS:
            member = function_in(class_attribute(cls, name))
            if member and not is_followed(name_of(member)[0]):
                self.depend_on(member)
                self.use_whole(value)

    def _use_special(self, value: Any) -> None:
        if isinstance(value, kinds.MEMO):
            self.use_old(value.__wrapped__)
            self.memos.append((value, value.cache_info().misses))
            for result in results_of(value):
                self.use_old(result)
        elif isinstance(value, weakref.ref):
            self.ledger.probe(id(value), "a weak reference", lambda: value() is None)
            self.use_old(value())
        elif isinstance(value, ContextVar):
            self.use(self.read(id(value), f"`{value.name}`", partial(_value_of, value)))
        elif hasattr(type(value), "_argument_spec"):
            self.ledger.probe(id(value), "a tensor", partial(getattr, value, "_argument_token"))

    def _use_opaque(self, value: Any) -> None:
        cls = type(value)
        if cls in (operator.attrgetter, operator.methodcaller, operator.itemgetter):
            for argument in value.__reduce__()[1]:
                self.use_old(argument)
                if cls is not operator.itemgetter and type(argument) is str:
                    for name in argument.split("."):
                        self.attribute(UNKNOWN, name, False)
        elif kinds.bytes_in(value) is not None:
            self._use_array(value)
        elif not hasattr(cls, "__get__") or kinds.is_own_class(cls):
            self.ledger.give_up(f"an object of type `{cls.__name__}`")

    def finish(self) -> None:
        """Watch the results of memoised functions, now that they are there."""
        for memo, misses in self.memos:
            name, cache = f"the cache of `{memo.__wrapped__.__qualname__}`", cache_of(memo)
            for key in list(cache)[-_WATCHED_RESULTS:]:
                self.ledger.slot((id(cache), id(key)), name, partial(cache.get, key, MISSING))
            is_new = [not (is_constant(r) or self.is_old(r)) for r in results_of(memo)]
            if memo.cache_info().misses != misses and any(is_new):
                # What was read of a new result has not been watched. The next trace does that.
                self.ledger.probe(id(memo), name, object)


def is_known_constant(value: object) -> bool:
    """Whether the value of an expression has been found, and can't change."""
    return value is not UNKNOWN and value is not INERT and is_constant(value)


def _is_warplooms(value: Any) -> bool:
    function = function_in(value)
    module = function.__globals__.get("__name__") if function else type(value).__module__
    return package_of(module) == "warploom"


def _is_only_a_type(cls: Any) -> bool:
    """Whether a class is one of values, which can't lead to anything that changes."""
    is_array = cls.__name__ in ("ndarray", "Tensor", "Parameter", "Size")
    return is_array or issubclass(cls, BaseException)


def _can_be_asked(function: Any, arguments: list[Any] | None) -> bool:
    """Whether a call's arguments are all known, so that it can be made again."""
    if arguments is not None:
        return all(map(is_known_constant, arguments))
    code = getattr(function, "__code__", None)
    return code is None or not (code.co_argcount or code.co_kwonlyargcount)


def _value_of(variable: ContextVar[object]) -> object:
    try:
        return variable.get()
    except LookupError:
        return MISSING
