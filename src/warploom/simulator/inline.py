"""Replaces a kernel's inline PTX with the instructions that it spells."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from .. import ir
from ..ir import U32, Block, Bounds, Kernel, Op, Value, Variable
from ..isa.inline import InlinePtx
from .bounds import resolved


@lru_cache(maxsize=64)
def without_inline_ptx(kernel: Kernel) -> Kernel:
    """Return the kernel if it has no inline PTX, and otherwise a copy with that translated."""
    if not any(isinstance(op.operation, InlinePtx) for op in kernel.body.walk()):
        return kernel
    copy = replace(kernel, parameters=[])
    copies = {value: copy.add_parameter(value.type, value.name) for value in kernel.parameters}
    with ir.building(copy):
        _copy_block(kernel, kernel.body, copies, Variable(U32, "carry"))
    return copy


def _copy_block(kernel: Kernel, source: Block, copies: dict[Value, Value], carry: Variable) -> None:
    builder = ir.current()
    block = builder.block
    for op in source.ops:
        operands = tuple([copies.get(operand, operand) for operand in op.operands])
        if isinstance(op.operation, InlinePtx):
            copies.update(zip(op.results, _expanded(op, op.operation, operands, carry)))
            continue
        block.ops.append(copy := Op(op.operation, operands, op.location))
        copy.reads, copy.writes = (_copied(kernel, x, copies) for x in (op.reads, op.writes))
        copy.results = tuple([Value(result.type, block, copy) for result in op.results])
        copies.update(zip(op.results, copy.results))
        for inner in op.blocks:
            with builder.inside(builder.add_block(copy)):
                _copy_block(kernel, inner, copies, carry)


def _copied(kernel: Kernel, bounds: Bounds | None, copies: dict[Value, Value]) -> Bounds | None:
    bounds = resolved(bounds, kernel, copies)
    return bounds and bounds._replace(start=tuple([copies.get(x, x) for x in bounds.start]))


def _expanded(
    op: Op, assembly: InlinePtx, operands: tuple[Value, ...], carry: Variable
) -> list[Value]:
    from ..isa.inline.expansion import expand  # Few kernels need the parser.

    ops = ir.current().block.ops
    start = len(ops)
    results = expand(assembly, operands, carry)
    for made in ops[start:]:
        for each in (made, *[inner for block in made.blocks for inner in block.walk()]):
            each.location = op.location
    return results
