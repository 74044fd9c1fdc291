"""Inputs and float64 references for the tests of the PyTorch functions."""

import itertools

import torch

from warploom.operators.fusion.activation import silu


def leaf(place, *shape):
    return torch.randn(shape, device=place).bfloat16().requires_grad_()


def assert_near(actual, expected, tolerance=1e-2):
    assert actual.shape == expected.shape
    assert (actual.double() - expected).norm() <= tolerance * expected.double().norm()


def assert_same_gradients(ours, reference, *inputs):
    doubles = [x.detach().double().requires_grad_() for x in inputs]
    actual, expected = ours(*inputs), reference(*doubles)
    gradient = torch.randn_like(actual)
    assert_near(actual, expected)
    found = torch.autograd.grad(actual, inputs, gradient)
    for one, other in zip(found, torch.autograd.grad(expected, doubles, gradient.double())):
        assert_near(one, other)


def by_group(a, b, offsets):
    ends = offsets.tolist()
    parts = [a[start:end] @ w for w, (start, end) in zip(b, itertools.pairwise([0, *ends]))]
    return torch.cat([*parts, a.new_zeros(len(a) - ends[-1], b.shape[-1])])


def swiglu(accum):
    gate, up = accum.chunk(2, -1)
    return silu(gate) * up
