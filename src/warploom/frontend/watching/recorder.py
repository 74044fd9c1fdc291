"""Records what the user's code reads, by evaluating each line's names just before it runs."""

from __future__ import annotations

import dataclasses
import importlib
import importlib.util
import inspect
import logging
import operator
import os
import pickle
import sys
from argparse import Namespace
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import BuiltinFunctionType, CellType, FrameType, MethodType, SimpleNamespace
from typing import Any

from ..calling.constants import leaves
from ..control import patterns
from ..control.slots import MISSING
from . import kinds
from .attributes import Attributes
from .bytecode import (
    INERT,
    UNKNOWN,
    Action,
    Attribute,
    Call,
    Constant,
    Expression,
    Global,
    Import,
    Item,
    Local,
    Step,
    steps_by_line,
)
from .callables import cell_value, function_in, name_of
from .following import collecting_later, following
from .guard import Guard, Unwatched
from .kinds import Kind, kind_of
from .ledger import Ledger
from .libraries import Effect, effect_of, is_followed
from .objects import LARGEST_ARRAY, is_known_constant

_LOOKUPS = (getattr, hasattr, object.__getattribute__, inspect.getattr_static)
_SHALLOW = (vars, dir, dataclasses.replace, inspect.getmembers)
_DEEP = (dataclasses.asdict, dataclasses.astuple, pickle.dumps)
_GETTERS = (operator.attrgetter, operator.methodcaller)
# They read attributes that the code does not name.
_REFLECTIVE = frozenset(map(id, (*_LOOKUPS, *_SHALLOW, *_DEEP, *_GETTERS, patterns.instance)))
# What `cute.size` and its kin, which are not followed, read of an object of any class.
_OF_SHAPES = ("shape", "size")
_MAPPINGS = (dict, OrderedDict, defaultdict)
LOST = Unwatched("whatever it read while a debugger had control")


class Recorder:
    """Makes the guard of one trace.

    If `is_ambient`, that is over all that the trace reads. Otherwise it is only over what the
    trace reaches from its arguments, and leaves out globals, modules and the environment.
    """

    def __init__(self, is_ambient: bool) -> None:
        self._ledger = Ledger()
        self._objects = Attributes(self._ledger, is_ambient)
        self._is_ambient = is_ambient
        self._frame: Any = None
        self._locals: Any = None
        self._imports: list[tuple[FrameType, Step]] = []
        self._is_import = False

    def add_argument(self, constant: object) -> None:
        """Watch the parts of a constant that its `static_key` leaves out."""
        with self._failing_safely():
            for leaf in leaves(constant):
                if leaf is not constant or kind_of(leaf) is not Kind.ARRAY:
                    self._objects.use_old(leaf)
                self._objects.meet(leaf)

    def add(self, value: object) -> None:
        """Watch something that the trace uses, and that no key stands for."""
        with self._failing_safely():
            self._objects.use_old(value)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record what this thread reads for the duration."""
        objects = self._objects
        follows = self._is_ambient or objects.may_be_read()
        with collecting_later(), following(self) if follows else nullcontext():
            yield
        with self._failing_safely():
            self._repeat_imports(None)
            objects.finish()

    def guard(self) -> Guard:
        """Return the guard over what has been recorded."""
        return self._ledger.guard() if self._is_ambient else self._ledger.guard_of_inputs()

    @contextmanager
    def _failing_safely(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._ledger.give_up(f"an object that raised {error!r} when it was examined")

    def lose(self) -> None:
        self._ledger.unwatched = LOST

    def enter(self, frame: FrameType) -> None:
        try:
            self._objects.enter(frame.f_code)
        except Exception as error:
            self._fail(error)

    def line(self, frame: FrameType, line: int) -> None:
        if self._is_ambient and self._ledger.unwatched:
            return
        try:
            if self._imports:
                self._repeat_imports(frame)
            self._frame, self._locals = frame, None
            for step in steps_by_line(frame.f_code).get(line, ()):
                self._is_import = False
                self._do(step)
                if self._is_import:
                    self._imports.append((frame, step))
        except Exception as error:
            self._fail(error)
        finally:
            self._frame = self._locals = None

    def _repeat_imports(self, current: FrameType | None) -> None:
        """What a line takes from a module that it is the first to import can be seen only later."""
        callers = set()
        while current is not None and (current := current.f_back) is not None:
            callers.add(current)
        imports, self._imports = self._imports, []
        for frame, step in imports:
            if frame in callers:
                self._imports.append((frame, step))
            else:
                self._frame, self._locals, self._is_import = frame, None, True
                self._do(step)
        self._frame = self._locals = None

    def _do(self, step: Step) -> None:
        action, expression = step
        if action is Action.STORE:
            self._store(expression)
        elif action is Action.FIND and isinstance(expression, Item):
            self._item(self._value(expression.owner), self._value(expression.key), is_test=True)
        else:
            value = self._value(expression)
            if action is Action.NAME:
                self._name(value)
            elif action is not Action.LOOK:
                self._use(value, is_followed=action is Action.PASS)

    def _name(self, value: Any) -> None:
        """A variable is given a value. What is done with an array there will be seen."""
        if kind_of(value) is not Kind.ARRAY:
            self._use(value, is_followed=True)

    def _use(self, value: Any, is_followed: bool = False) -> None:
        if id(value) in _REFLECTIVE:
            self._objects.use_whole(UNKNOWN)
        elif value is globals or value is locals:
            self._objects.use_old(self._frame.f_globals)
        elif type(value) in _GETTERS:
            self._objects.use_old(value)
        elif issubclass(type(value), SimpleNamespace | Namespace) and not is_followed:
            self._objects.use_whole(value)  # What compares or prints it is not followed.
        else:
            self._objects.use(value)

    def _value(self, expression: Expression) -> Any:
        """Return the value of an expression, if that can be found without running it."""
        match expression:
            case Local():
                return self._local(expression)
            case Attribute(owner, name):
                value = self._attribute(self._value(owner), name)
            case Global():
                value = self._global(expression)
            case Call(callee, arguments):
                value = self._call(callee, [self._value(each) for each in arguments])
            case Item(owner, key):
                value = self._item(self._value(owner), self._value(key))
            case Import(name, gives_package):
                value = self._import(name, self._frame.f_globals.get("__package__"))
                if gives_package and value is not UNKNOWN:
                    value = self._import(name.partition(".")[0], None)
            case Constant(value):
                pass
        return UNKNOWN if value is MISSING else value

    def _attribute(self, owner: Any, name: str) -> Any:
        # Most used objects lack what is read of an unknown one, and so can't be that one.
        return self._objects.attribute(owner, name, watches_absence=owner is not UNKNOWN)

    def _variable(self, name: str) -> Any:
        if self._locals is None:
            self._locals = self._frame.f_locals
        return self._locals.get(name, UNKNOWN)

    def _cells(self, name: str) -> list[CellType]:
        """A frame does not show its cells, so they are found by their name and value."""
        value, cells = self._variable(name), self._objects.cells.get(name, ())
        return [cell for cell in cells if value is UNKNOWN or cell_value(cell) is value]

    def _local(self, local: Local) -> Any:
        value = self._variable(local.name)
        for cell in self._cells(local.name) if local.is_free else ():
            held = self._objects.read(id(cell), f"`{local.name}`", _reader_of(cell))
            if value is UNKNOWN:
                self._use(held)
        if local.is_rebound:
            self._use(value, is_followed=True)
            return UNKNOWN
        return value

    def _global(self, variable: Global) -> Any:
        name, frame = variable.name, self._frame
        if variable.may_be_local and frame.f_locals is not frame.f_globals:
            self._objects.use(frame.f_locals)
            if name in frame.f_locals:
                return frame.f_locals[name]
        value = self._entry(frame.f_globals, name)
        if value is not MISSING:
            return value
        value = frame.f_builtins.get(name, MISSING)
        if type(value) in (type, BuiltinFunctionType):
            return self._objects.meet(value)
        return self._entry(frame.f_builtins, name)

    def _entry(self, namespace: dict[str, Any], name: str) -> Any:
        if not self._is_ambient:
            return namespace.get(name, MISSING)
        return self._objects.entry(namespace, name)

    def _import(self, name: str, package: str | None) -> Any:
        name = importlib.util.resolve_name(name, package)
        if name not in sys.modules and not self._is_import:
            self._is_import = True
            return UNKNOWN
        module = self._entry(sys.modules, name)
        return UNKNOWN if module is MISSING else module

    def _item(self, owner: Any, key: Any, is_test: bool = False) -> Any:
        objects, cls = self._objects, type(owner)
        is_fixed = is_known_constant(key)
        if not objects.is_old(owner):
            self._use(key)
            if is_fixed and not is_test and cls in (tuple, list, dict):
                return _item_or_absent(owner, key)
            return INERT if owner is not UNKNOWN and kind_of(owner) is Kind.VALUE else UNKNOWN
        if is_fixed and cls in _MAPPINGS:
            value = objects.entry(owner, key)
            if value is MISSING and cls is defaultdict and not is_test:
                objects.use_old(owner.default_factory)
            return value
        if type(key) is str and owner is os.environ:
            self._ledger.probe((os.environ.get, key), f"`{key}`", partial(os.environ.get, key))
            return INERT
        if type(key) is int and not is_test:
            if cls is tuple:
                return objects.meet(_item_or_absent(owner, key))
            if cls is list and -len(owner) <= key < len(owner):
                self._ledger.look_into(owner)
                read = partial(operator.getitem, owner, key)
                return objects.read((id(owner), key), f"item {key} of a list", read)
        is_large = kind_of(owner) is Kind.ARRAY and (kinds.bytes_in(owner) or 0) > LARGEST_ARRAY
        if is_large and is_fixed and not is_test and owner[key].nbytes <= LARGEST_ARRAY:
            elements = partial(_elements_at, owner, key)
            self._ledger.probe((id(owner), repr(key)), "an element of an array", elements)
            return INERT
        self._use(owner)
        self._use(key)
        return UNKNOWN

    def _store(self, target: Expression) -> None:
        if isinstance(target, Attribute):
            self._objects.store(self._value(target.owner), target.name)
        elif isinstance(target, Global):
            self._write_entry(self._frame.f_globals, target.name)
        elif isinstance(target, Local):
            for cell in self._cells(target.name):
                self._ledger.write(id(cell), f"`{target.name}`", partial(cell_value, cell))
        elif isinstance(target, Item):
            owner, key = self._value(target.owner), self._value(target.key)
            self._use(key)
            if type(owner) in _MAPPINGS and self._objects.is_old(owner) and is_known_constant(key):
                self._write_entry(owner, key)

    def _write_entry(self, mapping: dict[Any, Any], key: Any) -> None:
        self._ledger.write((id(mapping), key), f"`{key}`", partial(mapping.get, key, MISSING))

    def _call(self, expression: Expression, arguments: list[Any]) -> Any:
        if isinstance(expression, Attribute):
            owner = self._value(expression.owner)
            is_mapping = type(owner) in _MAPPINGS or owner is os.environ
            if expression.name == "get" and is_mapping and arguments:
                found = self._item(owner, arguments[0], is_test=True)
                for value in arguments[1:]:
                    self._use(value, is_followed=True)
                return UNKNOWN if found is MISSING else found
            callee = self._attribute(owner, expression.name)
        else:
            callee = self._value(expression)
        if arguments and (result := self._reflect(callee, *arguments)) is not MISSING:
            return result
        if callee is globals and self._is_ambient:
            return self._objects.meet(self._frame.f_globals)
        if callee is logging.getLogger and all(type(each) is str for each in arguments):
            return logging.getLogger(*arguments)
        if callee is locals or callee is vars:
            arguments = list(self._frame.f_locals.values())
        elif self._is_setting(callee):
            self._objects.depend_on(callee, arguments)
        else:
            self._use(callee)
        function = function_in(callee)
        is_own = function is not None and is_followed(name_of(function)[0])
        has_names = function and is_own and not function.__code__.co_flags & inspect.CO_VARARGS
        # A kernel's arguments are converted to their annotations first.
        is_converted = _is_kernel(callee.__func__ if type(callee) is MethodType else callee)
        for argument in arguments:
            if not has_names:
                self._use(argument, is_own)
                if function and not is_own:
                    self._use_shape(argument)
            elif is_converted or kind_of(argument) is not Kind.CONTAINER:
                self._name(argument)
        return UNKNOWN

    def _use_shape(self, argument: Any) -> None:
        if self._objects.is_old(argument) and kind_of(argument) is Kind.INSTANCE:
            for name in _OF_SHAPES:
                self._objects.use(self._objects.attribute(argument, name, watches_absence=False))

    def _is_setting(self, callee: Any) -> bool:
        is_function = kind_of(callee) in (Kind.FUNCTION, Kind.BUILTIN)
        return is_function and effect_of(*name_of(callee)) is Effect.SETTING

    def _reflect(self, callee: Any, first: Any, *others: Any) -> Any:
        """Return the result of a function that looks at an object; MISSING for any other."""
        objects = self._objects
        name = others[0] if others and type(others[0]) is str else None
        if callee is importlib.import_module and type(first) is str and first[:1] != ".":
            return self._import(first, None)
        if (callee is type and not others) or callee is isinstance:
            if objects.is_old(first) and kind_of(first) is Kind.INSTANCE:
                objects.attribute(first, "__class__")
            return type(first) if callee is type and first is not UNKNOWN else UNKNOWN
        if callee is len and objects.is_old(first) and kind_of(first) is Kind.ARRAY:
            return objects.attribute(first, "shape")
        if callee is super and isinstance(first, type) and objects.is_old(first):
            for base in first.__mro__:
                objects.use_old(base)
        if name and (callee is setattr or callee is object.__setattr__):
            objects.store(first, name)
        if id(callee) not in _REFLECTIVE:
            return MISSING
        for other in others:
            self._use(other)
        if name and callee in _LOOKUPS:
            value = objects.attribute(first, name)
            if callee is not hasattr:
                return UNKNOWN if value is MISSING else value
        elif callee in _GETTERS and all(type(each) is str for each in (first, *others)):
            for part in ".".join((first, *others)).split("."):
                objects.attribute(UNKNOWN, part, False)
        elif callee is patterns.instance and isinstance(first, type) and type(others[0]) is tuple:
            self._use(first)
            for part in (*others[0], *getattr(first, "__match_args__", ())):
                objects.attribute(UNKNOWN, part)
        elif callee in _GETTERS or callee is patterns.instance:
            objects.use_whole(UNKNOWN)
        else:
            objects.use_whole(first)
            if callee in _DEEP:
                objects.use_whole(UNKNOWN)
        return UNKNOWN


def _is_kernel(callee: Any) -> bool:
    return kind_of(callee) is Kind.DECORATED and bool(callee.is_kernel)


def _reader_of(cell: CellType) -> Callable[[], object]:
    if cell_value(cell) is MISSING:
        return partial(cell_value, cell)
    return partial(getattr, cell, "cell_contents")


def _item_or_absent(container: Any, key: Any) -> Any:
    try:
        return container[key]
    except (LookupError, TypeError):
        return MISSING


def _elements_at(array: Any, key: Any) -> object:
    return kinds.elements_of(array[key])
