"""`scaled_dot_product_attention` beside torch's."""

import pytest
import torch
import torch.nn.functional as F
from interpreted_attention import compare
from torch.nn.attention import SDPBackend, sdpa_kernel

from warploom import torch as wt


def leaves(place, *shapes):
    return [torch.randn(x, device=place, dtype=torch.bfloat16, requires_grad=True) for x in shapes]


def same(inputs, ours=wt.scaled_dot_product_attention, **options):
    compare(
        lambda *x: ours(*x, **options),
        lambda *x: F.scaled_dot_product_attention(*x, **options),
        inputs,
    )


@pytest.mark.parametrize(
    ("query", "key", "sizes", "options"),
    [
        ((1, 4, 3), (1, 2, 7), (64, 64), {"is_causal": True, "enable_gqa": True}),
        ((7,), (3,), (64, 64), {"is_causal": True, "scale": 0.05}),
        ((2, 1, 2, 3), (1, 1, 3), (40, 40), {"is_causal": True}),
        ((1, 2), (2, 5), (64, 32), {"scale": -0.1}),
        ((2, 20), (2, 5), (32, 64), {"scale": 0.0}),
    ],
)
def test_shapes_and_options(attending, query, key, sizes, options):
    same(leaves(attending, (*query, sizes[0]), (*key, sizes[0]), (*key, sizes[1])), **options)


@pytest.mark.parametrize(
    ("batch", "queries", "shape"),
    [
        ((2,), 20, (20, 9)),
        ((2,), 1, (2, 1, 1, 9)),
        ((2, 3), 20, (3, 2, 20, 9)),
        ((), 20, (2, 20, 1)),
    ],
)
def test_masks_broadcast(attending, batch, queries, shape):
    *inputs, bias = leaves(attending, *[(*batch, 2, x, 64) for x in (queries, 9, 9)], shape)
    same(inputs, attn_mask=bias > -0.5)
    same([*inputs, bias])


@pytest.mark.parametrize(("rows", "is_causal"), [(1, True), (9, False)])
def test_a_row_that_a_finite_number_hides_has_the_right_gradients(attending, rows, is_causal):
    inputs = leaves(attending, *[(1, 1, 9, 128)] * 3)
    mask, least = inputs[0].new_zeros(rows, 9), torch.finfo(torch.bfloat16).min
    mask[:, :4] = mask[7:] = least
    ahead = mask.new_full((9, 9), -torch.inf if is_causal else 0).triu(1)
    compare(
        lambda *x: wt.scaled_dot_product_attention(*x, mask, is_causal=is_causal),
        lambda q, k, v: (q @ k.mT / 128**0.5 + mask + ahead).softmax(-1) @ v,
        inputs,
    )


@pytest.mark.parametrize(("queries", "keys"), [(0, 3), (3, 0)])
def test_an_empty_mask_has_a_gradient(device, queries, keys):
    place = "cuda" if device.is_gpu else "cpu"
    q, k, bias = leaves(place, (1, queries, 128), (1, keys, 128), (queries, keys))
    out = wt.scaled_dot_product_attention(q, k, k, bias)
    assert not any(x.any() for x in (out, *torch.autograd.grad(out.sum(), (q, k, bias))))


def test_a_mask_goes_with_is_causal_in_one_graph(attending):
    *inputs, bias = leaves(attending, (1, 2, 30, 64), *[(1, 2, 9, 64)] * 2, (30, 9))
    ours = torch.compile(wt.scaled_dot_product_attention, backend="aot_eager", fullgraph=True)
    hidden = torch.full_like(bias, -torch.inf).triu(1)
    compare(
        lambda *x: ours(*x, is_causal=True),
        lambda q, k, v, bias: F.scaled_dot_product_attention(q, k, v, bias + hidden),
        [*inputs, bias],
    )


def test_the_result_and_the_gradients_have_the_layouts_of_the_inputs(attending):
    (by_heads,), (by_rows,) = leaves(attending, (2, 3, 5, 64)), leaves(attending, (2, 5, 3, 64))
    for x in (by_heads, by_rows.transpose(1, 2)):
        out = wt.scaled_dot_product_attention(x, x, x)
        assert out.stride() == x.stride() == torch.autograd.grad(out.sum(), x)[0].stride()


@pytest.mark.parametrize("has_mask", [False, True])
def test_dropout_keeps_a_share_of_the_weights_and_differentiates_through_them(attending, has_mask):
    (q, k, v), p = leaves(attending, *[(1, 2, 64, 64)] * 3), 0.25
    bias = q.new_zeros(64, 64)
    bias[:8] = -1e30 if has_mask else 0

    def ours(*x):
        torch.manual_seed(1)
        return wt.scaled_dot_product_attention(*x, bias if has_mask else None, dropout_p=p)

    is_kept = ours(q, k, torch.eye(64).to(v).expand_as(v)).detach() != 0
    assert abs(is_kept.float().mean() - (1 - p)) < 0.02
    assert abs((is_kept[0, 0] == is_kept[0, 1]).float().mean() - (1 - 2 * p * (1 - p))) < 0.03
    compare(
        ours, lambda q, k, v: (q @ k.mT / 8 + bias).softmax(-1) * is_kept / (1 - p) @ v, (q, k, v)
    )


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("size", "dtype", "kv_heads", "is_causal", "spread"),
    [
        (64, torch.float16, 8, False, 1),
        (96, torch.bfloat16, 8, True, 3),
        (128, torch.bfloat16, 2, True, 1),
        (192, torch.float16, 4, False, 3),
        (256, torch.bfloat16, 1, True, 1),
    ],
)
def test_the_error_is_at_most_twice_that_of_torchs_flash(size, dtype, kv_heads, is_causal, spread):
    torch.manual_seed(0)
    q, given = torch.randn(2, 2, 8, 1500, size, device="cuda", dtype=dtype)
    k, v = torch.randn(2, 2, kv_heads, 1500, size, device="cuda", dtype=dtype) * spread

    def step(attend, dtype):
        inputs = [x.to(dtype, copy=True).requires_grad_() for x in (q, k, v)]
        out = attend(*inputs, is_causal=is_causal, enable_gqa=True)
        return out.detach(), *torch.autograd.grad(out, inputs, given.to(dtype))

    exact = step(F.scaled_dot_product_attention, torch.float64)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        flash = step(F.scaled_dot_product_attention, dtype)
    for ours, theirs, want in zip(step(wt.scaled_dot_product_attention, dtype), flash, exact):
        assert (ours - want).abs().max() <= 2 * (theirs - want).abs().max()
        assert (ours - want).norm() <= 1.25 * (theirs - want).norm()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"attn_mask": torch.ones(3, 4)}, ValueError, "`attn_mask` has the shape"),
        ({"attn_mask": torch.ones(3, 3).int()}, TypeError, "Booleans or floats"),
        ({"dropout_p": 1.5}, ValueError, "probability"),
        ({"enable_gqa": False}, ValueError, "needs `enable_gqa`"),
        ({}, TypeError, "BFloat16 or Float16, not Float32"),
    ],
)
def test_what_is_wrong_is_named(simulator, options, error, message):
    inputs = [torch.zeros(1, heads, 3, 64, requires_grad=True) for heads in (4, 2, 2)]
    with pytest.raises(error, match=message):
        wt.scaled_dot_product_attention(*inputs, **{"enable_gqa": True} | options)
