"""Sums, products, quotients, powers and extrema."""

import math
import operator

import numpy as np
import pytest
from isa import references
from isa.agreement import FLOATS, INTEGERS, Case, check, samples, uniform

import warploom
from warploom import cute
from warploom.ir import F32, F64, S16, S32, U16, U32, Facts
from warploom.isa.arithmetic import (
    Abs,
    Add,
    Div,
    Extremum,
    Fma,
    Mul,
    MulHigh,
    Neg,
    Rem,
    Sub,
)
from warploom.isa.assumption import Assume
from warploom.isa.power import Power


def _divisors(type):
    """Zero is undefined, and so is the one quotient that overflows."""
    a, b = samples(type, 0), samples(type, 1)
    return None, np.where((b == 0) | (a == type.low) & (b == type.wrap(-1)), 5, b)


def _truncated(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def test_integers(device):
    cases = [Case(Assume(S32, Facts(4, 0, 400)), int, (uniform(0, 100) * 4,))]
    for type in INTEGERS:
        cases += [
            Case(Add(type), operator.add),
            Case(Sub(type), operator.sub),
            Case(Mul(type), operator.mul),
            Case(Div(type), _truncated, _divisors(type)),
            Case(Rem(type), lambda a, b: a - b * _truncated(a, b), _divisors(type)),
            Case(Extremum(type, greater=True), max),
            Case(Extremum(type, greater=False), min),
        ]
    for type in (S16, U16, S32, U32):
        cases.append(Case(MulHigh(type), lambda a, b, type=type: a * b >> type.bits))
    check(device, cases)


def test_floats(device):
    cases = [
        Case(kind(type), references.arithmetic(kind.__name__.lower(), type))
        for type in FLOATS
        for kind in (Add, Sub, Mul, Fma)
    ]
    for type in (F32, F64):
        cases += [
            Case(Div(type), references.arithmetic("div", type)),
            Case(Rem(type), references.elementary("fmod")),
            Case(Neg(type), operator.neg),
            Case(Abs(type), abs),
            Case(Power(type), math.pow, (uniform(0.01, 9.0), uniform(-8.0, 8.0, 1)), ulps=5),
            Case(Power(type), math.pow, (uniform(-9.0, -1.0), uniform(-5, 6)), ulps=5),
        ]
    check(device, cases)


def _discarding(divide):
    @cute.kernel
    def kernel(data):
        t = cute.arch.thread_idx()[0]
        divisor = data[0, t]
        result = divide(cute.Int32(100), divisor)
        if divisor == 0:
            data[2, t] = 12345
            result = cute.Int32(-1)
        data[1, t] = result

    @cute.jit
    def program(data):
        kernel(data).launch(block=4)

    return program, np.array([[0, 7, -7, 0], [0] * 4, [0] * 4], np.int32)


@pytest.mark.parametrize("divide", [operator.floordiv, operator.mod])
def test_a_division_by_zero_may_be_discarded(device, divide):
    program, data = _discarding(divide)
    device.run(program, data)
    assert data[1:].tolist() == [[-1, divide(100, 7), divide(100, -7), -1], [12345, 0, 0, 12345]]


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_the_compiler_keeps_the_code_for_a_divisor_of_zero(arch):
    program, data = _discarding(operator.floordiv)
    with warploom.simulate(arch=arch):
        assert "12345" in cute.compile(program, data).kernels[0].ptx
