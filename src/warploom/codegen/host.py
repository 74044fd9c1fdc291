"""Writes host code as one Python function, for the simulator and for code with effects."""

from __future__ import annotations

import linecache
from collections.abc import Callable
from hashlib import sha256
from typing import Any, NamedTuple

from .. import ir
from ..ir import Block, Constant, Function, Op, Type, Value
from .names import Names, identifier


class HostCode(NamedTuple):
    """A function that takes the IR function's parameters and returns a tuple of its results."""

    run: Callable[..., tuple[Any, ...]]
    text: str


def to_python(function: Function, semantics: Callable[[Op], Callable[..., Any]]) -> HostCode:
    """Compile host code. `semantics(op)` gives the callable that does an instruction or launch.

    Such a callable takes the operands and returns None, the result, or a tuple of several. That
    of a `Declare` returns the register array, an object with `load` and `store`.
    """
    writer = _Writer(semantics)
    parameters = ", ".join(map(writer.text, function.parameters))
    name = f"host_{identifier(function.name)}"
    writer.lines.append(f"def {name}({parameters}):")
    writer.block(function.body, "    ")
    text = "\n".join([*writer.lines, "    return ()\n"])
    filename = f"<warploom {name} {sha256(text.encode()).hexdigest()[:8]}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    exec(compile(text, filename, "exec"), writer.namespace)
    return HostCode(writer.namespace[name], text)


class _Writer:
    def __init__(self, semantics: Callable[[Op], Callable[..., Any]]) -> None:
        self._semantics = semantics
        self._names = Names()
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {}

    def text(self, value: Value) -> str:
        if not isinstance(value, Constant):
            return self._names.of(value, value.name)
        return f"float('{value.number!r}')" if value.type.is_float else repr(value.number)

    def _bind(self, key: object, hint: str, make: Callable[[], object]) -> str:
        name = self._names.of(key, hint)
        if name not in self.namespace:
            self.namespace[name] = make()
        return name

    def _type(self, type: Type) -> str:
        return self._bind(type, type.name, lambda: type)

    def _exit(self, scope: ir.Operation) -> str:
        return self._bind(scope, "Exit", lambda: type("Exit", (Exception,), {}))

    def block(self, block: Block, indent: str) -> None:
        if not block.ops:
            self.lines.append(f"{indent}pass")
        for op in block.ops:
            comment = f"  # line {op.location.line}" if op.location else ""
            self.lines.append(f"{indent}{self._statement(op)}{comment}")
            for index, inner in enumerate(op.blocks):
                if index:
                    self.lines.append(f"{indent}else:")
                self.block(inner, indent + "    ")
            if isinstance(op.operation, ir.Scope):
                self.lines += [f"{indent}except {self._exit(op.operation)}:", f"{indent}    pass"]

    def _statement(self, op: Op) -> str:
        name_of = self._names.of
        results = ", ".join(map(self.text, op.results))
        operands = [self.text(operand) for operand in op.operands]
        match op.operation:
            case ir.If():
                return f"if {operands[0]}:"
            case ir.For():
                return f"for {results} in range({', '.join(operands)}):"
            case ir.Loop():
                return "while True:"
            case ir.Scope():
                return "try:"
            case ir.Exit(scope):
                return f"raise {self._exit(scope)}"
            case ir.Return():
                return f"return ({''.join(f'{operand}, ' for operand in operands)})"
            case ir.Read(variable):
                return f"{results} = {name_of(variable, variable.name)}"
            case ir.Assign(variable):
                return f"{name_of(variable, variable.name)} = {operands[0]}"
            case ir.Declare(array):
                make = self._bind(op, "new_array", lambda: self._semantics(op))
                return f"{name_of(array, array.name)} = {make}()"
            case ir.LoadRegister(array, type):
                return f"{results} = {name_of(array, '')}.load({operands[0]}, {self._type(type)})"
            case ir.StoreRegister(array, type):
                offset, number = operands
                return f"{name_of(array, '')}.store({offset}, {self._type(type)}, {number})"
            case operation:
                callee = self._bind(op, operation.name.lower(), lambda: self._semantics(op))
                return f"{results}{' = ' if results else ''}{callee}({', '.join(operands)})"
