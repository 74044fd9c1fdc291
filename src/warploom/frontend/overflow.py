"""Has the host refuse a call in which a size or an offset that is used as an Int32 doesn't fit.

It looks at pruned code. What only feeds an address or a 64-bit number has been done again in 64
bits, and is gone by then. Kernels are left as they are.
"""

from __future__ import annotations

from typing import Any

from .. import ir
from ..errors import CompileError
from ..ir import S32, S64, Constant, Value
from ..isa.arithmetic import Division
from ..isa.assumption import Assume
from ..isa.conversion import widen
from ..isa.debug import Expect, Refuse, Trap
from ..isa.logic import Compare, Not, Or, Select
from ..layout import Layout, cosize, map_dynamic, same, transform_leaf
from ..locations import Location
from .numeric import Numeric, from_ir
from .sizes import Role, Roles, can_wrap

_SIZE = "a size that is computed here does not fit in an Int32; convert it, or a factor, to Int64"
_OFFSET = "the offsets of this layout don't fit in an Int32"
_WIDER_COORDINATE = "give the coordinates as Int64s"


def require_within(value: Value, type: ir.Type, message: str, location: Location | None) -> None:
    """Emit host code that raises ValueError unless `type` holds a value."""
    fails: Value = Constant(ir.PRED, False)
    for relation, bound in ((">", type.high), ("<", type.low)):
        if value.type.holds(bound):
            fails = Or(ir.PRED)(fails, Compare(value.type, relation)(value, bound))
    _fail_if(fails, Refuse(message), location)


def _fail_if(condition: Value, failure: Trap, location: Location | None) -> None:
    if isinstance(condition, Constant) and not condition.number:
        return
    with ir.if_then(condition):
        ir.current().emit(failure).location = location


class Checks:
    """The checks of one function. The host makes its own, and those of its kernels."""

    def __init__(self) -> None:
        self._checked: dict[Value, ir.Block] = {}
        self._for_host: list[tuple[Value, str, Location | None]] = []

    def require(self, condition: Value, failure: str) -> None:
        """Check a condition on the host if it can know it, and otherwise on the simulator."""
        fails, location = Not(ir.PRED)(condition), Location.of_caller()
        if not isinstance(ir.current().function, ir.Kernel):
            _fail_if(fails, Refuse(failure), location)
        elif Role.CONSTANT < Roles().of(fails) < Role.VARYING:
            self._for_host.append((fails, failure, location))
        else:
            _fail_if(fails, Expect(failure), location)

    def add_for_kernel(self, kernel: ir.Kernel, own: Checks, arguments: dict[Value, Value]) -> None:
        """Emit the checks of a kernel here, in the host code that is about to launch it."""
        roles = Roles(arguments)
        copies = _HostCopies(roles)
        for fails, failure, location in own._for_host:
            _fail_if(copies.of(fails), Refuse(failure), location)
        for value in _suspects(kernel, roles):
            assert value.op is not None
            if roles.of(value) is Role.SIZE:
                self._check(copies.of(value), _SIZE, value.op.location)
            elif value.offset:
                self._check_span(copies.cosize(_reach(value.offset)), value.op.location)

    def _check_span(self, span: Numeric | int | None, location: Location | None) -> None:
        if isinstance(span, Numeric):
            self._check(span.ir, f"{_OFFSET}; {_WIDER_COORDINATE}", location)
        elif span is not None and span > S32.high + 1:
            raise CompileError(_OFFSET, _WIDER_COORDINATE, location)

    def add_for_host(self, function: ir.Function) -> None:
        """Put a check before each of a finished host function's own sizes."""
        suspects = {value.op: value for value in _suspects(function, Roles({}))}
        if suspects:
            with ir.building(function):
                self._insert(function.body, suspects)
            ir.prune(function)

    def _insert(self, block: ir.Block, suspects: dict[ir.Op | None, Value]) -> None:
        with ir.current().reopened(block):
            ops, block.ops = block.ops, []
            for op in ops:
                block.ops.append(op)
                if op in suspects and self._checked.get(suspects[op]) is not block:
                    self._checked.pop(suspects[op], None)
                    self._check(suspects[op], _SIZE, op.location)
                for inner in op.blocks:
                    self._insert(inner, suspects)

    def _check(self, value: Value, message: str, location: Location | None) -> None:
        block = self._checked.get(value)
        if block is None or not block.is_open:
            self._checked[value] = ir.current().block
            require_within(widen(value, S64), S32, message, location)


def _suspects(function: ir.Function, roles: Roles) -> list[Value]:
    """Return the sizes and offsets that may wrap, except those that only feed another such."""
    found: dict[Value, None] = {}
    for op in function.body.walk():
        operands = [x for x in op.operands if x.may_wrap and can_wrap(x)]
        if not operands:
            continue
        result = op.results[0] if op.results else None
        if result is None or not can_wrap(result) or roles.of(result) is not Role.SIZE:
            found.update({x: None for x in operands if x.offset or roles.of(x) is Role.SIZE})
    return list(found)


def _reach(offset: ir.Offset) -> Layout:
    """Return a layout with only the modes that take part in an offset."""

    def kept(step: Any) -> Any:
        is_used = offset.steps is None or any(same(step, other) for other in offset.steps)
        return step if is_used else 0

    return Layout(offset.shape, transform_leaf(kept, offset.stride))


class _HostCopies:
    """Computes again on the host what a kernel computes from its parameters."""

    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self._made: dict[Value, Value] = {}

    def of(self, value: Value) -> Value:
        pending = [value]
        while pending:
            current = pending[-1]
            is_kernels = current.block is not None and isinstance(current.block.function, ir.Kernel)
            if current.op is None or not is_kernels:
                self._made[current] = self._roles.on_host(current)
            elif missing := [x for x in current.op.operands if x not in self._made]:
                pending += missing
                continue
            elif current not in self._made:
                self._made[current] = self._copy(current.op)
            pending.pop()
        return self._made[value]

    def _copy(self, op: ir.Op) -> Value:
        operands = [self._made[operand] for operand in op.operands]
        if isinstance(op.operation, Assume):  # The promise may hold only where the kernel makes it.
            return operands[0]
        if isinstance(op.operation, Division):  # A kernel may divide by 0 and discard the result.
            type = op.operation.type
            operands[1] = Select(type)(Compare(type, "==")(operands[1], 0), 1, operands[1])
        result: Value = op.operation(*operands)
        return result

    def cosize(self, layout: Layout) -> Any:
        """Return a layout's cosize, or None if the host doesn't know the layout."""
        leaves: list[Numeric] = []
        map_dynamic(lambda leaf: leaves.append(leaf) or leaf, layout)  # type: ignore[func-returns-value]
        if any(self._roles.of(leaf.ir) is Role.VARYING for leaf in leaves):
            return None
        return cosize(map_dynamic(lambda leaf: from_ir(self.of(leaf.ir)), layout))
