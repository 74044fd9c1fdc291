"""Which values may differ between the lanes of a warp."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from .. import ir
from ..hw.warp import WARP_SIZE
from ..ir import Array, Block, Constant, Function, Kernel, Op, Value, Variable
from ..isa.arithmetic import Add, Div, made_by
from ..isa.atomic import Atomic
from ..isa.collective import Elect, Shuffle, Vote, WarpReduce
from ..isa.inline import InlinePtx
from ..isa.instruction import Collective
from ..isa.logic import And, Compare, ShiftRight
from ..isa.special import SpecialRegister

_PTX_OF_ONE_LANE = re.compile(r"%(?:tid|lane)|\b(?:elect|atom)\.")


class Uniformity:
    """Follows values back to a lane's identity, through variables and register arrays too.

    Until the function `is_complete`, anything may yet be written to those, so they all vary.
    """

    def __init__(self, function: Function, is_complete: bool) -> None:
        x, y, z = function.block if isinstance(function, Kernel) else (None, None, None)
        # Whether the lanes of a warp differ in `tid.x` alone.
        self._lies_along_x = y == z == 1 or (x is not None and x % WARP_SIZE == 0)
        self._is_complete = is_complete
        self._uniform: set[Value] = set()
        self._owners: dict[Block, Op] = {}
        self._writes: defaultdict[Variable | Array, list[tuple[Value, ...]]] = defaultdict(list)
        self._writers: defaultdict[Variable | Array, set[Block]] = defaultdict(set)
        self._accumulators: set[Array] = set()
        if is_complete:
            self._survey(function.body)

    def varies(self, *values: Value) -> bool:
        """Whether any of the values may differ in a warp."""
        pending = [value for value in values if value not in self._uniform]
        seen = set(pending)
        while pending:
            value = pending.pop()
            if self._names_lane(value):
                return True
            fresh = set(self._inputs(value)) - self._uniform - seen
            seen |= fresh
            pending += fresh
        self._uniform |= seen
        return False

    def picks_one(self, test: Value) -> bool:
        """Whether a predicate is true in one lane of a warp at most."""
        match test.op and (test.op.operation, *test.op.operands):
            case Elect(), _:
                return True
            case And(), Value() as a, Value() as b:
                return self.picks_one(a) or self.picks_one(b)
            case Compare(_, "=="), Value() as a, Value() as b:
                offsets = self._beside_lane(a)
                return offsets is not None and not self.varies(*offsets, b)
        return False

    def _survey(self, block: Block) -> None:
        for op in block.ops:
            operation = op.operation
            if isinstance(operation, ir.Assign | ir.StoreRegister):
                place = operation.variable if isinstance(operation, ir.Assign) else operation.array
                self._writes[place].append(op.operands)
                self._writers[place].add(block)
            for registers in operation.registers:
                self._accumulators.add(registers.array)
            for inner in op.blocks:
                self._owners[inner] = op
                self._survey(inner)

    def _names_lane(self, value: Value) -> bool:
        match value.op and value.op.operation:
            case SpecialRegister("tid.y" | "tid.z"):
                return not self._lies_along_x
            case SpecialRegister(register):
                return register == "tid.x" or register.startswith("lane")
            case ir.Read():
                return not self._is_complete
            case ir.LoadRegister(array):
                return not self._is_complete or array in self._accumulators
            case InlinePtx(text):
                return bool(_PTX_OF_ONE_LANE.search(text))
            case Collective(needs_whole_warp=True) | Elect() | Atomic():
                return True
        return False

    def _inputs(self, value: Value) -> tuple[Value, ...]:
        """The values that make this one differ in a warp, if they do."""
        if value.op is None:
            return ()
        operands = value.op.operands
        match value.op.operation:
            case ir.Read(variable):
                return tuple(self._contents(variable, value.block))
            case ir.LoadRegister(array):
                return (*operands, *self._contents(array, array.block))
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

    def _contents(self, place: Variable | Array, home: Block | None) -> Iterator[Value]:
        """What is written to a place, and what decides which of the lanes at `home` write it."""
        for operands in self._writes[place]:
            yield from operands
        shared = set(self._around(home))
        for block in self._writers[place]:
            for op in set(self._around(block)) - shared:
                yield from op.operands

    def _around(self, block: Block | None) -> Iterator[Op]:
        while block in self._owners:
            yield self._owners[block]
            block = block.parent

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
