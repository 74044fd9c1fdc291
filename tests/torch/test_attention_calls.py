"""Attention under autograd, `torch.compile` and CUDA graphs, and with torch's signature."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

import warploom
from warploom import torch as wt
from warploom.torch.ops import attention as attention_ops


@pytest.fixture
def new(device):
    """Makes tensors that want gradients. On the CPU, ops run on the simulator."""
    torch.manual_seed(0)
    options = {"device": "cuda" if device.is_gpu else "cpu", "dtype": torch.bfloat16}
    return lambda *shapes: [torch.randn(*x, 128, **options, requires_grad=True) for x in shapes]


def causal(q, k, v):
    """Return the result and the log-sum-exp, by torch."""
    scores = torch.einsum("...qhd,...khd->...hqk", q, k) * q.shape[-1] ** -0.5
    queries, keys = scores.shape[-2:]
    seen = scores.new_ones(queries, keys, dtype=torch.bool).tril(keys - queries)
    scores = scores.masked_fill(~seen, -torch.inf)
    return torch.einsum("...hqk,...khd->...qhd", scores.softmax(-1), v), scores.logsumexp(-1)


def compare(ours, theirs, inputs):
    """Compare a result and its gradients with those in float64."""
    exact = [x.detach().double().requires_grad_() for x in inputs]
    found, want = ours(*inputs), theirs(*exact)
    given = torch.randn_like(found)
    pairs = zip(
        (found, *torch.autograd.grad(found, inputs, given)),
        (want, *torch.autograd.grad(want, exact, given.double())),
    )
    for x, y in pairs:
        torch.testing.assert_close(x.double(), y, rtol=0.02, atol=0.04)


def test_the_one_line_call_records_gradients_through_both_results(new):
    def merged(out, lse):
        return out * lse.transpose(1, 2)[..., None].sigmoid()

    compare(
        lambda *x: merged(*warploom.attention(*x, causal=True, return_lse=True)),
        lambda *x: merged(*causal(*x)),
        new((1, 5, 2), (1, 9, 2), (1, 9, 2)),
    )


def test_strides_that_tma_cannot_take_are_copied(new):
    def total(attend):  # The gradient of a sum has strides of 0.
        return lambda q, k, v: attend(q.mT.contiguous().mT, k, v).sum()

    ours, theirs = (
        total(lambda *x: wt.attention(*x, causal=True).float()),
        total(lambda *x: causal(*x)[0]),
    )
    compare(ours, theirs, new(*[(1, 4, 2)] * 3))


@pytest.mark.parametrize("call", [warploom.attention, wt.attention])
def test_one_compiled_graph_serves_every_length(new, call):
    compiled = torch.compile(
        lambda *x: call(*x, causal=True), backend="aot_eager", fullgraph=True, dynamic=True
    )
    compare(compiled, lambda *x: causal(*x)[0], new((1, 5, 1), (1, 9, 1), (1, 9, 1)))
    with torch.compiler.set_stance("fail_on_recompile"):
        compare(compiled, lambda *x: causal(*x)[0], new((1, 3, 1), (1, 7, 1), (1, 7, 1)))


def test_the_backward_pass_asks_whether_to_be_deterministic(new, monkeypatch):
    asked = []

    def backward(*args, deterministic, **_):
        asked.append(deterministic)
        return tuple(map(torch.zeros_like, args[:3]))

    monkeypatch.setattr(attention_ops, "attention_backward", backward)
    total = wt.attention(*new(*[(1, 2, 1)] * 3), causal=True).sum()
    try:
        for is_on in (True, False):
            torch.use_deterministic_algorithms(is_on)
            total.backward(retain_graph=True)
    finally:
        torch.use_deterministic_algorithms(False)
    assert asked == [True, False]


@pytest.mark.gpu
def test_a_cuda_graph_reads_the_offsets_of_each_replay():
    q, k, v, given = torch.randn(4, 300, 2, 64, device="cuda", dtype=torch.bfloat16)
    inputs = [x.requires_grad_() for x in (q, k, v)]
    offsets = torch.tensor([0, 100, 300], device="cuda", dtype=torch.int32)

    def step():
        out = wt.attention(*inputs, window=(140, 0), q_offsets=offsets, k_offsets=offsets)
        return out.detach(), *torch.autograd.grad(out, inputs, given)

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = step()
    offsets[1] = 170
    graph.replay()
    torch.testing.assert_close(replayed, step())


def test_autocast_gives_the_inputs_its_type(new):
    inputs = [x.float() for x in new(*[(1, 2, 1)] * 3)]
    with torch.autocast(inputs[0].device.type, torch.bfloat16):
        assert wt.attention(*inputs, causal=True).dtype is torch.bfloat16


def test_operations_are_counted_as_for_torchs_own():
    inputs = [torch.empty(2, x, 4, 64, device="meta", requires_grad=True) for x in (8, 16, 16)]
    with FlopCounterMode(display=False) as counter:
        wt.attention(*inputs).sum().backward()
    assert counter.get_total_flops() == 7 * 2 * (2 * 4 * 8 * 16 * 64)


@pytest.mark.parametrize(
    ("query", "key", "options"),
    [
        ((1, 4, 3), (1, 2, 7), {"is_causal": True, "enable_gqa": True}),
        ((7,), (3,), {"is_causal": True, "scale": 0.05}),
        ((2, 1, 2, 3), (1, 1, 3), {"is_causal": True}),
        ((1, 2), (2, 5), {}),
    ],
)
def test_sdpa_has_the_meaning_of_torchs(new, query, key, options):
    compare(
        lambda *x: wt.scaled_dot_product_attention(*x, **options),
        lambda *x: F.scaled_dot_product_attention(*x, **options),
        new(query, key, key),
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"attn_mask": torch.ones(3, 3)}, NotImplementedError, "`attn_mask`"),
        ({"dropout_p": 0.1}, NotImplementedError, "dropout"),
        ({}, ValueError, "needs `enable_gqa`"),
        ({"enable_gqa": True}, TypeError, "BFloat16 or Float16, not Float32"),
    ],
)
def test_sdpa_names_what_it_does_not_support(simulator, options, error, message):
    inputs = [torch.zeros(1, heads, 3, 64, requires_grad=True) for heads in (4, 2, 2)]
    with pytest.raises(error, match=message):
        wt.scaled_dot_product_attention(*inputs, **options)


def test_another_architecture_is_named(blackwell_simulator):
    x = torch.zeros(1, 1, 3, 64, dtype=torch.bfloat16, requires_grad=True)
    with pytest.raises(ValueError, match="only on Hopper"):
        wt.scaled_dot_product_attention(x, x, x)


def test_derivatives_that_do_not_exist_are_named():
    q = torch.empty(1, 3, 1, 64, device="meta", requires_grad=True)
    (dq,) = torch.autograd.grad(wt.attention(q, q, q).sum(), q, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        dq.sum().backward()
    with pytest.raises(NotImplementedError, match="forward mode"):
        torch.func.jvp(lambda x: wt.attention(x, x, x), (q,), (q,))
    with pytest.raises(RuntimeError, match="`out` or `lse`"):
        wt.attention(q, q, q, out=torch.empty_like(q))
