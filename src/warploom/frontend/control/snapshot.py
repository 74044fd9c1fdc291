"""Records every slot that some code can reach, to see what a run-time region does to them."""

from __future__ import annotations

import dis
import functools
import threading
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from operator import is_
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ...errors import CompileError
from .foreign import fingerprint, has_open_attributes, is_large, module_state, state_reader
from .slots import (
    CELL,
    CLASS,
    GLOBAL,
    MISSING,
    VARS,
    WRAPPERS,
    Access,
    Attributes,
    Fields,
    TracedFunction,
    access_for,
    contents,
    is_constant_type,
    is_library_module,
)

Path = tuple[Any, ...]
_EXTENDED_ARG = dis.opmap["EXTENDED_ARG"]
# The instructions that name a global, and how far their argument is shifted.
_GLOBAL_OPCODES = {
    dis.opmap[name]: shift
    for name, shift in (("LOAD_GLOBAL", 1), ("STORE_GLOBAL", 0), ("LOAD_NAME", 0))
}
_REFLECTION = frozenset({"getattr", "vars", "__dict__", "attrgetter"})


@functools.lru_cache(maxsize=4096)
def _names(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the globals that some code uses, and all its names, which include attributes."""
    used: dict[str, None] = {}
    argument = 0
    for opcode, low_byte in zip(code.co_code[::2], code.co_code[1::2]):
        argument = argument << 8 | low_byte
        if opcode in _GLOBAL_OPCODES:
            used[code.co_names[argument >> _GLOBAL_OPCODES[opcode]]] = None
        if opcode != _EXTENDED_ARG:
            argument = 0
    names = dict.fromkeys(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner_used, inner_names = _names(constant)
            used.update(dict.fromkeys(inner_used))
            names.update(dict.fromkeys(inner_names))
    return tuple(used), tuple(names)


@functools.lru_cache(maxsize=4096)
def _may_change(cls: type) -> bool:
    return not is_constant_type(cls) or state_reader(cls) is not None or has_open_attributes(cls)


def _is_costly(thing: object) -> bool:
    cls: Any = type(thing)
    if cls is CellType or cls is FunctionType:
        return False
    return is_large(thing) if state_reader(cls) else has_open_attributes(cls)


def _is_called_unnamed(method: str) -> bool:
    """Whether Python or PyTorch may call a method of an object that exists already."""
    is_special = method.startswith("__") and method not in ("__init__", "__post_init__")
    return is_special or method == "forward"


def describe(path: Path) -> str:
    """Spell the way to a slot much as the user would."""
    steps = [
        f".{step}" if isinstance(step, str) else f"[{step!r}]" for step in path if step is not None
    ]
    return "".join(steps).lstrip(".") or "the result"


class Record(NamedTuple):
    """What a container held when the snapshot was taken."""

    container: Any
    access: Access
    fields: Fields
    path: Path

    def get(self, fields: Fields, key: Any) -> Any:
        """Return what reading `key` gives when the container holds `fields`."""
        return fields[key] if key in fields else self.access.default(self.container, key)

    def differs(self, fields: Fields) -> bool:
        old = self.fields
        return not (list(fields) == list(old) and all(map(is_, fields.values(), old.values())))

    def changed_keys(self, fields: Fields) -> list[Any]:
        old = self.fields
        return [
            key for key in old | fields if old.get(key, MISSING) is not fields.get(key, MISSING)
        ]


class Snapshot:
    """The slots reachable from some roots: variables, attributes, and list and dict items.

    A function leads to its closure and the globals that it names. What `beyond` has already
    seen is left out.
    """

    def __init__(self, roots: Iterable[tuple[Path, Any]], beyond: Snapshot | None = None) -> None:
        self.records: dict[Hashable, Record] = {}
        self.fingerprints: list[tuple[Any, object, Path]] = []
        self._seen: dict[Hashable, Any] = {}
        self._beyond = beyond._seen if beyond else {}
        self._classes: list[tuple[Any, type, Path]] = []
        self._pending = deque(roots)
        self._modules: list[tuple[Path, ModuleType]] = []
        self._libraries: list[tuple[Path, ModuleType]] = []
        self._names: dict[str, None] = {}
        self._functions: list[tuple[Path, tuple[str, ...]]] = []  # With the names in each.
        self._costly: list[tuple[Path, Any]] = []  # Looked at only if the code can name them.
        while self._pending:  # Breadth first, so that paths are short.
            path, thing = self._pending.popleft()
            if id(thing) not in self._seen and id(thing) not in self._beyond:
                if _is_costly(thing):
                    self._costly.append((path, thing))
                else:
                    self._seen[id(thing)] = thing
                    self._visit(path, thing)
            if not self._pending:
                # Of a module, code can reach only the attributes that it names.
                for path, module in self._modules:
                    namespace = vars(module)
                    self._visit_globals(path, namespace, [n for n in self._names if n in namespace])
                for path, module in self._libraries:
                    self._follow(path[:-2], module_state(module, self._names))
                if self._costly:
                    self._visit_costly()

    def __contains__(self, thing: object) -> bool:
        return id(thing) in self._seen

    def changes(self) -> dict[Hashable, Fields]:
        """Return what each container that has changed holds now."""
        changed = {}
        for key, record in self.records.items():
            fields = record.access.read(record.container)
            if record.differs(fields):
                changed[key] = fields
        return changed

    def uncarried(self, changes: dict[Hashable, Fields]) -> CompileError | None:
        """Return the error for a change that no run-time variable could stand for, if any."""
        for key, fields in changes.items():
            container, access, old, path = self.records[key]
            if not access.is_resizable and list(fields) != list(old):
                return CompileError(
                    f"the {type(container).__name__} `{describe(path)}` changes size or order in "
                    "a run-time branch or loop",
                    "its size must be known while compiling: use const_expr or range_constexpr, "
                    "or give it all its items first and assign to them",
                )
        return self.disturbance()

    def disturbance(self) -> CompileError | None:
        """Return the error for a change that can't be undone either, if any."""
        for thing, path in self._disturbed():
            return CompileError(
                f"the {type(thing).__name__} `{describe(path)}` changes in a run-time "
                "branch or loop",
                "keep run-time state in numbers, objects, lists of fixed size or register tensors",
            )
        return None

    def restore(self, changes: dict[Hashable, Fields]) -> None:
        """Undo `changes`."""
        for key, fields in changes.items():
            record = self.records[key]
            if isinstance(record.container, list):
                record.container[:] = record.fields.values()
                continue
            for slot in record.changed_keys(fields):
                record.access.write(record.container, slot, record.fields.get(slot, MISSING))

    def _disturbed(self) -> Iterator[tuple[Any, Path]]:
        yield from ((x, path) for x, then, path in self.fingerprints if fingerprint(x) != then)
        yield from ((x, path) for x, cls, path in self._classes if type(x) is not cls)

    def _visit_costly(self) -> None:
        waiting, self._costly = self._costly, []
        owners = {r.path for r in self.records.values() if isinstance(r.access, Attributes)}
        names = self._names_in_use()
        reads_any = not _REFLECTION.isdisjoint(names)
        for path, thing in waiting:
            # A private attribute may be reached by a library's code, whose names aren't known.
            steps = [step for at, step in enumerate(path) if path[:at] in owners]
            if not (reads_any or all(step in names or step[0] == "_" for step in steps)):
                self._costly.append((path, thing))
            elif id(thing) not in self._seen:
                self._seen[id(thing)] = thing
                self._visit(path, thing)

    def _names_in_use(self) -> set[str]:
        """Return the names in the code, but for those of methods that nothing seems to call."""
        classes = {record.path for record in self.records.values() if record.access is CLASS}
        names: set[str] = set()
        methods: dict[str, list[str]] = {}
        for path, own in self._functions:
            member = path[:-1] if path and path[-1] in ("fget", "fset", "__func__") else path
            if member and member[:-1] in classes and not _is_called_unnamed(member[-1]):
                methods.setdefault(member[-1], []).extend(own)
            else:
                names.update(own)
        while called := names & methods.keys():
            names.update(*map(methods.pop, called))
        return names

    def _follow(self, path: Path, items: Iterable[tuple[Any, Any]]) -> None:
        for key, value in items:
            cls: type = type(value)
            if id(value) not in self._seen and _may_change(cls):
                self._pending.append(((*path, key), value))

    def _record(self, key: Hashable, container: Any, access: Access, path: Path) -> Fields:
        fields = access.read(container)
        self.records[key] = Record(container, access, fields, path)
        self._follow(path, fields.items())
        return fields

    def _visit(self, path: Path, thing: Any) -> None:
        cls: Any = type(thing)
        if cls is FunctionType:
            self._visit_function(path, thing)
        elif cls is CellType:
            self._record(id(thing), thing, CELL, path)
        elif cls in WRAPPERS:
            self._follow(path, [(name, getattr(thing, name)) for name in WRAPPERS[cls]])
        elif isinstance(thing, type):
            if not is_library_module(thing.__module__):
                self._record(id(thing), thing, CLASS, path)
                self._follow(path, [(base.__name__, base) for base in thing.__bases__])
        elif issubclass(cls, TracedFunction):
            self._pending.append((path, thing._traced_function))
        elif isinstance(thing, ModuleType):
            if not is_library_module(thing.__name__):
                self._modules.append((path, thing))
            else:
                self._libraries.append((path, thing))
        elif isinstance(thing, threading.local):
            self._record((id(thing), VARS), thing, VARS, path)
        elif not is_constant_type(cls):
            self._visit_instance(path, thing, cls)
        elif _may_change(cls):
            self._note_state(path, thing)
            if has_open_attributes(cls):
                self._record((id(thing), VARS), thing, VARS, path)

    def _note_state(self, path: Path, thing: Any) -> None:
        if (state := fingerprint(thing)) is not None:
            self.fingerprints.append((thing, state, path))

    def _visit_instance(self, path: Path, thing: Any, cls: Any) -> None:
        access = access_for(cls)
        if isinstance(thing, tuple):
            self._follow(path, zip(getattr(cls, "_fields", range(len(thing))), thing))
        else:
            if access:
                self._record(id(thing), thing, access, path)
                self._classes.append((thing, cls, path))
            self._note_state(path, thing)
            self._follow((*path, "contents"), enumerate(contents(thing)))
        if cls.__dictoffset__ and not (access and access.is_resizable):
            self._record((id(thing), VARS), thing, VARS, (*path, "__dict__"))
        self._pending.append(((*path, "__class__"), cls))

    def _visit_function(self, path: Path, function: FunctionType) -> None:
        code = function.__code__
        if function.__closure__:
            self._follow(path, zip(code.co_freevars, function.__closure__))
        if is_library_module(function.__globals__.get("__name__")):
            return
        if function.__defaults__ or function.__kwdefaults__:
            self._follow(path, [("defaults", (function.__defaults__, function.__kwdefaults__))])
        if vars(function):
            self._record((id(function), VARS), function, VARS, (*path, "__dict__"))
        used, names = _names(code)
        self._names.update(dict.fromkeys(names))
        self._functions.append((path, names))
        namespace = function.__globals__
        self._visit_globals(path, namespace, list(namespace) if "globals" in used else used)

    def _visit_globals(self, path: Path, namespace: dict[str, Any], used: Iterable[str]) -> None:
        for name in used:
            key = (id(namespace), name)
            if key not in self._seen and key not in self._beyond:
                self._seen[key] = namespace
                self._record(key, (namespace, name), GLOBAL, (*path, name))
