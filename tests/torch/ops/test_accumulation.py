"""A weight's gradient goes to its `main_grad`, in FP32."""

import pytest
import torch

import warploom.torch as wt
from warploom.operators.fusion.activation import relu

BIG = 2.0**16  # BF16 can't add the gradient to it.


def grouped(x, weight):
    ends = torch.tensor([3, 3, 7], dtype=torch.int32, device=x.device)
    return wt.grouped_matmul(x, weight.mT, ends, lambda accum: relu(accum))


STEPS = {
    "linear": (wt.linear, (8, 8)),
    "grouped": (grouped, (3, 8, 8)),
    "bias": (lambda x, w: wt.linear(x, w, x[0]), (8, 8)),
    "matmul": (wt.matmul, (8, 8)),
    "batched": (lambda x, w: wt.matmul(x, w.mT), (2, 8, 8)),
    "broadcast": (lambda x, w: wt.matmul(x.expand(2, 8, 8), w), (1, 8, 8)),
    "mlp": (lambda x, w: wt.mlp(x, w, w, relu), (8, 8)),
}


def check(step, shape, place="cpu", dtype=torch.bfloat16, at_once=list):
    x = torch.randint(-1, 2, (8, 8), device=place).to(dtype)
    weight = torch.randint(-1, 2, shape, device=place).to(dtype).requires_grad_()
    (expected,) = torch.autograd.grad(step(x, weight).sum(), weight)
    weight.main_grad = torch.full(shape, BIG, device=place)
    for loss in at_once(step(x, weight).sum() for _ in range(2)):
        loss.backward()
    assert expected.any() and torch.equal(weight.main_grad, BIG + 2 * expected.float())
    assert weight.grad is None


@pytest.mark.parametrize("name", ["linear", "grouped"])
def test_the_kernel_adds_it(place, name):
    check(*STEPS[name], place)


@pytest.mark.parametrize("name", STEPS)
def test_every_op_adds_it(interpreted, name):
    check(*STEPS[name])
    with torch.autocast("cpu", torch.bfloat16):
        check(*STEPS[name], dtype=torch.float32)


@pytest.mark.parametrize("name", ["bias", "grouped", "mlp"])
@pytest.mark.sampled(1)
def test_a_compiled_step_adds_it(place, name):
    step, shape = STEPS[name]
    # `aot_eager` copies into the buffer, and so refuses a backward pass that waited meanwhile.
    backend, at_once = ("inductor", list) if place == "cuda" else ("aot_eager", iter)
    check(torch.compile(step, fullgraph=True, backend=backend), shape, place, at_once=at_once)


def with_buffer(*shape):
    weight = torch.ones(8, 8, requires_grad=True)
    weight.main_grad = torch.zeros(shape or (8, 8))
    return torch.ones(8, 8, requires_grad=True), weight


def test_only_a_pass_that_would_add_to_grad_adds_to_it(interpreted):
    x, weight = with_buffer()
    torch.autograd.grad(wt.linear(x, weight).sum(), x)
    wt.linear(x, weight).sum().backward(inputs=[x])
    assert (torch.autograd.grad(wt.linear(x, weight).sum(), weight)[0] == 8).all()
    wt.linear(x, weight[:4]).sum().backward()
    assert not weight.main_grad.any() and weight.grad.sum() == 4 * 8 * 8


def test_megatrons_hook_is_told(interpreted):
    x, weight = with_buffer()
    weight.grad_added_to_main_grad, weight.zero_out_wgrad = False, True
    wt.linear(x, weight).sum().backward()
    assert weight.grad_added_to_main_grad and not weight.grad.any()
    assert (weight.main_grad == 8).all()


def test_a_buffer_of_another_shape_is_refused():
    with pytest.raises(ValueError, match=r"`main_grad` must have its shape, \(8, 8\)"):
        wt.linear(*with_buffer(64))
