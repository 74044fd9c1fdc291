"""Bounds on a program's value, from bounds on its inputs. They can prove a whole block hidden.

Only integers that FP32 holds exactly are followed, since every type computes those alike.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import and_
from typing import NamedTuple

from warploom import Boolean, Int32, Int64, cute

from ..fusion.program import Node, Program

LIMIT = 2**24


class Bounds(NamedTuple):
    """The least and the greatest that a value may be."""

    low: Int64
    high: Int64

    @property
    def is_true(self) -> Boolean:
        """Whether the value is surely not zero."""
        return (self.low > 0) | (self.high < 0)

    @property
    def is_false(self) -> Boolean:
        """Whether the value is surely zero."""
        return (self.low == 0) & (self.high == 0)


def _hull(*values: Int64) -> Bounds:
    return Bounds(reduce(Int64.minimum, values), reduce(Int64.maximum, values))


def _truth(surely: Boolean, possibly: Boolean) -> Bounds:
    return Bounds(Int64(surely), Int64(possibly))


def _equal(a: Bounds, b: Bounds) -> Bounds:
    return _truth((a.low == b.high) & (a.high == b.low), (a.low <= b.high) & (b.low <= a.high))


def _where(condition: Bounds, a: Bounds, b: Bounds) -> Bounds:
    choices = zip(a, b, _hull(*a, *b))
    is_true, is_false = condition.is_true, condition.is_false
    return Bounds(*[cute.where(is_true, x, cute.where(is_false, y, z)) for x, y, z in choices])


_RELATIONS: dict[str, Callable[..., Bounds]] = {
    "lt": lambda a, b: _truth(a.high < b.low, a.low < b.high),
    "le": lambda a, b: _truth(a.high <= b.low, a.low <= b.high),
    "gt": lambda a, b: _RELATIONS["lt"](b, a),
    "ge": lambda a, b: _RELATIONS["le"](b, a),
    "eq": _equal,
    "ne": lambda a, b: Bounds(*[1 - x for x in _equal(a, b)[::-1]]),
}
_RULES: dict[str, Callable[..., Bounds]] = _RELATIONS | {
    "identity": lambda a: a,
    "neg": lambda a: Bounds(-a.high, -a.low),
    "abs": lambda a: Bounds(a.low.maximum(-a.high).maximum(0), a.high.maximum(-a.low)),
    "add": lambda a, b: Bounds(a.low + b.low, a.high + b.high),
    "sub": lambda a, b: Bounds(a.low - b.high, a.high - b.low),
    "mul": lambda a, b: _hull(*[x * y for x in a for y in b]),
    "maximum": lambda a, b: Bounds(*map(Int64.maximum, a, b)),
    "minimum": lambda a, b: Bounds(*map(Int64.minimum, a, b)),
    "where": _where,
}


def _divided(function: str, a: Bounds, divisor: int) -> Bounds:
    first, last = (Int64(Int32(x) // divisor) for x in a)
    if function == "floordiv":
        return Bounds(first, last)
    remainders = zip((a.low - first * divisor, a.high - last * divisor), (0, divisor - 1))
    return Bounds(*[cute.where(first == last, x, Int64(widest)) for x, widest in remainders])


def _integer(node: Node) -> int | None:
    number = float.fromhex(node.name) if node.function == "constant" else 0.5
    return int(number) if number.is_integer() and abs(number) < LIMIT else None


def decide(program: Program, leaf: Callable[[Node], Bounds | None]) -> tuple[Boolean, Boolean]:
    """Return whether a program's output is surely true, and whether it is surely false.

    `leaf` gives an input's bounds, or None if they are not known.
    """
    found: list[Bounds | None] = []
    for node in program.nodes:
        operands, bounds = [found[at] for at in node.operands], None
        known = [x for x in operands if x is not None]
        if node.function == "input":
            bounds = leaf(node)
        elif (number := _integer(node)) is not None:
            bounds = Bounds(Int64(number), Int64(number))
        elif len(known) < len(operands):
            bounds = Bounds(Int64(0), Int64(1)) if node.function in _RELATIONS else None
        elif node.function in _RULES:
            bounds = _RULES[node.function](*known)
        elif node.function in ("floordiv", "mod"):
            divisor = _integer(program.nodes[node.operands[1]]) or 0
            bounds = _divided(node.function, known[0], divisor) if divisor > 0 else None
        found.append(bounds)
    if (output := found[program.outputs[0].node]) is None:
        return Boolean(False), Boolean(False)
    is_exact = reduce(and_, [(x.low > -LIMIT) & (x.high < LIMIT) for x in found if x is not None])
    return is_exact & output.is_true, is_exact & output.is_false
