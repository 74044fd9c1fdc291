"""Wraps an instruction's PTX in a C++ `asm` statement."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..ir import F32, F64, PRED, Effect, Type
from ..isa.debug import c_string
from ..isa.instruction import Instruction

# Stands for the `%` of an operand until the `%`s of the PTX itself have been doubled.
_OPERAND = "\0"


def _constraint(type: Type) -> str:
    """Return the letter for the kind of register that holds a type."""
    if type in (F32, F64):
        return "f" if type is F32 else "d"
    return {1: "r", 8: "h", 16: "h", 32: "r", 64: "l"}[type.bits]


def carrier(type: Type) -> str | None:
    """Return the C++ type in which a value enters and leaves `asm`, if it is not its own."""
    return {1: "u32", 8: "u16"}.get(type.bits)


def asm_statement(
    instruction: Instruction,
    results: Sequence[str],
    groups: Sequence[Sequence[str]],
    operands: Sequence[str],
    pinned: Sequence[tuple[Type, str]] = (),
) -> str:
    """Return the statement, given C++ for each result, in-place register and operand.

    The statement counts as reading and writing the `pinned` registers, though it doesn't name them.
    """
    # C++ numbers all the outputs before any input.
    output_count = len(results) + len(pinned)
    output_count += sum(
        len(group) for registers, group in zip(instruction.registers, groups) if registers.written
    )
    outputs: list[str] = []
    inputs: list[str] = []
    before: list[str] = []
    after: list[str] = []

    def bind(mode: str, type: Type, expression: str) -> str:
        number = len(outputs) if mode else output_count + len(inputs)
        (outputs if mode else inputs).append(f'"{mode}{_constraint(type)}"({expression})')
        name = f"{_OPERAND}{number}"
        if type is not PRED:
            return name
        predicate = f"flag{number}"
        before.append(f".reg .pred {predicate};")
        if mode:
            after.append(f"selp.u32 {name}, 1, 0, {predicate};")
        else:
            before.append(f"setp.ne.u32 {predicate}, {name}, 0;")
        return predicate

    names = [bind("=", type, result) for type, result in zip(instruction.result_types, results)]
    for registers, group in zip(instruction.registers, groups):
        mode = "+" if registers.written else ""
        names.append("{" + ", ".join(bind(mode, registers.type, word) for word in group) + "}")
    for type, register in pinned:
        bind("+", type, register)
    for type, operand in zip(instruction.operand_types, operands):
        names.append(bind("", type, f"({carrier(type)}){operand}" if carrier(type) else operand))

    text = " ".join([*before, instruction.ptx(*names), *after])
    if re.search(r"\.reg\b|\w\s*:(?!:)|//", text):
        text = f"{{ {text}\n}}" if "//" in text else f"{{ {text} }}"
    if outputs or inputs:  # NVRTC takes the text of a statement that has none as it is.
        text = text.replace("%", "%%").replace(_OPERAND, "%")
    is_pure = instruction.effect in (Effect.PURE, Effect.PARTIAL)
    sections = [
        c_string(text),
        ", ".join(outputs),
        ", ".join(inputs),
        *([] if is_pure else ['"memory"']),
    ]
    return f"asm{'' if is_pure else ' volatile'}({' : '.join(sections)});"
