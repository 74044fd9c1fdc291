"""Conversions to packed narrow floats that only Blackwell has."""

import math

import ml_dtypes
import numpy as np
import pytest
from isa.agreement import Case, check, nearest, uniform
from isa.test_assembly import BOTH, accepted, assemble

from warploom.ir import BF16, E2M1, E2M3, E3M2, E4M3, E5M2, F16, SM_100A, UE8M0
from warploom.isa.narrowing import NarrowPair, StochasticNarrow

TYPES = (F16, BF16, E4M3, E5M2, E2M1, E2M3, E3M2)


def limited(x, type):
    most = float(ml_dtypes.finfo(type.dtype).max)
    return most if x != x else min(max(x, -most), most)


def word(type, *numbers):
    width = 4 if type is E2M1 else type.bits
    return sum(type.encode(number) << width * at for at, number in enumerate(numbers))


def test_pairs_of_less_than_a_byte(blackwell):
    def pair(type, relu):
        def one(x):
            return nearest(0.0 if relu and x <= 0 else limited(x, type), type)

        return Case(NarrowPair(type, "rn", relu, True), lambda *xs: word(type, *map(one, xs)))

    def powers(rounding, satfinite):
        def one(x):
            if x != x:
                return 255
            power = math.log2(min(max(abs(x), 2.0**-127), 2.0**128))
            return min(
                127 + (math.ceil if rounding == "rp" else math.floor)(power), 255 - satfinite
            )

        return Case(
            NarrowPair(UE8M0, rounding, False, satfinite), lambda a, b: one(a) | one(b) << 8
        )

    cases = [pair(type, relu) for type in (E2M1, E2M3, E3M2) for relu in BOTH]
    check(blackwell, cases + [powers(r, satfinite) for r in ("rz", "rp") for satfinite in BOTH])


def test_stochastic_rounding_to_bf16_adds_to_the_bits_that_are_lost(blackwell):
    def expect(low, high, noise):
        a, b = np.float32([low, high]).view("u4").tolist()
        return a + noise % 65536 >> 16 | b + (noise >> 16) & 0xFFFF0000

    numbers = (uniform(-9.0, 9.0), uniform(-1e-38, 1e-38))
    check(blackwell, [Case(StochasticNarrow(BF16), expect, numbers)])


@pytest.mark.parametrize("type", TYPES, ids=str)
def test_stochastic_rounding_has_no_bias(type):
    narrow, info = StochasticNarrow(type, satfinite=True), ml_dtypes.finfo(type.dtype)
    chances = 1 << {F16: 13, BF16: 16}.get(type, 8)
    tiny, eps, most = map(float, (info.smallest_subnormal, info.eps, info.max))
    for number, mean in [(x, x) for x in (tiny / 4, -1 - eps * 3 / 8, 2.0)] + [(np.inf, most)]:
        for at in range(narrow.count):
            singles = [np.float32(number if place == at else 0) for place in range(4)]
            noise = np.arange(chances, dtype="u4") << at * 32 // narrow.count
            with np.errstate(all="ignore"):
                words = narrow.evaluate(*singles[: narrow.count], noise)
            codes = words >> at * 8 * words.itemsize // narrow.count
            assert codes.astype(f"u{type.bytes}").view(type.dtype).astype(float).mean() == mean


def test_stochastic_rounding_assembles():
    assert assemble(SM_100A, accepted(StochasticNarrow, TYPES, BOTH, BOTH)) == 18
