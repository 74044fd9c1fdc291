"""What can be told about a kernel's values without running it."""

from __future__ import annotations

from collections import defaultdict

from .. import ir
from ..hw.spaces import Space
from ..ir import Array, Block, Constant, Effect, Op, Value, Variable
from ..isa.arithmetic import Division
from ..isa.atomic import Atomic
from ..isa.debug import Print
from ..isa.execution import Sleep
from ..isa.instruction import Instruction
from ..isa.memory import Transfer
from ..isa.undefined import Undef


def doubtful_values(body: Block) -> set[Value | Variable]:
    """Return the values and variables that undefined bits could reach."""
    ops, doubtful = list(body.walk()), set[Value | Variable]()
    while True:
        variables = []
        for op in ops:
            operation, is_fed = op.operation, not doubtful.isdisjoint(op.operands)
            if isinstance(operation, ir.Assign):
                if is_fed and operation.variable not in doubtful:
                    variables.append(operation.variable)
                    doubtful.add(operation.variable)
            elif isinstance(operation, ir.Read):
                if operation.variable in doubtful:
                    doubtful.update(op.results)
            elif isinstance(operation, ir.LoadRegister) or (
                isinstance(operation, Instruction) and (is_fed or _gives_undefined(op, operation))
            ):
                doubtful.update(op.results)
        if not variables:
            return doubtful


def _gives_undefined(op: Op, instruction: Instruction) -> bool:
    """Whether it is undefined, may divide by zero, or moves bits out of shared memory."""
    if isinstance(instruction, Undef):
        return True
    if isinstance(instruction, Division) and instruction.type.is_integer:
        return not (isinstance(op.operands[1], Constant) and op.operands[1].number)
    in_global = isinstance(instruction, Transfer | Atomic) and instruction.space is Space.GLOBAL
    return instruction.moved_operands is not None and not in_global


def steering_state(loop: Block) -> list[Variable | Array]:
    """Return what a loop changes and its course depends on; a count of its turns is no part."""
    writers: dict[Variable | Array, list[Op]] = defaultdict(list)
    pending: list[Op] = []
    for op in loop.walk():
        operation = op.operation
        if isinstance(operation, ir.Assign):
            writers[operation.variable].append(op)
        elif isinstance(operation, ir.StoreRegister):
            writers[operation.array].append(op)
        elif operation.effect is Effect.WRITES and not isinstance(operation, Sleep | Print):
            pending.append(op)
    inside, seen = set(loop.walk()), set(pending)
    state: list[Variable | Array] = []
    while pending:
        op = pending.pop()
        feeders = [operand.op for operand in op.operands if operand.op is not None]
        if isinstance(op.operation, ir.Read | ir.LoadRegister):
            read = (
                op.operation.variable if isinstance(op.operation, ir.Read) else op.operation.array
            )
            if read in writers:
                state.append(read)
                feeders += writers.pop(read)
        fresh = [feeder for feeder in feeders if feeder in inside and feeder not in seen]
        seen.update(fresh)
        pending += fresh
    return state


def polls(loop: Block) -> bool:
    """Whether a loop has an instruction whose result another thread is allowed to change."""
    return any(
        op.results
        and isinstance(op.operation, Instruction)
        and op.operation.effect is Effect.WRITES
        for op in loop.walk()
    )
