"""Gates in alternating columns and RoPE, whose elements read other columns than their own."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from epilogue_kernels import on_kernels
from products import BF16, E4M3, grouped_product, integers, poisoned, scaled, wide, without_hopper

import warploom
from warploom import operators as ops
from warploom.operators.auxiliary.elementwise import evaluate
from warploom.operators.fusion.activation import (
    cat,
    clamp,
    column_index,
    interleave,
    relu,
    rope,
    sum,
    swiglu,
)
from warploom.operators.fusion.expression import parameter, term_of
from warploom.operators.fusion.serialisation import from_text, to_text
from warploom.operators.fusion.traced import from_terms
from warploom.operators.fusion.tracing import trace

unswapped = on_kernels("sm80", "sm90", "split_k", "sm100")


def tables(rows, head_dim, dtype=np.float32):
    """Small integers stand for cos and sin, so that results are exact."""
    rng = np.random.default_rng(0)
    return {x: rng.integers(-2, 3, (rows, head_dim // 2)).astype(dtype) for x in ("cos", "sin")}


def alternating(accum, bias, C):
    both = accum + bias
    gate, up = both[..., ::2], both[..., 1::2]
    D = relu(gate) * (clamp(up, -1, 1) + 2) + C
    return {"D": D, "both": both + column_index(both), "totals": sum(both, dim=-2)}


@unswapped
@pytest.mark.sampled(1)
def test_a_gate_in_alternating_columns(run):
    run(alternating, (19, 80), {"both": BF16}, bias=integers((80,)), C=integers((19, 40)))


def test_alternating_columns_of_an_odd_width(run):
    run(alternating, (5, 22), bias=integers((22,), np.int8), C=integers((5, 11)))


def test_alternating_columns_in_groups(device):
    def epilogue(accum):
        return {"D": swiglu(accum, interleaved=True), "F": accum}

    a, b, ends = integers((21, 8)), integers((2, 8, 48)), np.array([3, 18], np.int32)
    D, F = poisoned(device, (21, 24), np.float32), poisoned(device, (21, 48))
    warploom.grouped_matmul(*map(device.put, (a, b, ends)), epilogue=epilogue, out=D.view, F=F.view)
    expected = epilogue(grouped_product(a, b, ends))
    np.testing.assert_allclose(D.read(), expected["D"], atol=1e-5)
    np.testing.assert_array_equal(F.read(), expected["F"])


def test_the_references_rotate_as_complex_numbers_do():
    x, angles = torch.randn(3, 2, 16, dtype=torch.float64), torch.randn(3, 1, 8).double()
    turn, operands = torch.exp(1j * angles), (x.flatten(1), angles[:, 0].cos(), angles[:, 0].sin())
    halves = torch.complex(*x.chunk(2, -1)) * turn
    torch.testing.assert_close(rope(*operands, 16), cat([halves.real, halves.imag], -1).flatten(1))
    pairs = torch.complex(x[..., ::2], x[..., 1::2]) * turn
    expected = interleave(pairs.real, pairs.imag).flatten(1)
    torch.testing.assert_close(rope(*operands, 16, interleaved=True), expected)


@unswapped
@pytest.mark.sampled(1)
def test_rope_on_the_queries_and_keys(run):
    def epilogue(accum, bias, cos, sin):
        halves = rope(accum + bias, cos, sin, 32, columns=64)
        return {"D": halves, "pairs": rope(accum + bias, cos, sin, 32, interleaved=True)}

    run(epilogue, (2, 9, 96), bias=integers((96,)), **tables(9, 32))


@pytest.mark.parametrize(("head_dim", "interleaved"), [(80, False), (6, True)])
def test_rope_with_heads_of_other_sizes(run, head_dim, interleaved):
    def epilogue(accum, cos, sin):
        return rope(accum + column_index(accum), cos * 2, sin, head_dim, interleaved=interleaved)

    run(epilogue, (3, 3 * head_dim), **tables(3, head_dim, BF16))


@pytest.mark.parametrize("is_hopper", [False, True])
def test_rope_follows_the_scales_of_both_columns(device, is_hopper):
    def epilogue(accum, cos, sin):
        return rope(accum, cos, sin, 48)

    values, mode = (integers((5, 16), E4M3), integers((96, 16), E4M3)), ops.ScaleMode.RowWise
    (of_a, a), (of_b, b) = (scaled(device, x, mode, seed) for seed, x in enumerate(values))
    given = {name: device.put(x) for name, x in tables(5, 48).items()}
    operands = (
        ops.ScaledOperand(device.put(values[0]), of_a, mode),
        ops.ScaledOperand(device.put(values[1]).T, of_b.T, mode),
    )
    with nullcontext() if is_hopper else without_hopper():
        found = warploom.matmul(*operands, out_dtype=np.float32, epilogue=epilogue, **given)
    np.testing.assert_array_equal(device.get(found), epilogue(a @ b.T, **tables(5, 48)))


@pytest.mark.parametrize("dtype", [BF16, np.int8])
def test_a_program_with_no_product(device, dtype):
    def program(x, y, cos, sin):
        halves, pairs = rope(x, cos, sin, 16), rope(x, cos, sin, 16, interleaved=True)
        return {"F": interleave(halves * y[..., 1::2], pairs + y[..., ::2])}

    inputs = {"x": integers((5, 48), dtype), "y": integers((5, 96), dtype), **tables(5, 16, dtype)}
    traced = from_terms(tuple(inputs), {"F": term_of(program(*map(parameter, inputs))["F"])})
    F = poisoned(device, (5, 96), dtype, "rows" if dtype is BF16 else "odd")
    evaluate(traced, (5, 48), {"F": F.view, **{x: device.put(y) for x, y in inputs.items()}})
    np.testing.assert_array_equal(F.read(), program(*map(wide, inputs.values()))["F"])


@pytest.mark.parametrize("function", [alternating, lambda accum, c: rope(accum, c, -c, 16)])
def test_they_are_saved_and_opened(function):
    traced = trace(function)[0]
    assert from_text(to_text(traced, ())).traced == traced


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("rope(accum, c, c, 24)", "constant multiple of 16, not 24"),
        ("rope(accum, c, c, c)", "not a parameter"),
        ("rope(accum, c, c, 16, columns=8)", "whole heads of 16"),
        ("rope(accum, c, c, 32)", "each of a head's 16 pairs"),
        ("rope(accum, 1, 0, 48)", "rotates 48 columns together, but the result has 32"),
        ("rope(accum, c, c, 16) + c", "`c` is used both whole and as rope's table"),
        ("rope(accum, accum, c, 16)", "can't be made from `accum`"),
        ("swiglu(rope(accum, c, c, 16))", "can't be taken in halves"),
        ("rope(swiglu(accum), c, c, 16)", "can't take a half"),
        ("rope(rope(accum, 1, 0, 32), c, c, 16)", "only in the same way"),
        ("rope(accum, 1, 0, 32) + rope(accum, c, c, 16)", "only one head_dim"),
        ("swiglu(accum) + swiglu(accum, True)", "both by chunk and in alternating"),
        ("cat([accum, c], -1)[..., ::2]", "not both"),
        ("interleave(accum, accum)", "`D` can't be a cat or an interleave"),
    ],
)
def test_refusals(body, message):
    a, b, c = (np.zeros(shape, np.float16) for shape in ((2, 8), (8, 32), (2, 8)))
    with pytest.raises(ValueError, match=message):
        warploom.matmul(a, b, epilogue=f"def f(accum, c): return {body}", c=c)


def test_an_input_that_is_rotated_is_not_replaced():
    a, b, c = (np.zeros(shape, np.float16) for shape in ((2, 8), (8, 32), (2, 32)))
    with pytest.raises(ValueError, match=r"must not overlap `epilogue\.c`"):
        warploom.matmul(a, b, epilogue=lambda accum, c: rope(accum + c, 0, 1, 32), c=c, out=c)
