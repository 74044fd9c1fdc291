"""A convolution's gradients against float64."""

import pytest
import torch
import torch.nn.functional as F

import warploom.torch as wt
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


def test_gradients_have_gradients(place):
    def penalty(convolve):
        def of(x, weight):
            result = convolve(x, weight, stride=2, padding=1)
            found = torch.autograd.grad(result.square().sum(), (x, weight), create_graph=True)
            return torch.cat([each.flatten() for each in found])

        return of

    inputs = leaves(place, torch.float32, (2, 6, 3), (5, 3, 3))
    assert_like_float64(penalty(wt.conv), penalty(by_torch), inputs, 1e-5)
