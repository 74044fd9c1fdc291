import itertools

import numpy as np
import pytest
from products import BF16, Framed, integers, poisoned, wide

import warploom
from warploom.operators.auxiliary.elementwise import evaluate
from warploom.operators.fusion import activation
from warploom.operators.fusion.activation import cat, silu
from warploom.operators.fusion.expression import parameter, term_of
from warploom.operators.fusion.traced import from_terms

X, Y, SCALE = map(parameter, ("x", "y", "scale"))


def program(inputs, **outputs):
    return from_terms(tuple(inputs.split()), {name: term_of(x) for name, x in outputs.items()})


@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((19, 264), BF16, "rows"),
        ((2, 3, 5, 12), np.float32, "rows"),
        ((70, 3), np.float16, "odd"),
        ((9, 40), np.float16, "columns"),
    ],
)
def test_halves_are_read_and_written(device, shape, dtype, layout):
    gate, up = X.chunk(2, -1)
    traced = program("x y scale", out=cat([Y * up * SCALE, Y * silu(gate)], -1))
    random, doubled = np.random.default_rng(0), (*shape[:-1], 2 * shape[-1])
    x, y = random.normal(size=doubled).astype(dtype), random.normal(size=shape).astype(dtype)
    out = poisoned(device, doubled, dtype, layout)
    operands = {"scale": 0.5, "x": Framed(device, x, layout).view, "y": device.put(y)}
    evaluate(traced, shape, operands | {"out": out.view})
    gate, up = np.split(wide(x), 2, -1)
    expected = np.concatenate([wide(y) * up * 0.5, wide(y) * gate / (1 + np.exp(-gate))], -1)
    tolerance = 2**-7 if dtype is BF16 else 2**-10
    np.testing.assert_allclose(out.read(), expected, rtol=tolerance, atol=tolerance / 4)


@pytest.mark.parametrize(
    "shape", [(2, 37, 520), (1, 3, 1101), (1, 300, 3), (2, 0, 520), (2, 37, 0)]
)
def test_reductions_over_each_mode(device, shape):
    value = X * Y
    traced = program(
        "x y",
        by_column=activation.sum(value, dim=(0, 1)),
        by_row=activation.max(value, dim=-1),
        by_batch=activation.sum(value, dim=(1, 2)),
        mean=activation.sum(value) / 4,
    )
    x, y = integers(shape), integers((shape[1], 1), np.float32, seed=1)
    values = wide(x) * wide(y)
    expected = {
        "by_column": values.sum((0, 1)),
        "by_row": values.max(-1, initial=-np.inf),
        "by_batch": values.sum((1, 2)),
        "mean": values.sum(keepdims=True) / 4,
    }
    outputs = {name: device.put(np.full(x.shape, 96, np.float32)) for name, x in expected.items()}
    evaluate(traced, shape, {"x": device.put(x), "y": device.put(y), **outputs})
    for name, found in outputs.items():
        np.testing.assert_array_equal(device.get(found), expected[name], name)


@pytest.mark.parametrize("ends", [[0, 3, 3, 16, 41], [0, 0, 0, 0, 0]])
def test_rows_past_the_last_group_take_no_part(device, ends):
    value = X + Y
    traced = program(
        "x y",
        out=value,
        by_group=activation.sum(cat([value, X], -1), dim=-2),
        by_row=activation.sum(value, dim=-1),
        total=activation.sum(value),
    )
    x, y, values = integers((60, 40)), integers((5, 1, 40), seed=1), np.zeros((60, 40))
    x[ends[-1] :], by_group = np.nan, np.zeros((5, 80))
    for group, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        values[start:end] = wide(x[start:end]) + wide(y[group])
        by_group[group] = np.hstack([values[start:end], wide(x[start:end])]).sum(0)
    expected = {"out": values, "by_group": by_group, "by_row": values.sum(1), "total": values.sum()}
    outputs = {name: device.put(np.full(x.shape, 96, np.float32)) for name, x in expected.items()}
    inputs = {"x": device.put(x), "y": device.put(y)}
    evaluate(traced, x.shape, inputs | outputs, device.put(np.int32(ends)))
    for name, found in outputs.items():
        np.testing.assert_array_equal(device.get(found), expected[name], name)


def test_repeated_calls_follow_their_rows_and_numbers(device):
    traced = program(
        "x scale",
        by_row=activation.sum(X, dim=-1),
        by_column=activation.sum(X, dim=-2),
        out=X * SCALE,
    )
    for m, scale in [(8, 2), (8, 3), (8, 4), (40, 5), (1, 6), (3, 7)]:
        x = integers((m, 8), np.int32, seed=scale)
        expected = {"by_row": x.sum(1), "by_column": x.sum(0), "out": x * scale}
        outputs = {name: device.put(np.full_like(y, 96, np.int32)) for name, y in expected.items()}
        evaluate(traced, x.shape, {"scale": scale, "x": device.put(x), **outputs})
        for name, found in outputs.items():
            np.testing.assert_array_equal(device.get(found), expected[name], name)


@pytest.mark.parametrize("arch", ["sm_80", "sm_100a"])
def test_an_output_may_be_an_input_on_any_architecture(arch):
    x = np.float32([[1, -2], [3, 4]])
    with warploom.simulate(arch=arch):
        evaluate(program("x", out=X * X), x.shape, {"x": x, "out": x})
    assert x.tolist() == [[1, 4], [9, 16]]


def test_bad_calls_name_their_cause(simulator):
    traced, x = program("x", out=-X), np.zeros((4, 6), np.float32)
    with pytest.raises(ValueError, match="lacks a tensor for its output `out`"):
        evaluate(traced, x.shape, {"x": x})
    with pytest.raises(ValueError, match=r"does not broadcast to \(4, 5\)"):
        evaluate(traced, (4, 5), {"x": x, "out": np.zeros((4, 5), np.float32)})
    with pytest.raises(ValueError, match="must not overlap"):
        evaluate(traced, (3, 6), {"x": x[:3], "out": x[1:]})
    with pytest.raises(ValueError, match="no `accum` and no `D`"):
        evaluate(program("", out=parameter("accum")), x.shape, {"out": x})
