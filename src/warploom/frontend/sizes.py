"""Tells which Int32s are sizes. Those must not wrap, as other integers may.

A size is computed from the host's values alone, and an extent or a stride takes part.
"""

from __future__ import annotations

from enum import IntEnum

from .. import ir
from ..ir import PRED, S32, Constant, Value
from ..isa.arithmetic import Add, Div, Extremum, Mul, Rem, Sub
from ..isa.assumption import Assume
from ..isa.conversion import Resize, on_host
from ..isa.logic import And, Compare, Not, Or, Select, ShiftRight, Xor

_OF_SIZES = (Add, Sub, Mul, Div, Rem, Extremum, ShiftRight, And, Select, Compare, Resize, Assume)
_LEAST_HASH_FACTOR = 1 << 16


class Role(IntEnum):
    """What an integer is. A result has the greatest role of its operands."""

    CONSTANT = 0
    ARGUMENT = 1  # A Python int that was passed with no type.
    TYPED = 2
    SIZE = 3
    HASH = 4  # It is meant to wrap.
    VARYING = 5  # The host can't compute it.


def can_wrap(value: Value) -> bool:
    """Whether a value is a sum or product of Int32s that might not fit."""
    is_arithmetic = value.op is not None and isinstance(value.op.operation, Add | Sub | Mul)
    return value.may_wrap and value.type is S32 and is_arithmetic


def _is_whole_offset(value: Value) -> bool:
    return value.offset is not None and value.offset.steps is None


class Roles:
    """Finds the roles of values. `arguments` has the host's value for each kernel parameter."""

    def __init__(self, arguments: dict[Value, Value] | None = None) -> None:
        self._arguments = arguments
        self._found: dict[Value, Role] = {}

    def on_host(self, value: Value) -> Value:
        """Return what a kernel's parameter stands for; any other value is unchanged."""
        return on_host(value) if self._arguments is None else self._arguments.get(value, value)

    def of(self, value: Value) -> Role:
        """Return a value's role."""
        pending = [value]  # An unrolled chain may be too long for recursion.
        while pending:
            if (current := pending[-1]) not in self._found:
                operands = self._operands(current)
                if missing := [operand for operand in operands if operand not in self._found]:
                    pending += missing
                    continue
                self._found[current] = self._role(current, operands)
            pending.pop()
        return self._found[value]

    def _operands(self, value: Value) -> tuple[Value, ...]:
        if value.op is None:
            return () if (host := self.on_host(value)) is value else (host,)
        operation = value.op.operation
        is_logic = value.type is PRED and isinstance(operation, Or | Xor | Not)
        return value.op.operands if is_logic or isinstance(operation, _OF_SIZES) else ()

    def _role(self, value: Value, operands: tuple[Value, ...]) -> Role:
        roles = [self._found[operand] for operand in operands]
        if isinstance(value, Constant):
            return Role.CONSTANT
        if roles:
            role = max(roles)
        elif value.block is None or isinstance(value.block.function, ir.Kernel):
            return Role.VARYING
        else:
            role = Role.ARGUMENT if value.is_untyped else Role.TYPED
        if role is not Role.VARYING and (value.is_size or _is_whole_offset(value)):
            return Role.SIZE
        if value.op is not None and isinstance(value.op.operation, Mul) and role < Role.SIZE:
            left, right = operands
            if roles == [Role.ARGUMENT, Role.ARGUMENT] and left is not right:
                return Role.SIZE
            if (
                isinstance(right, Constant)
                and right.low % 2
                and abs(right.low) > _LEAST_HASH_FACTOR
            ):
                return Role.HASH
        return role


def is_exact_when_widened(value: Value) -> bool:
    """Whether a value's sums and products are to be done again when it becomes 64 bits wide."""
    value = on_host(value)
    if not can_wrap(value):
        return False
    return _is_whole_offset(value) or Roles().of(value) in (Role.ARGUMENT, Role.SIZE)
