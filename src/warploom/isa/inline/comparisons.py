"""Translates the statements that compare and select."""

from __future__ import annotations

from collections.abc import Callable

import ml_dtypes

from ...ir import F64, PRED, U16, Value
from ..arithmetic import Abs
from ..conversion import convert, pack
from ..logic import And, Compare, Not, Or, Select
from .floats import flushed, is_nan
from .integers import LOGIC
from .statement import Statement
from .syntax import UnknownPtx

_ORDERED = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_RELATIONS = _ORDERED | {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_COMPARISONS = (*_RELATIONS, *[f"{name}u" for name in _ORDERED], "num", "nan")


def _compared(name: str, a: Value, b: Value, ftz: bool) -> Value:
    if not a.type.is_float:
        if name not in _RELATIONS:
            raise UnknownPtx(f"integers have no `.{name}`")
        return Compare(a.type, _RELATIONS[name])(a, b)
    a, b = (convert(flushed(value, ftz), F64) for value in (a, b))
    unordered = Or(PRED)(is_nan(a), is_nan(b))
    if name in ("num", "nan"):
        return unordered if name == "nan" else Not(PRED)(unordered)
    return Select(PRED)(unordered, name.endswith("u"), Compare(F64, _RELATIONS[name[:2]])(a, b))


def _comparisons(s: Statement) -> list[Value]:
    """Use up two operands, and compare each pair of the values in them."""
    format, name, ftz = s.format(), s.choice(_COMPARISONS), s.flag("ftz")
    a, b = map(format.values_in, s.read_all([format.word] * 2))
    return [_compared(name, *pair, ftz) for pair in zip(a, b)]


def _combined(s: Statement, flags: list[Value]) -> list[Value]:
    """Apply a comparison's optional `.and`, `.or` or `.xor` with a further predicate."""
    if (operation := s.option(LOGIC)) is None:
        return flags
    other = s.read(PRED)
    return [LOGIC[operation](PRED)(flag, other) for flag in flags]


def _set_predicate(s: Statement) -> None:
    target, flags = s.operand(), _comparisons(s)
    s.write_all(target, _combined(s, flags if len(flags) == 2 else [*flags, Not(PRED)(*flags)]))


def _set(s: Statement) -> None:
    type, target = s.format().type, s.operand()
    flags = _combined(s, _comparisons(s))
    type = U16 if len(flags) == 2 and type.is_integer else type
    s.write(target, pack([Select(type)(flag, 1 if type.is_float else -1, 0) for flag in flags]))


def _select(s: Statement) -> None:
    type, target = s.type(), s.operand()
    a, b = s.read_all([type, type])
    if s.opcode == "selp":
        condition = s.read(PRED)
    else:
        number = flushed(s.read(s.type()), s.flag("ftz"))
        condition = Compare(number.type, ">=")(number, 0)
    s.write(target, Select(type)(condition, a, b))


def _classify(s: Statement) -> None:
    type, target = s.type(), s.operand()
    magnitude = Abs(type)(s.read(type))
    least, inf = float(ml_dtypes.finfo(type.dtype).smallest_normal), float("inf")

    def holds(relation: str, bound: float) -> Value:
        return Compare(type, relation)(magnitude, bound)

    subnormal = And(PRED)(holds(">", 0), holds("<", least))
    classes = {
        "finite": holds("<", inf),
        "infinite": holds("==", inf),
        "number": holds("<=", inf),
        "notanumber": Not(PRED)(holds("<=", inf)),
        "normal": And(PRED)(holds("<", inf), Not(PRED)(subnormal)),  # PTX counts the zeros.
        "subnormal": subnormal,
    }
    s.write(target, classes[s.choice(classes)])


TRANSLATIONS: dict[str, Callable[[Statement], None]] = {
    "setp": _set_predicate,
    "set": _set,
    "selp": _select,
    "slct": _select,
    "testp": _classify,
}
