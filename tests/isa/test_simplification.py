"""Folding, simplification and facts never change what an integer expression means."""

import operator
import random

import pytest

from warploom import Int8, Int32, Int64, Uint8, Uint32, cute, ir
from warploom.isa.conversion import widen

OPERATORS = [
    operator.add, operator.add, operator.sub, operator.mul, operator.mul, operator.floordiv,
    operator.mod, operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift,
    lambda a, b: a.minimum(b), lambda a, b: a.maximum(b), operator.lt, operator.eq,
]  # fmt: skip
TYPES = [Int8, Uint8, Int32, Uint32, Int64]


def interesting(rng, dtype):
    type = dtype.ir_type
    power = 1 << rng.randrange(type.bits)
    choices = [0, 1, 3, 6, -1, power, power - 1, -power, type.low, type.high, rng.randrange(9)]
    return type.wrap(rng.choice(choices))


def chain(seed, dtype, x, y):
    """Return every value of a random computation. On constants it is only folded."""
    rng, values = random.Random(seed), [x, y, x & 63, y >> 3]
    for _ in range(40):
        apply = rng.choice(OPERATORS)
        a = dtype(rng.choice(values[-6:] + values[:4]))
        b = dtype(rng.choice(values) if rng.random() < 0.3 else interesting(rng, dtype))
        if apply in (operator.floordiv, operator.mod):
            b = dtype(b | 1) if rng.random() < 0.5 else dtype(rng.choice([2, 3, 4, 6, 32]))
        values.append(dtype(rng.choice(TYPES)(apply(a, b)) if rng.random() < 0.1 else apply(a, b)))
    return values


@pytest.mark.parametrize("seed", range(100))
def test_traced_values_equal_folded_ones_and_obey_their_facts(seed):
    dtype, facts = TYPES[seed % len(TYPES)], []

    def traced(x: dtype, y: dtype):
        values = chain(seed, dtype, x, y)
        facts.extend(value.ir.facts for value in values)
        return values

    compiled, rng = cute.compile(traced, 0, 0), random.Random(seed)
    for _ in range(8):
        x, y = interesting(rng, dtype), interesting(rng, dtype)
        expected = [int(value) for value in chain(seed, dtype, dtype(x), dtype(y))]
        assert [int(value) for value in compiled(x, y)] == expected
        for number, (divisor, low, high) in zip(expected, facts):
            assert low <= number <= high
            assert number % divisor == 0 if divisor else number == 0


def listing(function):
    return cute.compile(function, 0).ir


def test_powers_of_two_become_shifts_and_masks():
    text = listing(lambda x: (x // 8, x % 8))
    assert "ShiftRight" in text
    assert "And" in text
    assert "Div" not in text
    assert "Select" not in text


def test_what_is_not_negative_skips_the_correction():
    assert "Compare" in listing(lambda x: (x // 3, x % 3))
    assert "Compare" not in listing(lambda x: ((x & 255) // 3, (x & 255) % 3))


def test_widening_gives_what_python_would():
    compiled = cute.compile(lambda x: Int64(widen(((x + 2**29) * 8 - x * x).ir, ir.S64)), 0)
    for x in (0, -5, 2**30, -(2**31)):
        assert compiled(x) == (x + 2**29) * 8 - x * x
