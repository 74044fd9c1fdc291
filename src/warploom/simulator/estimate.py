"""A quick estimate of a launch's work, so that one which is far too large is refused at once.

It follows a few threads through the control flow, computing only what that depends on. Where
the course depends on memory it assumes the shorter way, so the estimate tends to be low.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from .. import ir
from ..hw.warp import WARPGROUP_WARPS
from ..ir import Block, Constant, Effect, Kernel, Op, Value, Variable
from ..isa.execution import ExitThread
from ..isa.instruction import Instruction
from ..isa.special import SpecialRegister
from ..machine.device import LaunchShape
from .semantics import has_evaluate
from .translate import trip_count

_MOST_STEPS = 20_000  # For each thread that is followed.


class _Leave(Exception):
    """Control leaves `scope`, or with None the thread ends or can't be followed further."""

    def __init__(self, scope: ir.Operation | None = None) -> None:
        self.scope = scope


def estimate_work(kernel: Kernel, shape: LaunchShape, arguments: Sequence[Any]) -> int:
    """Return about how much work a launch is, from a warp of each warpgroup in a middle CTA."""
    work = 0
    middle = [extent // 2 for extent in shape.grid]
    for first in range(0, shape.warps, WARPGROUP_WARPS):
        last = min(first + WARPGROUP_WARPS, shape.warps) - 1
        specials = {name: np.ravel(value)[0] for name, value in shape.registers[last].items()}
        for axis, at, side in zip("xyz", middle, shape.cluster):
            places = {"ctaid": at, "clusterid": at // side, "cluster_ctaid": at % side}
            specials |= {f"{name}.{axis}": np.int32(place) for name, place in places.items()}
        specials["cluster_ctarank"] = np.int32(0)
        thread = _Thread(kernel, specials, dict(zip(kernel.parameters, arguments)))
        thread.attempt(kernel.body)
        work += thread.work * (last - first + 1)
    return work * prod(shape.grid)


@lru_cache(maxsize=64)
def _outline(kernel: Kernel) -> dict[Block, list[tuple[int, Op | None]]]:
    """For each block, the ops that its control flow needs, each with the work up to it."""
    ops = list(kernel.body.walk())
    assignments: dict[Variable, list[Op]] = {}
    for op in ops:
        if isinstance(op.operation, ir.Assign):
            assignments.setdefault(op.operation.variable, []).append(op)
    jumps = (ir.Exit, ir.Return, ExitThread)
    pending = [op for op in ops if op.blocks or isinstance(op.operation, jumps)]
    needed: set[Op] = set()
    while pending:
        if (op := pending.pop()) not in needed:
            needed.add(op)
            pending += [operand.op for operand in op.operands if operand.op]
            if isinstance(op.operation, ir.Read):
                pending += assignments.get(op.operation.variable, ())
    outline: dict[Block, list[tuple[int, Op | None]]] = {}
    for block in [kernel.body, *[block for op in ops for block in op.blocks]]:
        steps, work = outline.setdefault(block, []), 1
        for op in block.ops:
            work += op.operation.work if isinstance(op.operation, Instruction) else 0
            if op in needed:
                steps.append((work, op))
                work = 0
        steps.append((work, None))
    return outline


class _Thread:
    """Values that can't be told are missing from `known`."""

    def __init__(
        self, kernel: Kernel, specials: dict[str, Any], known: dict[Value | Variable, Any]
    ) -> None:
        self._outline = _outline(kernel)
        self._specials = specials
        self._known = known
        self._steps = 0
        self.work = 0

    def attempt(self, block: Block) -> _Leave | None:
        try:
            self._block(block)
        except _Leave as leave:
            return leave
        return None

    def _block(self, block: Block) -> None:
        self._steps += len(self._outline[block])
        if self._steps > _MOST_STEPS:
            raise _Leave
        for work, op in self._outline[block]:
            self.work += work
            if op is not None:
                self._op(op, [self._value(operand) for operand in op.operands])

    def _value(self, value: Value) -> Any:
        if isinstance(value, Constant):
            return value.type.dtype.type(value.number)
        return self._known.get(value)

    def _op(self, op: Op, operands: list[Any]) -> None:
        is_known = all(operand is not None for operand in operands)
        match op.operation:
            case ir.If() if is_known:
                self._block(op.blocks[0 if operands[0] else 1])
            case ir.If():
                self._either(op)
            case ir.For():
                self._repeat(op, int(trip_count(*operands)) if is_known else 0, operands[0])
            case ir.Loop():
                while True:
                    self._block(op.blocks[0])
            case ir.Scope():
                if (leave := self.attempt(op.blocks[0])) and leave.scope is not op.operation:
                    raise leave
            case ir.Exit(scope):
                raise _Leave(scope)
            case ir.Return() | ExitThread():
                raise _Leave
            case ir.Assign(variable):
                self._known[variable] = operands[0]
            case ir.Read(variable):
                self._known[op.results[0]] = self._known.get(variable)
            case SpecialRegister(register):
                self._known[op.results[0]] = self._specials.get(register)
            case operation if len(op.results) == 1:
                self._known[op.results[0]] = _evaluate(operation, operands) if is_known else None

    def _forget(self, op: Op) -> None:
        for block in op.blocks:
            for _, inner in self._outline[block]:
                if inner is not None:
                    if isinstance(inner.operation, ir.Assign):
                        self._known[inner.operation.variable] = None
                    self._forget(inner)

    def _either(self, op: Op) -> None:
        before, outcomes = self.work, []
        for block in op.blocks:
            self.work = before
            leave = self.attempt(block)
            outcomes.append((self.work, leave))
            self._forget(op)
        self.work = min(work for work, _ in outcomes)
        for _, leave in outcomes:
            if leave:
                raise leave

    def _repeat(self, op: Op, trips: int, start: Any) -> None:
        """Count every turn as the same, with whatever changes from one to the next unknown."""
        if trips:
            self._forget(op)
            self._known[op.results[0]] = start if trips == 1 else None
            before = self.work
            leave = self.attempt(op.blocks[0])
            self._forget(op)
            if leave:
                raise leave
            self.work += (self.work - before) * (trips - 1)
        self._forget(op)


def _evaluate(operation: ir.Operation, operands: list[Any]) -> Any:
    if not isinstance(operation, Instruction):
        return None
    if operation.moved_operands and len(operation.moved_operands) == 1:
        return operands[operation.moved_operands[0]]  # A shuffle, as of the warp's index.
    if has_evaluate(operation) and operation.effect is not Effect.WRITES:
        return operation.evaluate(*operands)
    return None
