"""`linear_cross_entropy` against float64."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

import warploom
import warploom.torch as wt
from warploom.operators.dispatcher import library
from warploom.torch.ops import cross_entropy


def problem(place, dtype=torch.bfloat16):
    shapes = (2, 5, 16), (43, 16), (43,)
    target = torch.randint(43, (2, 5), device=place)
    target[0, :3] = torch.tensor([-100, 0, 42])
    return *[torch.randn(x, device=place).to(dtype).requires_grad_() for x in shapes], target


@pytest.mark.parametrize(
    ("reduction", "has_bias", "is_compiled", "recompute"),
    [
        ("mean", False, False, False),
        ("none", True, False, True),
        ("sum", True, True, True),
        ("none", True, True, False),
    ],
)
@pytest.mark.sampled(1)
def test_loss_and_gradients(place, monkeypatch, reduction, has_bias, is_compiled, recompute):
    if has_bias:  # Three slices, of which the last is short.
        monkeypatch.setattr(cross_entropy, "_SLICE_BYTES", 0)
        monkeypatch.setattr(cross_entropy, "_SLICE_CLASSES", 16)
    *inputs, target = problem(place)
    inputs, ours = inputs[: 2 + has_bias], wt.linear_cross_entropy
    if is_compiled:
        ours = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    doubles = [x.detach().double().requires_grad_() for x in inputs]
    loss = ours(*inputs[:2], target, *inputs[2:], reduction=reduction, recompute=recompute)
    expected = F.cross_entropy(F.linear(*doubles).mT, target, reduction=reduction)
    torch.testing.assert_close(loss, expected.float(), atol=1e-4, rtol=1e-5)
    weights = torch.rand_like(loss)
    found = torch.autograd.grad(loss, inputs, weights)
    for x, y in zip(found, torch.autograd.grad(expected, doubles, weights.double())):
        assert (x - y).norm() <= 6e-3 * y.norm()


def test_saved_logits_that_round_coarsely_leave_a_sure_row_with_no_gradient(place):
    x = torch.full((1, 8), 251.0, dtype=torch.bfloat16, device=place, requires_grad=True)
    weight = torch.tensor([[3.0] * 7 + [2.0], [1.0] * 8], dtype=torch.bfloat16, device=place)
    wt.linear_cross_entropy(x, weight, torch.tensor([0], device=place)).backward()
    assert not x.grad.any()


def test_recomputed_logits_are_not_saved_and_a_frozen_head_gets_no_gradient(place):
    (x, weight, _, target), saved = problem(place), []
    with torch.autograd.graph.saved_tensors_hooks(lambda y: saved.append(y) or y, lambda y: y):
        wt.linear_cross_entropy(x, weight.detach(), target, recompute=True).backward()
    assert [y.shape for y in saved if 43 in y.shape] == [weight.shape]
    assert x.grad[0, 1].any() and not x.grad[0, 0].any()


def test_bad_arguments_are_named():
    x, weight, _, target = problem("cpu")
    with pytest.raises(RuntimeError, match="not a class"):
        wt.linear_cross_entropy(x, weight[:42], target)
    with pytest.raises(ValueError, match=r"not \(2, 5, 16\), \(43, 16\), \(5, 2\)"):
        wt.linear_cross_entropy(x, weight, target.T)
    with pytest.raises(TypeError, match=r"not torch\.float32"):
        wt.linear_cross_entropy(x, weight, target.float())
    with pytest.raises(ValueError, match="not 'average'"):
        wt.linear_cross_entropy(x, weight, target, reduction="average")


@pytest.mark.slow
@pytest.mark.parametrize(("has_bias", "recompute"), [(False, False), (True, False), (False, True)])
def test_no_kernel_spills_at_a_real_models_size(monkeypatch, has_bias, recompute):
    kernels, compiled = set(), library.compiled
    idle = SimpleNamespace(run=lambda arguments: None)
    monkeypatch.setattr(library, "compiled", lambda kernel: kernels.add(kernel) or idle)
    shapes = [(8188, 4096), (32000, 4096), (32000,)][: 2 + has_bias]
    x, weight, *bias = (torch.empty(x, dtype=torch.bfloat16, requires_grad=True) for x in shapes)
    target = torch.zeros(len(x), dtype=torch.int64)
    with warploom.simulate(multiprocessors=132):
        wt.linear_cross_entropy(x, weight, target, *bias, recompute=recompute).backward()
    spills = [each.spill_bytes for kernel in kernels for each in compiled(kernel).kernels]
    assert len(spills) > 3 and not any(spills)
