"""Widens narrow weights to 16-bit floats in registers, two neighbours along K at a time.

The result is `(q - zero_point) * scale`, rounded once. A pair of integers takes up to four
instructions, and none is a conversion: the bits become a float's mantissa, which an `fma` corrects.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from warploom import (
    BFloat16,
    Float8E5M2,
    Float8E8M0FNU,
    Float16,
    Float32,
    Int32,
    Numeric,
    Uint8,
    Uint16,
    Uint32,
    cute,
)

from .dependent_launch import traced_target
from .runs import unpack_bf16
from .tensors import Index

RUN = 8  # The elements along K of which each of four lanes takes one pair.
_BOTH = 0x10001  # Times 16 bits, it gives them in both halves of a word.
_SIGNS = 0x8000 * _BOTH
_NIBBLES = 0x0F0F0F0F, 0xF0F0F0F0
_MASK_THEN_FLIP, _OR_MASKED = 0x6A, 0xF8  # For `lop3`: (a & b) ^ c, and a | (b & c).
# A BF16 has too few bits of mantissa for a byte, unless it is subnormal. The greatest power of two
# then brings an integer only to this fraction of itself, and the scale makes up for it.
_BF16_SHORTFALL = 2.0**-6


class Factors(NamedTuple):
    """What the pairs of one row and group share, as `Widening.factors` prepares it."""

    offset: Uint32 | None  # Takes the zero point from a pair of integers.
    scale: Uint32 | Float32 | None  # A pair, unless the product needs FP32.
    remainder: Uint32 | None = None  # What rounding an FP16 scale to BF16 has left out.


class Widening:
    """Turns values of a `narrow` type, of four or eight bits, into pairs of a `wide` one.

    Scales are fastest in the wide type, or as E8M0 for BF16. FP16 scales of BF16 take one more
    instruction, and FP32 ones four. Those of integers that become BF16 must be under 2^122.
    """

    def __init__(self, narrow: type[Numeric], wide: type[Numeric]) -> None:
        self.narrow, self.wide = narrow, wide
        #: The words that hold a `RUN`.
        self.words = int(RUN * narrow.width // 32)
        self._is_short = wide is BFloat16 and not narrow.is_float

    def factors(self, scale: Numeric | None = None, zero_point: Numeric | None = None) -> Factors:
        """Prepare a scale of any float type, and a zero point, which is a whole number."""
        offset, boost = self.unscaled(zero_point).offset, self.unit
        if scale is None:
            return Factors(offset, self._constant(boost) if self._is_short else None)
        if isinstance(scale, self.wide):
            pair = _both(scale)
        elif isinstance(scale, Float8E8M0FNU) and self.wide is BFloat16:
            pair = self._power_of_two(scale)
        elif isinstance(scale, Float16) and (self.narrow.width == 4):
            # The remainder has three bits, so its product with a weight is exact.
            exact = Float32(scale) * boost
            rounded = BFloat16(exact)
            return Factors(offset, _both(rounded), _both(BFloat16(exact - Float32(rounded))))
        else:
            return Factors(offset, to_float(scale) * boost)
        return Factors(offset, self._mul(pair, self._constant(boost)) if self._is_short else pair)

    @property
    def unit(self) -> float:
        """What a 1 stands for in the pairs that `unscaled` gives."""
        return 1 / _BF16_SHORTFALL if self._is_short else 1.0

    def unscaled(self, zero_point: Numeric | None = None) -> Factors:
        """Prepare a zero point, for a caller that scales the accumulators, by `unit` too."""
        return Factors(None if self.narrow.is_float else self._offset(zero_point), None)

    def opaque_zero(self) -> Numeric:
        """Return a zero point for weights that have none. A whole warp calls this, before its loop.

        Given None, the assembler would put a constant into a register again for every pair.
        """
        return Uint16(cute.arch.shuffle_sync(Uint32(0), 0)).bitcast(self.wide)

    def pair(self, words: Sequence[Uint32], place: Index, factors: Factors) -> Uint32:
        """Return pair number `place`, from 0 to 3, of the `RUN` that is in `words`."""
        if not self.narrow.is_float:
            assert factors.offset is not None
            values = self._integers(words, place, factors.offset)
        elif self.narrow.width == 4:
            values = self._e2m1(words[0], place)
        else:
            values = self._fp8(words, place)
        _, scale, remainder = factors
        if scale is None:
            return values
        if isinstance(scale, Float32):
            return self._packed([x * scale for x in _unpacked(values, self.wide)])
        if remainder is not None:
            return self._fma(values, scale, self._mul(values, remainder))
        return self._mul(values, scale)

    def _integers(self, words: Sequence[Uint32], place: Index, offset: Uint32) -> Uint32:
        """Each nibble stays where it is in its byte, so the second counts sixteen times."""
        has_nibbles = self.narrow.width == 4
        if has_nibbles and self._shares_masks(place):
            flips = 0x88888888 if self.narrow.signed else 0
            low, high = (_lop3(words[0], x, x & flips, _MASK_THEN_FLIP) for x in _NIBBLES)
            return self._fma(_nibbles(low, high, place), self._constant(2.0**127, 2.0**123), offset)
        if has_nibbles:
            spread, mask, top = _pick([words[0], 0], place * 0x0101), 0x00F0000F, 0x00800008
        else:
            spread, mask, top = _pick(words, place * 0x0202 + 0x0100), 0x00FF00FF, 0x00800080
        if self.wide is BFloat16:
            exponents, units = 0, self._constant(2.0**127, 2.0**123 if has_nibbles else None)
        else:
            exponents, units = self._fp16_biases(), self._constant(1.0)
        flips = exponents | (top if self.narrow.signed else 0)
        return self._fma(_lop3(spread, mask, flips, _MASK_THEN_FLIP), units, offset)

    def _shares_masks(self, place: Index) -> bool:
        """A thread that names a place takes all four, which can then be masked as one word."""
        return isinstance(place, int) and self.wide is BFloat16

    def _fp16_biases(self) -> int:
        """Return the two powers of two in whose mantissas a pair of integers counts ones."""
        return 0x54006400 if self.narrow.width == 4 else 0x64006400

    def _offset(self, zero_point: Numeric | None) -> Uint32:
        """Flipping the sign bits has added half of the range to signed integers."""
        half = 1 << self.narrow.width - 1 if self.narrow.signed else 0
        if self.wide is BFloat16:
            unit, base = _BF16_SHORTFALL, self._constant(-half * _BF16_SHORTFALL)
        else:
            second = 64.0 if self.narrow.width == 4 else 1024.0
            unit, base = 1.0, self._constant(-1024.0 - half, -second - half)
        if zero_point is None:
            return base
        if isinstance(zero_point, self.wide):
            return self._fma(_both(zero_point), self._constant(-unit), base)
        if type(zero_point).width != 8:
            return self._offset(self.wide(zero_point))
        # A byte is widened as a weight is, which spares the slow conversions.
        of_bytes = Widening(type(zero_point), self.wide)
        word = Uint32(zero_point.bitcast(Uint8)) * 0x0101
        widened = of_bytes._integers([word, word], 0, of_bytes._offset(None))
        return self._fma(widened, self._constant(-1.0), base)

    def _e2m1(self, word: Uint32, place: Index) -> Uint32:
        """The bits become the least exponents of the wide type, where 0.5 is subnormal too."""
        shift = 6 if self.wide is BFloat16 else 9  # To the first bit of the mantissa.
        if self._shares_masks(place):
            nibbles = _nibbles(word & _NIBBLES[0], word >> 4 & _NIBBLES[0], place)
            tiny = nibbles * (1 << shift | 1 << 12) & (7 << shift) * _BOTH + _SIGNS
        else:
            byte = _pick([word, 0], place + 0x4440)
            magnitudes = byte * (0x1001 << shift) & (7 << shift) * _BOTH
            tiny = _lop3(magnitudes, byte * (0x1001 << 12), _SIGNS, _OR_MASKED)
        return self._mul(tiny, self._constant(2.0**126 if self.wide is BFloat16 else 2.0**14))

    def _fp8(self, words: Sequence[Uint32], place: Index) -> Uint32:
        """They go by way of FP16, which keeps infinities and NaNs."""
        if self.narrow is Float8E5M2:
            halves = _pick(words, place * 0x2020 + 0x1000) & 0xFF00FF00
        elif traced_target().capability >= 89:
            two = Uint16(_pick(words, place * 0x22 + 0x10))
            halves = _ptx("cvt.rn.f16x2.e4m3x2", two)
        else:
            spread = _pick(words, place * 0x2020 + 0x1000)
            magnitudes = spread >> 1 & 0x3F803F80
            magnitudes |= magnitudes + 0x00800080 & 0x40004000  # All ones are a NaN.
            in_fp16 = Widening(self.narrow, Float16)
            tiny = _lop3(magnitudes, spread, _SIGNS, _OR_MASKED)
            halves = in_fp16._mul(tiny, in_fp16._constant(256.0))
        return halves if self.wide is Float16 else self._packed(_unpacked(halves, Float16))

    def _power_of_two(self, scale: Numeric) -> Uint32:
        """The least E8M0 is a subnormal BF16, and the greatest a NaN, not an infinity."""
        pair = (Uint32(scale.bitcast(Uint8)) * (_BOTH << 7)).maximum(0x40 * _BOTH)
        return self._fma(pair, Uint32(0), pair)

    def _constant(self, first: float, second: float | None = None) -> Uint32:
        low, high = (self.wide.ir_type.encode(x) for x in (first, second or first))
        return Uint32(low | high << 16)

    def _packed(self, values: Sequence[Float32]) -> Uint32:
        return Uint32(cute.TensorSSA(values, 2).to(self.wide).bitcast(Uint32)[0])

    def _fma(self, a: Uint32, b: Uint32, c: Uint32) -> Uint32:
        return _ptx(f"fma.rn.{self.wide.ir_type}x2", a, b, c)

    def _mul(self, a: Uint32, b: Uint32) -> Uint32:
        """Before sm_90 the only arithmetic on BF16 is `fma`."""
        if traced_target().capability < 90:
            return self._fma(a, b, Uint32(_SIGNS))
        return _ptx(f"mul.rn.{self.wide.ir_type}x2", a, b)


def _ptx(mnemonic: str, *operands: Numeric) -> Uint32:
    names = ", ".join(f"${at}" for at in range(1 + len(operands)))
    constraints = ",".join(["=r", *("h" if type(x).width == 16 else "r" for x in operands)])
    text = f"{mnemonic} {names};"
    return Uint32(cute.arch.inline_asm(Uint32, operands, text, constraints, has_side_effects=False))


def _pick(words: Sequence[Uint32 | int], selector: Index) -> Uint32:
    low, high = words
    return Uint32(cute.arch.prmt(low, high, Int32(selector)))


def _nibbles(low: Uint32, high: Uint32, place: Index) -> Uint32:
    """Return a byte of each word in each half. The zeros are the sign of a low nibble's byte."""
    return _pick([low, high], place * 0x0101 + 0x8480)


def _lop3(a: Uint32, b: Uint32 | int, c: int, table: int) -> Uint32:
    return Uint32(cute.arch.lop3(a, Uint32(b), Uint32(c), table))


def _both(value: Numeric) -> Uint32:
    """The assembler folds this into an operand of the instruction that reads it."""
    text = "mov.b32 $0, {$1, $1};"
    half = value.bitcast(Uint16)
    return Uint32(cute.arch.inline_asm(Uint32, [half], text, "=r,h", has_side_effects=False))


def _unpacked(pair: Uint32, dtype: type[Numeric]) -> list[Float32]:
    if dtype is BFloat16:
        return list(unpack_bf16([pair], 2))
    return list(cute.TensorSSA([pair], 1).bitcast(dtype).to(Float32))


def to_float(scale: Numeric) -> Float32:
    """Return a scale as FP32, on any GPU. Only Blackwell has an instruction for E8M0."""
    if not isinstance(scale, Float8E8M0FNU):
        return Float32(scale)
    power = (Uint32(scale.bitcast(Uint8)) << 23).maximum(1 << 22).bitcast(Float32)
    return Float32(cute.math.fma(power, Float32(0), power))
