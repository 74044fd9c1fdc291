"""A plan's host program as the flat steps that `c/interpreter.h` runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

from ...ir import BF16, F16, F32, F64, PRED, S32, TENSOR_MAP, U32, U64, Number, Type
from ..expressions import broken_promise
from ..plan import TYPES, Program, Step, at_line

# These are the numbers of `c/bytecode.h`.
Op = IntEnum(
    "Op",
    "END JUMP JUMP_UNLESS FOR NEXT REFUSE TRAP ASSUME TENSOR_MAP LAUNCH RECORD CLEAR LOAD STORE "
    "MOVE SELECT CONVERT ADD SUB MUL DIV REM MUL_HIGH NEG ABS MIN MAX AND OR XOR NOT SHL SHR "
    "EQ NE LT LE GT GE POPC CLZ CALL FMAF",
    start=0,
)
_SIGNED, _FLOAT, _BFLOAT = 0x100, 0x200, 0x400
_TARGET = 6  # The word of a step that says where it jumps.

_RENAMED = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge", "assign": "move"}
_COMPUTED = (F16, BF16, F32, F64)
# The instructions that are one step, by the names of their classes.
_SINGLE = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Neg": "neg", "Abs": "abs",
    "Convert": "convert", "MulHigh": "mul_high", "MulHigh64": "mul_high", "LeadingZeros": "clz",
    "PopulationCount": "popc",
}  # fmt: skip
_OF_LIBM = {"Rem": "fmod", "Power": "pow", "CopySign": "copysign"}
_LIBM_NAMES = {
    "ex2": "exp2",
    "lg2": "log2",
    "rn": "rint",
    "rz": "trunc",
    "rm": "floor",
    "rp": "ceil",
}


class NotInC(ValueError):
    """Host code has an instruction that only Python can compute."""


def type_word(type: Type) -> int:
    """Return a type as the bytecode has it."""
    flags = _SIGNED if type.is_signed else _FLOAT if type.is_float else 0
    return 64 if type is TENSOR_MAP else type.bits | flags | (_BFLOAT if type is BF16 else 0)


def _bits(type: Type, number: Number) -> int:
    return type.encode(number) if type.is_float else int(number)


class Steps:
    """Flattens a program. `place` stores some words or a text, and gives their position."""

    def __init__(self, program: Program, place: Callable[[Sequence[int] | str], int]) -> None:
        self._types = [TYPES[name] for name in program.types] or [U64]  # Unused operands are 0.
        self._place = place
        self._exits: dict[int, list[list[int]]] = {}
        self._arrays: dict[int, tuple[int, int]] = {}  # Where each starts, and its used bytes.
        self.slots = [0] * len(self._types)
        for at, number in program.constants.items():
            self.slots[at] = _bits(self._types[at], number)
        self.rows: list[list[int]] = []
        self.array_bytes = 8  # A wide element may start in the last of an array's bytes.
        self._block(program.body)
        self._emit("end")

    def _emit(
        self, op: str, result: int = 0, *operands: int, text: str = "", source: int | None = None
    ) -> list[int]:
        a, b, c = (*operands, 0, 0, 0)[:3]
        code = Op[_RENAMED.get(op, op).upper()]
        source = type_word(self._types[a]) if source is None else source
        type = type_word(self._types[result])
        self.rows.append([code, type, source, result, a, b, c, self._place(text)])
        return self.rows[-1]

    def _land(self, jump: list[int]) -> None:
        jump[_TARGET] = len(self.rows)

    def _block(self, steps: Sequence[Step]) -> None:
        for step in steps:
            self._control(step) if step.blocks else self._statement(step)

    def _control(self, step: Step) -> None:
        body, start = step.blocks[0], len(self.rows)
        match step.op:
            case "if":
                skip = self._emit("jump_unless", 0, step.operands[0])
                self._block(body)
                leave = self._emit("jump")
                self._land(skip)
                self._block(step.blocks[1] if step.blocks[1:] else ())
                self._land(leave)
            case "for":
                (counter,), (first, stop, stride) = step.results, step.operands
                self._emit("move", counter, first)
                skip = self._emit("for", counter, stop, stride)
                self._block(body)
                self._emit("next", counter, stop, stride, start + 2)
                self._land(skip)
            case "loop":
                self._block(body)
                self._emit("jump", 0, 0, 0, start)
            case "scope":
                self._block(body)
                for jump in self._exits.pop(step.detail[0], ()):
                    self._land(jump)

    def _statement(self, step: Step) -> None:
        op, results, operands, detail, _, where = step
        result = results[0] if results else 0
        match op:
            case "exit":
                self._exits.setdefault(detail[0], []).append(self._emit("jump"))
            case "return":
                self._emit("end")
            case "refuse" | "trap":
                self._emit(op, text=at_line(detail[0], where))
            case "assume":
                cause = at_line(broken_promise(step, self._types[result]), where)
                self._emit(op, result, operands[0], self._place([*map(int, detail)]), text=cause)
            case "tensor_map" | "launch":
                self._emit(op, result, detail[0], self._place(operands), len(operands), source=0)
            case "record":
                self._emit(op, 0, *operands, detail[0])
            case "array":
                self._arrays[result] = self.array_bytes - 8, detail[1]
                self._emit("clear", 0, 0, self.array_bytes - 8, detail[0])
                self.array_bytes += detail[0]
            case "load":
                self._emit(op, result, operands[1], *self._arrays[operands[0]])
            case "store":
                self._emit(op, operands[2], operands[1], *self._arrays[operands[0]])
            case "instruction":
                self._emit("move", result, self._instruction(step))
            case "div" | "rem":
                cause = at_line("integer division or modulo by zero", where)
                self._emit(op, result, *operands, text=cause)
            case _:
                self._emit(op, result, *operands)

    def _slot(self, type: Type, number: Number = 0) -> int:
        self._types.append(type)
        self.slots.append(_bits(type, number))
        return len(self.slots) - 1

    def _new(self, op: str, type: Type, *operands: int) -> int:
        result = self._slot(type)
        self._emit(op, result, *operands)
        return result

    def _libm(self, name: str, type: Type, *operands: int) -> int:
        """As the simulator does, compute in F64 and then round."""
        wide = [self._new("convert", F64, operand) for operand in operands]
        result, one = self._slot(F64), self._slot(F64, 1)
        if name in ("rcp", "div.full"):
            self._emit("div", result, *[one, *wide][-2:])
        elif name == "rsqrt":
            self._emit("div", result, one, self._libm("sqrt", F64, *wide))
        else:
            self._emit("call", result, *wide, text=_LIBM_NAMES.get(name, name), source=len(wide))
        return self._new("convert", type, result)

    def _flushed(self, slot: int) -> int:
        type = self._types[slot]
        least = self._slot(type, 2.0 ** (-14 if type is F16 else -126))
        is_tiny = self._new("<", PRED, self._new("abs", type, slot), least)
        zero = self._new("mul", type, slot, self._slot(type, 0))
        return self._new("select", type, is_tiny, zero, slot)

    def _instruction(self, step: Step) -> int:
        """Return a slot that has the result's bits."""
        _, name, fields = step.detail
        types = [self._types[slot] for slot in (*step.results, *step.operands)]
        made = self._on_bits(name, fields, types[0], *step.operands)
        if made is None and all(x in _COMPUTED or not x.is_float for x in types):
            made = self._on_numbers(name, fields, types[0], *step.operands)
        if made is None:
            kinds = ", ".join(map(str, types[1:]))
            raise NotInC(f"its host code has {name} of ({kinds}), which C can't compute")
        return made

    def _on_bits(self, name: str, fields: Any, type: Type, *operands: int) -> int | None:
        new, slot = self._new, self._slot
        match name:
            case "Bitcast":
                return operands[0]
            case "Extract":
                return new(
                    "shr", U64, new("move", U64, *operands), slot(U64, fields[2] * type.bits)
                )
            case "Pack":
                packed, bits = slot(U64), self._types[operands[0]].bits
                for at, part in enumerate(operands):
                    own = new("and", U64, new("move", U64, part), slot(U64, (1 << bits) - 1))
                    packed = new("or", U64, packed, new("shl", U64, own, slot(U64, at * bits)))
                return packed
            case "FindBit" if not fields[1]:
                source = self._types[operands[0]]
                sign = new("shr", source, operands[0], slot(source, source.bits))
                zeros = new("clz", S32, new("xor", source, operands[0], sign))
                return new("sub", S32, slot(S32, source.bits - 1), zeros)
            case "RoundToTf32":
                raised = new("add", U32, new("move", U32, *operands), slot(U32, 0x1000))
                cut = new("and", U32, raised, slot(U32, 0xFFFF_E000))
                return new("select", U32, new("==", PRED, *operands * 2), cut, *operands)
        return None

    def _on_numbers(self, name: str, fields: Any, type: Type, *operands: int) -> int | None:
        new, libm = self._new, self._libm
        match name, *fields[1:]:
            case (name, *_) if name in _SINGLE:
                return new(_SINGLE[name], type, *operands)
            case (name,) if name in _OF_LIBM:
                return libm(_OF_LIBM[name], type, *operands)
            case ("Fma",) | ("Rounded", "fma", "rn", False, False, False) if type is F32:
                result = self._slot(F32)
                self._emit("fmaf", result, *operands, text="fmaf")
                return result
            case ("Fma",) | ("Rounded", "fma", "rn", False, False, False) if type is F64:
                return libm("fma", type, *operands)
            case ("Rounded", "add" | "sub" | "mul" | "div" as op, "rn", False, False, False):
                return new(op, type, *operands)
            case ("Rounded", "rcp" | "sqrt" as function, "rn", False, False, False):
                return libm(function, type, *operands)
            case ("LibraryCall" | "RoundToIntegral", function):
                return libm(function, type, *operands)
            case ("Approximate", function, False) if function != "div":
                return libm(function, type, *operands)
            case ("Approximate", function, True) if function != "div":
                return self._flushed(libm(function, type, *map(self._flushed, operands)))
            case ("FloatExtremum", is_greater, False, False):
                return new("max" if is_greater else "min", type, *operands)
            case ("RoundedConvert", _, rounding, False) if type.is_integer:
                source = self._types[operands[0]]
                return new("convert", type, libm(rounding, source, *operands))
        return None
