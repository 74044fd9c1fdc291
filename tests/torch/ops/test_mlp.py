"""`mlp`, against the same layers in torch."""

import pytest
import torch
import torch.nn.functional as F
from layers import WRAPPERS, Ops, assert_near, backward
from torch.utils.flop_counter import FlopCounterMode

import warploom.torch as wt
from warploom.operators.fusion.activation import gelu, relu, swiglu


def gated(accum, bias, scale):
    return swiglu(accum + bias) * scale


# An activation, the rows of `w_in`, and its operands' shapes, for an `x` of (2, 3, 8).
CASES = {
    "gated": (gated, 32, {"bias": (32,), "scale": (2, 3, 1)}),
    "gelu": (lambda accum, bias: gelu(accum + bias), 16, {"bias": (1, 1, 16)}),
    "relu": (lambda accum, bias: relu(accum + bias), 16, {"bias": (3, 16)}),
    "linear": (lambda accum, scale: accum * scale, 16, {"scale": ()}),
    "half": (lambda accum: accum.chunk(2, -1)[0] + gelu(accum.chunk(2, -1)[1]), 32, {}),
    "torch's": (F.gelu, 16, {}),
    "module": (torch.nn.SiLU(), 16, {}),
    "swiglu": (swiglu, 32, {}),
}


def case(name, place="cpu", dtype=torch.float32, recompute=False):
    activation, rows, operands = CASES[name]

    def ours(x, w_in, w_out, *values):
        return wt.mlp(
            x, w_in, w_out, activation, recompute=recompute, **dict(zip(operands, values))
        )

    def theirs(x, w_in, w_out, *values):
        return F.linear(activation(F.linear(x, w_in), *values), w_out)

    shapes = (2, 3, 8), (rows, 8), (24, 16), *operands.values()
    return ours, theirs, [torch.randn(x, device=place).div(2).to(dtype) for x in shapes]


@pytest.mark.parametrize(("name", "dtype"), [("gated", torch.bfloat16), ("relu", torch.float32)])
def test_gradients_match_float64(place, name, dtype):
    ours, theirs, inputs = case(name, place, dtype, recompute=True)
    expected = backward(theirs, [x.double() for x in inputs])
    assert_near(backward(ours, inputs), expected, 1.5e-2 if dtype == torch.bfloat16 else 1e-5)


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled(4)
def test_every_activation_with_any_inputs_frozen_and_twice(interpreted, name, recompute):
    ours, theirs, inputs = case(name, recompute=recompute)
    doubles = [x.double() for x in inputs]
    for frozen in ((), (0,), (0, 1), (2,), (1, 2, 3), (0, 1, 3, 4)):
        assert_near(backward(ours, inputs, frozen, 2), backward(theirs, doubles, frozen, 2))
    with torch.no_grad():
        assert_near([ours(*inputs)], [theirs(*doubles)])


@pytest.mark.parametrize(("recompute", "widths"), [(False, [16, 32]), (True, [32])])
def test_only_six_products_run_and_little_is_saved(interpreted, recompute, widths):
    ours, _, inputs = case("gated", recompute=recompute)
    inputs, saved, gradient = [x.requires_grad_() for x in inputs], [], torch.ones(2, 3, 24)
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x)
    with Ops() as ops, hooks, FlopCounterMode(display=False) as counter:
        torch.autograd.grad(ours(*inputs), inputs, gradient)
    assert sorted(ops.names) == ["warploom::fused_matmul"] * 2 + ["warploom::matmul"] * 4
    assert counter.get_total_flops() == 6 * 6 * (32 * 8 + 24 * 16)
    new = [x for x in saved if x.data_ptr() not in [y.data_ptr() for y in inputs]]
    assert [x.shape for x in new] == [(6, width) for width in widths]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_under_torchs_other_modes(interpreted, wrapper):
    ours, theirs, inputs = case("gated")
    expected = backward(theirs if wrapper == "compiled" else WRAPPERS[wrapper](theirs), inputs)
    assert_near(backward(WRAPPERS[wrapper](ours), inputs), expected)


def test_under_autocast_and_with_no_rows(interpreted):
    ours, theirs, inputs = case("gelu")
    with torch.autocast("cpu", torch.bfloat16):
        found = backward(ours, inputs)
    assert [x.dtype for x in found] == [torch.bfloat16] + [torch.float32] * 4
    assert_near(found, backward(theirs, inputs), 2e-2)
    assert not backward(ours, [inputs[0][:0], *inputs[1:]])[2].any()


def test_it_is_exported_whole(interpreted):
    class Layer(torch.nn.Module):
        def forward(self, x, w_in, w_out):
            return wt.mlp(x, w_in, w_out, swiglu)

    _, theirs, inputs = case("swiglu")
    program = torch.export.export(Layer(), tuple(inputs))
    assert torch.ops.warploom.mlp.default in [node.target for node in program.graph.nodes]
    assert_near(backward(program.module(), inputs), backward(theirs, inputs))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"w_in": torch.ones(16, 8)}, r"must be \(2 \* inner, 8\)"),
        ({"w_out": torch.ones(1, 8, 16)}, r"`w_out` \(N, inner\)"),
        ({"w_out": None}, "`w_out` must be a torch tensor"),
        ({"scale": torch.ones(3, 1)}, "does not broadcast over the leading modes"),
        ({"activation": "def f(accum, bias, scale): return {'F': accum}"}, "returns only `D`"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    given = {"x": torch.ones(4, 8), "w_in": torch.ones(32, 8), "w_out": torch.ones(8, 16)}
    with pytest.raises((TypeError, ValueError), match=message):
        wt.mlp(**given | {"activation": gated, "bias": 1.0, "scale": 2.0} | change)


def test_fp8_operands_have_gradients_that_are_not_rounded_on_the_way(place):
    def narrow(x):
        return x.to(torch.float8_e4m3fn)

    def ours(x, w_in, w_out):
        return wt.mlp(narrow(x), narrow(w_in), narrow(w_out), swiglu)

    def theirs(x, w_in, w_out):
        hidden = swiglu(x @ w_in.T)
        return (hidden + (narrow(hidden.float()).double() - hidden).detach()) @ w_out.T

    inputs = [narrow(torch.randn(rows, 16, device=place) / 3).float() for rows in (16, 32, 16)]
    # Autograd rounds each input's own gradient to FP8.
    assert_near(backward(ours, inputs), backward(theirs, [x.double() for x in inputs]), 4e-2)
