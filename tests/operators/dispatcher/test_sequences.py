"""When several calls share a shortcut. Nothing is compiled: launches take notes."""

from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch
from runtime.fake_tensors import on_fake_gpu

import warploom.torch as wt
from warploom.operators.dispatcher import choosing, sequences, shortcuts
from warploom.operators.fusion.activation import swiglu
from warploom.runtime import plans
from warploom.torch.ops import layers


@pytest.fixture
def launches(gpu, monkeypatch):
    """Each launch's kernel, and the values that it is given by name."""
    notes = []

    def kernel_to_launch(checked, config):
        variant = checked.variant(config)
        names = [*checked.leaves, *variant.workspaces, *variant.integers]
        plan = SimpleNamespace(arguments=[SimpleNamespace(name=name) for name in names])
        passed = [name for name, leaf in checked.leaves.items() if leaf.source is not None]

        def prepare(given):
            own = [*passed, *variant.workspaces]
            return lambda values, *_: notes.append((variant.kernel, dict(zip(own, values))))

        return variant, SimpleNamespace(plan=plan, prepare=prepare), None

    monkeypatch.setattr(choosing, "kernel_to_launch", kernel_to_launch)
    return notes


def gated(accum, bias, scale):
    return swiglu(accum + bias) * scale


def tensors():
    shapes = (300, 64), (4, 128, 64), (4, 64, 64), (300, 8), (300, 8), (128,)
    types = [torch.bfloat16] * 3 + [torch.int64, torch.float32, torch.float32]
    return [on_fake_gpu(torch.zeros(shape, dtype=dtype)) for shape, dtype in zip(shapes, types)]


def flow(launches, inputs, scale):
    """Call `moe`, and return its launches with each address numbered as it first appears."""
    launches.clear()
    result = wt.moe(*inputs[:5], gated, bias=inputs[5], scale=scale)
    assert result.shape == (300, 64) and result.dtype == torch.bfloat16
    numbers = {x.data_ptr(): at for at, x in enumerate((*inputs, result))}

    def numbered(name, value):
        if name == "workspace":  # One call's may be another's too.
            return None
        return value if isinstance(value, float) else numbers.setdefault(value, len(numbers))

    return [(kernel, {k: numbered(k, x) for k, x in given.items()}) for kernel, given in launches]


def test_a_sequence_launches_as_its_calls_do(launches, monkeypatch):
    inputs = tensors()
    flow(launches, inputs, 3.0)
    expected = flow(launches, inputs, 2.0)  # While it is recorded, no address is used twice.
    plans.clear()
    for scale in (4.0, 5.0):
        flow(launches, inputs, scale)
    monkeypatch.setattr(shortcuts, "run_sequence", None)
    assert len(expected) == 4 and flow(launches, tensors(), 2.0) == expected


def test_what_a_sequence_passes_on_does_not_overlap(launches):
    inputs = tensors()
    for _ in range(3):
        flow(launches, inputs, 2.0)
    (_, sort), (_, up), (_, down), _ = launches
    sizes = {sort["offsets"]: 4 * 4, sort["workspace"]: 5 * 4 * 4}
    sizes |= {sort[name]: 2400 * 4 for name in ("tokens", "scales", "out")}
    sizes |= {call["c"]: 2400 * 64 * 2 for call in (up, down)}
    starts = sorted(sizes)
    assert len(starts) == 7 and all(a + sizes[a] <= b for a, b in pairwise(starts))


def test_calls_with_a_copy_between_them_are_not_replayed(launches, monkeypatch):
    inputs = tensors()
    inputs[0] = inputs[0].mT.contiguous().mT
    for _ in range(2):
        flow(launches, inputs, 2.0)
    monkeypatch.setattr(sequences.Recording, "run", None)  # Nor are they recorded again.
    flow(launches, inputs, 2.0)
    assert launches[1][1]["a"] != inputs[0].data_ptr()


def test_a_tensor_that_is_passed_twice_is_not_taken_for_one(launches):
    x, w, other = (on_fake_gpu(torch.zeros(64, 64, dtype=torch.bfloat16)) for _ in range(3))
    for w_out in (w, w, w, other):
        launches.clear()
        wt.mlp(x, w, w_out, torch.relu)
    assert other.data_ptr() in launches[1][1].values()
    assert other.data_ptr() not in launches[0][1].values()


@pytest.mark.parametrize(
    ("recipe", "has_main_grad"), [("blockwise", False), ("rowwise", True), ("tensorwise", False)]
)
def test_each_pass_of_an_fp8_layer_is_one_sequence(launches, monkeypatch, recipe, has_main_grad):
    monkeypatch.setattr(layers, "with_unit_stride", on_fake_gpu)

    def step():
        shapes = (300, 72), (40, 72), (40,), (300, 40)
        x, weight, bias, gradient = (on_fake_gpu(torch.zeros(each)) for each in shapes)
        x, weight, kept = x.requires_grad_(), weight.requires_grad_(), []
        x.register_hook(kept.append)
        if has_main_grad:
            weight.main_grad = on_fake_gpu(torch.zeros(40, 72))
            monkeypatch.setattr(type(x), "data", property(lambda self: self), raising=False)
            kept.append(weight.main_grad)
        else:
            weight.register_hook(kept.append)
        result = wt.linear(x, weight, bias, fp8=recipe)
        kept += [x, weight, bias, gradient, result, *result.grad_fn.saved_tensors]
        forward = among(kept)
        result.backward(gradient)
        layouts = [(y.shape, y.stride(), y.dtype, y.untyped_storage().nbytes()) for y in kept]
        return forward + among(kept), layouts

    def among(tensors):
        """Take the launches, with each address as its tensor's number, or else a later one."""
        numbers = {tensor.data_ptr(): at for at, tensor in enumerate(tensors)}
        found = [
            (
                kernel,
                [numbers.setdefault(given[x], len(numbers)) for x in given if x != "workspace"],
            )
            for kernel, given in launches
        ]
        launches.clear()
        return found

    step()
    expected = step()  # While it is recorded, no address is used twice.
    monkeypatch.setattr(shortcuts, "run_sequence", None)
    assert len(expected[0]) == 6 and step() == expected
