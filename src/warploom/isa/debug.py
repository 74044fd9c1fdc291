"""Printing, and stopping on a failed assertion."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass

from ..ir import Number, Type
from ..machine import Warp
from .instruction import Instruction, Lanes, Text

_CONVERSION = re.compile(r"%([-+ #0]*\d*(?:\.\d+)?)(ll)?([diuxXocfFeEgG%])")
MAX_PRINTED_VALUES = 32  # CUDA's limit for one call.


def _printable(text: str) -> str:
    """Escape lone surrogates, which UTF-8 can't hold. File names that aren't UTF-8 have them."""
    return text.encode(errors="backslashreplace").decode()


def c_string(text: str) -> str:
    """Return a C++ string literal that holds any text, in UTF-8."""
    plain = set(range(0x20, 0x7F)) - set(b'"\\?')
    escapes = {ord("\n"): "\\n", ord('"'): '\\"', ord("\\"): "\\\\"}
    spelled = (
        chr(byte) if byte in plain else escapes.get(byte, f"\\{byte:03o}")
        for byte in _printable(text).encode()
    )
    return f'"{"".join(spelled)}"'


@dataclass(frozen=True)
class Print(Instruction):
    """C's `printf`. The operands are F64s and integers of 32 bits, or of 64 for `%ll`."""

    format: str
    types: tuple[Type, ...] = ()

    only_computes = True

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return self.types

    def cuda(self, *operands: Text) -> str:
        return f"printf({', '.join([c_string(self.format), *operands])})"

    def execute(self, warp: Warp, *operands: Lanes) -> None:
        sys.stdout.write("".join([self.render(*numbers) for numbers in warp.each_lane(*operands)]))

    def render(self, *numbers: Number) -> str:
        """Return the text that one thread prints."""
        arguments = zip(self.types, numbers)

        def convert(match: re.Match[str]) -> str:
            flags, _, letter = match.groups()
            if letter == "%":
                return "%"
            type, number = next(arguments)
            if type.is_integer:
                bits = int(number) % (1 << type.bits)
                number = bits - (bits >> type.bits - 1 << type.bits) if letter in "di" else bits
            return f"%{flags}{letter}" % number

        return _CONVERSION.sub(convert, _printable(self.format))


@dataclass(frozen=True)
class Trap(Instruction):
    """Abort the launch. The host and the simulator raise an AssertionError with `message`."""

    message: str

    def ptx(self) -> str:
        return "trap;"

    def execute(self, warp: Warp) -> None:
        raise AssertionError(f"{self.message}\n{warp.site.show(f'in {warp.who()}')}")


@dataclass(frozen=True)
class Expect(Trap):
    """A `Trap` that only the simulator and the host take. A GPU goes on."""

    def ptx(self) -> str:
        return ""


@dataclass(frozen=True)
class AssertFail(Trap):
    """A `Trap` that a GPU reports as CUDA's `assert` does, with the message and the source line."""

    def cuda(self) -> str:
        return f"__assertfail({c_string(self.message)}, __FILE__, __LINE__, __func__, 1)"


@dataclass(frozen=True)
class Refuse(Trap):
    """A `Trap` of host code for arguments that it can't take. It raises ValueError."""

    runs_on_device = False
