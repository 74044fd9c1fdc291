"""`moe`, against every expert on every token in torch."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from layers import WRAPPERS, Ops, assert_near, backward
from products import without_hopper
from torch.utils.flop_counter import FlopCounterMode

import warploom.torch as wt
from warploom.operators.fusion.activation import relu, swiglu

EXPERTS, HIDDEN, INNER, N = 4, 8, 16, 24
# Expert 2 has no token, one token has no expert, and one has the same expert twice.
IDS = [[3, 0], [-1, -1], [1, 1], [0, 3], [-1, 3], [3, 1]]


def gated(accum, bias, scale):
    return swiglu(accum + bias) * scale


# An activation, the halves of `w_in`, and its operands' shapes.
CASES = {
    "gated": (gated, 2, {"bias": (EXPERTS, 1, 2 * INNER), "scale": (INNER,)}),
    "relu": (lambda accum, gain: relu(accum) * gain, 1, {"gain": (EXPERTS, 1, 1)}),
    "linear": (lambda accum, scale: accum * scale, 1, {"scale": ()}),
    "torch's": (F.gelu, 1, {}),
    "swiglu": (swiglu, 2, {}),
}


def case(name, place="cpu", dtype=torch.float32, ids=IDS):
    activation, halves, operands = CASES[name]
    ids = torch.as_tensor(ids, device=place)

    def ours(x, w_in, w_out, weights, *values):
        return wt.moe(x, w_in, w_out, ids, weights, activation, **dict(zip(operands, values)))

    def theirs(x, w_in, w_out, weights, *values):
        is_chosen = ids.flatten(0, -2) == torch.arange(EXPERTS, device=place)[:, None, None]
        shares = (is_chosen * weights.flatten(0, -2)).sum(-1, keepdim=True)
        by_expert = activation(x.flatten(0, -2) @ w_in.mT, *values) @ w_out.mT
        return (by_expert * shares).sum(0).view(*x.shape[:-1], N)

    weights = (EXPERTS, halves * INNER, HIDDEN), (EXPERTS, N, INNER)
    shapes = (*ids.shape[:-1], HIDDEN), *weights, ids.shape, *operands.values()
    return ours, theirs, [torch.randn(x, device=place).div(2).to(dtype) for x in shapes]


def doubled(inputs):
    return [x.double() for x in inputs]


@pytest.mark.parametrize(
    ("name", "dtype", "is_hopper"),
    [("gated", torch.bfloat16, True), ("relu", torch.float32, False)],
)
@pytest.mark.sampled(1)
def test_gradients_match_float64(device, name, dtype, is_hopper):
    torch.manual_seed(0)
    ids = torch.tensor(IDS + [[3, -1]] * 70, dtype=torch.int32)
    ours, theirs, inputs = case(name, "cuda" if device.is_gpu else "cpu", dtype, ids)
    with nullcontext() if is_hopper or device.is_gpu else without_hopper():
        found = backward(ours, inputs)
    assert_near(found, backward(theirs, doubled(inputs)), 2e-2 if is_hopper else 1e-5)
    assert not (found[0][1].any() or found[2][2].any() or found[4][ids < 0].any())


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled(1)
def test_every_activation_with_any_inputs_frozen_and_twice(interpreted, name):
    ours, theirs, inputs = case(name)
    for frozen in ((), (0, 1), (2, 3), (0, 1, 2), (0, 1, 3, 4, 5)):
        expected = backward(theirs, doubled(inputs), frozen, 2)
        assert_near(backward(ours, inputs, frozen, 2), expected)
    with torch.no_grad():
        assert_near([ours(*inputs)], [theirs(*doubled(inputs))])


@pytest.mark.parametrize("shape", [(2, 3, 2), (1, 1), (0, 2), (3, 0)])
def test_any_number_of_tokens_and_of_choices(interpreted, shape):
    ours, theirs, inputs = case("gated", ids=torch.randint(EXPERTS, shape))
    assert_near(backward(ours, inputs), backward(theirs, doubled(inputs)))


def test_gradients_have_the_major_order_of_their_weights(interpreted):
    ours, theirs, inputs = case("swiglu")
    inputs = [x.mT.contiguous().mT for x in inputs]
    found = backward(ours, inputs)
    assert_near(found, backward(theirs, inputs))
    assert [x.stride() for x in found[2:4]] == [x.stride() for x in inputs[1:3]]


def test_no_token_is_copied_and_only_one_product_is_saved(interpreted):
    ours, _, inputs = case("gated")
    inputs, saved, gradient = [x.requires_grad_() for x in inputs], [], torch.ones(6, N)
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x)
    with Ops() as ops, hooks, FlopCounterMode(display=False) as counter:
        torch.autograd.grad(ours(*inputs), inputs, gradient)
    twice = ["gathered_matmul", "gathered_outer", "matmul"] * 2
    assert sorted(ops.names) == sorted(
        f"warploom::{x}" for x in ["route", *["combine"] * 3, *twice]
    )
    assert counter.get_total_flops() == 6 * 12 * INNER * (2 * HIDDEN + N)
    new = [x for x in saved if x.data_ptr() not in [y.data_ptr() for y in inputs]]
    assert [x.shape for x in new if x.is_floating_point()] == [(12, 1), (12, 2 * INNER)]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_under_torchs_other_modes(interpreted, wrapper):
    ours, theirs, inputs = case("gated")
    expected = backward(theirs if wrapper == "compiled" else WRAPPERS[wrapper](theirs), inputs)
    assert_near(backward(WRAPPERS[wrapper](ours), inputs), expected)


def test_under_autocast(interpreted):
    ours, theirs, inputs = case("gated")
    with torch.autocast("cpu", torch.bfloat16):
        found = backward(ours, inputs)
    assert [x.dtype for x in found] == [torch.bfloat16] + [torch.float32] * 6
    assert_near(found, backward(theirs, inputs), 3e-2)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_weight_gradients_are_added_to_main_grad(interpreted, is_compiled):
    ours, theirs, inputs = case("swiglu")
    expected = backward(theirs, inputs)[2:4]
    inputs[2] = inputs[2].mT.contiguous().mT
    for weight in inputs[1:3]:
        weight.requires_grad_().main_grad = torch.ones_like(weight)
    step = WRAPPERS["compiled"](ours) if is_compiled else ours
    step(*inputs).square().sum().backward()
    assert_near([x.main_grad - 1 for x in inputs[1:3]], expected)


def test_it_is_exported_whole(interpreted):
    ours, theirs, inputs = case("swiglu")

    class Layer(torch.nn.Module):
        def forward(self, *inputs):
            return ours(*inputs)

    program = torch.export.export(Layer(), tuple(inputs))
    assert torch.ops.warploom.moe.default in [node.target for node in program.graph.nodes]
    assert_near(backward(program.module(), inputs), backward(theirs, inputs))


@pytest.mark.gpu
def test_a_captured_step_follows_new_routing_with_the_same_bits():
    ids = torch.randint(EXPERTS, (700, 3), device="cuda")
    ours, _, inputs = case("gated", "cuda", torch.bfloat16, ids)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        backward(ours, inputs)
    with torch.cuda.graph(graph, stream=stream):
        captured = backward(ours, inputs)
    ids.random_(-1, 2)
    graph.replay()
    assert all(map(torch.equal, captured, backward(ours, inputs)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"w_in": torch.ones(3, 16, 8)}, r"must be \(experts, 2 \* inner, 8\)"),
        ({"w_out": torch.ones(8, 16)}, r"`w_out` \(experts, N, inner\)"),
        ({"w_in": torch.ones(0, 32, 8), "w_out": torch.ones(0, 8, 16)}, "one expert at least"),
        ({"w_out": torch.ones(3, 8, 16).half()}, "must all be of float16"),
        ({"expert_ids": torch.ones(4, 2)}, "`expert_ids` must be of int32 or int64"),
        ({"expert_ids": [[0, 1]] * 4}, "`expert_ids` must be a torch tensor"),
        ({"expert_weights": torch.ones(4, 3)}, r"\(\.\.\., k\), not \(4, 8\), \(4, 2\) and"),
        ({"expert_weights": torch.ones(4, 2, device="meta")}, "on one device"),
        ({"bias": torch.ones(8, 32)}, r"\(3, 1, N\) with a row for each expert"),
        ({"expert_ids": torch.full((4, 2), 3)}, "an expert id is out of range"),
    ],
)
def test_bad_arguments_are_refused(simulator, change, message):
    given = {"x": torch.ones(4, 8), "w_in": torch.ones(3, 32, 8), "w_out": torch.ones(3, 8, 16)}
    given |= {"expert_ids": torch.ones(4, 2).int(), "expert_weights": torch.ones(4, 2)}
    with pytest.raises(Exception, match=message):
        wt.moe(**given | {"activation": gated, "bias": 1.0, "scale": 2.0} | change)
