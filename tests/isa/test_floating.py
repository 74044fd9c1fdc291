"""Float arithmetic and conversions with roundings, ftz and saturation."""

import math
from dataclasses import replace
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from isa import references
from isa.agreement import FLOATS, LANES, Case, check, flush, packed

from warploom.ir import BF16, E4M3, E5M2, F16, F32, F64, S8, S32, S64, U16, U32, U64
from warploom.isa.floating import (
    CopySign,
    FloatExtremum,
    Rounded,
    RoundedConvert,
    RoundedPair,
)
from warploom.isa.narrowing import NarrowPair
from warploom.isa.rounding import ROUNDINGS

ACCUM = ("add", "sub", "mul", "fma")
OPERATIONS = (*ACCUM, "div", "rcp", "sqrt")


def _rounded(i):
    return Case(i, references.arithmetic(i.operation, i.type, i.rounding, i.ftz, i.sat, i.relu))


def test_rounded_arithmetic(device):
    forms = [Rounded(t, name, r) for t in (F32, F64) for name in OPERATIONS for r in ROUNDINGS]
    forms += [Rounded(F32, name, r, ftz=True) for name in OPERATIONS for r in ("rn", "rp")]
    forms += [Rounded(type, name, sat=True) for type in (F16, F32) for name in ACCUM]
    forms += [Rounded(F16, name, ftz=True) for name in ACCUM]
    forms += [Rounded(BF16, name) for name in ACCUM]
    forms += [Rounded(type, "fma", relu=True) for type in (F16, BF16)]
    check(device, list(map(_rounded, forms)))


def test_arithmetic_on_pairs(blackwell):
    def case(i):
        one = references.arithmetic(i.operation, F32, i.rounding, i.ftz, False, False)
        half = len(i.operand_types) // 2
        return Case(i, lambda *numbers: (one(*numbers[:half]), one(*numbers[half:])))

    forms = [RoundedPair(name, *flags) for name in ACCUM for flags in (("rn",), ("rp", True))]
    check(blackwell, list(map(case, forms)))


def test_a_quotient_that_only_a_subnormal_step_would_round_up_is_flushed():
    least, divisor = np.float32(2**-126), np.float32(1 + 2**-23)
    assert Rounded(F32, "div", "rp").evaluate(least, divisor) == least
    assert Rounded(F32, "div", "rp", ftz=True).evaluate(least, divisor) == 0


def test_flushing_just_below_the_least_normal_number(device):
    lane, cases = np.arange(LANES), []
    signs = 1 - lane % 2 * 2
    for type, names, roundings in ((F32, ("mul", "div"), ROUNDINGS), (F16, ("mul",), ("rn",))):
        info = ml_dtypes.finfo(type.dtype)
        a = signs * float(info.smallest_normal) * (1 + lane // 2 % 8 * float(info.eps))
        b = 1 + (lane // 16 - 15) * float(info.eps) / 2
        forms = [Rounded(type, name, r, ftz=True) for name in names for r in roundings]
        cases += [replace(_rounded(form), operands=(a, b)) for form in forms]
    wide = signs * 2.0**-126 * (1 - lane // 2 * 2.0**-28)
    forms = [RoundedConvert(F64, F32, rounding, ftz=True) for rounding in ROUNDINGS]
    check(device, cases + [replace(_conversion(form), operands=(wide,)) for form in forms])


def _extremum(i):
    def expect(*operands):
        operands = [flush(x, i.type) if i.ftz else x for x in operands]
        return references.extremum(*operands, i.greater, i.propagates_nan)

    return Case(i, expect)


def test_extrema_and_signs(device):
    forms = [FloatExtremum(type, greater) for type in FLOATS for greater in (False, True)]
    forms += [FloatExtremum(t, greater, True) for t in FLOATS[:3] for greater in (False, True)]
    forms += [FloatExtremum(t, greater, ftz=True) for t in (F16, F32) for greater in (False, True)]
    signs = [Case(CopySign(type), math.copysign) for type in (F32, F64)]
    check(device, [*map(_extremum, forms), *signs])


def _conversion(i):
    def expect(x):
        x = flush(x) if i.ftz and i.source is F32 else x
        if i.ftz and (i.source, i.type) == (F64, F32) and 0 < abs(x) < 1:
            return references.rounded(Fraction(x), F32, i.rounding, ftz=True)
        return references.converted(x, i.source, i.type, i.rounding)

    return Case(i, expect)


def _pair(i):
    def one(x):
        x = references.finite(x, i.type) if i.satfinite else x
        return references.converted(0.0 if i.relu and x <= 0 else x, F32, i.type, i.rounding)

    return Case(i, lambda low, high: packed(i.type, one(low), one(high)), view=i.type)


def test_rounded_conversions(device):
    pairs = [(F64, F32), (F64, F16), (F64, BF16), (F32, F16), (F32, BF16), (F16, F16), (F32, F32)]
    pairs += [(F32, S8), (F32, S32), (F32, U64), (F64, U32), (F64, S64), (F16, U16), (BF16, S32)]
    pairs += [(S32, F16), (S32, BF16), (U32, F32), (S64, F32), (S64, F64), (U64, F64)]
    forms = [RoundedConvert(*pair, rounding) for pair in pairs for rounding in ROUNDINGS]
    forms += [RoundedConvert(*pair) for pair in ((F16, F64), (BF16, F32), (F32, F64), (S8, F16))]
    forms += [RoundedConvert(*pair, "rp", True) for pair in ((F32, S32), (F64, F32), (F32, F64))]
    packs = [NarrowPair(t, "rn", relu, True) for t in (E4M3, E5M2, F16, BF16) for relu in (0, 1)]
    packs += [NarrowPair(t, "rz", relu) for t in (F16, BF16) for relu in (False, True)]
    check(device, [*map(_conversion, forms), *map(_pair, packs)])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Rounded(F16, "add", "rz"),
        lambda: Rounded(F64, "mul", ftz=True),
        lambda: Rounded(F32, "div", sat=True),
        lambda: Rounded(BF16, "sqrt"),
        lambda: FloatExtremum(F64, True, propagates_nan=True),
        lambda: RoundedConvert(S32, U32),
        lambda: NarrowPair(E4M3),
    ],
)
def test_forms_that_ptx_lacks_are_refused(make):
    with pytest.raises(ValueError, match=r"must be one of|no |needs"):
        make()
