"""Conversions between types, and packing."""

import math
from functools import partial

import numpy as np
from isa import references
from isa.agreement import FLOATS, INTEGERS, LANES, Case, check, packed, uniform, unpacked

from warploom.ir import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    PRED,
    U8,
    U16,
    UE8M0,
    integer_type,
)
from warploom.isa.conversion import (
    Bitcast,
    Convert,
    ConvertPair,
    Extract,
    Pack,
    Resize,
    RoundToIntegral,
    RoundToTf32,
)

NARROW = (E4M3, E5M2, F16, BF16)


def _tf32(x):
    if not (x and math.isfinite(x)):
        return x
    unit = 2.0 ** (max(math.frexp(x)[1], -125) - 11)
    return math.copysign(math.floor(abs(x) / unit + 0.5) * unit, x)


def _pair(type):
    return lambda *numbers: packed(type, *[references.converted(x, F32, type) for x in numbers])


def test_conversions(device):
    pairs = [(F32, F64), (F64, F32), (F16, F32), (BF16, F32), (E4M3, F16), (E5M2, F16)]
    pairs += [(F32, type) for type in NARROW]
    pairs += [(source, type) for source in INTEGERS[2:] for type in (F32, F64)]
    cases = [
        Case(Convert(source, type), partial(references.converted, source=source, type=type))
        for source, type in pairs
    ]
    cases += [Case(Resize(a, b), int) for a in (PRED, *INTEGERS) for b in INTEGERS if a is not b]
    cases += [Case(ConvertPair(type), _pair(type), view=type) for type in NARROW]
    ties = (uniform(1024, 2048) + 0.5) * (uniform(0, 2, 1) * 2 - 1)
    cases += [Case(RoundToTf32(), _tf32), Case(RoundToTf32(), _tf32, (ties,))]
    for source in (F32, F64):
        for type in INTEGERS:
            expect = partial(references.converted, source=source, type=type, rounding="rz")
            cases.append(Case(Convert(source, type), expect))
        for rounding in ("rn", "rz", "rm", "rp"):
            expect = partial(references.whole, rounding=rounding)
            cases.append(Case(RoundToIntegral(source, rounding), expect))
    check(device, cases)


def _without_nan(x, type):
    return references.converted(math.inf if x != x else x, F32, type)


def _power_above(x):
    powers = [2.0**exponent for exponent in range(-127, 128)]
    return x if x != x else next((power for power in powers if power >= abs(x)), powers[-1])


def test_blackwells_narrow_floats(blackwell):
    ties = np.arange(-LANES // 2, LANES // 2) / 16
    cases = [
        Case(Convert(F32, UE8M0), _power_above),
        Case(ConvertPair(UE8M0), lambda *xs: packed(UE8M0, *map(_power_above, xs)), view=UE8M0),
    ]
    for type in (E2M1, E2M3, E3M2):
        one, shift = partial(_without_nan, type=type), 4 if type is E2M1 else 8

        def pair(low, high, one=one, type=type, shift=shift):
            return type.encode(one(low)) | type.encode(one(high)) << shift

        cases += [Case(Convert(F32, type), one, given) for given in ((), (ties,))]
        cases.append(Case(ConvertPair(type), pair))
    for type, half in ((E2M1, F16), (E2M3, F16), (E3M2, F16), (UE8M0, BF16)):
        every = (np.arange(LANES) % 2**type.packed_bits).astype(np.uint8).view(type.dtype)
        cases.append(Case(Convert(type, half), float, (every,)))
    check(blackwell, cases)


def test_packing(device):
    cases = []
    for type in (E4M3, *FLOATS):
        word = integer_type(type.bits)
        cases.append(Case(Bitcast(type, word), partial(packed, type), view=type))
        cases.append(Case(Bitcast(word, type), lambda w, type=type: unpacked(type, w, 1)[0]))
    for type, count in ((U8, 2), (E5M2, 4), (U16, 4), (F16, 2), (F32, 2)):
        word = integer_type(type.bits * count)
        cases.append(Case(Pack(type, count), partial(packed, type), view=type))
        cases += [
            Case(
                Extract(word, type, index),
                lambda w, form=(type, count), index=index: unpacked(form[0], w, form[1])[index],
            )
            for index in range(count)
        ]
    check(device, cases)
