"""Removes the ops, variables, arrays and kernel parameters that nothing needs."""

from __future__ import annotations

from collections import defaultdict

from .control import Assign, Declare, For, If, LoadRegister, Read, Scope, StoreRegister
from .operation import Effect
from .structure import Block, Function, Kernel, Op
from .values import Array, Value, Variable


def prune(function: Function) -> None:
    """Keep only what the function's effects depend on."""
    parents: dict[Op, Op] = {}
    writers: dict[Variable | Array, list[Op]] = defaultdict(list)
    pending: list[Op] = []
    for op in function.body.walk():
        parents.update((inner, op) for block in op.blocks for inner in block.ops)
        operation = op.operation
        if isinstance(operation, Assign):
            writers[operation.variable].append(op)
        elif isinstance(operation, StoreRegister | Declare):
            writers[operation.array].append(op)
        elif operation.effect is Effect.WRITES and not isinstance(operation, If | For | Scope):
            pending.append(op)

    needed: set[Op] = set()
    used: set[Value] = set()
    while pending:
        op = pending.pop()
        if op in needed:
            continue
        needed.add(op)
        used.update(op.operands)
        pending += [operand.op for operand in op.operands if operand.op is not None]
        if op in parents:
            pending.append(parents[op])
        operation = op.operation
        if isinstance(operation, Read):
            pending += writers.pop(operation.variable, ())
        elif isinstance(operation, LoadRegister):
            pending += writers.pop(operation.array, ())
        for registers in operation.registers:
            pending += writers.pop(registers.array, ())

    _keep(function.body, needed)
    if isinstance(function, Kernel):
        kept = [index for index, value in enumerate(function.parameters) if value in used]
        function.parameters = [function.parameters[index] for index in kept]
        function.arguments = [function.arguments[index] for index in kept]


def _keep(block: Block, needed: set[Op]) -> None:
    block.ops = [op for op in block.ops if op in needed]
    for op in block.ops:
        for inner in op.blocks:
            _keep(inner, needed)
