"""The model of `llama.py` in PyTorch's own operations, on the same modules and parameters."""

import torch
import torch.nn.functional as F


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def gated(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def attention(layer, x, cos, sin):
    heads = F.linear(layer.norm(x), layer.w_qkv).unflatten(-1, (-1, layer.head_dim))
    q, k, v = heads.transpose(1, 2).split(layer.heads, 1)
    q, k = rotated(q, cos, sin), rotated(k, cos, sin)
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    return x + F.linear(mixed.transpose(1, 2).flatten(2), layer.w_out)


def dense(layer, x):
    return x + F.linear(gated(F.linear(layer.norm(x), layer.w_in)), layer.w_out)


def experts(layer, x):
    tokens = layer.norm(x).flatten(0, 1)
    scores, ids = F.linear(tokens, layer.w_router).topk(layer.top_k)
    sorted_ids, order = ids.flatten().sort()
    every_id = torch.arange(len(layer.w_in), device=x.device)
    offsets = torch.searchsorted(sorted_ids, every_id, right=True, out_int32=True)
    rows = tokens.repeat_interleave(layer.top_k, 0).index_select(0, order)
    hidden = gated(torch._grouped_mm(rows, layer.w_in.mT, offsets))
    hidden = hidden * scores.softmax(-1).flatten()[order, None]
    outputs = torch._grouped_mm(hidden, layer.w_out.mT, offsets)
    unsorted = torch.empty_like(outputs).index_copy(0, order, outputs)
    return x + unsorted.view(*x.shape[:-1], layer.top_k, -1).sum(-2)


def loss(model, tokens, targets):
    x = model.embedding(tokens)
    for first, second, block in zip(model.attention, model.feed_forward, (dense, experts)):
        x = block(second, attention(first, x, model.cos, model.sin))
    logits = F.linear(model.norm(x), model.w_head)
    return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())
