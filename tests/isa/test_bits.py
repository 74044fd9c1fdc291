"""Bit operations, against the PTX ISA's definitions taken bit by bit."""

import numpy as np
from isa.agreement import WORDS, Case, check, uniform, unpacked

from warploom.ir import S8, S64, U8, U64
from warploom.isa import bits

# For each selector, the source bytes of the result from its highest down.
MODES = {
    "f4e": ("3210", "4321", "5432", "6543"),
    "b4e": ("5670", "6701", "7012", "0123"),
    "rc8": ("0000", "1111", "2222", "3333"),
    "ecl": ("3210", "3211", "3222", "3333"),
    "ecr": ("0000", "1110", "2210", "3210"),
    "rc16": ("1010", "3232", "1010", "3232"),
}


def _digits(number, count):
    return [number >> at & 1 for at in range(count)]


def _number(digits):
    return sum(digit << at for at, digit in enumerate(digits))


def _cases_of(type):
    n = type.bits

    def find(a):
        return max((at for at, digit in enumerate(_digits(a, n)) if digit != (a < 0)), default=-1)

    def extract(a, start, length):
        digits = _digits(a, n)
        sign = digits[min(start + length - 1, n - 1)] if type.is_signed and length else 0
        return _number(digits[start + i] if i < min(length, n - start) else sign for i in range(n))

    def insert(field, base, start, length):
        digits = _digits(base, n)
        digits[start : start + length] = _digits(field, length)
        return _number(digits[:n])

    place = (uniform(0, n + 8, 1), uniform(0, n + 8, 2))
    return [
        Case(bits.PopulationCount(type), lambda a: sum(_digits(a, n))),
        Case(bits.LeadingZeros(type), lambda a: [*_digits(a, n)[::-1], 1].index(1)),
        Case(bits.ReverseBits(type), lambda a: _number(_digits(a, n)[::-1])),
        Case(bits.FindBit(type), find),
        Case(bits.FindBit(type, from_top=True), lambda a: -1 if find(a) < 0 else n - 1 - find(a)),
        Case(bits.ExtractField(type), extract, (None, *place)),
        Case(bits.InsertField(type), insert, (None, None, *place)),
    ]


def _permuted(mode):
    def expect(a, b, selector):
        picks = [
            int(digit, 16)
            for digit in (MODES[mode][selector % 4] if mode else f"{selector:08x}"[4:])
        ]
        source = (b << 32 | a).to_bytes(8, "little")
        return int.from_bytes(
            bytes(source[p] if p < 8 else 255 * (source[p - 8] > 127) for p in picks)
        )

    return Case(bits.PermuteBytes(mode), expect)


def _funnel(left, clamps):
    def expect(a, b, count):
        count, both = min(count, 32) if clamps else count % 32, _digits(a, 32) + _digits(b, 32)
        return _number(both[32 - count : 64 - count] if left else both[count : count + 32])

    return Case(bits.FunnelShift(left, clamps), expect)


def _dot(*signs):
    def expect(a, b, total):
        return total + int(
            np.dot(*[unpacked(S8 if s else U8, w, 4) for s, w in zip(signs, (a, b))])
        )

    return Case(bits.DotProduct(*signs), expect)


def test_bit_operations(device):
    cases = [case for type in WORDS for case in _cases_of(type)]
    cases += [Case(bits.MulHigh64(type), lambda a, b: a * b // 2**64) for type in (S64, U64)]
    cases += [_permuted(mode) for mode in (None, *MODES)]
    cases += [make(a, b) for make in (_funnel, _dot) for a in (False, True) for b in (False, True)]
    for function in (lambda a, b, c: a & b | c, lambda a, b, c: ~a ^ b & c, lambda a, b, c: a & ~b):
        cases.append(Case(bits.LookUpBits(function(0xF0, 0xCC, 0xAA) & 255), function))
    check(device, cases)
