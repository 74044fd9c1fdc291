"""A convolution's gradients against float64."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

import warploom
import warploom.torch as wt
from warploom.operators.auxiliary.filter_gradient import Sm90FilterGradientOperator, _Problem
from warploom.operators.fusion.activation import swiglu
from warploom.torch import conv_gradients


def by_torch(x, weight, **steps):
    convolve = getattr(F, f"conv{x.dim() - 2}d")
    return convolve(x.movedim(-1, 1), weight.movedim(-1, 1), **steps).movedim(1, -1)


def leaves(place, dtype, *shapes):
    return [torch.randn(shape, device=place).to(dtype).requires_grad_() for shape in shapes]


def assert_like_float64(ours, reference, inputs, tolerance=6e-3):
    doubles = [x.detach().double().requires_grad_() for x in inputs]
    actual, expected = ours(*inputs), reference(*doubles)
    gradient = torch.randn_like(actual)
    found = actual, *torch.autograd.grad(actual, inputs, gradient)
    for x, y in zip(found, (expected, *torch.autograd.grad(expected, doubles, gradient.double()))):
        assert x.shape == y.shape and (x - y).norm() <= tolerance * y.norm()


@pytest.mark.parametrize(
    ("images", "filters", "steps"),
    [
        ((2, 7, 6, 3), (5, 3, 2, 3), {"stride": (2, 1), "padding": (1, 3), "dilation": (1, 2)}),
        ((2, 11, 3), (5, 3, 3), {"stride": 3, "padding": 2, "dilation": 2}),
        ((1, 4, 5, 6, 3), (5, 1, 2, 2, 3), {"stride": (2, 2, 4), "dilation": (1, 2, 2)}),
        ((0, 5, 3), (5, 2, 3), {}),
    ],
)
@pytest.mark.sampled(1)
def test_any_steps_and_channels(place, monkeypatch, images, filters, steps):
    monkeypatch.setattr(conv_gradients, "_MAX_WINDOW_BYTES", 1)  # An image at a time.
    inputs = leaves(place, torch.float32, images, filters)
    assert_like_float64(
        lambda *x: wt.conv(*x, **steps), lambda *x: by_torch(*x, **steps), inputs, 1e-6
    )


@pytest.mark.parametrize(
    ("images", "filters", "steps"),
    [
        ((3, 9, 8, 72), (24, 2, 3, 72), {"stride": (1, 2), "padding": (0, 1), "dilation": (2, 1)}),
        ((1, 3, 4, 5, 8), (8, 2, 1, 2, 8), {"padding": (1, 0, 0)}),
    ],
)
def test_hopper_reads_the_windows_by_tma(device, monkeypatch, images, filters, steps):
    place = "cuda" if device.is_gpu else "cpu"
    if not device.is_gpu or torch.cuda.get_device_capability() == (9, 0):
        monkeypatch.delattr(conv_gradients, "_windows")
    x, weight = leaves(place, torch.bfloat16, images, filters)
    assert_like_float64(
        lambda w: wt.conv(x.detach(), w, **steps),
        lambda w: by_torch(x.detach().double(), w, **steps),
        [weight],
    )


@pytest.mark.parametrize("channels", [(128, 128), (256, 256), (64, 64), (512, 512)])
def test_the_filter_gradient_fills_its_waves(channels):
    device = SimpleNamespace(sm_count=132)
    problem = _Problem(None, 9 * channels[0], channels[1], 50_000)
    best = Sm90FilterGradientOperator.rank(problem, device)[0]
    ctas = -(-problem.m // best.tile_m) * -(-problem.filters // best.tile_n) * best.split_k
    assert ctas >= 0.8 * (ctas + -ctas % device.sm_count)


def test_gradients_have_gradients(place):
    def penalty(convolve):
        def of(x, weight):
            result = convolve(x, weight, stride=2, padding=1)
            found = torch.autograd.grad(result.square().sum(), (x, weight), create_graph=True)
            return torch.cat([each.flatten() for each in found])

        return of

    inputs = leaves(place, torch.float32, (2, 6, 3), (5, 3, 3))
    assert_like_float64(penalty(wt.conv), penalty(by_torch), inputs, 1e-5)


def gated(accum, bias, residual):
    return swiglu(accum + bias) + residual


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.sampled(1)
def test_an_epilogue_and_its_operands(place, is_compiled):
    def ours(x, weight, bias, residual):
        return wt.conv(x, weight, gated, stride=2, padding=1, bias=bias, residual=residual)

    def reference(x, weight, *operands):
        return gated(by_torch(x, weight, stride=2, padding=1), *operands)

    if is_compiled:
        ours = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    shapes = (2, 6, 5, 3), (10, 3, 3, 3), (10,), (2, 3, 3, 5)
    assert_like_float64(ours, reference, leaves(place, torch.float32, *shapes), 1e-5)


def test_a_batch_norm_gets_its_statistics_from_the_epilogue(place):
    def with_sums(accum):
        return {"D": accum, "sums": accum.sum((0, 1)), "squares": accum.square().sum((0, 1))}

    def normalised(y, sums, squares):
        return (y - sums / 8) * (squares / 8 - (sums / 8) ** 2).rsqrt()

    assert_like_float64(
        lambda x, weight: normalised(*wt.conv(x, weight, with_sums)),
        lambda x, weight: normalised(*with_sums(by_torch(x, weight)).values()),
        leaves(place, torch.float32, (2, 6, 3), (5, 3, 3)),
        1e-5,
    )


def test_forward_mode_and_the_one_line_call(place):
    inputs = tuple(leaves(place, torch.float32, (2, 6, 3), (5, 3, 3)))
    ours = torch.func.jvp(lambda *x: wt.conv(*x, lambda accum: accum.tanh()), inputs, inputs)
    expected = torch.func.jvp(lambda *x: by_torch(*[y.double() for y in x]).tanh(), inputs, inputs)
    torch.testing.assert_close(ours, expected, check_dtype=False, atol=1e-4, rtol=1e-4)
    assert_like_float64(warploom.conv, by_torch, inputs, 1e-6)
