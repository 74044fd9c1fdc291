"""A traced function as plain data, so that another process can simulate it without tracing.

The data mirrors the classes of the IR and of the instructions, field by field. So only the source
that wrote it can read it, and it says which that was. It is a table with a row for each object:
the number of its form, and then its fields, in which `[n]` is the object of row `n`.
"""

from __future__ import annotations

import ast
import json
import sys
import zlib
from collections.abc import Iterable
from enum import Enum
from functools import cache, cached_property
from importlib import import_module
from types import CodeType
from typing import Any

import numpy as np

from .. import ir
from ..locations import Location
from .plan import TYPES
from .source import source_identity

_ROOT = __name__.partition(".")[0] + "."
# Only the classes of these modules, and other kinds of instruction and value, are ever made.
_MODULES = ("ir.", "isa.", "hw.", "machine.", "runtime.plan", "runtime.nvrtc")
# What only tracing reads, and the value that each has once it is read back.
_OF_TRACING: dict[type, dict[str, Any]] = {
    ir.Value: {"offset": None},
    ir.Array: {"contents": {}, "contents_block": None},
    ir.Function: {"symbols": {}},
}
_PLAIN = frozenset({type(None), bool, int, float, str})
_SEQUENCES = {"tuple": tuple, "frozenset": frozenset}
_DIGEST_BYTES = 64


class OtherSource(ValueError):
    """Stored IR was written by other source than this process runs."""


def to_bytes(root: Any) -> bytes:
    """Return some IR as data. Raises TypeError if it holds what is not data."""
    return source_identity().encode() + zlib.compress(_text(root), 1)


def is_readable(data: bytes) -> bool:
    """Whether this process runs the source that wrote some IR."""
    return data[:_DIGEST_BYTES].decode() == source_identity()


def from_bytes(data: bytes) -> Any:
    """Return the IR that `to_bytes` was given."""
    if not is_readable(data):
        raise OtherSource("it was written by another version of warploom")
    return _read(zlib.decompress(data[_DIGEST_BYTES:]))


def copied(root: Any) -> Any:
    """Return a copy of some IR that shares nothing mutable with it."""
    return _read(_text(root))


def _text(root: Any) -> bytes:
    table = _Writer()
    return json.dumps([table.add(root), table.forms, table.rows], separators=(",", ":")).encode()


class _Writer:
    """An object that has an identity may be in a cycle, so its row is reserved and filled later.

    Any other comes after its parts, and equal ones share a row.
    """

    def __init__(self) -> None:
        self.forms: list[tuple[str, ...]] = []
        self.rows: list[list[Any]] = []
        self._form_numbers: dict[tuple[str, ...], int] = {}
        self._by_identity: dict[int, tuple[Any, tuple[int]]] = {}
        self._by_value: dict[str, tuple[int]] = {}
        self._unfilled: list[tuple[list[Any], Iterable[Any]]] = []
        self._positions: dict[CodeType, list[Any]] = {}

    def add(self, root: Any) -> Any:
        reference = self._reference(root)
        while self._unfilled:
            row, parts = self._unfilled.pop()
            row += map(self._reference, parts)
        return reference

    def _reference(self, thing: Any) -> Any:
        if type(thing) in _PLAIN:
            return thing
        if known := self._by_identity.get(id(thing)):
            return known[1]
        if isinstance(thing, np.generic):
            return thing.item()
        if isinstance(thing, str) and not isinstance(thing, Enum):
            return str.__str__(thing)  # Text that knew its source while it was traced.
        form, parts = self._take_apart(thing)
        if form not in self._form_numbers:
            self._form_numbers[form] = len(self.forms)
            self.forms.append(form)
        row = [self._form_numbers[form]]
        if form[0] in ("object", "list", "dict"):
            self._unfilled.append((row, parts))
            reference = (len(self.rows),)
        else:
            row += map(self._reference, parts)
            reference = self._by_value.setdefault(repr(row), (len(self.rows),))
        if reference[0] == len(self.rows):
            self.rows.append(row)
        self._by_identity[id(thing)] = thing, reference
        return reference

    def _take_apart(self, thing: Any) -> tuple[tuple[str, ...], Iterable[Any]]:
        cls: Any = type(thing)
        if cls is tuple or cls is list:
            return (cls.__name__,), thing
        if cls is frozenset:
            return ("frozenset",), sorted(thing, key=repr)
        if cls is range:
            return ("range",), [thing.start, thing.stop, thing.step]
        if cls is dict:
            return ("dict",), [part for item in thing.items() for part in item]
        if cls is ir.Type:
            return ("type",), [thing.name]
        if cls is Location:
            code, line, _, *rest = thing
            return ("location",), [code.co_filename, code.co_name, line, *self._span(thing), *rest]
        kind, name, slots = _description(cls)
        if kind == "enum":
            return (kind, name), [thing.name]
        if kind == "named tuple":
            return (kind, name), thing
        state = {slot: getattr(thing, slot) for slot in slots}
        if hasattr(thing, "__dict__"):
            state |= {x: part for x, part in vars(thing).items() if _is_stored(cls, x)}
        return (kind, name, *state), state.values()

    def _span(self, location: Location) -> tuple[Any, ...]:
        code = location.code
        if code not in self._positions:
            self._positions[code] = list(code.co_positions())
        positions, at = self._positions[code], location.instruction // 2
        return tuple(positions[at]) if 0 <= at < len(positions) else (None,) * 4


@cache
def _description(cls: type) -> tuple[str, str, list[str]]:
    """How the instances of a class are made, its name, and the slots that are stored."""
    name = f"{cls.__module__}:{cls.__qualname__}"
    if _class_named(name) is not cls:
        raise TypeError(f"its code holds a {cls.__qualname__}, which can't be saved")
    if issubclass(cls, Enum | tuple):
        return "enum" if issubclass(cls, Enum) else "named tuple", name, []
    slots = [slot for base in cls.__mro__ for slot in vars(base).get("__slots__", ())]
    options = getattr(cls, "__dataclass_params__", None)
    is_value = options is not None and options.frozen and options.eq
    return "value" if is_value else "object", name, [x for x in slots if _is_stored(cls, x)]


@cache
def _is_stored(cls: type, field: str) -> bool:
    is_derived = isinstance(getattr(cls, field, None), cached_property)
    return not (is_derived or field in _of_tracing(cls) or field.startswith("__"))


@cache
def _of_tracing(cls: type) -> dict[str, Any]:
    return next((fields for base, fields in _OF_TRACING.items() if issubclass(cls, base)), {})


def _class_named(name: str) -> Any:
    """A user's instruction is found only if the program has defined it: nothing is imported."""
    module, _, path = name.partition(":")
    found: Any = import_module(module) if module.startswith(_ROOT) else sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    if not isinstance(found, type):
        return None
    is_ir = module.removeprefix(_ROOT).startswith(_MODULES) and module.startswith(_ROOT)
    return found if is_ir or issubclass(found, ir.Operation | ir.Value) else None


def _read(text: bytes) -> Any:
    (root,), forms, rows = json.loads(text)
    for form in forms:
        if form[1:]:
            name, form[1] = form[1], _class_named(form[1])
            if form[1] is None:
                raise OtherSource(f"it uses {name}, which this program has not defined")
    made: list[Any] = [_blank(*forms[row[0]][:2]) for row in rows]

    def parts(row: list[Any]) -> list[Any]:
        return [made[x[0]] if type(x) is list else x for x in row[1:]]

    unfilled = [at for at, blank in enumerate(made) if blank is not None]
    for at, row in enumerate(rows):
        if made[at] is None:
            made[at] = _built(forms[row[0]], parts(row))
    for at in unfilled:
        _fill(made[at], forms[rows[at][0]], parts(rows[at]))
    return made[root]


def _blank(kind: str, cls: Any = None) -> Any:
    if kind == "object":
        return object.__new__(cls)
    return [] if kind == "list" else {} if kind == "dict" else None


def _fill(blank: Any, form: list[Any], parts: list[Any]) -> Any:
    if form[0] == "list":
        blank += parts
    elif form[0] == "dict":
        blank.update(zip(parts[::2], parts[1::2]))
    else:
        for field, part in zip(form[2:], parts):
            object.__setattr__(blank, field, part)
        for field, part in _of_tracing(form[1]).items():
            object.__setattr__(blank, field, part if part is None else part.copy())
    return blank


def _built(form: list[Any], parts: list[Any]) -> Any:
    match form[0]:
        case "value":
            return _fill(object.__new__(form[1]), form, parts)
        case "named tuple":
            return tuple.__new__(form[1], parts)
        case "enum":
            return form[1][parts[0]]
        case "range":
            return range(*parts)
        case "type":
            return TYPES[parts[0]]
        case "location":
            return _location(*parts)
    return _SEQUENCES[form[0]](parts)


def _location(filename: str, function: str, line: int, *rest: Any) -> Location:
    """A place in code that is only one name, which spans the columns that the original did."""
    (first, last, start, end), more = rest[:4], rest[4:]
    has_span = None not in (first, last, start, end)
    name = ast.Name("_", ast.Load(), lineno=max(line, 1), col_offset=0)
    if has_span:
        name.lineno, name.end_lineno, name.col_offset, name.end_col_offset = first, last, start, end
    code = compile(ast.Expression(name), filename, "eval")
    code = code.replace(co_name=function, co_qualname=function)
    return Location(code, line, 2 if has_span else -1, *more)
