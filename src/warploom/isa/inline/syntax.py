"""Splits PTX text into labels and statements, and finds what each name in them refers to."""

from __future__ import annotations

import ast
import operator
import re
from collections import ChainMap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from ...ir import PRED, Variable, integer_type

_NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_PIECE = re.compile(rf"\s*(?:([{{}}])|({_NAME})\s*:(?!:)|([^;]*)(?:;|$))")
_DECLARATION = re.compile(r"\.reg\s*\.(pred|[a-z]+(8|16|32|64)(x2)?)\s+(.*)", re.DOTALL)
_STATEMENT = re.compile(rf"(?:@\s*(!?\s*{_NAME})\s+)?([\w.:]*)(.*)", re.DOTALL)
_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: lambda a, b: a << min(b, 64),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}


class UnknownPtx(ValueError):
    """Text that may be good PTX, but has no meaning here."""


@dataclass(eq=False)
class Label:
    """A place that can be branched to."""

    name: str


Names: TypeAlias = ChainMap[str, Variable | Label]


@dataclass(eq=False)
class Line:
    """One statement. A register is a variable of the unsigned type of its width, or a PRED."""

    text: str
    guard: str | None
    mnemonic: str
    operands: list[str]
    names: Names


def parse(text: str, outer: dict[str, Variable | Label]) -> Iterator[Line | Label]:
    """Yield the labels and statements. A name can be looked up once all have been yielded."""
    names: Names = ChainMap(outer)
    for brace, label, statement in _PIECE.findall(_COMMENT.sub(" ", text)):
        if brace:
            names = names.new_child() if brace == "{" else names.parents
        elif label:
            names[label] = place = Label(label)
            yield place
        elif declaration := _DECLARATION.fullmatch(statement):
            _, bits, pair, declared = declaration.groups()
            type = integer_type(min(int(bits) * (2 if pair else 1), 64)) if bits else PRED
            names.update({name: Variable(type, name) for name in _declared(declared)})
        elif statement.strip() and not statement.startswith(".pragma"):
            parts = _STATEMENT.fullmatch(statement)
            assert parts is not None
            yield Line(" ".join(statement.split()), parts[1], parts[2], split(parts[3]), names)


def _declared(text: str) -> Iterator[str]:
    for item in split(text):
        family = re.fullmatch(rf"({_NAME})\s*<\s*(\d+)\s*>", item)
        yield from [f"{family[1]}{n}" for n in range(int(family[2]))] if family else [item]


def split(text: str) -> list[str]:
    """Split at the commas that are outside all brackets."""
    items, depth = [""], 0
    for character in text.strip():
        depth += (character in "{[(") - (character in "}])")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items] if items != [""] else []


def integer(text: str) -> int:
    """Return the value of a constant expression of integers."""

    def value(node: Any) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
        raise UnknownPtx(f"`{text}` is neither a register nor an integer")

    python = re.sub(r"\b0(?=\d)", "0o", re.sub(r"(?<=[\da-fA-F])U\b", "", text))
    try:
        return value(ast.parse(python.replace("WARP_SZ", "32").strip(), mode="eval").body)
    except SyntaxError:
        return value(None)
