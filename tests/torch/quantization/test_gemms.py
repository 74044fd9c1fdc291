"""GEMMs with quantised weights, against float64 on the dequantised ones."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from layers import assert_near
from packed_checkpoints import drawn, gptq
from torch._dynamo.backends.common import aot_autograd

import warploom
import warploom.torch as wt
from warploom.operators.dispatcher import shortcuts
from warploom.operators.fusion.activation import swiglu
from warploom.torch.quantization.gemms import widened

BF16, FP16 = torch.bfloat16, torch.float16
SCHEMES = {
    "int4": ("int4", 32, False),
    "uint4": ("int4", 64, True),
    "int4 by channel": ("int4", None, True),
    "int8": ("int8", None, False),
    "uint8": ("int8", 128, True),
    "fp8": ("fp8", 64, False),
    "mxfp4": ("mxfp4", None, False),
}


def quantized(place, *shape, scheme="int4", dtype=BF16):
    format, group_size, zero_point = SCHEMES[scheme]
    weight = torch.randn(shape, device=place).div(shape[-1] ** 0.5).to(dtype)
    return wt.quantize(weight, format, group_size=group_size, zero_point=zero_point)


def normal(place, *shape, dtype=BF16):
    return torch.randn(shape, device=place).to(dtype).requires_grad_()


def with_gradients(function, inputs):
    result = function(*inputs)
    wanted = [x for x in inputs if x.requires_grad]
    return [result, *torch.autograd.grad(result.square().sum(), wanted)]


def check(ours, theirs, inputs, tolerance=1.5e-2):
    doubles = [x.detach().double().requires_grad_(x.requires_grad) for x in inputs]
    expected = with_gradients(theirs, doubles)
    assert_near(with_gradients(ours, inputs), expected, tolerance)
    with torch.no_grad():
        for _ in range(3 if inputs[0].is_cuda else 0):  # The last takes a shortcut.
            assert_near([ours(*inputs)], expected[:1], tolerance)


def test_linear_with_a_bias_and_leading_modes(place):
    inputs = normal(place, 2, 3, 80), quantized(place, 24, 80), normal(place, 24)
    check(F.linear, F.linear, inputs, 6e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_format_is_exact_on_small_integers(scheme):
    format, group_size, zero_point = SCHEMES[scheme]
    for (m, n, k), dtype in [((5, 77, 330), BF16), ((130, 256, 512), FP16)]:
        x, weight = [torch.randint(-2, 3, (rows, k), device="cuda").to(dtype) for rows in (m, n)]
        own = wt.quantize(weight, format, group_size=group_size, zero_point=zero_point)
        assert torch.equal(wt.linear(x, own), (x.double() @ weight.double().T).to(dtype))


@pytest.mark.parametrize("scheme", ["uint4", "int8", "fp8", "mxfp4"])
def test_the_kernel_widens_as_dequantize_does(place, scheme):
    weight = quantized(place, 2, 18, 261, scheme=scheme)
    assert torch.equal(widened(weight, BF16), weight.dequantize())


def test_fp16_scales_keep_their_values_beside_bf16_activations_in_any_order(place):
    layer = drawn(4, 8, 64, 32, is_reordered=True)
    weight = wt.QuantizedTensor.from_state_dict(*gptq(layer)).to(place)
    x = torch.eye(64, dtype=BF16, device=place, requires_grad=True)
    found = wt.linear(x, weight)
    found.backward(torch.eye(64, 8, dtype=BF16, device=place))
    expected = layer.values().float().bfloat16()
    assert torch.equal(found.cpu().T, expected) and torch.equal(x.grad[:8].cpu(), expected)


def test_fp32_activations_and_odd_rows_take_a_widened_copy(place):
    for dtype, columns in [(torch.float32, 16), (BF16, 15)]:
        x, weight = (
            normal(place, 3, columns, dtype=dtype),
            quantized(place, 8, columns, dtype=dtype),
        )
        with torch.no_grad():
            assert_near([F.linear(x, weight)], [x.double() @ weight.double().T], 4e-3)


def test_a_loss_widens_its_weight_to_the_type_of_the_activations(place):
    weight, target = quantized(place, 24, 80, dtype=FP16), torch.arange(3, device=place)
    check(
        lambda x: wt.linear_cross_entropy(x, weight, target),
        lambda x: F.cross_entropy(x @ weight.double().T, target),
        [normal(place, 3, 80)],
    )


def gated(accum, bias):
    return swiglu(accum + bias)


def mlp_case(place):
    def ours(x, w_in, w_out, bias):
        return wt.mlp(x, w_in, w_out, gated, bias=bias)

    def theirs(x, w_in, w_out, bias):
        return F.linear(gated(F.linear(x, w_in), bias), w_out)

    weights = quantized(place, 64, 64), quantized(place, 24, 32)
    return ours, theirs, (normal(place, 5, 64), *weights, normal(place, 64))


def moe_case(place):
    ids = torch.tensor([[0, 2], [2, 1], [0, 1]], device=place)

    def ours(x, w_in, w_out, shares):
        return wt.moe(x, w_in, w_out, ids, shares, swiglu)

    def theirs(x, w_in, w_out, shares):
        hidden = swiglu(torch.einsum("th,tkih->tki", x, w_in[ids]))
        return torch.einsum("tki,tkni,tk->tn", hidden, w_out[ids], shares)

    weights = [quantized(place, 3, *shape, scheme="mxfp4") for shape in [(64, 64), (16, 32)]]
    return ours, theirs, (normal(place, 3, 64), *weights, normal(place, 3, 2))


def linear_case(place):
    return (
        F.linear,
        F.linear,
        (normal(place, 2, 3, 80), quantized(place, 24, 80), normal(place, 24)),
    )


@pytest.mark.parametrize("case", [mlp_case, moe_case])
def test_layers_and_their_gradients(place, case):
    check(*case(place))


def test_an_epilogue_with_other_outputs(place):
    def epilogue(accum, residual):
        D = accum + residual
        total = D.sum(dim=-1)
        return D, total

    x, weight, residual = normal(place, 3, 80), quantized(place, 24, 80), normal(place, 3, 24)
    with torch.no_grad():
        expected = epilogue(x.double() @ weight.double().T, residual)
        assert_near(wt.matmul(x, weight.T, epilogue, residual=residual), expected, 4e-3)


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
@pytest.mark.parametrize(
    "product",
    [
        lambda x, w: x @ w.T,
        lambda x, w: torch.addmm(x[0, :24], x, w.T),
        lambda x, w: torch._grouped_mm(x, torch.stack([w, w]).mT, x[0, :2].int()),
        lambda x, w: warploom.matmul(x, w.T),
        lambda x, w: wt.linear(x[None], w),
        lambda x, w: wt.mlp(x, x.new_empty(80, 80), w, F.gelu),
    ],
)
def test_every_spelling_reaches_the_mixed_input_gemm(product, mode):
    x, weight = torch.empty(3, 80, dtype=BF16, device="meta"), quantized("meta", 24, 80)
    with mode(), torch.profiler.profile() as profile:
        assert product(x, weight).shape[-2:] == (3, 24)
    names = {event.name for event in profile.events()}
    assert "warploom::quantized_matmul" in names and "warploom::dequantize" not in names


@pytest.mark.parametrize("case", [linear_case, moe_case])
def test_a_compiled_graph_widens_a_weight_only_in_its_backward_pass(case):
    ours, _, inputs = case("meta")
    graphs = []

    def compiler(graph, examples):
        graphs.append([str(node.target).split(".")[1:2] for node in graph.graph.nodes])
        return make_boxed_func(graph)

    backend = aot_autograd(fw_compiler=compiler, partition_fn=min_cut_rematerialization_partition)
    with_gradients(torch.compile(lambda *x: ours(*x), fullgraph=True, backend=backend), inputs)
    weights = sum(isinstance(x, wt.QuantizedTensor) for x in inputs)
    counts = [
        [graph.count([name]) for name in ("quantized_matmul", "dequantize")] for graph in graphs
    ]
    assert counts == [[weights, 0], [0, weights]]


@pytest.mark.gpu
@pytest.mark.parametrize("case", [linear_case, mlp_case, moe_case])
def test_inductor_and_cuda_graphs_give_the_same_bits(case):
    ours, theirs, inputs = case("cuda")
    compiled = torch.compile(lambda *x: ours(*x), fullgraph=True)
    check(compiled, theirs, inputs)
    with torch.no_grad():
        for _ in range(3):
            ours(*inputs)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            found = ours(*inputs)
        for own, new in zip(inputs, case("cuda")[2]):
            own.copy_(new)
        graph.replay()
        assert torch.equal(found, ours(*inputs)) and torch.equal(found, compiled(*inputs))


@pytest.mark.gpu
@pytest.mark.parametrize("case", [linear_case, mlp_case, moe_case])
def test_a_repeated_call_takes_one_shortcut_with_any_weights_of_its_kind(case, monkeypatch):
    (ours, theirs, inputs), others = case("cuda"), case("cuda")[2]
    with torch.no_grad():
        for _ in range(3):
            ours(*inputs)
        for name in ("run", "run_sequence"):
            monkeypatch.delattr(shortcuts, name)
        assert_near([ours(*others)], [theirs(*[x.double() for x in others])], 1.5e-2)


def test_adapters_train_under_autocast(place):
    layer, down, up = (
        torch.nn.Linear(80, 24, device=place),
        *[normal(place, *x, dtype=torch.float32) for x in [(80, 4), (4, 80)]],
    )
    wt.quantize_linears(layer, "int4", group_size=32)
    x = normal(place, 3, 80, dtype=torch.float32).detach()

    def ours(down, up):
        with torch.autocast(place, BF16):
            return layer(x + x @ down @ up)

    def theirs(down, up):
        return F.linear(x + x.double() @ down @ up, layer.weight.double(), layer.bias.double())

    check(ours, theirs, (down, up))
    assert ours(down, up).dtype == BF16


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, w: wt.linear(x[:, :78], w), r"not \(3, 78\) and \(24, 80\)"),
        (lambda x, w: wt.linear(x, w, x[0]), r"`bias` must have shape \(24,\)"),
        (lambda x, w: wt.linear(x, torch.stack([w, w])), r"`weight` \(N, K\)"),
        (lambda x, w: wt.linear(x.char(), w), "float16 or float32, not torch.int8"),
        (lambda x, w: wt.mlp(x, w, w, F.relu), "`w_in` must be"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(torch.ones(3, 80, dtype=BF16), quantized("cpu", 24, 80))
