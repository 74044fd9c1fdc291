"""Epilogues with several outputs, with reductions, and with no D."""

import pytest
import torch

import warploom.torch as wt
from warploom.operators.fusion import activation as act


def statistics(accum, bias):
    D = act.gelu(accum + bias)
    norms, top = act.sqrt(act.sum(D * D, dim=-1)), act.max(abs(D))
    return norms, D, top, accum


def in_halves(accum, bias):
    gate, up = (accum + bias).chunk(2, -1)
    D, both = act.silu(gate) * up, act.cat([gate * up, -gate], -1)
    columns, least = act.sum(accum * accum, dim=-2, keepdim=True), act.min(both, dim=-1)
    return D, both, columns, least


def without_result(accum, bias):
    return {"mean": act.sum(act.tanh(accum * bias), dim=(0, -1)) / 8}


def cross_entropy(accum, bias):
    top = act.max(accum).detach()
    totals = act.logsumexp(accum + bias, dim=-1)
    return totals, top


def backward(step, inputs, order=1):
    inputs = [x.detach().requires_grad_() for x in inputs]
    found = step(*inputs)
    last = found = list(found) if isinstance(found, tuple) else [found]
    for left in reversed(range(order)):
        loss = sum((x.float() - 1).square().sum() for x in last)
        last = list(torch.autograd.grad(loss, inputs, create_graph=left > 0))
        found = found + last
    return found


def assert_near(found, expected, tolerance=1e-4):
    for one, other in zip(found, expected, strict=True):
        assert one.shape == other.shape
        assert (one.double() - other).norm() <= tolerance * other.norm()


def case(epilogue, place="cpu", batch=(2,)):
    def ours(a, b, bias):
        return wt.matmul(a, b, epilogue, bias=bias)

    def theirs(a, b, bias):
        found = epilogue(a @ b, bias)
        return (*found.values(),)[0] if isinstance(found, dict) else found

    return ours, theirs, [torch.randn(x, device=place) / 2 for x in ((*batch, 5, 8), (8, 8), (8,))]


@pytest.mark.parametrize("epilogue", [statistics, in_halves, without_result, cross_entropy])
def test_gradients_match_float64(place, epilogue):
    ours, theirs, inputs = case(epilogue, place)
    assert_near(backward(ours, inputs), backward(theirs, [x.double() for x in inputs]))


@pytest.mark.parametrize("epilogue", [statistics, in_halves, without_result, cross_entropy])
def test_other_derivatives_and_modes(interpreted, epilogue):
    ours, theirs, inputs = case(epilogue, batch=())
    assert_near(backward(ours, inputs, 3), backward(theirs, inputs, 3), 1e-3)
    for wrapped in (
        lambda f: lambda *x: torch.func.jvp(f, x, x)[1],
        lambda f: lambda a, *x: torch.vmap(lambda a: f(a, *x))(torch.stack([a, 2 * a])),
    ):
        assert_near(backward(wrapped(ours), inputs), backward(wrapped(theirs), inputs))
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_near(backward(compiled, inputs), backward(theirs, inputs))


def test_equal_maxima_share_a_gradient(interpreted):
    a = torch.tensor([[1.0], [3], [3]], requires_grad=True)
    wt.matmul(a, torch.ones(1, 2), lambda accum: {"top": act.max(accum)}).backward()
    assert a.grad.flatten().tolist() == [0, 0.5, 0.5]


def test_types(interpreted):
    a, b = torch.ones(5, 8).half(), torch.ones(8, 8).half()
    found = wt.matmul(a, b, statistics, bias=1.0, out_dtype={"top": torch.bfloat16})
    assert [x.dtype for x in found] == [torch.float32, torch.float16, torch.bfloat16, torch.float16]
    with pytest.raises(ValueError, match="pass a dict"):
        wt.matmul(a, b, without_result, bias=1.0, out_dtype=torch.float32)


def by_group(accum):
    D = act.tanh(accum)
    totals = act.sum(D * D, dim=-2)
    return D, totals


def test_a_tensor_for_an_output_receives_it_and_may_have_a_total_for_each_group(place):
    ends = [2, 2, 5]
    offsets = torch.tensor(ends, dtype=torch.int32, device=place)

    def ours(a, b):
        totals = a.new_empty(3, 8)
        return wt.grouped_matmul(a, b, offsets, by_group, totals=totals), totals

    def theirs(a, b):
        parts = [by_group(a[start:end] @ w) for w, start, end in zip(b, [0, *ends], ends)]
        return torch.cat([*[x for x, _ in parts], 0 * a[5:]]), torch.stack([x for _, x in parts])

    inputs = [torch.randn(x, device=place) / 2 for x in ((7, 8), (3, 8, 8))]
    assert_near(backward(ours, inputs), backward(theirs, [x.double() for x in inputs]))
    with pytest.raises(ValueError, match="`totals` must have shape"):
        wt.grouped_matmul(*inputs, offsets, by_group, totals=inputs[0].new_empty(4, 8))
