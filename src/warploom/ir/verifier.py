"""Checks the invariants that the back ends rely on."""

from __future__ import annotations

from .control import Declare, Exit, For, LoadRegister, Scope, StoreRegister
from .structure import Block, Function, Op
from .values import Constant


class InvalidFunction(AssertionError):
    """The IR breaks its own rules, which is a fault in warploom rather than in the program."""


def verify(function: Function) -> None:
    """Check that operands have their types, and that values, arrays and scopes are in sight."""
    _verify_block(function.body, set(function.parameters))


def _verify_block(block: Block, visible: set[object]) -> None:
    introduced: list[object] = []
    for op in block.ops:
        operation = op.operation
        if tuple([operand.type for operand in op.operands]) != operation.operand_types:
            _fail(op, f"takes {operation.operand_types}, not {op.operands}")
        for used in _uses(op):
            if used not in visible:
                _fail(op, f"uses {used}, which is not defined before it")
        inside: tuple[object, ...] = ()
        if isinstance(operation, For):
            inside = op.results
        elif isinstance(operation, Scope):
            inside = (operation,)
        else:
            defined = (operation.array,) if isinstance(operation, Declare) else op.results
            introduced += defined
            visible.update(defined)
        visible.update(inside)
        for inner in op.blocks:
            _verify_block(inner, visible)
        visible.difference_update(inside)
    visible.difference_update(introduced)


def _uses(op: Op) -> list[object]:
    operation = op.operation
    uses: list[object] = [value for value in op.operands if not isinstance(value, Constant)]
    uses += [registers.array for registers in operation.registers]
    if isinstance(operation, LoadRegister | StoreRegister):
        uses.append(operation.array)
    elif isinstance(operation, Exit):
        uses.append(operation.scope)
    return uses


def _fail(op: Op, fault: str) -> None:
    raise InvalidFunction(f"{op.operation.name} at {op.location} {fault}")
