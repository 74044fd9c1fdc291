"""Turns a kernel into Python: a function for each straight run of instructions.

The functions are numbered in program order, and each returns the number of the next. Running the
lanes with the lowest number first makes those that diverge meet again where the source does.
Values that outlive a function, and variables, lie in a list: the frame.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .. import ir
from ..ir import Array, Block, Constant, Kernel, Op, Value, Variable
from ..isa.execution import ExitThread
from ..isa.instruction import Collective, Instruction
from ..machine.checks.reports import Site
from ..machine.checks.undefined import blend
from ..machine.lanes import Lanes
from ..machine.registers import RegisterArray
from . import analysis, semantics, shadows
from .bounds import bounded, resolved

_NAMES = {
    ir.If: "a branch",
    ir.For: "a loop",
    ir.Loop: "a loop",
    ir.LoadRegister: "a read",
    ir.StoreRegister: "a write",
}
_NO_CLUSTER = (
    "is an illegal instruction in a launch without clusters",
    "give the launch a `cluster`, even if it is (1, 1, 1)",
)


class Spin(NamedTuple):
    """A `Loop`: the frame slots and arrays that steer it, and whether it `polls` memory."""

    site: Site
    slots: tuple[int, ...]
    arrays: tuple[Array, ...]
    polls: bool


class Segment(NamedTuple):
    """`run(path, warp, frame)` is a generator if it `waits`. One that `leaves` ends the lanes."""

    run: Callable[..., Any]
    waits: bool
    work: int
    leaves: bool


class Program(NamedTuple):
    """A translated kernel. `frame` is the first frame, whose first slots are for the arguments."""

    segments: list[Segment]
    frame: list[Any]


@lru_cache(maxsize=64)
def translate(kernel: Kernel, check: bool, is_recorded: bool) -> Program:
    """Return a kernel's program. With `check` it follows uninitialised values."""
    return _Translator(kernel, check, is_recorded).finish()


def trip_count(start: Lanes, stop: Lanes, step: Lanes) -> Lanes:
    """Return the length of `range(start, stop, step)` in each lane; 0 for a step of 0."""
    if not (start.ndim or stop.ndim or step.ndim):
        return np.uint64(max(-((int(start) - int(stop)) // int(step)), 0) if step else 0)
    rises = step > 0
    low: Lanes = np.where(rises, start, stop)
    high: Lanes = np.where(rises, stop, start)
    distance, stride = high.astype(np.uint64) - low.astype(np.uint64), np.abs(step)
    trips = (distance - 1) // stride.view(f"u{step.itemsize}") + 1
    return np.where((low < high) & (step != 0), trips, 0)


@dataclass(eq=False)
class _Draft:
    """A segment that is being written. `label` is the name of its number."""

    label: str
    lines: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    names: dict[Value, str] = field(default_factory=dict)
    ending: str = ""
    work: int = 1
    waits: bool = False
    leaves: bool = False
    successor: _Draft | None = None


class _Translator:
    def __init__(self, kernel: Kernel, check: bool, is_recorded: bool) -> None:
        self._kernel = kernel
        self._check = check
        self._is_recorded = is_recorded
        self._doubtful = analysis.doubtful_values(kernel.body) if check else set()
        self._namespace: dict[str, Any] = {
            "blend": blend,
            "declare": RegisterArray.declare,
            "defined": shadows.defined,
            "one": np.uint64(1),
            "trip_count": trip_count,
        }
        self._bound: dict[object, str] = {}
        self._slots: dict[object, int] = {value: at for at, value in enumerate(kernel.parameters)}
        self._homes: dict[Value, _Draft] = {}
        self._exits: dict[ir.Operation, _Draft] = {}
        self._drafts: list[_Draft] = []
        self._labels = 0
        self._begin(self._new_draft())

    def finish(self) -> Program:
        self._block(self._kernel.body)
        self._begin(self._new_draft())
        self._draft.ending, self._draft.leaves = "path.leave()", True
        for number, draft in enumerate(self._drafts):
            self._namespace[draft.label] = number
        # Lanes that only have jumps left before the end are as good as gone.
        for draft in reversed(self._drafts):
            after = draft.successor
            draft.leaves |= bool(after and after.leaves and not draft.lines)
        segments = [self._compile(draft) for draft in self._drafts]
        frame = [
            key.type.dtype.type(0) if isinstance(key, Variable) else None for key in self._slots
        ]
        return Program(segments, frame)

    def _compile(self, draft: _Draft) -> Segment:
        body = "\n    ".join([*draft.lines, *draft.kept, f"return {draft.ending}"])
        text = f"def segment(path, warp, frame):\n    {body}\n"
        exec(
            compile(text, f"<warploom simulation of {self._kernel.name}>", "exec"), self._namespace
        )
        return Segment(self._namespace["segment"], draft.waits, draft.work, draft.leaves)

    def _new_draft(self) -> _Draft:
        self._labels += 1
        return _Draft(f"label{self._labels}")

    def _begin(self, draft: _Draft) -> None:
        """Go on in another segment, which the present one falls into unless it has ended."""
        if self._drafts:
            self._jump(draft)
        self._drafts.append(draft)
        self._draft = draft

    def _jump(self, target: _Draft) -> None:
        if not self._draft.ending:
            self._draft.ending, self._draft.successor = target.label, target

    def _emit(self, line: str) -> None:
        self._draft.lines.append(line)

    def _bind(self, key: object, make: Callable[[], object] | None = None) -> str:
        if key not in self._bound:
            name = self._bound[key] = f"k{len(self._bound)}"
            self._namespace[name] = make() if make else key
        return self._bound[key]

    def _slot(self, key: object) -> str:
        return f"frame[{self._slots.setdefault(key, len(self._slots))}]"

    def _define(self, value: Value) -> str:
        self._homes[value] = draft = self._draft
        draft.names[value] = f"v{len(draft.names)}"
        return draft.names[value]

    def _name(self, value: Value) -> str:
        if isinstance(value, Constant):
            return self._bind(value.key, lambda: value.type.dtype.type(value.number))
        names = self._draft.names
        if value not in names:
            if value not in self._slots:
                home = self._homes[value]
                home.kept.append(f"{self._slot(value)} = {home.names[value]}")
            names[value] = f"v{len(names)}"
            self._emit(f"{names[value]} = {self._slot(value)}")
        return names[value]

    def _site(self, op: Op) -> Site:
        return Site(_NAMES.get(type(op.operation)) or op.operation.name, op.location)

    def _announce(self, op: Op) -> None:
        self._emit(f"warp.site = {self._bind(self._site(op))}")

    def _relied_on(self, op: Op, value: Value) -> str:
        name = self._name(value)
        if value not in self._doubtful:
            return name
        self._announce(op)
        return f"defined(warp, {name}, 'depends on {{}}')"

    def _block(self, block: Block) -> None:
        for op in block.ops:
            if self._draft.ending:
                return
            self._op(op)

    def _op(self, op: Op) -> None:
        match op.operation:
            case ir.Return() | ExitThread():
                self._draft.ending, self._draft.leaves = "path.leave()", True
            case Instruction(needs_cluster=True) if self._kernel.cluster is None:
                self._announce(op)
                self._emit(f"warp.fail('no-cluster', *{self._bind(_NO_CLUSTER)})")
            case Instruction() as instruction:
                self._instruction(op, instruction)
            case ir.LoadRegister() | ir.StoreRegister() as access:
                self._register(op, access)
            case ir.Read(variable):
                self._emit(f"{self._define(op.results[0])} = {self._slot(variable)}")
            case ir.Assign(variable):
                value, slot = self._name(op.operands[0]), self._slot(variable)
                self._emit(
                    f"{slot} = blend(warp.mask, {value}, {slot}) if path.parked else {value}"
                )
            case ir.Declare(array):
                self._emit(f"declare(warp, {self._bind(array)})")
            case ir.If():
                self._if(op)
            case ir.For():
                self._for(op)
            case ir.Loop():
                self._loop(op)
            case ir.Scope():
                after = self._exits[op.operation] = self._new_draft()
                self._block(op.blocks[0])
                self._begin(after)
            case ir.Exit(scope):
                self._jump(self._exits[scope])
            case unknown:
                raise NotImplementedError(f"{unknown.name} can't be simulated")

    def _instruction(self, op: Op, instruction: Instruction) -> None:
        waits_alone = semantics.may_wait(instruction) and not isinstance(instruction, Collective)
        if waits_alone:
            self._begin(self._new_draft())
        operands = [self._name(operand) for operand in op.operands]
        if waits_alone:
            self._emit(f"path.divide({', '.join([self._draft.label, *operands])})")
        doubtful = not self._doubtful.isdisjoint((*op.operands, *op.results))
        if semantics.uses_warp(instruction):
            self._announce(op)
            execute = shadows.guarded_execute(instruction) if doubtful else instruction.execute
            if self._is_recorded:
                execute = semantics.recorded(instruction, execute)
            if self._check and (op.reads or op.writes):
                execute = self._bounded(op, execute, operands)
            callee = self._bind(op, lambda: execute)
            call = f"{callee}({', '.join(['warp', *operands])})"
            if isinstance(instruction, Collective):
                arguments = f"{self._bind((op, 'instruction'), lambda: instruction)}, {callee}"
                call = f"path.meet({arguments}, [{', '.join(operands)}])"
            if isinstance(instruction, Collective) or waits_alone:
                call, self._draft.waits = f"yield from {call}", True
        elif not semantics.has_evaluate(instruction):
            self._announce(op)
            call = "warp.fail('unsupported', 'compiles for a GPU, but is not simulated')"
        else:
            evaluate = shadows.guarded_evaluate(instruction) if doubtful else instruction.evaluate
            call = f"{self._bind(op, lambda: evaluate)}({', '.join(operands)})"
        results = ", ".join(map(self._define, op.results))
        self._emit(f"{results} = {call}" if results else call)
        self._draft.work += instruction.work

    def _bounded(
        self, op: Op, execute: Callable[..., Any], operands: list[str]
    ) -> Callable[..., Any]:
        """Return an `execute` that checks the op's bounds, and add what it needs to `operands`."""
        computed = ChainMap[Any, Any](self._homes, self._slots)
        reads, writes = (resolved(x, self._kernel, computed) for x in (op.reads, op.writes))
        operands += [self._name(term) for x in (reads, writes) if x for term in x.start]
        return bounded(execute, reads, writes)

    def _register(self, op: Op, access: ir.LoadRegister | ir.StoreRegister) -> None:
        offset, *stored = op.operands
        values = [self._name(value) for value in stored]
        method, type = "store" if stored else "load", self._bind(access.type)
        if isinstance(offset, Constant):
            arguments = [str(offset.low), type, str(access.type.bytes)]
        else:
            method, arguments = f"{method}_indexed", [self._relied_on(op, offset), type]
        self._announce(op)
        array = f"warp.registers[{self._bind(access.array)}]"
        call = f"{array}.{method}(warp, {', '.join(arguments + values)})"
        self._emit(call if stored else f"{self._define(op.results[0])} = {call}")
        self._draft.work += 1

    def _if(self, op: Op) -> None:
        then, otherwise, after = (self._new_draft() for _ in range(3))
        condition, has_else = self._relied_on(op, op.operands[0]), bool(op.blocks[1].ops)
        self._draft.ending = (
            f"path.branch({condition}, {then.label}, {(otherwise if has_else else after).label})"
        )
        self._begin(then)
        self._block(op.blocks[0])
        if has_else:
            self._jump(after)
            self._begin(otherwise)
            self._block(op.blocks[1])
        self._begin(after)

    def _for(self, op: Op) -> None:
        body, latch, after = (self._new_draft() for _ in range(3))
        counter, trips, step = (
            self._slot(key) for key in (op.results[0], (op, "trips"), (op, "step"))
        )
        bounds = [self._relied_on(op, operand) for operand in op.operands]
        self._emit(f"{counter}, stop, {step} = {', '.join(bounds)}")
        self._emit(f"{trips} = trip_count({counter}, stop, {step})")
        self._draft.ending = test = f"path.branch({trips} != 0, {body.label}, {after.label})"
        self._begin(body)
        self._block(op.blocks[0])
        self._begin(latch)
        self._emit(f"{counter} = {counter} + {step}; {trips} = {trips} - one")
        latch.ending = test
        self._begin(after)

    def _loop(self, op: Op) -> None:
        body, latch = self._new_draft(), self._new_draft()
        state = analysis.steering_state(op.blocks[0])
        slots = [
            self._slots.setdefault(part, len(self._slots))
            for part in state
            if isinstance(part, Variable)
        ]
        arrays = [part for part in state if isinstance(part, Array)]
        spin = self._bind(
            Spin(self._site(op), tuple(slots), tuple(arrays), analysis.polls(op.blocks[0]))
        )
        self._emit(f"path.turns.pop({spin}, None)")
        self._begin(body)
        self._block(op.blocks[0])
        self._begin(latch)
        self._emit(f"yield from path.turn({spin})")
        latch.ending, latch.waits = body.label, True
        self._begin(self._new_draft())
