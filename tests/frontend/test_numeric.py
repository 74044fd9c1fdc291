import itertools
import math
import operator

import numpy as np
import pytest
from threads import per_thread

import warploom
from warploom import (
    BFloat16,
    Boolean,
    CompileError,
    Float8E4M3FN,
    Float16,
    Float32,
    Float64,
    Int8,
    Int32,
    Int64,
    TFloat32,
    Uint8,
    Uint32,
    Uint64,
    cute,
)

PAIRS = [(a, b) for a in (-7, -6, 0, 5, 7, 2**31 - 1, -(2**31)) for b in (-4, -3, 1, 3, 8)]


def test_division_rounds_down_at_run_time(device):
    got = per_thread(device, lambda a, b: divmod(a, b), *zip(*PAIRS), results=2)
    assert got == [list(divmod(a, b)) for a, b in PAIRS]


def test_division_by_constants_rounds_down(device):
    numbers, divisors = [-7, -6, -1, 0, 7, -(2**31)], (3, -3, 4, -4, 1)
    got = per_thread(
        device, lambda a: [x for b in divisors for x in divmod(a, b)], numbers, results=10
    )
    assert got == [[x for b in divisors for x in divmod(a, b)] for a in numbers]


def test_division_rounds_down_when_folded():
    for a, b in PAIRS:
        assert (Int32(a) // b, Int32(a) % Int32(b)) == divmod(a, b)
    assert Float32(-5.0) % 3.0 == 1.0


def test_float_division_matches_python(device):
    pairs = list(itertools.product((-5.0, 5.5, 0.0, 6.0, 1.0), (3.0, -3.0, 0.1, math.inf)))
    columns = [np.array(column) for column in zip(*pairs)]
    got = per_thread(device, lambda a, b: (a // b, a % b), *columns, results=2, dtype=np.float64)
    assert repr(got) == repr([[a // b, a % b] for a, b in pairs])
    assert repr([[(Float64(a) // b).value, (Float64(a) % b).value] for a, b in pairs]) == repr(got)


def test_unsigned_values_stay_unsigned(device):
    def widen(x):
        return x.to(Int32), max(x, 50), max(x, Uint8(50)), x > 50, x // 3, x + 100

    assert per_thread(device, widen, np.uint8([200]), results=6) == [[200, 200, 200, 1, 66, 300]]


def test_signed_and_unsigned_compare_as_numbers(device):
    def compare(signed, unsigned):
        return signed < unsigned, signed == unsigned, unsigned > -1, min(signed, unsigned) < 0

    got = per_thread(device, compare, [-1, 5], np.uint32([2**32 - 1, 5]), results=4)
    assert got == [[1, 0, 1, 1], [0, 1, 1, 0]]


def test_shifts_past_the_width_empty_the_value(device):
    got = per_thread(device, lambda a, n: (a << n, a >> n), [-8, -8, 8], [1, 40, 32], results=2)
    assert got == [[-16, -4], [0, -1], [0, 0]]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (Int8(1), 1, Int32),
        (Int8(1), Int8(1), Int8),
        (Int32(1), 2**40, Int64),
        (Uint32(1), 1, Uint32),
        (Uint32(1), Int32(1), Uint32),
        (Uint32(1), Int64(1), Int64),
        (Uint64(1), 2**63, Uint64),
        (Boolean(True), Boolean(True), Int32),
        (Int32(1), 0.5, Float32),
        (Float16(1), 2, Float16),
        (Float16(1), BFloat16(1), Float32),
        (Float64(1), 0.1, Float64),
        (Float8E4M3FN(1), Float8E4M3FN(1), Float32),
        (Int32(1), np.float32(1), Float32),
    ],
)
def test_promotion(a, b, expected):
    assert type(a + b) is expected
    assert type(b + a) is expected


def test_conversions_of_constants():
    assert Int32(300).to(Int8) == 44
    assert Int32(Float32(-3.9)) == -3
    assert Int32(1e20) == 2**31 - 1
    assert Float8E4M3FN(1000.0) == 448.0
    assert TFloat32(1 + 2**-11) == 1 + 2**-10
    assert Float32(1.0).bitcast(Int32) == 0x3F800000
    assert (Float64(1) * 0.1).value == 0.1
    assert Int32(10) / 4 == 2.5
    assert ~Boolean(True) == False  # noqa: E712
    assert Int32(3) ** 3 == 27
    assert [1, 2, 3][Int32(1)] == 2


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint16, np.uint32])
def test_int_gives_pythons_arithmetic(device, dtype):
    @cute.jit
    def combine(a, b):
        return int(a) * int(b), int(a) - int(b) < 0

    got = per_thread(device, combine, dtype([100]), dtype([127]), results=2)
    assert got == [[12700, 1]]


def test_the_minimum_of_a_uint64_and_a_negative_number():
    lesser = cute.jit(lambda a, b: warploom.min(a, b))
    assert (lesser(Uint64(2**63), -1), lesser(Uint64(5), 7)) == (-1, 5)


def test_a_subclass_of_a_type_stays_one_in_arithmetic():
    class Descriptor(Int64):
        __slots__ = ()

    assert type(Descriptor(16) + 2) is type(1 | Descriptor(16)) is Descriptor


def test_rounding_builtins(device):
    def round_all(x):
        return round(x), math.floor(x), math.ceil(x), int(x), abs(x) * 2

    numbers = [-2.5, -0.5, 1.5, 2.5]
    got = per_thread(device, round_all, np.float32(numbers), results=5)
    assert got == [list(round_all(x)) for x in numbers]


@pytest.mark.parametrize(
    "misuse",
    [bool, int, float, hash, operator.index, warploom.const_expr, warploom.range_constexpr],
)
def test_python_never_gets_a_made_up_value(misuse):
    def apply(x):
        misuse(x)

    with pytest.raises(CompileError, match=r"misuse\(x\)"):
        cute.compile(apply, 1)


def test_bad_operands_are_named():
    with pytest.raises(TypeError, match="bitwise operators take integers"):
        Float32(1) & 1
    with pytest.raises(TypeError, match="a Uint64 and a negative"):
        Uint64(8) // -2
    with pytest.raises(TypeError, match="Int32 takes a number, not str"):
        Int32("1")
    with pytest.raises(TypeError, match="not a numeric type"):
        warploom.dtype("Float17")
    with pytest.raises(TypeError, match="stored data only"):
        warploom.Int128(1)


def test_two_to_a_negative_power(device):
    def slopes(h):
        return 2 ** -(cute.arch.thread_idx()[0] + 1), 2**-h, 2 ** (-2 * h - 1)

    got = per_thread(device, slopes, [0, 3], results=3, dtype=np.float32)
    assert got == [[0.5, 1, 0.5], [0.25, 2**-3, 2**-7]]


def test_an_integer_power_of_two_refuses_a_negative_exponent():
    power = cute.jit(lambda n: 2**n)
    assert (type(power(4)), power(4)) == (Int32, 16)
    with pytest.raises(AssertionError, match=r"write 2.0 \*\* n"):
        power(-1)


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (Int32(1) << Int64(40), Int64(1 << 40)),
        (Int8(3) << Int8(6), Int8(-64)),
        (Uint8(255) << 4, Int32(0xFF0)),
        (Int32(-8) >> Uint32(1), Int32(-4)),
        (Int32(-8) >> Uint64(1), Int64(-4)),
        (Uint32(2**31) >> Int32(31), Uint32(1)),
        (Boolean(True) << Int8(9), Int32(512)),
    ],
)
def test_a_shift_has_the_wider_type_and_keeps_its_sign(result, expected):
    assert repr(result) == repr(expected)
