from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from warploom import Float32, cute
from warploom.ir import F64
from warploom.isa.rounding import fused

# The square of this is inexact in each type, so that a fused sum shows what rounding would lose.
NEAR_ONE = {np.float16: 2**-7, ml_dtypes.bfloat16: 2**-5, np.float32: 2**-15, np.float64: 2**-30}


def program(body):
    @cute.kernel
    def kernel(x, out):
        out[0] = body(x[0], x[1], x[2], out)

    return cute.jit(lambda x, out: kernel(x, out).launch())


def lost_bits(device, body, dtype=np.float32, options=""):
    """Run `body(a, a, the rounded a * a)`, and return its result in units of the rounding error."""
    step = NEAR_ONE[dtype]
    x, out = np.array([1 + step, 1 + step, 1 + 2 * step], dtype), np.zeros(2, dtype)
    device.run(program(body), x, out, options=options)
    return float(out[0]) / step**2


@pytest.mark.parametrize("dtype", NEAR_ONE)
def test_a_product_that_is_only_added_is_fused(device, dtype):
    assert lost_bits(device, lambda a, b, c, _: a * b - c, dtype) == 1
    assert lost_bits(device, lambda a, b, c, _: c - a * b, dtype) == -1


def through_registers(a, b, c, _):
    values = cute.make_rmem_tensor(2, Float32)
    values[0] = a * b
    values[0] = values[0] - c
    return values[cute.arch.lane_idx()]


def also_stored(a, b, c, out):
    out[1] = a * b
    return a * b - c


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda a, b, c, _: -c + a * b, 1),
        (lambda a, b, c, _: -(a * b) + c, -1),
        (lambda a, b, c, _: -c - -(a * b), 1),
        (lambda a, b, c, _: (a * b - c) - (c - a * b), 2),
        (lambda a, b, c, _: (a * b - c * (a / b)) + (c * (a / b) - c), 1),
        (through_registers, 1),
        (also_stored, 0),
        (lambda a, b, c, _: a * b - a * b, 0),
        (lambda a, b, c, _: cute.math.mul(a, b) - c, 0),
    ],
)
def test_which_sums_are_fused(device, body, expected):
    assert lost_bits(device, body) == expected


def test_contraction_can_be_turned_off(simulator, monkeypatch):
    def body(a, b, c, _):
        return a * b - c

    assert lost_bits(simulator, body, options="--fmad=false") == 0
    monkeypatch.setenv("WARPLOOM_COMPILE_OPTIONS", "--fmad=false")
    assert lost_bits(simulator, body) == 0
    assert lost_bits(simulator, body, options="--fmad") == 1


def test_host_arithmetic_is_not_fused():
    step = NEAR_ONE[np.float32]
    host = cute.jit(lambda a, c: a * a - c)
    assert host(Float32(1 + step), Float32(1 + 2 * step)) == 0


def test_a_fused_double_is_rounded_once():
    random = np.random.default_rng(0)
    for _ in range(40):
        a, b = random.normal(size=(2, 32)) * 2.0 ** random.integers(-60, 60, (2, 32))
        a[:8], b[:8] = 1 + random.integers(0, 99, (2, 8)) * 2.0**-27  # Near ties.
        c = a * b * random.choice([-1, 1, 2.0**-53, 2.0**53, -(2.0**54), 0], 32)
        exact = [float(Fraction(x) * Fraction(y) + Fraction(z)) for x, y, z in zip(a, b, c)]
        assert fused(a, b, c, F64).tolist() == exact
