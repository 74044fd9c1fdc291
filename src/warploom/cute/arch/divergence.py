"""Which lanes of a warp reach the place that is being traced.

A `.sync` instruction must name exactly those lanes, and is cheapest with the constant mask of
the whole warp. So a warp is taken to be whole unless a condition on the way here is computed from
the lane's identity. Variables are not followed: the simulator reports a warp that one has split.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ... import ir
from ...ir import PRED, U32, Block, Constant, Kernel, Op, Value
from ...isa.arithmetic import Add, Div, made_by
from ...isa.collective import ActiveMask, Elect, Shuffle, Vote, WarpReduce
from ...isa.logic import And, Compare, Not, ShiftRight
from ...isa.special import SpecialRegister
from .indices import FULL_MASK, WARP_SIZE


class Divergence:
    """The run-time branches and loops around the present place that may split a warp."""

    def __init__(self, needed_by: str) -> None:
        self._builder = ir.current(needed_by)
        self._varying: dict[Value, bool] = {}
        # Each branch that may split a warp, outermost first, with the arm that leads here.
        self._arms: list[tuple[Op, Block]] = []
        self._is_irregular = False
        kernel = self._builder.function
        x, y, z = kernel.block if isinstance(kernel, Kernel) else (None, None, None)
        # Whether the lanes of a warp differ in `tid.x` alone.
        self._lies_along_x = y == z == 1 or (x is not None and x % WARP_SIZE == 0)
        self._survey(self._builder.block)

    @property
    def is_whole_warp(self) -> bool:
        """Whether every lane that has not exited gets here."""
        return not (self._arms or self._is_irregular)

    @property
    def is_one_lane(self) -> bool:
        """Whether at most one lane gets here."""
        return any(
            arm is op.blocks[0] and self._picks_one(op.operands[0]) for op, arm in self._arms
        )

    def members(self) -> Value:
        """Return the U32 mask of the lanes that get here."""
        if self._is_irregular:
            return self._builder.emit(ActiveMask()).results[0]
        mask: Value = Constant(U32, FULL_MASK)
        # `activemask` may leave out lanes that are late. A ballot before each branch can't.
        for op, arm in self._arms:
            with self._before(op, arm):
                (test,) = op.operands
                mask = Vote("ballot")(test if arm is op.blocks[0] else Not(PRED)(test), mask)
        return mask

    def _survey(self, block: Block) -> None:
        around: list[tuple[Op, Block]] = []
        while block.parent is not None:
            around.append((next(op for op in block.parent.ops[::-1] if block in op.blocks), block))
            block = block.parent
        scopes = set()
        for op, inner in reversed(around):
            if any(map(self._varies, op.operands)):
                if isinstance(op.operation, ir.If):
                    self._arms.append((op, inner))
                else:
                    self._is_irregular = True
            if isinstance(op.operation, ir.Scope):
                scopes.add(op.operation)
            if scopes and any(self._loses_lanes(earlier, scopes) for earlier in inner.ops):
                self._is_irregular = True

    def _loses_lanes(self, op: Op, scopes: set[ir.Scope]) -> bool:
        """Whether `op` is a branch in which only some lanes jump out of one of the scopes."""
        return (
            isinstance(op.operation, ir.If)
            and self._varies(op.operands[0])
            and any(
                isinstance(inner.operation, ir.Exit) and inner.operation.scope in scopes
                for block in op.blocks
                for inner in block.walk()
            )
        )

    @contextmanager
    def _before(self, op: Op, arm: Block) -> Iterator[None]:
        block = arm.parent
        assert block is not None
        index = block.ops.index(op)
        later, block.ops[index:] = block.ops[index:], []
        with self._builder.reopened(block):
            yield
        block.ops += later

    def _varies(self, value: Value) -> bool:
        """Whether a value is computed from the lane's identity, and so may differ in a warp."""
        pending = [value]
        while pending:
            inputs = self._inputs(pending[-1])
            if unknown := [each for each in inputs if each not in self._varying]:
                pending += unknown
            else:
                done = pending.pop()
                self._varying[done] = self._names_lane(done) or any(map(self._varying.get, inputs))
        return self._varying[value]

    def _names_lane(self, value: Value) -> bool:
        match value.op and value.op.operation:
            case SpecialRegister("tid.y" | "tid.z"):
                return not self._lies_along_x
            case SpecialRegister(register):
                return register == "tid.x" or register.startswith("lane")
            case operation:
                return isinstance(operation, Elect)

    def _inputs(self, value: Value) -> tuple[Value, ...]:
        """The values that make this one differ in a warp, if they do."""
        if value.op is None:
            return ()
        operands = value.op.operands
        match value.op.operation:
            case Shuffle("idx"):
                return operands[1:] if operands[2].high < 256 else operands
            case Vote() | WarpReduce():
                return operands[-1:]
            case ShiftRight() if operands[1].low >= 5:
                offsets = self._beside_lane(operands[0])
            case Div() if operands[1].divisibility % WARP_SIZE == 0:
                offsets = self._beside_lane(operands[0])
            case Compare(_, "<" | ">=") if operands[1].divisibility % WARP_SIZE == 0:
                offsets = self._beside_lane(operands[0])
            case _:
                return operands
        return operands if offsets is None else (*offsets, operands[1])

    def _beside_lane(self, value: Value) -> tuple[Value, ...] | None:
        """If `value` is the lane's number plus multiples of 32, return what those depend on."""
        operation = value.op and value.op.operation
        if operation == SpecialRegister("tid.x") and self._lies_along_x:
            return ()
        terms = made_by(value, Add)
        for lane, other in zip(terms, terms[::-1]):
            if other.divisibility % WARP_SIZE == 0 and (
                (offsets := self._beside_lane(lane)) is not None
            ):
                return (*offsets, other)
        masked = made_by(value, And)
        if masked and isinstance(masked[1], Constant) and masked[1].low % WARP_SIZE == 31:
            return self._beside_lane(masked[0])
        return () if operation == SpecialRegister("laneid") else None

    def _picks_one(self, test: Value) -> bool:
        match test.op and (test.op.operation, *test.op.operands):
            case Elect(), _:
                return True
            case And(), Value() as a, Value() as b:
                return self._picks_one(a) or self._picks_one(b)
            case Compare(_, "=="), Value() as a, Value() as b:
                offsets = self._beside_lane(a)
                return offsets is not None and not any(map(self._varies, (*offsets, b)))
        return False
