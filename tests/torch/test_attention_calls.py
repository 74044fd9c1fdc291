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


def capped_alibi(score, query, key, slopes, cap):
    return cap * torch.tanh(score / cap) + slopes * (key - query)


def same_document(of_query, of_key):
    return of_query == of_key


def by_torch(q, k, v, change):
    """Return the result of one sequence. `change` takes the scores, the queries and the keys."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q, k) * q.shape[-1] ** -0.5
    query, key = (torch.arange(len(x), device=q.device) for x in (q, k))
    return torch.einsum("hqk,khd->qhd", change(scores, query[:, None], key).softmax(-1), v)


def test_gradients_go_through_a_score_function_and_a_mask(new):
    inputs = new((1, 70, 2), (1, 70, 1), (1, 70, 1))
    slopes = torch.tensor([0.01, 0.1], device=inputs[0].device).view(2, 1, 1)
    ids = torch.arange(70, device=slopes.device) // 30
    given = {"slopes": slopes, "cap": 2.0, "of_query": ids[:, None], "of_key": ids}

    def change(x, query, key):
        is_hidden = (key > query) | (ids[:, None] != ids)
        return capped_alibi(x, query, key, slopes, 2.0).masked_fill(is_hidden, -torch.inf)

    compare(
        lambda *x: warploom.attention(
            *x, causal=True, score=capped_alibi, mask=same_document, **given
        ),
        lambda *x: by_torch(*[each[0] for each in x], change)[None],
        inputs,
    )


def test_a_compiled_function_differentiates_packed_sequences_with_a_bias(new):
    inputs = new((9, 1), (12, 1), (12, 1))
    bias = torch.randn(9, 12, device=inputs[0].device)
    ends = torch.tensor([[0, 4, 9], [0, 7, 12]], dtype=torch.int32, device=bias.device)

    def ours(*x):  # The backward pass has an operand `dk` of its own.
        offsets = {"q_offsets": ends[0], "k_offsets": ends[1]}
        return wt.attention(*x, score=lambda x, batch, dk: x + dk * (batch + 1), dk=bias, **offsets)

    def theirs(q, k, v):
        first = by_torch(q[:4], k[:7], v[:7], lambda x, *_: x + bias[:4, :7])
        return torch.cat([first, by_torch(q[4:], k[7:], v[7:], lambda x, *_: x + 2 * bias[4:, 7:])])

    compare(torch.compile(ours, backend="aot_eager"), theirs, inputs)


def test_an_operand_that_wants_a_gradient_is_named():
    q, bias = torch.zeros(1, 3, 1, 64, dtype=torch.float16), torch.zeros(3, requires_grad=True)
    with pytest.raises(NotImplementedError, match="no gradient for the operand `bias`"):
        warploom.attention(q, q, q, score=lambda x, bias: x + bias, bias=bias)


def test_a_cache_is_read_but_has_no_gradient(new):
    q, k, v = new((1, 1, 1), (1, 9, 1), (1, 9, 1))
    lengths = torch.tensor([5], dtype=torch.int32, device=q.device)
    with pytest.raises(RuntimeError, match="automatic differentiation"):
        warploom.attention(q, k, v, k_lengths=lengths)
    with torch.no_grad():
        found, (want, _) = wt.attention(q, k, v, k_lengths=lengths), causal(q, k[:, :5], v[:, :5])
    torch.testing.assert_close(found, want, rtol=0.02, atol=0.04)
