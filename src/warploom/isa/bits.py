"""Counting, finding and rearranging the bits of integers, and products that lose none."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import S8, S16, S32, S64, U8, U16, U32, U64, Facts, Type, Value
from .arithmetic import Binary, Unary
from .instruction import Lanes, Pure, require
from .spelling import flag, one_of, qualifier

# For each special mode of `prmt`, the ordinary selector that each of its four selectors means.
_PERMUTE_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


class OnIntegers(Pure):
    """An instruction whose semantics are `compute` on the Python integers of one lane."""

    work = 10

    def compute(self, *numbers: Any, **_: Any) -> int:
        """Return the result, of which only the low bits count."""
        raise NotImplementedError

    def ptx(self, *names: str) -> str:
        return f"{self.name} {', '.join(names)};"

    def evaluate(self, *operands: Lanes) -> Lanes:
        (type,) = self.result_types
        columns = np.broadcast_arrays(*operands)
        rows = zip(*[column.ravel().tolist() for column in columns])
        results = np.array([type.wrap(self.compute(*row)) for row in rows], type.dtype)
        return results if columns[0].ndim else results[0]


@dataclass(frozen=True)
class OnWords(OnIntegers, Unary):
    """What the instructions on an integer of 32 or 64 bits share."""

    def __post_init__(self) -> None:
        one_of(f"the type of {self.name.partition('.')[0]}", self.type, (S32, U32, S64, U64))

    def unsigned(self, number: int) -> int:
        return number & (1 << self.type.bits) - 1


@dataclass(frozen=True)
class BitCount(OnWords):
    """What `popc` and `clz` share: an S32 number of bits."""

    result_types = (S32,)

    def facts(self, a: Value) -> Facts:
        return Facts(1, 0, self.type.bits)


@dataclass(frozen=True)
class PopulationCount(BitCount):
    """`popc`: how many bits are set."""

    @property
    def name(self) -> str:
        return f"popc.b{self.type.bits}"

    def compute(self, a: int) -> int:
        return self.unsigned(a).bit_count()


@dataclass(frozen=True)
class LeadingZeros(BitCount):
    """`clz`: how many bits are clear above the highest that is set."""

    @property
    def name(self) -> str:
        return f"clz.b{self.type.bits}"

    def compute(self, a: int) -> int:
        return self.type.bits - self.unsigned(a).bit_length()


@dataclass(frozen=True)
class FindBit(OnWords):
    """`bfind`: the S32 position of the highest bit that differs from the sign, or -1.

    With `from_top`, it is counted from the highest bit of the type.
    """

    from_top: bool = False

    result_types = (S32,)

    @property
    def name(self) -> str:
        return f"bfind{flag('.shiftamt', self.from_top)}.{self.type}"

    def compute(self, a: int) -> int:
        length = (~a if a < 0 else a).bit_length()
        return self.type.bits - length if self.from_top and length else length - 1


@dataclass(frozen=True)
class ReverseBits(OnWords):
    """`brev`: the bits in the opposite order."""

    @property
    def name(self) -> str:
        return f"brev.b{self.type.bits}"

    def compute(self, a: int) -> int:
        return int(f"{self.unsigned(a):0{self.type.bits}b}"[::-1], 2)


@dataclass(frozen=True)
class ExtractField(OnWords):
    """`bfe`: a field at a U32 start and of a U32 length, extended as the type's sign says."""

    @property
    def name(self) -> str:
        return f"bfe.{self.type}"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.type, U32, U32)

    def compute(self, a: int, start: int, length: int) -> int:
        size = 1 << (length & 255)
        field = a >> (start & 255) & size - 1
        return field - size if self.type.is_signed and 2 * field >= size else field


@dataclass(frozen=True)
class InsertField(OnWords):
    """`bfi`: the second operand with the first as its field at a U32 start, of a U32 length."""

    @property
    def name(self) -> str:
        return f"bfi.b{self.type.bits}"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.type, self.type, U32, U32)

    def compute(self, field: int, base: int, start: int, length: int) -> int:
        mask = (1 << (length & 255)) - 1 << (start & 255)
        return base & ~mask | field << (start & 255) & mask


@dataclass(frozen=True)
class MulHigh64(OnIntegers, Binary):
    """The upper half of the product of two S64s or U64s."""

    def __post_init__(self) -> None:
        one_of("the type of a 128-bit product", self.type, (S64, U64))

    @property
    def name(self) -> str:
        return f"mul.hi.{self.type}"

    def compute(self, a: int, b: int) -> int:
        return a * b >> 64


class OfThreeWords(OnIntegers):
    """An instruction that makes a U32 from three U32s."""

    operand_types = (U32, U32, U32)
    result_types = (U32,)


@dataclass(frozen=True)
class PermuteBytes(OfThreeWords):
    """`prmt`: four of the eight bytes of two words, the first word's being 0 to 3.

    Each nibble of the third operand picks a byte; its top bit asks for that byte's sign instead.
    A `mode` such as "f4e" reads only its two low bits, as the PTX ISA tabulates.
    """

    mode: str | None = None

    def __post_init__(self) -> None:
        one_of("the mode of prmt", self.mode, (None, *_PERMUTE_MODES))

    @property
    def name(self) -> str:
        return f"prmt.b32{qualifier(self.mode)}"

    def evaluate(self, *operands: Lanes) -> Lanes:
        low, high, selector = [np.asarray(x, np.uint64)[..., None] for x in operands]
        if self.mode:
            selector = np.array(_PERMUTE_MODES[self.mode], np.uint64)[selector & 3]
        places = np.arange(4, dtype=np.uint64)
        nibbles = selector >> 4 * places
        picked = (high << 32 | low) >> 8 * (nibbles & 7) & 255
        chosen = np.where(nibbles & 8, 255 * (picked >> 7), picked)
        return (chosen << 8 * places).sum(-1, np.uint32)


@dataclass(frozen=True)
class LookUpBits(OfThreeWords):
    """`lop3`: each bit of the result is bit 4a + 2b + c of `table`, for the operands' bits."""

    table: int

    name = "lop3.b32"

    def __post_init__(self) -> None:
        require(0 <= self.table <= 255, f"the table of lop3 is a byte, not {self.table}")

    def ptx(self, *names: str) -> str:
        return super().ptx(*names, str(self.table))

    def evaluate(self, *operands: Lanes) -> Lanes:
        a, b, c = operands
        result = (a | b | c) & 0
        for row in range(8):
            if self.table >> row & 1:
                result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result


@dataclass(frozen=True)
class FunnelShift(OfThreeWords):
    """`shf`: shift a low and a high word as one, and keep the word that was shifted towards.

    The count is taken modulo 32 unless it `clamps` at 32.
    """

    left: bool
    clamps: bool = False

    @property
    def name(self) -> str:
        return f"shf.{'l' if self.left else 'r'}.{'clamp' if self.clamps else 'wrap'}.b32"

    def compute(self, low: int, high: int, count: int) -> int:
        count = min(count, 32) if self.clamps else count & 31
        return (high << 32 | low) >> (32 - count if self.left else count)


@dataclass(frozen=True)
class FindNthSet(OfThreeWords):
    """`fns`: the position of the nth set bit of a mask, counting from bit `base`, or else -1.

    The operands are the mask, the base and n. A negative n counts down, and 0 tests the base alone.
    """

    name = "fns.b32"

    def compute(self, mask: int, base: int, n: int) -> int:
        n, base = S32.wrap(n), base & 31
        places = range(base, 32) if n > 0 else range(base, -1, -1) if n else [base]
        found, skipped = [place for place in places if mask >> place & 1], max(abs(n) - 1, 0)
        return found[skipped] if skipped < len(found) else -1


@dataclass(frozen=True)
class DotProduct(OfThreeWords):
    """`dp4a`: add to the third word the products of the bytes of the first two."""

    a_signed: bool
    b_signed: bool

    @property
    def name(self) -> str:
        return f"dp4a.{S32 if self.a_signed else U32}.{S32 if self.b_signed else U32}"

    def compute(self, a: int, b: int, total: int) -> int:
        def byte(word: int, place: int, signed: bool) -> int:
            bits = word >> place & 255
            return bits - 256 if signed and bits >= 128 else bits

        places = range(0, 32, 8)
        return total + sum(byte(a, at, self.a_signed) * byte(b, at, self.b_signed) for at in places)


@dataclass(frozen=True)
class SaturatingPack(OnIntegers):
    """`cvt.pack.sat`: clamp two S32s to integers of 2, 4, 8 or 16 `bits`, and pack them.

    The second goes lowest. Below 16 bits, the rest of the U32 is the low bits of a third operand.
    """

    bits: int
    signed: bool

    result_types = (U32,)

    def __post_init__(self) -> None:
        one_of("the width that cvt.pack converts to", self.bits, (2, 4, 8, 16))

    @property
    def name(self) -> str:
        kind = "s" if self.signed else "u"
        return f"cvt.pack.sat.{kind}{self.bits}.s32{flag('.b32', self.bits < 16)}"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (S32, S32, U32) if self.bits < 16 else (S32, S32)

    def compute(self, a: int, b: int, rest: int = 0) -> int:
        size = 1 << self.bits
        least = -size // 2 if self.signed else 0
        high, low = (min(max(number, least), least + size - 1) % size for number in (a, b))
        return (rest * size + high) * size + low


@dataclass(frozen=True)
class HalfDotProduct(DotProduct):
    """`dp2a`: as `DotProduct`, for the first word's halves and two bytes, low or `high`."""

    high: bool

    @property
    def name(self) -> str:
        return super().name.replace("dp4a", "dp2a.hi" if self.high else "dp2a.lo")

    def compute(self, a: int, b: int, total: int) -> int:
        half, byte = S16 if self.a_signed else U16, S8 if self.b_signed else U8
        b >>= 16 if self.high else 0
        return total + sum(int(half.wrap(a >> 2 * at) * byte.wrap(b >> at)) for at in (0, 8))
