"""The derivatives of epilogues, against those that torch finds for the same function."""

import re

import pytest
import torch
import torch.nn.functional as F
from random_epilogues import random_epilogue, reference

import warploom.torch as wt
from warploom.operators.fusion import activation as act

ENDS = [2, 2, 5]
PROBLEMS = [((6, 4), None), ((2, 6, 4), None), ((6, 4), ENDS), ((4, 4), None)]


def wanting(tensor, dtype=torch.float32, place="cpu"):
    if not isinstance(tensor, torch.Tensor):
        return tensor
    tensor = tensor.detach().to(place)
    return tensor.to(dtype).requires_grad_() if tensor.is_floating_point() else tensor


def gradients_of(result, inputs, gradient):
    return torch.autograd.grad(result, inputs, gradient.to(result), materialize_grads=True)


def assert_all_close(found, expected, function):
    for one, other in zip(found, expected, strict=True):
        tolerance = 1e-4 * (1 + other.abs().max().item())
        message = function.__doc__
        torch.testing.assert_close(
            one.cpu().to(other), other, rtol=1e-4, atol=tolerance, msg=message
        )


def random_case(seed, place="cpu"):
    """Return our function of a random epilogue's inputs, torch's, those inputs and the epilogue."""
    (*batch, m, n), ends = PROBLEMS[seed % 4]
    function, operands = random_epilogue(seed, (*batch, m, n), ends and len(ends))
    a = torch.randint(-1, 2, (*batch, m, 4)).float()
    b = torch.randint(-1, 2, (len(ends), 4, n) if ends else (4, n)).float()
    offsets = ends and torch.tensor(ends, dtype=torch.int32, device=place)
    keep, alpha = operands["keep"].to(place), operands["alpha"]

    def ours(a, b, p, q, r):
        if ends:
            return wt.grouped_matmul(a, b, offsets, function, p=p, q=q, r=r, keep=keep, alpha=alpha)
        return wt.matmul(a, b, function, p=p, q=q, r=r, keep=keep, alpha=alpha)

    def theirs(a, b, p, q, r):
        given = operands | {"p": p, "q": q, "r": r}
        if not ends:
            return reference(function, a @ b, given)
        rows = [a[start:end] @ w for w, start, end in zip(b, [0, *ends], ends)]
        return reference(function, torch.cat([*rows, 0 * a[ends[-1] :] @ b[0]]), given, ends)

    return ours, theirs, (a, b, *[operands[name] for name in "pqr"]), function


def backward(step, inputs, place="cpu", dtype=torch.float32, frozen=()):
    given = [
        wanting(x, dtype, place).requires_grad_(at not in frozen) for at, x in enumerate(inputs)
    ]
    result = step(*given)
    gradient = torch.linspace(-1, 2, result.numel()).view(result.shape)
    return result, *gradients_of(result, [x for x in given if x.requires_grad], gradient)


def test_random_programs_in_both_modes(interpreted):
    for seed in range(120):
        ours, theirs, inputs, function = random_case(seed)
        frozen = [(), (), (0, 2), (1, 3, 4), (2, 3, 4)][seed % 5]  # It changes what is saved.
        found, expected = (backward(step, inputs, frozen=frozen) for step in (ours, theirs))
        assert_all_close(found, expected, function)
        # There torch's two modes disagree.
        if seed % 3 == 0 and not re.search(r"(?<!\.)clamp|=\(", function.__doc__):
            tangents = tuple(map(torch.randn_like, inputs))
            found, expected = (torch.func.jvp(step, inputs, tangents) for step in (ours, theirs))
            assert_all_close(found, expected, function)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.sampled(2)
def test_random_epilogues_in_eager_mode_and_compiled(place, seed):
    ours, theirs, inputs, function = random_case(1000 + seed, place)
    expected = backward(theirs, inputs, dtype=torch.float64)
    backend = "inductor" if place == "cuda" else "aot_eager"
    for step in (ours, torch.compile(ours, fullgraph=True, backend=backend)):
        assert_all_close(backward(step, inputs, place), expected, function)


@pytest.mark.parametrize(
    "function",
    [
        torch.relu,
        torch.abs,
        torch.sqrt,
        torch.log,
        F.leaky_relu,
        F.hardswish,
        lambda x: x.clamp(0, 3),
        lambda x: x.clamp(3, 0),
        lambda x: x.clamp(min=0),
        lambda x: act.max(x, 0),
        lambda x: torch.minimum(x, -x),
        lambda x: x**0,
        lambda x: x**0.5,
        lambda x: x**-1,
        lambda x: x**x,
        lambda x: torch.where(x > 0, torch.log(x), 0.0),
    ],
)
def test_kinks_and_poles(interpreted, function):
    x = torch.tensor([[-3.0], [0], [3], [1]], requires_grad=True)
    (expected,) = torch.autograd.grad(function(x).sum(), x)
    result = wt.matmul(x, torch.ones(1, 1), lambda accum: function(accum))
    torch.testing.assert_close(torch.autograd.grad(result.sum(), x)[0], expected, equal_nan=True)


def gradient_at(value, epilogue, **operands):
    x = torch.full((8, 8), value, requires_grad=True)
    wt.matmul(x, torch.eye(8), epilogue, **operands).sum().backward()
    return x.grad[0, 0]


def test_epilogues_that_compute_alike_keep_their_own_kinks(simulator):
    assert gradient_at(0.0, lambda accum: act.relu(accum)) == 0
    assert gradient_at(0.0, lambda accum: act.maximum(accum, 0)) == 0.5
    assert gradient_at(0.0, lambda accum: act.clamp(accum, 0)) == 1


def test_comparisons_are_numbers_and_masks_are_exact(simulator):
    assert gradient_at(0.0, lambda accum: accum * ((accum >= 0) + (accum >= -1))) == 2
    keep = torch.ones(8, 8, dtype=torch.bool)
    assert gradient_at(1.0, lambda accum, keep: torch.where(keep, accum, 0.0), keep=keep) == 1
    ids = torch.full((8,), 2**24, dtype=torch.int32)
    assert gradient_at(1.0, lambda accum, i, j: accum * (i != j), i=ids, j=ids + 1) == 1


def test_rows_of_no_group_take_no_part(place):
    a, b = torch.ones(8, 4, device=place), torch.ones(2, 4, 4, device=place)
    a[5:] = torch.nan
    a, b, scale = (x.requires_grad_() for x in (a, b, torch.ones(4, device=place)))
    offsets = torch.tensor([2, 5], dtype=torch.int32, device=place)
    result = wt.grouped_matmul(a, b, offsets, lambda accum, s: s * torch.log(accum), s=scale)
    of_a, of_b, of_scale = torch.autograd.grad(result.sum(), (a, b, scale), create_graph=True)
    assert of_a[:, 0].tolist() == [1] * 5 + [0] * 3 and of_b[:, 0, 0].tolist() == [0.5, 0.75]
    assert of_scale[0].item() == pytest.approx(5 * torch.tensor(4.0).log())
    assert all(x.isfinite().all() for x in torch.autograd.grad(of_scale.sum(), (a, b)))


def test_a_gradient_is_that_of_the_epilogue_as_it_was_at_the_call(simulator):
    a, results = torch.ones(8, 8, requires_grad=True), []
    for scale in (2.0, 3.0):
        results.append(wt.matmul(a, torch.ones(8, 8), lambda accum: accum * scale))  # noqa: B023
    assert [torch.autograd.grad(y.sum(), a)[0][0, 0] for y in results] == [16, 24]
