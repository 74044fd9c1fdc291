"""Fuses each product that is only added into an `fma`, before either back end sees it."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from .. import ir
from ..ir import Array, Block, Constant, Function, Kernel, Op, Value
from ..isa.arithmetic import Add, Fma, Mul, Neg, Sub, made_by
from ..isa.host import Launch


class _Product(NamedTuple):
    """An addend that is `a * b` or its negative, and how many sums take it."""

    a: Value
    b: Value
    is_negative: bool
    uses: int


def contract(host: Function) -> None:
    """Contract the kernels that host code launches. Its own arithmetic stays Python's."""
    launches = [op.operation for op in host.body.walk() if isinstance(op.operation, Launch)]
    for kernel in dict.fromkeys(launch.kernel for launch in launches):
        _Contraction(kernel).run()


class _Contraction:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._blocks = [kernel.body, *(block for op in kernel.body.walk() for block in op.blocks)]
        self._users: dict[Value, list[Op]] = defaultdict(list)
        self._only_added: dict[Value, bool] = {}

    def run(self) -> None:
        for block in self._blocks:
            block.ops = _without_overwritten_stores(block.ops)
            for op in block.ops:
                for operand in op.operands:
                    if operand.type.is_float:
                        self._users[operand].append(op)
        # Every choice is made before any op changes, so that none depends on the order.
        chosen = {op: found for op in self._kernel.body.walk() if (found := self._choose(op))}
        if chosen:
            for block in self._blocks:
                block.ops = [new for op in block.ops for new in _fused(op, block, chosen.get(op))]
            ir.prune(self._kernel)

    def _choose(self, op: Op) -> tuple[int, _Product] | None:
        """Return which operand of a sum to fuse. Of two, the one that fewer sums share."""
        if not _is_sum(op):
            return None
        products = [(at, found) for at in (0, 1) if (found := self._product(op.operands[at]))]
        return min(products, key=lambda pair: pair[1].uses, default=None)

    def _product(self, addend: Value) -> _Product | None:
        negated = made_by(addend, Neg)
        product = negated[0] if negated else addend
        factors = made_by(product, Mul)
        if not (factors and self._is_only_added(product)):
            return None
        return _Product(factors[0], factors[1], bool(negated), len(self._users[product]))

    def _is_only_added(self, value: Value) -> bool:
        """A sum in another block would hold two factors in registers, in place of one product."""
        if value not in self._only_added:
            self._only_added[value] = all(
                (_is_sum(user) or self._is_negated_to_add(user))
                and user.results[0].block is value.block
                for user in self._users[value]
            )
        return self._only_added[value]

    def _is_negated_to_add(self, op: Op) -> bool:
        return type(op.operation) is Neg and self._is_only_added(op.results[0])


def _is_sum(op: Op) -> bool:
    """`p - p` must stay zero, and fusing one side would give the product's rounding error."""
    if type(op.operation) not in (Add, Sub) or not op.results[0].type.is_float:
        return False
    a, b = ((made_by(operand, Neg) or (operand,))[0] for operand in op.operands)
    return a is not b


def _fused(op: Op, block: Block, choice: tuple[int, _Product] | None) -> list[Op]:
    """Return the ops that take the place of `op`, which itself becomes the `fma`."""
    if choice is None:
        return [op]
    ops: list[Op] = []

    def negative(value: Value) -> Value:
        if isinstance(value, Constant):
            return Constant(value.type, -value.number)
        negation = block.make_op(Neg(value.type), (value,), op.location)
        ops.append(negation)
        return negation.results[0]

    at, (a, b, is_negative, _) = choice
    addend, subtracts = op.operands[1 - at], isinstance(op.operation, Sub)
    if is_negative != (subtracts and at == 1):
        b = negative(b)
    if subtracts and at == 0:
        addend = negative(addend)
    op.operation, op.operands = Fma(addend.type), (a, b, addend)
    return [*ops, op]


def _without_overwritten_stores(ops: list[Op]) -> list[Op]:
    """Leave out the register stores that nothing reads, which would count as uses of a product."""
    kept = []
    overwritten: dict[Array, set[tuple[int, int]]] = defaultdict(set)
    for op in reversed(ops):
        operation = op.operation
        if isinstance(operation, ir.StoreRegister):
            if isinstance(op.operands[0], Constant):
                place = (op.operands[0].low, operation.type.bytes)
                if place in overwritten[operation.array] and op.operands[1].type.is_float:
                    continue
                overwritten[operation.array].add(place)
        elif isinstance(operation, ir.LoadRegister):
            overwritten.pop(operation.array, None)
        elif op.blocks or isinstance(operation, ir.Exit):
            overwritten.clear()
        for registers in operation.registers:
            overwritten.pop(registers.array, None)
        kept.append(op)
    return kept[::-1]
