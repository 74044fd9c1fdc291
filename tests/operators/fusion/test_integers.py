"""An epilogue's arithmetic on integers is exact, and a result's default type holds its values."""

import numpy as np
import pytest
from products import without_hopper

import warploom
from warploom.operators import ScaledOperand, ScaleMode
from warploom.operators.fusion import EpilogueArguments
from warploom.operators.fusion.activation import max, min, relu, sum, where

A, B = np.full((8, 2048), 127, np.int8), np.full((2048, 8), 127, np.int8)
A[:, 0] = np.arange(8)  # The products are past 2^24, and every other one is odd.
PRODUCT = A.astype(np.int64) @ B


def computed(device, epilogue, **operands):
    placed = {n: device.put(x) if isinstance(x, np.ndarray) else x for n, x in operands.items()}
    result = warploom.matmul(device.put(A), device.put(B), epilogue=epilogue, **placed)
    return device.get(result), placed


def test_sums_products_and_choices_are_exact(device):
    def epilogue(accum, c, count, keep):
        return where(keep * (accum != c), relu(3 * accum - c) + count, -abs(accum))

    operands = {"c": PRODUCT[1].astype(np.int32), "count": 2**24 + 1, "keep": np.arange(8) < 6}
    found, _ = computed(device, epilogue, **operands)
    assert found.dtype == np.int32 and (found == epilogue(PRODUCT, **operands)).all()


def test_reductions_and_other_outputs_are_exact_and_saturate(device):
    def epilogue(accum):
        D, squares, narrow, rest = accum, accum * accum, 33016000 - accum, (accum - 33016065) * 0.5
        rows, least, most = sum(accum, dim=-1) + 1, min(accum), max(-accum, dim=0)
        mean = sum(accum) / 64
        return D, squares, narrow, rest, mean, rows, least, most

    shapes = {
        "squares": ((8, 8), np.int64), "narrow": ((8, 8), np.int8), "rest": ((8, 8), np.float32),
        "mean": (1, np.float32), "rows": (8, np.int64), "least": (1, np.int32),
        "most": (8, np.int32),
    }  # fmt: skip
    _, outputs = computed(device, epilogue, **{n: np.zeros(*x) for n, x in shapes.items()})
    expected = dict(zip(shapes, epilogue(PRODUCT)[1:]))
    expected["narrow"] = expected["narrow"].clip(-128, 127)
    for name, found in outputs.items():
        assert (device.get(found) == expected[name].astype(shapes[name][1])).all(), name


def test_integers_beside_a_product_of_floats_are_compared_exactly(device):
    ones, ids = device.put(np.ones((8, 8), np.float16)), 2**40 + np.arange(8)
    operands = {"i": device.put(ids[:, None]), "j": device.put(ids), "b": device.put(np.ones(8))}
    with without_hopper():
        found = warploom.matmul(
            ones, ones, epilogue=lambda accum, i, j, b: accum * (i == j) + b, **operands
        )
    assert (device.get(found) == 8 * np.eye(8) + 1).all()


def test_a_default_result_is_not_truncated(simulator):
    a, scale = np.ones((16, 16), np.int8), np.float32([0.2])
    with without_hopper():
        scaled = warploom.matmul(*[ScaledOperand(x, scale, ScaleMode.TensorWise) for x in (a, a.T)])
        fused = warploom.matmul(a, a.T, epilogue=lambda accum, s: accum * s, s=0.04)
    assert [scaled[0, 0], fused[0, 0]] == pytest.approx([0.64, 0.64])


def test_an_int_that_only_meets_floats_compiles_as_a_float_does():
    def plan(alpha):
        result = np.zeros((2, 2), np.float16)
        bound = EpilogueArguments(lambda accum, x: accum * x, x=alpha, D=result).bind(result)
        return bound.plan, type(bound.arguments[0])

    assert plan(1) == plan(0.5) == plan(True)
