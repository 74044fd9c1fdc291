"""Lets one inline PTX statement use the registers that another declares outside all braces.

Such a register becomes a variable, which is an operand of each statement that uses it and a result
of each that may set it. The text then needs no declaration beyond its own scope, so it may be
traced twice, or be moved or unrolled by the compiler, and other passes can see where its values go.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from .. import ir
from ..ir import PRED, U8, U16, Block, Constant, Kernel, Op, Value, Variable
from ..isa.inline import PLACEHOLDER, InlinePtx
from ..isa.inline.syntax import Register
from ..isa.spelling import braced


def share_named_registers(kernel: Kernel) -> None:
    """Rewrite the kernel's inline PTX so that no statement names another's register."""
    statements = list(_statements(kernel.body))
    wanted = {name for _, _, assembly in statements for name in assembly.linkage.borrowed}
    visible: dict[str, Register] = {}
    for block, op, assembly in statements if wanted else ():
        declared, borrowed, written = assembly.linkage
        own = [name for name in declared if name in wanted]
        for name in own:
            if name not in visible or visible[name].type != declared[name].type:
                visible[name] = _carried(name, declared[name])
                # C++ has no value for a variable that is read before it is set.
                kernel.body.ops[:0] = [
                    Op(ir.Assign(part), (Constant(part.type, 0),), op.location)
                    for part in visible[name].parts
                ]
        taken = {name: visible[name] for name in borrowed if name in visible}
        given = {name: visible[name] for name in (*taken, *own) if name in written}
        if taken or given:
            _rewrite(block, op, assembly, taken, given)


def _statements(block: Block) -> Iterator[tuple[Block, Op, InlinePtx]]:
    for op in block.ops:
        if isinstance(op.operation, InlinePtx):
            yield block, op, op.operation
        for inner in op.blocks:
            yield from _statements(inner)


def _carried(name: str, register: Register) -> Register:
    """Return a register with variables of the kernel's own. No operand is as narrow as a byte."""
    types = [U16 if part.type is U8 else part.type for part in register.parts]
    return Register(register.type, tuple(Variable(type, name) for type in types))


def _rewrite(
    block: Block,
    op: Op,
    assembly: InlinePtx,
    taken: dict[str, Register],
    given: dict[str, Register],
) -> None:
    sources, targets = (
        [v for each in ends.values() for v in each.parts] for ends in (taken, given)
    )
    outputs = (*assembly.outputs, *[variable.type for variable in targets])
    inputs = (*assembly.inputs, *[variable.type for variable in sources])

    def renumbered(match: re.Match[str]) -> str:
        number = int(match[1] or match[2] or -1)
        return match[0] if number < len(assembly.outputs) else f"${{{number + len(targets)}}}"

    text = [f".reg {register.type} {_escaped(name)};" for name, register in taken.items()]
    text += _moves(taken, len(outputs) + len(assembly.inputs), inwards=True)
    text.append(PLACEHOLDER.sub(renumbered, assembly.text) + "\n")
    text += _moves(given, len(assembly.outputs), inwards=False)
    op.operation = InlinePtx(" ".join(text), outputs, inputs)

    reads = [block.make_op(ir.Read(variable), (), op.location) for variable in sources]
    results = [Value(variable.type, block, op) for variable in targets]
    op.operands += tuple(read.results[0] for read in reads)
    op.results += tuple(results)
    writes = [Op(ir.Assign(v), (result,), op.location) for v, result in zip(targets, results)]
    at = block.ops.index(op)
    block.ops[at : at + 1] = [*reads, op, *writes]


def _moves(registers: dict[str, Register], first: int, inwards: bool) -> Iterator[str]:
    """Yield the copies between named registers and the placeholders from number `first` on."""
    for name, (spelling, parts) in registers.items():
        named, type = [_escaped(name)], parts[0].type
        operands = [f"${{{first + index}}}" for index in range(len(parts))]
        first += len(parts)
        mnemonic = "mov.pred" if type is PRED else f"mov.b{type.bits}"
        if spelling == ".b128":
            mnemonic, operands = "mov.b128", [braced(operands)]
        elif len(parts) > 1:
            named = [f"{named[0]}.{element}" for element in "xyzw"]
        if re.search(r"\D8$", spelling):
            mnemonic = "cvt.u8.u16" if inwards else "cvt.u16.u8"
        for ends in zip(named, operands):
            yield f"{mnemonic} {', '.join(ends if inwards else ends[::-1])};"


def _escaped(name: str) -> str:
    return name.replace("$", "$$")
