"""`warploom.matmul` and its kin never drop a derivative, and tell autograd what they write."""

import pytest
import torch
from torch.autograd import forward_ad

import warploom
import warploom.torch as wt
from warploom.operators import DenseTensor, Load, PerformanceControls, ScaledOperand, ScaleMode


def both(accum):
    D = -accum
    return D, accum


def test_a_gradient_is_recorded_for_whichever_input_wants_one(place):
    x, bias = torch.ones(8, 8, device=place), torch.ones(8, device=place, requires_grad=True)
    y = warploom.matmul(DenseTensor(x), x, epilogue=lambda accum, b: accum * b, b=Load(bias))
    assert torch.autograd.grad(y.sum(), bias)[0][0] == 64
    assert warploom.matmul(x, x, epilogue=lambda accum, b=bias: accum * b).requires_grad
    with torch.no_grad():
        assert not warploom.matmul(x, x.clone().requires_grad_()).requires_grad


def test_a_recorded_call_means_what_the_plain_one_does(place):
    x = torch.full((16, 16), 1 + 2**-12, device=place)
    wanting, tf32 = x.clone().requires_grad_(), PerformanceControls(allow_tf32=True)
    with torch.autocast(place, torch.bfloat16):
        assert torch.equal(warploom.matmul(wanting, x), warploom.matmul(x, x))
    options = {"performance": tf32, "out_dtype": warploom.Float32}
    assert warploom.matmul(wanting, x, **options)[0, 0] == 16 != warploom.matmul(x, x)[0, 0]


def scaled(x):
    return ScaledOperand(torch.ones(8, 16).to(torch.float8_e4m3fn), x[0], ScaleMode.RowWise)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: warploom.matmul(x, torch.eye(8), out=torch.empty(8, 8)),
        lambda x: warploom.matmul(torch.eye(8), torch.eye(8), out=x),
        lambda x: warploom.matmul(x, torch.eye(8), epilogue=both, accum=torch.empty(8, 8)),
        lambda x: warploom.matmul(x, x, epilogue=lambda accum: {"F": accum}, F=torch.empty(8, 8)),
        lambda x: warploom.matmul(x, torch.eye(8).numpy()),
        lambda x: warploom.matmul(scaled(x), scaled(x)),
    ],
)
def test_a_derivative_that_would_be_lost_is_refused(call):
    with pytest.raises(RuntimeError, match="doesn't support automatic differentiation"):
        call(torch.ones(8, 8, requires_grad=True))
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="or has a tangent"):
        call(forward_ad.make_dual(torch.ones(8, 8), torch.ones(8, 8)))


@pytest.mark.parametrize("name", ["out", "accum"])
def test_autograd_notices_that_a_saved_tensor_was_written(place, name):
    x = torch.ones(8, 8, device=place)
    outputs = {"out": x.clone(), "accum": x.clone()}
    for _ in range(3):  # The later calls take the short way.
        weight, saved = x.clone().requires_grad_(), x.clone()
        losses = (weight * outputs[name]).sum(), (weight * x).sum()
        warploom.matmul(x, saved, epilogue=both, **outputs)
        losses[1].backward()
        with pytest.raises(RuntimeError, match="inplace"):
            losses[0].backward()


def test_inputs_may_be_given_by_name_and_operands_may_have_their_names(simulator):
    x = torch.eye(8)
    for matmul in (warploom.matmul, wt.matmul):
        assert torch.equal(matmul(b=x, a=2 * x), 2 * x)
        assert matmul(x, x, epilogue=lambda accum, a, b: a * accum + b, a=2, b=x)[0, 0] == 3
        with pytest.raises(TypeError, match="lacks its input `b`"):
            matmul(x)
