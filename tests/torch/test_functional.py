"""Layers and blocks under autograd and the compiler. On the CPU, they run on the simulator."""

import pytest
import torch
import torch.nn.functional as F
from torch_gradients import assert_near, assert_same_gradients, by_group, leaf, swiglu

import warploom.torch as wl
from warploom.operators import ScaleMode

X, ROWS = torch.ones(8, 8), ScaleMode.RowWise


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wl.linear([1.0], X), "`x` must be a torch tensor, not list"),
        (lambda: wl.linear(X, None), "`weight` must be a torch tensor, not NoneType"),
        (lambda: wl.linear(X, X.numpy()), "`weight` must be a torch tensor, not ndarray"),
        (lambda: wl.linear(X, X, 1.0), "`bias` must be a torch tensor, not float"),
        (lambda: wl.linear_cross_entropy(X, X, X[0].long(), 1.0), "`bias` must be a torch"),
        (lambda: wl.grouped_matmul(X, X[None], None), "`offsets` must be a torch tensor"),
        (lambda: wl.scaled_matmul(X, X, X, 1.0, ROWS, ROWS), "`scale_b` must be a torch tensor"),
        (lambda: wl.scaled_matmul(X, X, X, X, ROWS, "RowWise"), "must be ScaleModes"),
        (lambda: wl.quantize_fp8(X.numpy()), "`x` must be a torch tensor"),
        (lambda: wl.matmul(X, X, out_dtype={"D": "half"}), "expected a numeric type"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_an_mlp_may_have_no_activation(interpreted):
    inputs = [leaf("cpu", 8, 8) for _ in range(3)]
    assert_same_gradients(lambda *x: wl.mlp(*x, None), lambda x, v, w: x @ v.T @ w.T, *inputs)


def test_an_activation_with_more_outputs_is_refused():
    x = torch.ones(8, 8)
    with pytest.raises(ValueError, match="returns only `D`"):
        wl.mlp(x, x, x, "def f(accum): D = -accum; return D, accum", accum=x)


def test_linear_under_autocast(place):
    layer, x = wl.Linear(16, 8, device=place), torch.randn(16, device=place)
    with torch.autocast(place, torch.bfloat16):
        actual = layer(x)
    assert actual.dtype == torch.bfloat16
    assert_near(actual, F.linear(x, layer.weight, layer.bias))


class LlamaBlock(torch.nn.Module):
    def __init__(self, width, is_ours):
        super().__init__()
        layer, self.is_ours = wl.Linear if is_ours else torch.nn.Linear, is_ours
        self.qkv, self.mix = layer(width, 3 * width), layer(width, width, bias=False)
        self.gate_up = torch.nn.Parameter(torch.randn(4 * width, width) / width**0.5)
        self.down = layer(2 * width, width, bias=False)

    def forward(self, x):
        heads = (
            self.qkv(F.rms_norm(x, x.shape[-1:])).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        )
        x = x + self.mix(
            F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        )
        normed, weight = F.rms_norm(x, x.shape[-1:]), self.gate_up.T
        return x + self.down(
            wl.matmul(normed, weight, swiglu) if self.is_ours else swiglu(normed @ weight)
        )


class ExpertsBlock(torch.nn.Module):
    """Each token goes to two of four experts, by a fixed rule that rounding can't change."""

    def __init__(self, width, is_ours):
        super().__init__()
        self.is_ours, self.router = is_ours, (wl.Linear if is_ours else torch.nn.Linear)(width, 8)
        self.gate_up = torch.nn.Parameter(torch.randn(4, 2 * width, width) / width**0.5)
        self.down = torch.nn.Parameter(torch.randn(4, width, width) / width**0.5)

    def forward(self, x):
        tokens = x.flatten(0, 1)
        experts = (torch.arange(2 * len(tokens), device=x.device) ** 2 % 7).clamp(max=2) * 3 // 2
        order = experts.argsort(stable=True)
        offsets = (experts <= torch.arange(4, device=x.device)[:, None]).sum(1, dtype=torch.int32)
        routed, weights = tokens[order // 2], self.router(tokens)[:, :2].softmax(-1)
        if self.is_ours:
            hidden = wl.grouped_matmul(routed, self.gate_up.mT, offsets, swiglu)
            answers = wl.grouped_matmul(hidden, self.down, offsets)
        else:
            answers = by_group(
                swiglu(by_group(routed, self.gate_up.mT, offsets)), self.down, offsets
            )
        answers = answers[order.argsort()].unflatten(0, (-1, 2))
        return (answers * weights[..., None]).sum(1).view(x.shape)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("block", [LlamaBlock, ExpertsBlock])
@pytest.mark.sampled(1)
def test_a_block_matches_eager_torch_forward_and_backward(place, block, is_compiled):
    width, length = (256, 100) if place == "cuda" else (16, 4)
    ours, reference = block(width, True).to(place, torch.bfloat16), block(width, False).to(place)
    reference.load_state_dict(ours.state_dict())
    x = leaf(place, 2, length, width)
    exact = x.detach().float().requires_grad_()
    backend = "inductor" if place == "cuda" else "aot_eager"
    actual = (torch.compile(ours, fullgraph=True, backend=backend) if is_compiled else ours)(x)
    expected, gradient = reference(exact), torch.randn_like(x)
    actual.backward(gradient)
    expected.backward(gradient.float())
    assert_near(actual, expected, 2e-2)
    for one, other in zip((x, *ours.parameters()), (exact, *reference.parameters())):
        assert_near(one.grad, other.grad, 4e-2)


@pytest.mark.gpu
def test_a_training_step_in_a_cuda_graph():
    torch.manual_seed(0)
    block, stream = ExpertsBlock(64, True).to("cuda", torch.bfloat16), torch.cuda.Stream()
    x, graph = torch.randn(2, 50, 64, device="cuda").bfloat16(), torch.cuda.CUDAGraph()

    def step():
        return torch.autograd.grad(block(x).float().square().sum(), [block.gate_up, block.down])

    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph):
        captured = step()
    x.normal_()
    graph.replay()
    for one, other in zip(captured, step()):
        assert_near(one, other, 1e-3)
