"""Splits PTX text into labels and statements, and finds what each name in them refers to."""

from __future__ import annotations

import ast
import operator
import re
from collections import ChainMap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ...ir import PRED, U64, Variable, integer_type

_NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_PIECE = re.compile(rf"\s*(?:([{{}}])|({_NAME})\s*:(?!:)|([^;]*)(?:;|$))")
_DECLARATION = re.compile(
    r"\.reg\s*((?:\.v([24])\s*)?\.(?:pred|[a-z]+(8|16|32|64|128)(x2)?))\s+(.*)", re.DOTALL
)
_USED_NAME = re.compile(rf"(?<![\w.$%]){_NAME}")
_PREDEFINED = re.compile(
    r"_|WARP_SZ|%(n?(tid|ctaid|warpid|smid|clusterid)|gridid|laneid|lanemask_..|cluster_n?cta\w+"
    r"|is_explicit_cluster|clock\w*|globaltimer\w*|pm\d\w*|envreg\d+|\w+_smem_\w+)"
)
_STATEMENT = re.compile(rf"(?:@\s*(!?\s*{_NAME})\s+)?([\w.:]*)(.*)", re.DOTALL)
_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    ast.Mod: operator.mod,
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


class Register(NamedTuple):
    """What a `.reg` declares. `type` is as it was written, such as ".v4 .f32".

    Each part is a variable of the unsigned type of its width, or a PRED. A vector has one for each
    element, and a `.b128` one for each half.
    """

    type: str
    parts: tuple[Variable, ...]


Names: TypeAlias = ChainMap[str, Register | Label]


@dataclass(eq=False)
class Line:
    """One statement, and the names that it can see."""

    text: str
    guard: str | None
    mnemonic: str
    operands: list[str]
    names: Names

    @property
    def outer_names(self) -> list[str]:
        """The names in it that the text around it doesn't declare."""
        used = names_in(" ".join([self.guard or "", *self.operands]))
        return [name for name in used if name not in self.names and not _PREDEFINED.fullmatch(name)]


def names_in(text: str) -> list[str]:
    """Return the names of the registers and labels in some operands."""
    return _USED_NAME.findall(text)


def parse(text: str, outer: dict[str, Register | Label]) -> Iterator[Line | Label]:
    """Yield the labels and statements, and add to `outer` what is declared outside all braces.

    A name can be looked up once all have been yielded.
    """
    names: Names = ChainMap(outer)
    for brace, label, statement in _PIECE.findall(_COMMENT.sub(" ", text)):
        if brace:
            names = names.new_child() if brace == "{" else names.parents
        elif label:
            names[label] = place = Label(label)
            yield place
        elif declaration := _DECLARATION.fullmatch(statement):
            spelling, length, bits, pair, declared = declaration.groups()
            width = int(bits or 0) * (2 if pair else 1)
            type = PRED if not bits else U64 if width > 64 else integer_type(width)
            count = 2 if width > 64 else int(length or 1)
            for name in _declared(declared):
                names[name] = Register(spelling, tuple(Variable(type, name) for _ in range(count)))
        elif statement.strip() and not statement.startswith((".pragma", ".loc ")):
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
