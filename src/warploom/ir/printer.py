"""Shows a function as text, for people."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields
from enum import Enum
from typing import Any, cast

from .control import Scope
from .structure import Block, Function, Kernel
from .values import Array, Constant, Registers, Value, Variable

_SIGILS = {Value: "%", Variable: "$", Array: "@", Scope: "^"}


def to_text(function: Function) -> str:
    """Return a listing of the function, one op to a line."""
    printer = _Printer()
    parameters = ", ".join(f"{printer.show(value)}: {value.type}" for value in function.parameters)
    keyword = "kernel" if isinstance(function, Kernel) else "host"
    heading = f"{keyword} {function.name}({parameters}) for {function.target}"
    return "\n".join([heading, *printer.lines(function.body, "  ")])


class _Printer:
    def __init__(self) -> None:
        self._names: dict[int, str] = {}

    def show(self, item: object) -> str:
        if isinstance(item, Constant):
            return str(item.number)
        if isinstance(item, Registers):
            return f"{self.show(item.array)}+{item.offsets[0]}:{len(item.offsets)}x{item.type}"
        if isinstance(item, Function | Enum):
            return item.name
        if type(item) not in _SIGILS:
            return repr(item)
        fresh = f"{_SIGILS[type(item)]}{getattr(item, 'name', '').lower()}{len(self._names)}"
        return self._names.setdefault(id(item), fresh)

    def lines(self, block: Block, indent: str) -> Iterator[str]:
        for op in block.ops:
            operation = op.operation
            modifiers = [
                self.show(value)
                for field in fields(cast(Any, operation))
                if (value := getattr(operation, field.name)) != field.default
            ]
            if isinstance(operation, Scope):
                modifiers.append(self.show(operation))
            words = [type(operation).__name__ + (f"[{', '.join(modifiers)}]" if modifiers else "")]
            if op.results:
                words[:0] = [", ".join(map(self.show, op.results)), "="]
            if op.operands:
                words.append(", ".join(map(self.show, op.operands)))
            yield indent + " ".join(words) + (f"  # line {op.location.line}" if op.location else "")
            for index, inner in enumerate(op.blocks):
                if index and inner.ops:
                    yield indent + "else"
                yield from self.lines(inner, indent + "  ")
