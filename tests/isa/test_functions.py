"""Elementary functions, within the errors that the PTX ISA and CUDA's maths library state."""

import math

import numpy as np
from isa.agreement import Case, check, flush, uniform
from isa.references import elementary, quotient

from warploom.ir import BF16, F16, F32, F64
from warploom.isa.functions import Approximate, LibraryCall

LIBRARY = """sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp exp2 expm1 log
log2 log10 log1p cbrt rsqrt erf erfc"""


def _approximation(function, name, type=F32, ftz=False, operands=(), **tolerance):
    def expect(x):
        result = elementary(name)(flush(x, type) if ftz else x)
        return flush(float(type.dtype.type(result)), type) if ftz else result

    return Case(Approximate(type, function, ftz), expect, operands, **tolerance)


def test_approximations(device):
    angles = np.concatenate([[0.0, np.inf, np.nan], uniform(-6.28, 6.28)[3:]])
    moderate = (uniform(-1e6, 1e6), np.concatenate([[0.0, np.inf], uniform(-9.0, 9.0, 1)[2:]]))
    cases = [
        _approximation("tanh", "tanh", ulps=2**13),
        _approximation("tanh", "tanh", F16, absolute=2**-10),
        _approximation("tanh", "tanh", BF16, absolute=2**-7),
        _approximation("ex2", "exp2", F16, ulps=2),
        _approximation("ex2", "exp2", BF16, True, ulps=2),
        _approximation("rsqrt", "rsqrt", F64, ulps=4),
    ]
    for ftz in (False, True):
        cases += [
            _approximation("ex2", "exp2", F32, ftz, ulps=3),
            _approximation("lg2", "log2", F32, ftz, ulps=3, absolute=2**-21),
            _approximation("sin", "sin", F32, ftz, (angles,), absolute=2**-20),
            _approximation("cos", "cos", F32, ftz, (angles,), absolute=2**-20),
            _approximation("rcp", "rcp", F32, ftz, ulps=2),
            _approximation("sqrt", "sqrt", F32, ftz, ulps=2),
            _approximation("rsqrt", "rsqrt", F32, ftz, ulps=2),
        ]
        cases += [
            Case(Approximate(F32, name, ftz), lambda a, b: quotient(a, b, F32), moderate, ulps=3)
            for name in ("div", "div.full")
        ]
    cases.append(Case(Approximate(F32, "div", True), lambda a, b: 0.0, (uniform(1e9, 1e10), 3e38)))
    check(device, cases)


def _away_from_zero(x):
    if not math.isfinite(x) or x == int(x):
        return x
    return math.copysign(math.floor(abs(x)) + (abs(x) % 1 >= 0.5), x)


def test_the_maths_library(device):
    cases = [Case(LibraryCall(type, "round"), _away_from_zero) for type in (F32, F64)]
    for type in (F32, F64):
        cases += [Case(LibraryCall(type, n), elementary(n), ulps=6) for n in LIBRARY.split()]
    check(device, cases)
