"""Epilogues under `torch.compile(fullgraph=True)`: every kind of callable, and never stale."""

import dataclasses
import os
from functools import partial

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import warploom
import warploom.torch as wt

SCALE = 2.0
X = torch.eye(8)


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


@dataclasses.dataclass
class Gain:
    value: float

    def __call__(self, accum):
        return accum * self.value

    def method(self, accum):
        return max(accum * self.value, 0)


class Layer(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain, self.activation = gain, torch.nn.ReLU()

    def finish(self, accum):
        return self.activation(accum) * self.gain

    def forward(self, x):
        return wt.matmul(x, x, self.finish)


def times(accum, value):
    return np.maximum(accum * value, 0)


def by_default(value):
    return lambda accum, value=value: accum * value


FORMS = {
    "object": lambda x, gain: wt.matmul(x, x, gain),
    "method": lambda x, gain: wt.matmul(x, x, gain.method),
    "new object": lambda x, gain: wt.matmul(x, x, Gain(gain.value)),
    "new method": lambda x, gain: wt.matmul(x, x, Gain(gain.value + 0).method),
    "partial": lambda x, gain: wt.matmul(x, x, partial(times, value=gain.value)),
    "closure": lambda x, gain: wt.matmul(x, x, lambda accum: relu(accum) * gain.value),  # noqa: F821
    "default": lambda x, gain: wt.matmul(x, x, by_default(gain.value)),
    "source": lambda x, gain: wt.matmul(x, x, "def f(accum, v): return accum * v", v=gain.value),
    "one line": lambda x, gain: warploom.matmul(x, x, epilogue=gain),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.sampled(2)
def test_every_kind_of_callable_follows_its_values(simulator, form):
    step, gain = compiled(FORMS[form]), Gain(0.0)
    for gain.value in (2.0, 3.0):
        assert step(X, gain)[0, 0] == gain.value


def test_layers_that_compute_alike_share_a_graph(simulator):
    counter = CompileCounterWithBackend("eager")
    step = compiled(lambda layer: layer(X), counter)
    assert [step(Layer(gain))[0, 0] for gain in (2.0, 2.0, 2.0, 3.0)] == [2, 2, 2, 3]
    assert counter.frame_count == 2


def test_a_closure_that_is_an_argument(simulator):
    def shifted_by(number):
        return lambda accum: accum + number

    step = compiled(lambda f: wt.matmul(X, X, f))
    assert [step(shifted_by(number))[0, 0] for number in (1, 2)] == [2, 3]


def scaled(accum):
    return accum * SCALE * float(os.environ.get("SOME_GAIN", 1))


def test_both_passes_follow_a_global_and_the_environment(simulator, monkeypatch):
    a, step = X.clone().requires_grad_(), compiled(lambda a: wt.matmul(a, X, scaled))
    results = [step(a)]
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    results.append(step(a))
    monkeypatch.setenv("SOME_GAIN", "2")
    results.append(step(a))
    assert [y[0, 0] for y in results] == [2, 3, 6]
    assert [torch.autograd.grad(y.sum(), a)[0][0, 0] for y in results] == [2, 3, 6]


def test_a_size_in_a_closure(simulator):
    def averaged(x):
        count = x.shape[1] + 0
        return wt.matmul(x, x.T, lambda accum: accum / count)

    step = compiled(averaged, dynamic=True)
    assert [step(torch.ones(8, k))[0, 0] for k in (8, 16)] == [1, 1]


@pytest.mark.parametrize("values", [[1.5 + i for i in range(12)], list(range(2, 14))])
def test_a_number_operand_is_a_run_time_value(place, values):
    counter = CompileCounterWithBackend("inductor" if place == "cuda" else "aot_eager")
    step = compiled(lambda x, a: wt.matmul(x, x, lambda accum, a: accum * a, a=a), counter)
    assert [step(X.to(place), value)[0, 0].item() for value in values] == values
    assert counter.frame_count <= 2


def sets_an_attribute(gain, items):
    gain.value = 5.0
    return wt.matmul(X, X, gain)


def sets_an_item(gain, items):
    items[0] = 5.0
    return wt.matmul(X, X, lambda accum: accum * items[0])


def sets_a_global(gain, items):
    global SCALE
    SCALE = 5.0
    return wt.matmul(X, X, scaled)


@pytest.mark.parametrize("function", [sets_an_attribute, sets_an_item, sets_a_global])
def test_a_change_made_inside_the_graph_breaks_it(simulator, monkeypatch, function):
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    with pytest.raises(Exception, match="pass the value as an operand"):
        compiled(function)(Gain(2.0), [2.0])
    assert torch.compile(function, backend="eager")(Gain(2.0), [2.0])[0, 0] == 5


def test_a_tensor_as_a_default_breaks_the_graph(simulator):
    def step(bias):
        return wt.matmul(X, X, lambda accum, bias=bias: accum + bias)

    def outside(accum, bias=torch.ones(8)):  # noqa: B008
        return accum + bias

    with pytest.raises(Exception, match="pass it by name"):
        compiled(step)(torch.ones(8))
    assert torch.compile(step, backend="eager")(torch.ones(8))[0, 0] == 2
    assert torch.compile(lambda: wt.matmul(X, X, outside), backend="eager")()[0, 0] == 2
