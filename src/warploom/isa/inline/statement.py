"""A statement as its translation sees it: qualifiers to use up, and operands to read and write."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ... import ir
from ...hw.spaces import Space
from ...ir import PRED, U8, U64, Constant, Type, Value, Variable, integer_type
from ..arithmetic import Add
from ..conversion import bitcast, convert, pack, unpack
from ..instruction import Instruction
from ..logic import And, Not, ShiftRight
from ..special import SpecialRegister
from ..spelling import braced
from .syntax import Line, Register, UnknownPtx, integer, split

CARRY = "carry flag"  # No text can name it.


class Format(NamedTuple):
    """A PTX type: `length` values of `type` in one register."""

    type: Type
    length: int = 1

    @property
    def word(self) -> Type:
        """The type of the whole register."""
        bits = 4 if self.type is ir.E2M1 else self.type.bits
        return self.type if self.length == 1 else integer_type(bits * self.length)

    def values_in(self, word: Value) -> list[Value]:
        """Return the values that a register holds, lowest first."""
        if self.type.packed_bits == self.type.bits:
            return unpack(word, self.type)
        codes = unpack(word, U8)
        if self.type is ir.E2M1:
            codes = [nibble for byte in codes for nibble in (byte, ShiftRight(U8)(byte, 4))]
        mask = (1 << self.type.packed_bits) - 1
        return [bitcast(And(U8)(code, mask), self.type) for code in codes]


_INTEGERS = [integer_type(bits, signed) for bits in (8, 16, 32, 64) for signed in (False, True)]
_NARROW = (ir.E4M3, ir.E5M2, ir.E2M1, ir.E2M3, ir.E3M2)
_PAIRED = (*_NARROW, ir.UE8M0, ir.F16, ir.BF16, ir.F32, ir.S16, ir.U16)
_FORMATS = {
    **{type.name: Format(type) for type in (PRED, *_INTEGERS, ir.F16, ir.BF16, ir.F32, ir.F64)},
    **{f"b{bits}": Format(integer_type(bits)) for bits in (8, 16, 32, 64)},
    **{f"{type}x2": Format(type, 2) for type in _PAIRED},
    **{f"{type}x4": Format(type, 4) for type in _NARROW},
}
_SPACES = {
    "global": Space.GLOBAL,
    "shared": Space.SHARED,
    "shared::cta": Space.SHARED,
    "shared::cluster": Space.SHARED_CLUSTER,
}
_FLOAT_BITS = re.compile(r"0[fF]([\da-fA-F]{8})|0[dD]([\da-fA-F]{16})")
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class Statement:
    """Nothing in a statement is ignored: `finish` refuses whatever its translation left over."""

    def __init__(self, line: Line) -> None:
        self.opcode, *self.qualifiers = line.mnemonic.split(".")
        self._names = line.names
        self.operands: list[str] = []
        self.insert_operands(line.operands)

    def insert_operands(self, operands: Iterable[str]) -> None:
        """Put operands before those that are left."""
        self.operands[:0] = map(self._spelled_out, operands)

    def _spelled_out(self, operand: str) -> str:
        """Return a vector register, or one of 128 bits, as its parts in braces."""
        found = self._names.get(operand)
        if not isinstance(found, Register) or len(found.parts) == 1:
            return operand
        return braced([f"{operand}.{element}" for element in "xyzw"[: len(found.parts)]])

    def finish(self) -> None:
        if self.qualifiers:
            raise UnknownPtx(f"`.{self.qualifiers[0]}` is not known here")
        if self.operands:
            raise UnknownPtx(f"`{self.operands[0]}` is one operand too many")

    def option(self, choices: Iterable[str], default: Any = None) -> Any:
        """Use up and return the first qualifier that is among the choices."""
        known = set(choices)
        for qualifier in self.qualifiers:
            if qualifier in known:
                self.qualifiers.remove(qualifier)
                return qualifier
        return default

    def choice(self, choices: Iterable[str]) -> str:
        """As `option`, for a qualifier that must be there."""
        if (qualifier := self.option(choices)) is None:
            raise UnknownPtx("this form is not known")
        return str(qualifier)

    def flag(self, *spellings: str) -> bool:
        return self.option(spellings) is not None

    def prefixed(self, prefix: str) -> str | None:
        """Use up a qualifier such as `L1::evict_first`, and return what follows the prefix."""
        found = self.option(each for each in self.qualifiers if each.startswith(prefix))
        return found.removeprefix(prefix) if found else None

    def format(self) -> Format:
        return _FORMATS[self.choice(_FORMATS)]

    def type(self) -> Type:
        """Use up the next type, which must not be a packed one."""
        return _FORMATS[self.choice(name for name in _FORMATS if "x" not in name)].type

    def vector(self) -> tuple[Format, int]:
        """Use up a type and its `.v2`, `.v4` or `.v8`. A `.b128` is two halves."""
        if self.flag("b128"):
            return Format(U64), 2
        return self.format(), int(self.option(("v2", "v4", "v8"), "v1")[1:])

    def space(self) -> Space:
        return _SPACES.get(self.option(_SPACES), Space.GENERIC)

    def operand(self) -> str:
        """Use up the next operand, and return its text."""
        if not self.operands:
            raise UnknownPtx("an operand is missing")
        return self.operands.pop(0)

    def next_starts_with(self, mark: str) -> bool:
        """Whether the next operand is an address, for "[", or a vector, for "{"."""
        return bool(self.operands) and self.operands[0].startswith(mark)

    def read(self, type: Type) -> Value:
        """Use up the next operand, and return it as a `type`."""
        return self.value_of(self.operand(), type)

    def read_all(self, types: Iterable[Type]) -> list[Value]:
        return [self.read(type) for type in types]

    def read_vector(self, type: Type) -> list[Value]:
        return [self.value_of(item, type) for item in elements(self.operand())]

    def read_address(self, type: Type) -> Value:
        """Use up an operand such as `[base + 16]`."""
        text = self.operand()
        parts = re.fullmatch(r"\[\s*([^-+]+?)\s*([-+].*)?\]", text, re.DOTALL)
        if parts is None:
            raise UnknownPtx(f"`{text}` is not an address")
        register = self.register(parts[1])
        base = self.value_of(parts[1], register.type if register else U64)
        return Add(type)(convert(base, type), integer(parts[2] or "0"))

    def register(self, text: str) -> Variable | None:
        """Return the scalar register, or the element such as `v.x`, that `text` names."""
        name, _, element = text.strip().partition(".")
        found = self._names.get(name)
        if not isinstance(found, Register) or bool(element) != (len(found.parts) > 1):
            return None
        return found.parts["xyzwrgba".index(element) % 4]

    def value_of(self, text: str, type: Type) -> Value:
        """Return a register's low bits, a vector's elements side by side, or a constant."""
        if text.startswith("!"):
            return Not(PRED)(self.value_of(text[1:].strip(), PRED))
        if text.startswith("{"):
            items = elements(text)
            part = _part(type, len(items))
            return bitcast(pack([self.value_of(item, part) for item in items]), type)
        if register := self.register(text):
            value: Value = ir.Read(register)()
            if value.type.bits < type.bits or (type is PRED) != (value.type is PRED):
                raise UnknownPtx(f"`{text}` is not a register for a {type}")
        elif text.startswith("%"):
            value = SpecialRegister(text[1:])()
        else:
            return _constant(text, type)
        return value if type is PRED else bitcast(convert(value, integer_type(type.bits)), type)

    def write(self, text: str, value: Value) -> None:
        """Set a register, extending the value as its sign says; or a vector, or the sink `_`."""
        if text.startswith("{"):
            items = elements(text)
            for item, part in zip(items, unpack(value, _part(value.type, len(items)))):
                self.write(item, part)
        elif text != "_":
            register, type = self.register(text), value.type
            if not register or register.type.bits < type.bits:
                raise UnknownPtx(f"`{text}` is not a register for a {type}")
            bits = bitcast(value, integer_type(type.bits)) if type.is_float else value
            ir.Assign(register)(convert(bits, register.type))

    def write_all(self, text: str, values: Value | Sequence[Value]) -> None:
        """Set the registers of a vector, or of a pair such as `d|p` whose second may be absent."""
        results = [values] if isinstance(values, Value) else values
        targets = elements(text) if text.startswith("{") else text.split("|")
        if len(targets) > len(results) or (text.startswith("{") and len(targets) < len(results)):
            raise UnknownPtx(f"`{text}` does not name {len(results)} registers")
        for target, value in zip(targets, results):
            self.write(target.strip(), value)

    def lanewise(self, format: Format, compute: Callable[..., Value]) -> None:
        """Apply a function of all the remaining operands to each value of a packed format."""
        target = self.operand()
        words = self.read_all([format.word] * len(self.operands))
        self.write(target, pack(list(map(compute, *map(format.values_in, words)))))

    def apply(self, instruction: Instruction) -> None:
        """Emit an instruction whose results and operands are written in its own order."""
        target = self.operand() if instruction.result_types else None
        results = instruction(*self.read_all(instruction.operand_types))
        if target:
            self.write_all(target, results)


def elements(text: str) -> list[str]:
    """Return the items of a vector in braces; anything else is a vector of one."""
    return split(text[1:-1]) if text.startswith("{") else [text]


def _part(type: Type, count: int) -> Type:
    if count not in (1, 2, 4) or type.bits < 8 * count:
        raise UnknownPtx(f"a {type} is not made of {count} parts")
    return integer_type(type.bits // count)


def _constant(text: str, type: Type) -> Value:
    if bits := _FLOAT_BITS.fullmatch(text):
        digits = bits[1] or bits[2]
        if len(digits) * 4 == type.bits:
            return bitcast(Constant(integer_type(type.bits), int(digits, 16)), type)
        if type.is_float:
            return Constant(type, *struct.unpack(">f" if bits[1] else ">d", bytes.fromhex(digits)))
    if type.is_float and _DECIMAL.fullmatch(text):
        return Constant(type, float(text))
    if type.is_float:
        raise UnknownPtx(f"`{text}` is neither a register nor a {type}")
    return Constant(type, integer(text))
