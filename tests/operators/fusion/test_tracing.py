"""What a function is traced into, and when two are the same."""

import itertools
import math
import os
import sys
import types
from functools import partial

import numpy as np
import pytest
import torch

from warploom.operators.fusion import EpilogueArguments
from warploom.operators.fusion.activation import gelu_tanh, maximum, relu, silu, swiglu, where
from warploom.operators.fusion.tracing import trace as trace_with_defaults

SLOPE = 2.0


def trace(function):
    return trace_with_defaults(function)[0]


def traced(function, **operands):
    return EpilogueArguments.without_result(function, operands).traced


def reference(accum, bias):
    D = relu(accum * 2 + bias)
    return D


class Layer:
    scale = 2

    def __call__(self, accum, bias):
        return relu(accum * self.scale + bias)


@pytest.mark.parametrize(
    "function",
    [
        "def f(accum, bias): F = accum * 2.0 + bias; D = relu(F); return D",
        "\n    def f(accum, /, *, bias):\n        return {'D': max(accum * 2 + bias, 0)}\n",
        lambda accum, bias: torch.nn.functional.relu(torch.mul(accum, 2) + bias),
        lambda accum, bias: np.maximum(accum * np.float32(2) + bias, 0),
        lambda accum, bias: (accum.float() * 2 + bias).clamp(min=0),
        lambda accum, bias: -accum if SLOPE < 0 else max(accum * 2 + bias, 0),
        partial(lambda accum, bias, scale: relu(accum * scale + bias), scale=2),
        Layer(),
        Layer().__call__,
    ],
)
def test_spellings_of_one_epilogue_are_equal(function):
    assert {traced(function, bias=1.0)} == {traced(reference, bias=np.ones(3))}


@pytest.mark.parametrize(
    ("foreign", "own"),
    [
        (lambda x: torch.nn.functional.gelu(x, approximate="tanh"), gelu_tanh),
        (torch.nn.functional.silu, silu),
        (lambda x: torch.max(x, -x), lambda x: maximum(x, -x)),
        (lambda x: np.where(np.less(x, 1), x, 3), lambda x: where(x < 1, x, 3)),
        (lambda x: x.where(x > 1, 3), lambda x: where(x > 1, x, 3)),
        (lambda x: torch.cat([x, -x], dim=-1).chunk(2, -1)[1], lambda x: -x),
        (lambda x: (np.concatenate((x, -x), axis=-1) * 2).chunk(2, -1)[0], lambda x: x * 2),
        (lambda x: torch.chunk(x, 2, dim=-1)[1], lambda x: x.chunk(2, -1)[1]),
    ],
)
def test_functions_of_torch_and_numpy(foreign, own):
    assert trace(lambda accum: foreign(accum)) == trace(lambda accum: own(accum))


def test_a_number_after_a_tensor_is_a_mode_for_a_method_and_a_value_for_the_builtin():
    found = trace(lambda accum: {"D": max(accum, 1), "a": accum.max(1), "b": np.sum(accum, axis=0)})
    assert found.reduced_modes == (("a", (1,)), ("b", (0,)))


def test_a_changed_closure_global_attribute_or_helper_is_noticed(monkeypatch):
    shift, layer, table = 0.0, Layer(), np.ones(1)

    def helper(x):
        return x * SLOPE

    def epilogue(accum):
        return layer(helper(accum), shift) * table[0]

    seen = [traced(epilogue)]
    assert traced(epilogue) is seen[0]
    shift = -0.0
    seen.append(traced(epilogue))
    monkeypatch.setitem(globals(), "SLOPE", 3.0)
    seen.append(traced(epilogue))
    layer.scale = 5
    seen.append(traced(epilogue))
    table[0] = 7
    seen.append(traced(epilogue))
    helper = relu  # noqa: F811
    assert len({*seen, traced(epilogue)}) == 6


def test_a_change_inside_a_torch_tensor_is_noticed():
    scale = torch.ones(())

    def epilogue(accum):
        return accum * scale.item()

    before = traced(epilogue)
    scale += 1
    assert traced(epilogue) != before


@pytest.mark.parametrize("source", ["import", "environment", "optimizer", "counter"])
def test_nothing_that_the_function_reads_goes_stale(source, monkeypatch):
    module, counter = types.ModuleType("some_settings"), itertools.count(2)
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=1)
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def epilogue(accum):
        from some_settings import SCALE

        values = SCALE, os.environ["SOME_GAIN"], optimizer.param_groups[0]["lr"], next(counter)
        return accum * float(
            values[("import", "environment", "optimizer", "counter").index(source)]
        )

    for value in (2, 3):
        module.SCALE = optimizer.param_groups[0]["lr"] = value
        monkeypatch.setenv("SOME_GAIN", str(value))
        assert trace(epilogue) == trace(f"def f(accum): return accum * {value}")


def test_an_augmented_assignment_to_a_value_with_one_name():
    def epilogue(accum, bias):
        gate, up = accum.chunk(2, -1)
        gate += bias
        gate *= up
        return {"D": gate}

    assert trace(epilogue) == trace(
        lambda accum, bias: (accum.chunk(2, -1)[0] + bias) * accum.chunk(2, -1)[1]
    )


def test_names_are_those_that_tuning_files_hold():
    def gated(accum, bias):
        D = swiglu(accum + bias).clamp(-1, 1).hardswish().leaky_relu()
        total = sum(D, dim=-1) / 2
        return D, accum, total

    assert [trace(reference).name, trace(gated).name] == [
        "epiloguea195c1e38abe",
        "epiloguef03a7858878b",
    ]


def test_a_lambda_that_is_made_again_is_traced_again_only_if_it_differs():
    def make(scale):
        return lambda accum: accum * scale

    assert traced(make(SLOPE)) is traced(make(SLOPE))
    assert traced(make(SLOPE)) != traced(make(4.0))


def test_outputs_are_named_by_the_return_and_equal_values_are_computed_once():
    def epilogue(accum):
        F = accum
        for _ in range(2):
            F = F * 2
        D = accum * 2 * 2
        return F, accum, D

    found = trace(epilogue)
    assert found.outputs == ("F", "accum", "D")
    assert [output.node for output in found.program.outputs] == [3, 0, 3]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (torch.nn.functional.gelu, TypeError, r"pass `lambda accum: f\(accum\)`"),
        (lambda x: x, ValueError, r"pass `lambda accum: f\(accum\)`"),
        ("def f(C, accum): return C", ValueError, "first parameter .* `accum`"),
        ("def f(accum, *rest): return accum", ValueError, r"unlike `\*rest`"),
        ("def f(accum): return {}", ValueError, "returns none"),
        ("def f(accum): return cat([accum, accum], -1)", ValueError, "`D` can't be a cat"),
        ("def f(accum): return {'F': cat([accum, accum])}", ValueError, r"only cat\(.x, y., -1"),
        ("def f(accum): x = cat([accum, 1], -1); return cat([x, x], -1)", ValueError, "joined"),
        ("def f(accum): return {'F': cat([accum, 1], -1) + accum}", ValueError, "the whole of"),
        ("def f(accum): D = accum", ValueError, "returns nothing"),
        ("def f(accum): D = accum; return D, -D", ValueError, "must list different variables"),
        ("def f(accum): D = accum; return D, D", ValueError, "must list different variables"),
        ("def f(accum, F): D = F; return (F if id(F) else accum), D", ValueError, "must list"),
        ("import os\ndef f(accum): return -accum", ValueError, "one `def`"),
        ("def f(accum): return -accum if accum > 0 else 0", TypeError, "use where"),
        ("def f(accum): return accum[0]", TypeError, "can't index"),
        ("def f(accum): return accum.softmax(-1)", AttributeError, "no `softmax`; it has"),
        ("def f(accum): return accum.chunk(2)[0]", ValueError, r"only chunk\(2, -1\)"),
        ("def f(accum): return swiglu(swiglu(accum))", ValueError, "halved again"),
        ("def f(accum): return swiglu(accum) + accum", ValueError, "uses the whole of `accum`"),
        ("def f(accum): return accum / sum(accum)", ValueError, "known only after the GEMM"),
        ("def f(accum): return gelu(accum, 'fast')", ValueError, "'none' or 'tanh'"),
        ("def f(accum): return sum(accum, dim=accum)", TypeError, "constant integers"),
        ("def f(accum): return {'D': accum, 's': max(sum(accum, 0))}", ValueError, "of its own"),
        ("def f(accum): x = accum; x += 1; return x + accum", TypeError, "under another name"),
        ("def f(accum): g, u = accum.chunk(2, -1); accum *= 2; return g * u", TypeError, "x = x"),
        ("def f(accum): g, u = accum.chunk(2, -1); g -= 1; return swiglu(accum)", TypeError, "x ="),
        (lambda accum: math.exp(accum), TypeError, "in place of those of math"),
        (lambda accum: accum + torch.ones(3), TypeError, "make that a parameter"),
        (lambda accum: np.ones(3) * accum, TypeError, "make that a parameter"),
        (lambda accum: torch.add(accum, 1, alpha=2), TypeError, "takes no alpha"),
        (lambda accum: torch.cumsum(accum, 0), TypeError, "no `cumsum`"),
        (None, TypeError, "a function or its source"),
    ],
)
def test_refusals(source, error, message):
    with pytest.raises(error, match=message):
        trace(source)


@pytest.mark.parametrize("function", [relu, swiglu])
def test_an_activation_is_an_epilogue_as_it_is(function):
    assert trace(function) == trace(lambda accum: function(accum))
