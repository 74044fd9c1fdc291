"""What each line of a function reads and writes, found from its bytecode.

Only names, attributes, items and calls are understood. Any other instruction is taken to use the
whole of every value on the stack, and to give values that are unknown.
"""

from __future__ import annotations

import dis
import functools
from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

from ..control.syntax import HOOKS

UNKNOWN: Any = object()  # A value that only running the line would give.
INERT: Any = object()  # One that is not known either, but leads to nothing that needs watching.


@dataclass(frozen=True, slots=True)
class Constant:
    value: Any


@dataclass(frozen=True, slots=True)
class Local:
    name: str
    is_free: bool = False
    is_rebound: bool = False  # By the same line, so it may have another value by then.


@dataclass(frozen=True, slots=True)
class Global:
    name: str
    may_be_local: bool = False  # In a class's body, and under `eval`.


@dataclass(frozen=True, slots=True)
class Attribute:
    owner: Expression
    name: str


@dataclass(frozen=True, slots=True)
class Item:
    owner: Expression
    key: Expression


@dataclass(frozen=True, slots=True)
class Call:
    callee: Expression
    arguments: tuple[Expression, ...]


@dataclass(frozen=True, slots=True)
class Import:
    name: str  # With the dots of a relative import.
    gives_package: bool


Expression: TypeAlias = Constant | Local | Global | Attribute | Item | Call | Import


class Action(Enum):
    """What a line does with a value."""

    LOOK = auto()  # Only which object it is matters.
    NAME = auto()  # It is given to a local variable.
    PASS = auto()  # It goes on to other lines, which can't tell where it came from.
    USE = auto()  # Anything.
    FIND = auto()  # It is asked whether an item is there.
    STORE = auto()


class Step(NamedTuple):
    action: Action
    expression: Expression


_UNKNOWN = Constant(UNKNOWN)
_HOOKS = Local(HOOKS, is_free=True)
# These hooks give their first argument, or what reads the same as it does.
_STAND_INS = frozenset({"builtin", "callee", "inspector", "variables"})
_IDENTITY_TESTS = (Constant("Is"), Constant("IsNot"))
_WITHOUT_EFFECT = frozenset(
    {"PUSH_NULL", "PRECALL", "EXTENDED_ARG", "NOP", "RESUME", "MAKE_CELL", "COPY_FREE_VARS"}
)
# Instructions that give one value, and how many they take; None if their argument says.
_OPERAND_COUNTS = {
    "BINARY_OP": 2, "COMPARE_OP": 2, "BINARY_SLICE": 3, "UNARY_NEGATIVE": 1, "FORMAT_SIMPLE": 1,
    "CONVERT_VALUE": 1, "BUILD_TUPLE": None, "BUILD_LIST": None, "BUILD_STRING": None,
    "BUILD_SLICE": None,
}  # fmt: skip
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_LOCAL_STORES = ("STORE_FAST", "STORE_DEREF", "STORE_NAME")


class _Instruction(NamedTuple):
    name: str
    value: Any
    number: int
    offset: int
    follows_on: bool  # It can be reached only from the one before, which is on the same line.


def steps_by_line(code: CodeType) -> dict[int, tuple[Step, ...]]:
    """Return what each line of some code may do, in order."""
    return _steps_by_line(code, id(code))  # Code that differs only in its lines may be equal.


@functools.lru_cache(maxsize=4096)
def _steps_by_line(code: CodeType, _: int) -> dict[int, tuple[Step, ...]]:
    lines: dict[int, list[_Instruction]] = defaultdict(list)
    line = code.co_firstlineno
    for each in dis.get_instructions(code):
        previous, line = line, (each.positions and each.positions.lineno) or line
        name = each.opname.replace("_BORROW", "")
        if name == "BINARY_OP" and each.argrepr == "[]":  # From Python 3.14 on.
            name = "BINARY_SUBSCR"
        parts = zip(_PAIRS[name], each.argval) if name in _PAIRS else [(name, each.argval)]
        follows_on = line == previous and not each.is_jump_target
        lines[line] += [
            _Instruction(*part, each.arg or 0, each.offset, follows_on) for part in parts
        ]
    return {line: _Line(code, instructions).steps() for line, instructions in lines.items()}


class _Line:
    """Runs the instructions of one line on a stack of expressions."""

    def __init__(self, code: CodeType, instructions: list[_Instruction]) -> None:
        self._code, self._instructions = code, instructions
        self._stack: list[Expression] = []
        self._steps: list[Step] = []
        self._keywords = 0
        offsets = {each.offset for each in instructions}
        loops = any("BACKWARD" in each.name and each.value in offsets for each in instructions)
        stores = [each.value for each in instructions if each.name in _LOCAL_STORES]
        self._rebound = set(stores if loops else ())

    def steps(self) -> tuple[Step, ...]:
        for instruction in self._instructions:
            if not instruction.follows_on:
                self._use_all()
            if not (
                self._load(instruction) or self._store(instruction) or self._apply(instruction)
            ):
                self._use_all()
        self._use_all()
        return tuple(self._steps)

    def _pop(self, count: int = 1) -> list[Expression]:
        return [self._stack.pop() if self._stack else _UNKNOWN for _ in range(count)][::-1]

    def _do(self, action: Action, *expressions: Expression) -> None:
        self._steps += [Step(action, each) for each in expressions if type(each) is not Constant]

    def _use_all(self) -> None:
        self._do(Action.USE, *self._pop(len(self._stack)))

    def _local(self, name: str) -> Local:
        return Local(name, name in self._code.co_freevars, name in self._rebound)

    def _load(self, instruction: _Instruction) -> bool:
        name, value = instruction.name, instruction.value
        loaded: Expression
        if name in ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"):
            loaded = Constant(value)
        elif name == "LOAD_FAST" and value in self._code.co_cellvars + self._code.co_freevars:
            loaded = _UNKNOWN  # From Python 3.13 on, this loads a cell for a closure.
        elif name in ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_DEREF", "LOAD_CLASSDEREF"):
            loaded = self._local(value)
        elif name == "LOAD_FROM_DICT_OR_DEREF":
            self._pop()
            loaded = self._local(value)
        elif name in ("LOAD_GLOBAL", "LOAD_NAME"):
            loaded = _UNKNOWN if value in self._rebound else Global(value, name == "LOAD_NAME")
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            loaded = Attribute(self._pop()[0], value)
        elif name == "LOAD_SUPER_ATTR":
            callee, *arguments = self._pop(3)
            loaded = Attribute(Call(callee, tuple(arguments)), value)
        elif name == "BINARY_SUBSCR":
            loaded = Item(*self._pop(2))
        elif name == "IMPORT_NAME":
            level, names = (getattr(each, "value", None) for each in self._pop(2))
            loaded = Import("." * (level if type(level) is int else 0) + value, names is None)
        elif name == "IMPORT_FROM":
            (module,) = self._pop()
            self._stack.append(module)
            loaded = Attribute(module, value)
        elif name == "COPY" and instruction.number <= len(self._stack):
            loaded = self._stack[-instruction.number]
        else:
            return False
        self._stack.append(loaded)
        return True

    def _store(self, instruction: _Instruction) -> bool:
        name, value = instruction.name, instruction.value
        if name in _LOCAL_STORES:
            is_last = instruction is self._instructions[-1] and name != "STORE_NAME"
            self._do(Action.NAME if is_last else Action.USE, *self._pop())
            if value in self._code.co_freevars:
                self._do(Action.STORE, self._local(value))
            if value in self._code.co_varnames[: self._code.co_argcount]:
                self._do(Action.PASS, self._local(value))  # A run-time branch would merge the two.
            self._rebound.add(value)
            return True
        target: Expression
        if name == "STORE_GLOBAL":
            target = Global(value)
        elif name == "STORE_ATTR":
            target = Attribute(self._pop()[0], value)
        elif name == "STORE_SUBSCR":
            target = Item(*self._pop(2))
        else:
            return False
        self._do(Action.USE, *self._pop())
        self._do(Action.STORE, target)
        return True

    def _apply(self, instruction: _Instruction) -> bool:
        name, number = instruction.name, instruction.number
        if name == "KW_NAMES":
            self._keywords = len(self._code.co_consts[number])
        elif name in ("CALL", "CALL_KW"):
            if name == "CALL_KW":
                self._keywords = len(getattr(self._pop()[0], "value", ()))
            self._call(number)
        elif name == "POP_TOP" or name.endswith(("IF_NONE", "IF_NOT_NONE")):
            self._do(Action.LOOK, *self._pop())
            return name == "POP_TOP"
        elif name == "RETURN_VALUE":
            self._do(Action.PASS, *self._pop())
            return False
        elif name == "IS_OP":
            self._do(Action.LOOK, *self._pop(2))
            self._stack.append(_UNKNOWN)
        elif name == "CONTAINS_OP":
            key, owner = self._pop(2)
            self._do(Action.FIND, Item(owner, key))
            self._stack.append(_UNKNOWN)
        elif name in _OPERAND_COUNTS or (name == "FORMAT_VALUE" and number < 4):
            self._do(Action.USE, *self._pop(_OPERAND_COUNTS.get(name, 1) or number))
            self._stack.append(_UNKNOWN)
        elif name == "MATCH_CLASS":
            names = getattr(self._pop()[0], "value", ())
            self._do(Action.USE, *[Attribute(_UNKNOWN, each) for each in names])
            if number:  # Positional patterns read whichever attributes the class lists.
                self._do(Action.USE, Call(Constant(getattr), (_UNKNOWN, _UNKNOWN)))
            return False
        else:
            return name in _WITHOUT_EFFECT
        return True

    def _call(self, count: int) -> None:
        keywords, self._keywords = self._keywords, 0
        self._do(Action.USE, *self._pop(keywords))
        callee, *arguments = self._pop(count - keywords + 1)
        arguments += [_UNKNOWN] * keywords
        if callee == Global("super") and not arguments and self._code.co_argcount:
            arguments = [self._local("__class__"), self._local(self._code.co_varnames[0])]
        result: Expression = Call(callee, tuple(arguments))
        if isinstance(callee, Attribute) and callee.owner == _HOOKS:
            result = self._unhooked(callee.name, arguments) or result
        self._stack.append(result)

    def _unhooked(self, hook: str, arguments: list[Expression]) -> Expression | None:
        """Return the expression that the rewriter replaced with a call, where that says more."""
        if hook in _STAND_INS and arguments:
            return arguments[0]
        if hook in ("compare", "plainly") and len(arguments) == 3:
            left, relation, right = arguments
            if relation in _IDENTITY_TESTS:
                self._do(Action.LOOK, left, right)
                return _UNKNOWN
            if relation in (Constant("In"), Constant("NotIn")):
                self._do(Action.FIND, Item(right, left))
                return _UNKNOWN
        return None
