"""`cute.math` on numbers of every kind, and on tensors of them."""

import math
import operator
from functools import partial

import numpy as np
import pytest
from isa import references
from isa.agreement import FLOATS, Call, Case, check, flush, uniform
from machine.support import launch, thread, zeros

from warploom import Float16, Float32, Int32, cute
from warploom.ir import F32, F64, PRED, S32, U8

ELEMENTARY = """sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp exp2 expm1 log log2
log10 log1p sqrt rsqrt rcp cbrt erf erfc"""


def call(name, types, expect, result=None, operands=(), keywords=None, **tolerance):
    function = partial(getattr(cute.math, name), **keywords or {})
    label = f"{name}{types} {keywords or ''}"
    return Case(Call(function, types, (result or types[0],), label), expect, operands, **tolerance)


def test_elementary_functions(device):
    cases = [call(n, (F32,), references.elementary(n), ulps=6) for n in ELEMENTARY.split()]
    cases += [call("exp", (type,), references.elementary("exp"), ulps=2) for type in FLOATS]
    cases += [
        call("sqrt", (U8,), math.sqrt, F32),
        call("atan2", (F64, F32), math.atan2, ulps=3),
        call("pow", (F32, S32), math.pow, None, (uniform(0.5, 2.0), uniform(-9, 9)), ulps=5),
        call(
            "log",
            (F32,),
            lambda x: references.elementary("log")(flush(x)),
            keywords={"ftz": True},
            ulps=2,
        ),
    ]
    for name in (
        "sin",
        "cos",
        "tan",
        "tanh",
        "exp",
        "exp2",
        "log",
        "log2",
        "log10",
        "sqrt",
        "rsqrt",
        "rcp",
    ):
        near = {"operands": (uniform(0.1, 1.2),), "absolute": 1e-3 if name == "tanh" else 2e-5}
        cases.append(
            call(name, (F32,), references.elementary(name), keywords={"fastmath": True}, **near)
        )
    check(device, cases)


def test_exact_functions(device):
    rounded, up = references.arithmetic, {"rounding": cute.math.RoundingMode.UP}
    cases = [
        call("add", (F32, F32), rounded("add", F32, "rp"), keywords=up),
        call("sub", (F64, F64), rounded("sub", F64, "rz"), keywords={"rounding": "rz"}),
        call("mul", (F32, F32), rounded("mul", F32, ftz=True), keywords={"ftz": True}),
        call("div", (F32, F32), rounded("div", F32, "rp"), keywords=up),
        call("add", (S32, S32), operator.add),
        call("rem", (S32, S32), lambda a, b: int(math.fmod(a, b)), None, (None, 7)),
        call("ipowi", (S32, S32), pow, None, (None, uniform(0, 40))),
        call("ipowi", (S32, S32), lambda a, n: int(a**n), None, (uniform(0, 3) * 2 - 1, -3)),
        call("abs", (S32,), abs),
        call("max", (U8, S32), max, S32),
        call("floor", (S32,), int),
        call("tanh", (F32,), flush, None, (uniform(-1e-39, 1e-39),), {"approx": True, "ftz": True}),
    ]
    for type in FLOATS:
        for name, rounding in {
            "floor": "rm",
            "ceil": "rp",
            "trunc": "rz",
            "roundeven": "rn",
        }.items():
            cases.append(call(name, (type,), partial(references.whole, rounding=rounding)))
        cases += [
            call("fma", (type,) * 3, rounded("fma", type)),
            call("abs", (type,), abs),
            call("neg", (type,), operator.neg),
            call("copysign", (type, type), math.copysign, None, (None, uniform(-1.0, 1.0))),
            call("max", (type, type), partial(references.extremum, greater=True)),
            call(
                "min",
                (type, type),
                lambda a, b: references.extremum(a, b, False, True),
                keywords={"propagate_nan": True},
            ),
            call(
                "clamp",
                (type,) * 3,
                lambda x, *_: x if x != x else min(max(x, -1), 2),
                None,
                (None, -1, 2),
            ),
            call(
                "isnormal", (type,), lambda x, t=type: math.isfinite(x) and flush(x, t) != 0, PRED
            ),
        ]
        cases += [call(n, (type,), getattr(math, n), PRED) for n in ("isnan", "isinf", "isfinite")]
    check(device, cases)


@pytest.mark.parametrize(
    ("name", "keywords", "instruction"),
    [
        ("exp2", {"fastmath": True}, "ex2.approx.ftz.f32"),
        ("exp", {"approx": True}, "ex2.approx.f32"),
        ("tanh", {"approx": True}, "tanh.approx.f32"),
        ("rcp", {"approx": True, "ftz": True}, "rcp.approx.ftz.f32"),
        ("sqrt", {"ftz": True}, "sqrt.rn.ftz.f32"),
        ("log", {}, "logf("),
    ],
)
def test_options_choose_the_instruction(simulator, name, keywords, instruction):
    @cute.kernel
    def kernel(x):
        x[0] = getattr(cute.math, name)(x[0], **keywords)

    @cute.jit
    def program(x):
        kernel(x).launch()

    assert instruction in simulator.run(program, np.ones(4, np.float32)).kernels[0].cuda


def test_tensors_are_mapped_and_broadcast(device):
    @cute.kernel
    def kernel(x, out, flags):
        row = x[thread(), None].load()
        out[0, thread(), None].store(cute.exp2(row))
        out[1, thread(), None].store(cute.math.max(row, 0.5))
        out[2, thread(), None].store(cute.math.copysign(3, row))
        flags[thread(), None].store(cute.math.isnan(cute.sqrt(row)).to(Int32))

    x = np.random.default_rng(0).normal(size=(32, 8)).astype(np.float16)
    out, flags = zeros((3, 32, 8), np.float16), zeros((32, 8))
    launch(device, kernel, x, out, flags)
    np.testing.assert_allclose(out, [np.exp2(x), np.maximum(x, 0.5), np.copysign(3, x)], rtol=1e-3)
    assert (flags == (x < 0)).all()


def test_python_numbers_give_python_numbers():
    assert cute.math.sqrt(2) == math.sqrt(2)
    assert cute.math.exp(1.0, fastmath=True) == pytest.approx(math.e, rel=1e-15)
    assert cute.math.sincos(0.0) == (0.0, 1.0)
    assert (
        repr((cute.math.max(2, 3), cute.math.isinf(1e300), cute.math.round(-2.5)))
        == "(3, False, -3.0)"
    )


def test_a_python_number_takes_the_type_of_a_float_beside_it():
    assert type(cute.math.max(Float16(1), 0.5)) is Float16
    assert type(cute.math.max(Int32(1), 0.5)) is Float32


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="numbers and TensorSSAs, not str"):
        cute.math.sin("1")
    with pytest.raises(ValueError, match="has no rounding mode"):
        cute.math.sqrt(Float32(2), approx=True, rounding="rz")
    with pytest.raises(ValueError, match="'up' is not a valid RoundingMode"):
        cute.math.add(Float32(2), 1, rounding="up")
    with pytest.raises(TypeError, match="rounds only to nearest"):
        cute.math.add(Float16(2), 1, rounding="rz")
