"""A Python float is a Float32, but keeps its digits for a Float64."""

import math

import numpy as np
import pytest

import warploom
from warploom import Float32, Float64, cute


def apply(device, function, x, *arguments):
    traced = cute.jit(function)

    @cute.kernel
    def kernel(x, *arguments):
        x[0] = traced(x[0], *arguments)

    launch = cute.jit(lambda x, *given: kernel(x, *given).launch())
    x = np.array([x])
    device.run(launch, x, *arguments)
    return x[0], cute.compile(launch, x, *arguments).kernels[0].ir


def scaled(x, alpha):
    return x * alpha


def computed(x, alpha):
    return x * (1 - cute.math.sqrt(alpha) / 3) + abs(-alpha) * max(alpha, 0.3) ** 2


def chosen(x, alpha):
    factor = alpha if x > 5 else 0.3
    if x > 0:
        for _ in warploom.range_constexpr(12):
            factor = factor * 0.9
    return x * factor


def carried(x, alpha):
    time, total = 0.0, x
    for _ in range(int(x) + 2):
        total += time
        time += alpha
    return total + time


def from_integers(x, alpha):
    for i in range(1, 4):
        x += 1 / i
    return x


FUNCTIONS = [scaled, computed, chosen, carried, from_integers]


@pytest.mark.parametrize("alpha", [0.1, 1e-60, 1e300])
def test_an_argument_keeps_its_digits(device, alpha):
    assert apply(device, scaled, 1.0, alpha)[0] == alpha


@pytest.mark.parametrize("function", FUNCTIONS)
def test_python_floats_are_doubles_beside_a_float64(device, function):
    assert apply(device, function, 1.0, 0.1)[0] == function(1.0, 0.1)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_they_bring_no_doubles_into_a_kernel_without_any(simulator, function):
    result, listing = apply(simulator, function, np.float32(1), 0.1)
    assert result == pytest.approx(function(1.0, 0.1))
    assert "f64" not in listing


def test_a_literal_keeps_its_digits_and_a_typed_number_has_only_its_own():
    @cute.kernel
    def kernel(out, literal, annotated: float, typed: Float32):
        out[0], out[1], out[2] = literal, annotated, typed

    @cute.jit
    def launch(out, alpha: float):
        assert type(alpha) is Float32
        kernel(out, 0.1, alpha, alpha).launch()

    out = np.zeros(3)
    launch(out, 0.1)
    assert out.tolist() == [0.1, 0.1, float(np.float32(0.1))]


def test_a_long_chain():
    def function(alpha):
        for _ in warploom.range_constexpr(1500):
            alpha = alpha * 1.001
        return Float64(alpha)

    assert cute.jit(function)(0.1).value == function(0.1).value


def test_host_code_rounds_and_compares_as_python_does():
    def function(n, alpha):
        return math.ceil(n / 256), int(n / 1), alpha > 0, bool(alpha)

    assert cute.jit(function)(2**24 + 1, 1e-60) == function(2**24 + 1, 1e-60)
