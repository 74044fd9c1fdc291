"""Derivatives that depend on places, and what the usual ones cost. `tests/torch` has the rest."""

import re
from collections import Counter

import numpy as np
import pytest
import torch
from products import BF16, without_hopper

import warploom
import warploom.torch as wt
from warploom import cute
from warploom.kernels.fusion.functions import Evaluation
from warploom.operators.fusion import activation as act
from warploom.operators.fusion.derivatives import pull_back, value_inputs
from warploom.operators.fusion.expression import parameter, term_of
from warploom.operators.fusion.traced import from_terms
from warploom.operators.fusion.tracing import trace

M, N = 5, 32


def pointwise(accum, bias, seed):
    dropped = act.dropout(accum + bias, 0.25, seed)
    rounded = accum + (act.round(accum) - accum).detach() + act.floor(accum)
    return act.logaddexp(dropped, bias) + rounded * act.cast(accum * 4, warploom.Float4E2M1FN)


def rotated(accum, bias, cos, sin):
    halves = act.rope(accum * bias, cos, sin, 16, columns=16)
    return act.tanh(halves) + act.rope(accum, cos, sin, 16, interleaved=True)


def alternating(accum, bias, seed):
    return act.swiglu(act.dropout(accum + bias, 0.25, seed), interleaved=True)


def cross_entropy(accum, bias, target):
    logits = accum + bias
    lse = act.logsumexp(logits, dim=-1)
    picked = act.sum(act.where(act.column_index(logits) == target, logits, 0), dim=-1)
    return lse, picked


@pytest.mark.parametrize("function", [pointwise, rotated, alternating, cross_entropy])
@pytest.mark.sampled(1)
def test_gradients_are_those_of_float64(device, function):
    torch.manual_seed(0)
    a, b, bias = (torch.randint(-4, 5, shape) / 4 for shape in ((M, 8), (8, N), (N,)))
    cos, sin = torch.randn(2, M, 8)
    others = {"seed": 3, "cos": cos, "sin": sin, "target": torch.randint(N, (M, 1))}

    def gradients(step, place, dtype):
        given = {x: y for x, y in others.items() if x in trace(function)[0].inputs}
        given = {x: y.to(place) if torch.is_tensor(y) else y for x, y in given.items()}
        inputs = [x.to(place, dtype).requires_grad_() for x in (a, bias)]
        found = step(inputs[0], b.to(place, dtype), bias=inputs[1], **given)
        result = found[0] - found[1] if isinstance(found, tuple) else found
        weights = torch.linspace(-1, 2, result.numel()).view(result.shape).to(result)
        return [x.cpu().double() for x in (result, *torch.autograd.grad(result, inputs, weights))]

    with without_hopper():
        place = "cuda" if device.is_gpu else "cpu"
        ours = gradients(lambda *x, **y: wt.matmul(*x, function, **y), place, torch.float32)
    theirs = gradients(lambda a, b, **y: function(a @ b, **y), "cpu", torch.float64)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def test_the_tables_of_rope_have_no_gradient_and_do_not_widen_the_result():
    (value,) = trace(rotated)[0].terms
    assert value_inputs(value) == {"accum", "bias"}
    with pytest.raises(ValueError, match="no derivative for its cos and sin"):
        pull_back([(value, parameter("g"))], ["cos"])


@pytest.mark.parametrize(
    ("function", "uses"),
    [(act.silu, {"tanh": 1}), (act.gelu_tanh, {"tanh": 1}), (act.gelu, {"tanh": 1, "ex2": 1})],
)
def test_an_activation_and_its_derivative_share_a_gate(simulator, function, uses):
    value = term_of(function(parameter("x")))
    (slope,) = pull_back([(value, parameter("accum"))], ["x"]).values()
    program = from_terms(("x",), {"D": slope, "F": value})
    x, F = np.linspace(-8, 8, 32).astype(BF16), np.empty((1, 32), BF16)
    a, b = np.eye(1, 8, dtype=BF16), np.ones((8, 32), BF16)
    with without_hopper():
        found = warploom.matmul(a, b, epilogue=program, x=x, F=F)
    exact = torch.tensor(x.astype(float), requires_grad=True)
    expected = function(exact), *torch.autograd.grad(function(exact).sum(), exact)
    for ours, theirs in zip((F, found), expected):
        np.testing.assert_allclose(ours[0].astype(float), theirs.detach(), 2**-8, 2**-9)

    @cute.kernel
    def kernel(values: cute.Tensor):
        computed = Evaluation(program.program, lambda node: values[int(node.name == "x")], True)
        values[0], values[1] = [computed[output.node] for output in program.program.outputs]

    @cute.jit
    def launch(values: cute.Tensor):
        kernel(values).launch(1, 1)

    (compiled,) = simulator.run(launch, np.zeros(2, np.float32)).kernels
    assert Counter(re.findall(r"(\w+)\.approx", compiled.ptx)) == uses
