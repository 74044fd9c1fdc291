"""What a product saves, and what its backward pass runs."""

import weakref

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import warploom.torch as wt
from warploom.operators import calls
from warploom.operators.fusion.activation import gelu, relu, sigmoid, swiglu
from warploom.torch.ops import elementwise


def leaves(*shapes, dtype=torch.bfloat16):
    return [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]


def saved_by(step, **named):
    """Return the name of each tensor that a step saves, or for a new one its shape and type."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        named["D"] = step()
    names = {x.data_ptr(): name for name, x in named.items()}
    return {names.get(x.data_ptr(), (*x.shape, x.dtype)) for x in saved}


PRODUCT = 6, 16, torch.bfloat16


@pytest.mark.parametrize(
    ("epilogue", "frozen", "expected"),
    [
        (lambda accum, r: 2 * accum + r, "", {"a", "b"}),
        (lambda accum, r: accum + r, "a", {"a"}),
        (lambda accum, r: accum + r, "ab", set()),
        (lambda accum, r: accum * r, "r", {"a", "b", "r"}),
        (lambda accum, r: accum * r, "ab", {PRODUCT}),
        (lambda accum, r: relu(accum + r), "", {"a", "b", "D"}),
        (lambda accum, r: sigmoid(accum + r), "b", {"b", "D"}),
        (lambda accum, r: gelu(accum + r), "", {"a", "b", PRODUCT}),
        (lambda accum, r: swiglu(accum + r), "", {"a", "b", PRODUCT}),
        (lambda accum, r: gelu(accum) + r, "ab", set()),
        (lambda accum, r: gelu(accum) + r, "abr", set()),
    ],
)
def test_only_what_the_derivative_reads_is_saved(interpreted, epilogue, frozen, expected):
    named = dict(zip("abr", leaves((6, 8), (8, 16), (6, 16))))
    a, b, r = [x.requires_grad_(name not in frozen) for name, x in named.items()]
    assert saved_by(lambda: wt.matmul(a, b, epilogue, r=r), **named) == expected


def test_a_frozen_weight_saves_no_input(interpreted):
    x, weight, bias = leaves((6, 8), (16, 8), (16,))
    weight.requires_grad_(False)
    for step in (lambda: wt.linear(x, weight, bias), lambda: wt.matmul(x, weight.T)):
        assert saved_by(step, x=x, weight=weight) == {"weight"}


def test_no_product_is_computed_again(interpreted):
    a, b = leaves((6, 8), (8, 16))
    with FlopCounterMode(display=False) as counter:
        wt.matmul(a, b, lambda accum: swiglu(accum)).sum().backward()
    assert counter.get_total_flops() == 3 * 2 * 6 * 8 * 16


def test_a_gradient_that_only_passes_through_takes_no_kernel(interpreted, monkeypatch):
    monkeypatch.setattr(elementwise, "evaluate", None)
    a, b, r = leaves((6, 8), (8, 16), (6, 16))
    wt.matmul(a, b, lambda accum, r: accum + r, r=r).sum().backward()
    assert (r.grad == 1).all()


def test_the_saved_product_and_its_gradient_are_freed_before_the_gemms(interpreted, monkeypatch):
    (a, b), kept, alive = leaves((6, 8), (8, 16)), [], []

    def keep(x):
        kept.append(weakref.ref(x.untyped_storage()))
        return x.detach()

    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: keep(x) if x.shape == PRODUCT[:2] else x, lambda x: x
    ):
        result = wt.matmul(a, b, lambda accum: swiglu(accum))
    result.register_hook(lambda gradient: keep(gradient) is None or None)
    compute = calls.compute
    monkeypatch.setattr(
        calls, "compute", lambda *args: alive.extend(x() for x in kept) or compute(*args)
    )
    (result * 2).sum().backward()
    assert alive == [None] * 4


def test_a_kink_is_where_it_was_before_rounding(interpreted):
    a = torch.tensor([[1, 2.0**-10]], dtype=torch.bfloat16, requires_grad=True)
    b = torch.ones(2, 1, dtype=torch.bfloat16)
    wt.matmul(a, b, lambda accum, bias: relu(accum + bias) + 1, bias=-1.0).backward()
    assert (a.grad == 1).all()


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_weights_gradient_has_its_layout(interpreted, is_transposed):
    x, offsets = torch.ones(8, 8), torch.tensor([3, 8], dtype=torch.int32)
    for shape, step in [
        ((8, 8), lambda w: wt.linear(x, w)),
        ((8, 8), lambda w: wt.matmul(x, w)),
        ((8, 8), lambda w: wt.matmul(w, x, lambda accum: gelu(accum))),
        ((8, 8), lambda w: wt.mlp(x, x, w, gelu)),
        ((2, 8, 8), lambda w: wt.grouped_matmul(x, w, offsets)),
    ]:
        weight = (torch.ones(shape).mT if is_transposed else torch.ones(shape)).requires_grad_()
        assert torch.autograd.grad(step(weight).sum(), weight)[0].stride() == weight.stride()


def test_gradients_that_autograd_hands_on_without_data(simulator):
    x, weight, bias = leaves((2, 8), (4, 8), (4,), dtype=torch.float32)
    result = wt.linear(x, weight, bias)
    assert not torch.autograd.grad(result.sgn().sum(), x, retain_graph=True)[0].any()
    batch = torch.ones(3, 2, 4)
    assert (torch.autograd.grad(result, bias, batch, is_grads_batched=True)[0] == 2).all()


def weighted(accum, scale):
    D = gelu(accum * scale)
    return D, D.sum()


@pytest.mark.parametrize(
    "shapes",
    [
        ((8,), (8,), ()),
        ((8,), (8, 4), (4,)),
        ((2, 3, 8), (8,), (2, 1)),
        ((2, 3, 4, 8), (8, 4), (2, 1, 1, 4)),
        ((2, 1, 4, 8), (3, 8, 4), (4, 4)),
    ],
)
@pytest.mark.sampled(1)
def test_any_rank(simulator, shapes):
    def epilogue(accum, scale):
        return dict(zip("DS", weighted(accum, scale)))

    a, b, scale = inputs = leaves(*shapes, dtype=torch.float32)
    found = [wt.matmul(a, b), *wt.matmul(a, b, epilogue, scale=scale)]
    expected = [a @ b, *weighted(a @ b, scale)]
    for results in (found, expected):
        results += torch.autograd.grad(sum(x.square().sum() for x in results), inputs)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)
