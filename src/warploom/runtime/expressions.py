"""The Python for each step of a host program that only computes."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import c_float
from importlib import import_module
from typing import Any, NoReturn

import numpy as np

from ..ir import F32, PRED, Type
from .plan import TYPES, Step, at_line

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^"}
_RELATIONS = ("==", "!=", "<", "<=", ">", ">=")

#: Gives a name to an object that the generated code needs.
Bind = Callable[[object], str]


def expression(step: Step, operands: list[str], types: list[Type], result: Type, bind: Bind) -> str:
    """Return the expression of a step, given its operands' spellings and types."""
    op, bits = step.op, result.bits
    a, b, c = (*operands, "", "", "")[:3]
    if op in _RELATIONS:
        return f"{a} {op} {b}"
    match op:
        case "move":
            return a
        case "add" | "sub" | "mul":
            return in_type(f"{a} {_OPERATORS[op]} {b}", result, bind)
        case "and" | "or" | "xor":
            return f"{a} {_OPERATORS[op]} {b}"
        case "not":
            return f"not {a}" if result is PRED else f"{a} ^ {result.wrap(-1)}"
        case "neg":
            return f"-{a}"
        case "abs":
            return f"abs({a})"
        case "min" | "max":
            return f"{a} if {a} {'<' if op == 'min' else '>'} {b} else {b}"
        case "select":
            return f"{b} if {a} else {c}"
        case "shl" | "shr":
            is_plain = b.isdigit() and int(b) < bits
            count = b if is_plain else f"({b} if 0 <= {b} < {bits} else {bits})"
            return in_type(f"{a} << {count}", result, bind) if op == "shl" else f"{a} >> {count}"
        case "div" if result.is_float:
            return in_type(f"{a} / {b} if {b} else {bind(_by_zero)}({a}, {b})", result, bind)
        case "div" | "rem":
            symbol = "//" if op == "div" else "%"
            otherwise = bind(_division(step, result))
            return f"{a} {symbol} {b} if {a} >= 0 < {b} else {otherwise}({a}, {b})"
        case "convert" if result.is_float:
            return in_type(f"float({a})", result, bind)
        case "convert":
            fits = result.holds(types[0].low) and result.holds(types[0].high)
            return f"+{a}" if fits else in_type(a, result, bind)
        case "assume":
            divisor, low, high = map(int, step.detail)
            holds = f"not {a} % {divisor} and {low} <= {a} <= {high}"
            return f"{a} if {holds} else {bind(_false_assumption(step, result))}({a})"
        case "instruction":
            return f"{bind(_instruction(*step.detail))}({', '.join(operands)})"
    raise ValueError(f"the launch plan has a step that is not known, {op!r}")


def in_type(text: str, type: Type, bind: Bind) -> str:
    """Return an expression wrapped to an integer type, or rounded to F32 or F64."""
    if type.is_float:
        return f"{bind(c_float)}({text}).value" if type is F32 else text
    mask = type.high - type.low
    if type.is_signed:
        return f"(({text}) + {-type.low} & {mask}) - {-type.low}"
    return f"({text}) & {mask}"


def _by_zero(a: float, zero: float) -> float:
    with np.errstate(all="ignore"):
        return float(np.float64(a) / zero)


def _division(step: Step, type: Type) -> Callable[[int, int], int]:
    def divide(a: int, b: int) -> int:
        if not b:
            raise ZeroDivisionError(at_line("integer division or modulo by zero", step.where))
        quotient = abs(a) // abs(b) if (a < 0) == (b < 0) else -(abs(a) // abs(b))
        return type.wrap(quotient) if step.op == "div" else a - quotient * b

    return divide


def broken_promise(step: Step, type: Type) -> str:
    """Return what is said of a number that an `assume` step refuses."""
    divisor, low, high = step.detail
    promise = f" a multiple of {divisor}" if divisor > 1 else ""
    if (low, high) != (type.low, type.high):
        promise += f" from {low} to {high}"
    return f"was assumed to be{promise}"


def _false_assumption(step: Step, type: Type) -> Callable[[int], None]:
    def refuse(number: int) -> None:
        raise ValueError(at_line(f"{number} {broken_promise(step, type)}", step.where))

    return refuse


def _instruction(module: str, name: str, fields: tuple[Any, ...]) -> Callable[..., Any]:
    """A rare instruction, such as a square root, is computed by its own definition."""
    from ..isa.instruction import Instruction
    from ..simulator import host_semantics

    package = Instruction.__module__.rpartition(".")[0]
    kind = getattr(import_module(f"{package}.{module}"), name)
    if not (isinstance(kind, type) and issubclass(kind, Instruction)):
        raise ValueError(f"the launch plan has an instruction that is not known, {name!r}")
    instruction = kind(*[TYPES[x[0]] if isinstance(x, tuple) else x for x in fields])
    return host_semantics(instruction, _no_memory)


def _no_memory() -> NoReturn:
    raise ValueError("the host code of a launch plan can't access memory")
