"""A derivative is an ordinary program, which a kernel can run. `tests/torch` checks the rules."""

import numpy as np
import torch
from products import integers, without_hopper

import warploom
from warploom.operators.fusion import derivatives
from warploom.operators.fusion.activation import gelu, relu
from warploom.operators.fusion.traced import from_terms, terms_of
from warploom.operators.fusion.tracing import trace


def epilogue(accum, bias):
    return gelu(accum + bias) * relu(bias)


def test_a_backward_program_runs_as_an_epilogue(device):
    program = derivatives.backward(trace(epilogue)[0].written, ("accum", "bias"))
    terms = {output.name: terms_of(program)[output.node] for output in program.outputs}
    fused = from_terms(("bias", "D.grad"), {"D": terms["accum.grad"], "F": terms["bias.grad"]})
    a, b, bias, gradient = (integers((8, 8), np.float32, seed=seed) for seed in range(4))
    operands = {"bias": bias, "D.grad": gradient, "F": np.zeros_like(a)}
    placed = {name: device.put(x) for name, x in operands.items()}
    with without_hopper():
        found = warploom.matmul(device.put(a), device.put(b), epilogue=fused, **placed)
    _, pull_back = torch.func.vjp(epilogue, *map(torch.from_numpy, (a @ b, bias)))
    for ours, theirs in zip((found, placed["F"]), pull_back(torch.from_numpy(gradient))):
        np.testing.assert_allclose(device.get(ours), theirs, atol=1e-5)


def test_the_gradient_of_a_linear_epilogue_does_not_read_the_product():
    written = trace(lambda accum, scale, r: accum * scale + r)[0].written
    program = derivatives.backward(written, ("accum", "r"))
    assert {node.name for node in program.nodes if node.function == "input"} == {"D.grad", "scale"}
