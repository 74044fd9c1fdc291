"""On a GPU, with the configs that calls get: the error against float64, beside torch's."""

import pytest

import warploom

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu


def inputs(batch, queries, keys, heads, kv_heads, size, dtype):
    """A few values are outliers, as in a model's activations."""
    torch.manual_seed(0)
    shapes = (batch, queries, heads, size), *[(batch, keys, kv_heads, size)] * 2
    normal = [torch.randn(2, *shape, device="cuda") for shape in shapes]
    return [(x + 10 * y * (torch.rand_like(x) < 1e-3)).to(dtype) for x, y in normal]


def exact(q, k, v, change):
    k, v = (x.double().repeat_interleave(q.shape[2] // k.shape[2], 2) for x in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q.double(), k) * q.shape[3] ** -0.5
    query, key = (torch.arange(x.shape[1], device="cuda") for x in (q, k))
    scores = change(scores, query[:, None] + len(key) - len(query), key)
    return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v)


def causal(scores, query, key):
    return scores.masked_fill(key > query, -torch.inf)


def errors(out, want):
    difference = out.double() - want
    return torch.stack([difference.abs().max(), difference.square().mean().sqrt()])


def flashs_errors(q, k, v):
    """This is torch's flash back end, with causal attention's ends aligned."""
    given = None, None, q.shape[1], k.shape[1], 0.0, True, False
    return errors(
        torch.ops.aten._flash_attention_forward(q, k, v, *given)[0], exact(q, k, v, causal)
    )


@pytest.mark.parametrize("size", [64, 96, 128, 192, 256])
@pytest.mark.parametrize(
    ("sizes", "dtype"),
    [((2, 1500, 1700, 12, 12), torch.bfloat16), ((3, 2, 9000, 12, 2), torch.float16)],
    ids=["prefill", "decoding"],
)
def test_the_error_is_at_most_twice_that_of_torchs_flash(sizes, size, dtype):
    q, k, v = inputs(*sizes, size, dtype)
    ours = errors(warploom.attention(q, k, v, causal=True), exact(q, k, v, causal))
    assert (ours <= 2 * flashs_errors(q, k, v)).all()


@pytest.mark.parametrize(("queries", "page_size"), [(1, 16), (700, 64)])
def test_pages_in_an_allocation_of_their_own(queries, page_size):
    """Nothing need be mapped before or after it, and the last page is filled up with zeros."""
    q, k, v = inputs(4, queries, 4096, 16, 4, 128, torch.bfloat16)
    order = torch.randperm(4 * 4096 // page_size, device="cuda")
    pages = [x.view(-1, page_size, 4, 128)[order] for x in (k, v)]
    lengths, table = order.new_full((4,), 4001).int(), order.argsort().int().view(4, -1)
    out = warploom.attention(q, *pages, causal=True, k_lengths=lengths, page_table=table)
    k, v = k[:, :4001], v[:, :4001]
    assert (errors(out, exact(q, k, v, causal)) <= 2 * flashs_errors(q, k, v)).all()


def test_a_soft_cap_alibi_and_documents_together():
    q, k, v = inputs(2, 1500, 1500, 12, 4, 128, torch.bfloat16)
    slopes = 0.5 ** torch.arange(1.0, 13, device="cuda")[:, None, None]
    ids = (torch.rand(2, 1, 1, 1500, device="cuda") < 1 / 400).cumsum(-1)

    def score(x, query, key, slopes):
        return 30 * torch.tanh(x / 30) + slopes * (key - query)

    def change(x, query, key):
        return causal(score(x, query, key, slopes), query, key).where(ids.mT == ids, -torch.inf)

    given = {"score": score, "slopes": slopes, "mask": lambda a, b: a == b, "a": ids.mT, "b": ids}
    out, want = warploom.attention(q, k, v, causal=True, **given), exact(q, k, v, change)
    # Flash has no such functions. No result is closer than the exact one, rounded.
    assert errors(out, want)[1] <= 2 * errors(want.to(q.dtype), want)[1]
