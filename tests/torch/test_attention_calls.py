"""Attention under autograd, `torch.compile` and CUDA graphs."""

from functools import partial

import pytest
import torch
from interpreted_attention import compare
from torch.utils.flop_counter import FlopCounterMode

import warploom
from warploom import torch as wt
from warploom.torch.ops import attention as attention_ops


def leaves(place, *shapes):
    options = {"device": place, "dtype": torch.bfloat16, "requires_grad": True}
    return [torch.randn(*x, 128, **options) for x in shapes]


@pytest.fixture
def new(attending):
    """Makes tensors that want gradients."""
    return partial(leaves, attending)


@pytest.fixture
def new_for_kernels(device):
    """As `new`, but on the CPU the ops run their kernels, on the simulator."""
    torch.manual_seed(0)
    return partial(leaves, "cuda" if device.is_gpu else "cpu")


def compiled(function, place, **options):
    backend = "inductor" if place == "cuda" else "aot_eager"
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def causal(q, k, v):
    """Return the result and the log-sum-exp, by torch."""
    scores = torch.einsum("...qhd,...khd->...hqk", q, k) * q.shape[-1] ** -0.5
    queries, keys = scores.shape[-2:]
    seen = scores.new_ones(queries, keys, dtype=torch.bool).tril(keys - queries)
    scores = scores.masked_fill(~seen, -torch.inf)
    return torch.einsum("...hqk,...khd->...qhd", scores.softmax(-1), v), scores.logsumexp(-1)


def test_the_one_line_call_records_gradients_through_both_results(new):
    def merged(out, lse):
        return out * lse.transpose(1, 2)[..., None].sigmoid()

    compare(
        lambda *x: merged(*warploom.attention(*x, causal=True, return_lse=True)),
        lambda *x: merged(*causal(*x)),
        new((1, 5, 2), (1, 9, 2), (1, 9, 2)),
    )


def test_strides_that_tma_cannot_take_are_copied(new_for_kernels):
    def total(attend):  # The gradient of a sum has strides of 0.
        return lambda q, k, v: attend(q.mT.contiguous().mT, k, v).sum()

    ours, theirs = (
        total(lambda *x: wt.attention(*x, causal=True).float()),
        total(lambda *x: causal(*x)[0]),
    )
    compare(ours, theirs, new_for_kernels(*[(1, 4, 1)] * 3))


def test_one_compiled_graph_serves_every_length(new, attending):
    ours = compiled(lambda *x: warploom.attention(*x, causal=True), attending, dynamic=True)
    compare(ours, lambda *x: causal(*x)[0], new((1, 5, 1), (1, 9, 1), (1, 9, 1)))
    with torch.compiler.set_stance("fail_on_recompile"):
        compare(ours, lambda *x: causal(*x)[0], new((1, 3, 1), (1, 7, 1), (1, 7, 1)))


@pytest.fixture
def deterministic():
    yield torch.use_deterministic_algorithms
    torch.use_deterministic_algorithms(False)


def test_the_backward_pass_asks_whether_to_be_deterministic(monkeypatch, deterministic):
    asked = []
    monkeypatch.setattr(
        attention_ops, "_run", lambda *x: asked.append(x[2].get("is_deterministic"))
    )
    total = wt.attention(*leaves("cpu", *[(1, 2, 1)] * 3), causal=True).sum()
    for is_on in (True, False):
        deterministic(is_on)
        total.backward(retain_graph=True)
    assert asked == [None, True, False]


@pytest.mark.gpu
def test_repeated_steps_and_a_cuda_graph_read_their_own_tensors(deterministic):
    deterministic(True)
    *inputs, given = leaves("cuda", *[(300, 2)] * 4)
    inputs.append(torch.rand(2, 1, 1, device="cuda").div(100).requires_grad_())
    offsets = torch.tensor([0, 100, 300], device="cuda", dtype=torch.int32)
    ids = torch.arange(300, device="cuda") // 70
    options = {"q_offsets": offsets, "k_offsets": offsets, "score": capped_alibi, "cap": 5.0}
    options |= {"mask": same_document, "of_query": ids[:, None], "of_key": ids}

    def step():
        out = wt.attention(*inputs[:3], window=(140, 0), slopes=inputs[3], **options)
        return out.detach(), *torch.autograd.grad(out, inputs, given)

    first = step()
    for _ in range(3):
        torch.testing.assert_close(step(), first, rtol=0, atol=0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = step()
    offsets[1], ids[:] = 170, ids // 2
    graph.replay()
    torch.testing.assert_close(replayed, step(), rtol=0, atol=0)
    assert not torch.equal(replayed[0], first[0])


@pytest.mark.gpu
@pytest.mark.parametrize("has_documents", [False, True])
def test_a_full_gpu_repeats_its_bits(deterministic, has_documents):
    deterministic(True)
    inputs = leaves("cuda", (2, 6000, 8), (2, 6000, 2), (2, 6000, 2))
    ids = torch.arange(6000, device="cuda") // 200 % 25  # Some far apart are the same.
    given = (
        {"mask": same_document, "of_query": ids[:, None], "of_key": ids} if has_documents else {}
    )
    out = wt.attention(*inputs, causal=True, **given)
    runs = [torch.autograd.grad(out, inputs, inputs[0], retain_graph=True) for _ in range(10)]
    torch.testing.assert_close(runs[1:], runs[:-1], rtol=0, atol=0)
    deterministic(False)
    torch.testing.assert_close(
        torch.autograd.grad(out, inputs, inputs[0]), runs[0], rtol=0.02, atol=0.02
    )


def test_autocast_gives_the_inputs_its_type(new):
    inputs = [x.float() for x in new(*[(1, 2, 1)] * 3)]
    with torch.autocast(inputs[0].device.type, torch.bfloat16):
        assert wt.attention(*inputs, causal=True).dtype is torch.bfloat16


def test_operations_are_counted_as_for_torchs_own():
    inputs = [torch.empty(2, x, 4, 64, device="meta", requires_grad=True) for x in (8, 16, 16)]
    with FlopCounterMode(display=False) as counter:
        wt.attention(*inputs).sum().backward()
    assert counter.get_total_flops() == 7 * 2 * (2 * 4 * 8 * 16 * 64)


def test_another_architecture_is_named(blackwell_simulator):
    x = torch.zeros(1, 1, 3, 64, dtype=torch.bfloat16, requires_grad=True)
    with pytest.raises(ValueError, match="only on Hopper"):
        wt.attention(x, x, x)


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


@pytest.mark.parametrize("is_compiled", [False, True])
def test_gradients_go_through_functions_and_reach_their_tensors(new, attending, is_compiled):
    slopes = torch.tensor([[[0.01]], [[0.1]]], device=attending, requires_grad=True)
    ids = torch.arange(40, device=attending) // 30

    def ours(q, k, v, slopes):
        given = {"slopes": slopes, "cap": 2.0, "of_query": ids[:, None], "of_key": ids}
        return wt.attention(q, k, v, causal=True, score=capped_alibi, mask=same_document, **given)

    def theirs(q, k, v, slopes):
        def change(x, query, key):
            is_hidden = (key > query) | (ids[:, None] != ids)
            return capped_alibi(x, query, key, slopes, 2.0).masked_fill(is_hidden, -torch.inf)

        return by_torch(q[0], k[0], v[0], change)[None]

    inputs = *new((1, 40, 2), (1, 40, 1), (1, 40, 1)), slopes
    compare(compiled(ours, attending) if is_compiled else ours, theirs, inputs)


def test_rows_at_a_huge_score_have_the_right_gradients_through_both_results(new_for_kernels):
    inputs = new_for_kernels(*[(1, 6, 1)] * 3)
    bias = inputs[0].new_tensor([0, -1e30, torch.finfo().min, 1e30, -100, 0], dtype=torch.float32)
    bias = bias[:, None].requires_grad_()

    def merged(out, lse):  # The gradient of the log-sum-exp is that of a sum.
        return out + (lse - lse.detach()).mT[..., None]

    def ours(q, k, v, bias):
        given = {"score": lambda x, bias: x + bias, "bias": bias}
        return merged(*wt.attention(q, k, v, return_lse=True, **given))

    def theirs(q, k, v, bias):
        scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * 128**-0.5 + bias
        scores = scores - scores.detach().amax(-1, keepdim=True)
        return merged(torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v), scores.logsumexp(-1))

    compare(ours, theirs, (*inputs, bias))


@pytest.mark.gpu
@pytest.mark.parametrize(("size", "queries"), [(64, 700), (128, 3), (256, 700)])
def test_padding_by_the_least_float_has_the_right_gradients(size, queries):
    """Three queries have their keys split among CTAs."""
    options = {"device": "cuda", "dtype": torch.bfloat16, "requires_grad": True}
    inputs = [torch.randn(1, x, 2, size, **options) for x in (queries, 3000, 3000)]
    bias = torch.zeros(queries, 3000, device="cuda")
    bias[::2] = bias[:, :200] = torch.finfo().min
    compare(
        lambda *x: 30 * wt.attention(*x, score=lambda x, bias: x + bias, bias=bias),
        lambda q, k, v: 30 * by_torch(q[0], k[0], v[0], lambda x, *_: x + bias)[None],
        inputs,
    )


def test_packed_sequences_have_a_learned_bias(new, attending):
    inputs = *new((9, 1), (12, 1), (12, 1)), torch.randn(9, 12, device=attending).requires_grad_()
    ends = torch.tensor([[0, 4, 9], [0, 7, 12]], dtype=torch.int32, device=attending)

    def ours(q, k, v, bias):  # The backward pass has an operand `dk` of its own.
        given = {"q_offsets": ends[0], "k_offsets": ends[1], "dk": bias}
        return wt.attention(q, k, v, score=lambda x, batch, dk: x + dk * (batch + 1), **given)

    def theirs(q, k, v, bias):
        first = by_torch(q[:4], k[:7], v[:7], lambda x, *_: x + bias[:4, :7])
        return torch.cat([first, by_torch(q[4:], k[7:], v[7:], lambda x, *_: x + 2 * bias[4:, 7:])])

    compare(ours, theirs, inputs)


def test_a_compiled_graph_follows_what_its_functions_read(new, attending):
    settings, inputs = {"factor": 2}, [x.detach() for x in new(*[(1, 4, 1)] * 3)]

    def step(q, k, v, shift, reach):
        def score(x, key, shift, bonus=0.5):
            return x * settings["factor"] + key * (shift + bonus)

        given = {"mask": lambda query, key, reach: key <= query + reach, "reach": reach}
        return wt.attention(q, k, v, score=score, shift=shift, **given)

    ours = compiled(step, attending)
    for settings["factor"], *given in [(2, 0.25, 0), (3, 0.25, 0), (3, -1.5, 1)]:
        torch.testing.assert_close(ours(*inputs, *given), step(*inputs, *given))


def test_an_exported_program_keeps_its_functions(new):
    class Model(torch.nn.Module):
        def forward(self, q, bias):
            return wt.attention(q, q, q, score=lambda x, bias: x.tanh() + bias, bias=bias)

    q = new((1, 4, 1))[0].detach()
    inputs = q, torch.randn(4, device=q.device)
    program = torch.export.export(Model(), inputs).module()
    torch.testing.assert_close(program(*inputs), Model()(*inputs))


def test_a_cache_is_read_in_a_graph_but_has_no_gradient(new, attending):
    q, k, v = new((1, 1, 1), (1, 9, 1), (1, 9, 1))
    lengths = torch.tensor([5], dtype=torch.int32, device=q.device)
    with pytest.raises(RuntimeError, match="a cache doesn't support automatic differentiation"):
        warploom.attention(q, k, v, k_lengths=lengths)
    with torch.no_grad():
        found = compiled(wt.attention, attending)(q, k, v, k_lengths=lengths)
        torch.testing.assert_close(found, causal(q, k[:, :5], v[:, :5])[0], rtol=0.02, atol=0.04)


def test_pages_reach_the_kernel_through_the_op(new_for_kernels):
    q, k, v = (x.detach() for x in new_for_kernels((1, 1, 1), (2, 16, 1), (2, 16, 1)))
    lengths, table = (q.new_tensor(x, dtype=torch.int32) for x in ([5], [[1, 0]]))
    with FlopCounterMode(display=False) as counter:
        found = wt.attention(q, k, v, k_lengths=lengths, page_table=table)
    torch.testing.assert_close(found, causal(q, k[1:, :5], v[1:, :5])[0], rtol=0.02, atol=0.04)
    assert counter.get_total_flops() == 4 * 32 * 128
