"""Gives `.sync` instructions the mask of the lanes that reach them, once a kernel is complete."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from .. import ir
from ..hw.warp import FULL_MASK
from ..ir import PRED, U32, Block, Constant, Function, Op, Operation, Value
from ..isa.collective import Shuffle, Vote
from ..isa.logic import Not
from .uniformity import Uniformity


def settle_masks(function: Function, ops: set[Op]) -> None:
    """Replace each of `ops`, an `activemask` or a shuffle from lane 0, where its place allows."""
    _Settler(function, ops).visit(function.body, ())


class _Arm(NamedTuple):
    """One side of a branch that may split a warp."""

    branch: Op
    block: Block


# The arms that lead to a place, outermost first; None where lanes have jumped or loop unequally.
_Route: TypeAlias = tuple[_Arm, ...] | None


class _Settler:
    """Replaces each unsettled op with the best that its place allows."""

    def __init__(self, function: Function, unsettled: set[Op]) -> None:
        self._unsettled = unsettled
        self._uniformity = Uniformity(function, is_complete=True)
        self._replacements: dict[Value, Value] = {}
        self._ballots: dict[_Arm, Value] = {}
        self._jumps: dict[Op, set[Operation]] = {}

    def visit(self, block: Block, route: _Route) -> None:
        for op in [*block.ops]:
            op.operands = tuple([self._replacements.get(value, value) for value in op.operands])
            if op in self._unsettled and (better := self._replacement(op, route)):
                self._replacements[op.results[0]] = better
                block.ops.remove(op)
            for inner in op.blocks:
                self.visit(inner, self._enter(op, inner, route))
            if op.blocks and self._loses_lanes(op):
                route = None

    def _enter(self, op: Op, block: Block, route: _Route) -> _Route:
        repeats = isinstance(op.operation, ir.For | ir.Loop)
        if route is None or (repeats and self._loses_lanes(op)):
            return None
        if not self._uniformity.varies(*op.operands):
            return route
        return None if repeats else (*route, _Arm(op, block))

    def _replacement(self, op: Op, route: _Route) -> Value | None:
        if isinstance(op.operation, Shuffle):
            return None if route == () else op.operands[0]
        if route is None:
            return None
        # `activemask` may leave out lanes that are late. A ballot before each branch can't.
        mask: Value = Constant(U32, FULL_MASK)
        for arm in route:
            if arm not in self._ballots:
                (test,) = arm.branch.operands
                if arm.block is not arm.branch.blocks[0]:
                    test = _insert_before(arm, Not(PRED), test)
                self._ballots[arm] = _insert_before(arm, Vote("ballot"), test, mask)
            mask = self._ballots[arm]
        return mask

    def _loses_lanes(self, op: Op) -> bool:
        """Whether some lanes may jump out of `op` while others go on."""
        return bool(self._jumps_out_of(op)) and (
            self._uniformity.varies(*op.operands)
            or any(self._loses_lanes(inner) for block in op.blocks for inner in block.ops)
        )

    def _jumps_out_of(self, op: Op) -> set[Operation]:
        """The scopes around `op` that are left from within it."""
        if not op.blocks:
            return {op.operation.scope} if isinstance(op.operation, ir.Exit) else set()
        if op not in self._jumps:
            within = [self._jumps_out_of(inner) for block in op.blocks for inner in block.ops]
            self._jumps[op] = set().union(*within) - {op.operation}
        return self._jumps[op]


def _insert_before(arm: _Arm, operation: Operation, *operands: Value) -> Value:
    block = arm.block.parent
    assert block is not None
    op = block.make_op(operation, operands, arm.branch.location)
    block.ops.insert(block.ops.index(arm.branch), op)
    return op.results[0]
