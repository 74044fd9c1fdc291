"""Runs attention's ops by torch in place of kernels, so that many calls can be tried quickly."""

import numpy as np
import torch
from interpreted_programs import FUNCTIONS, value_of

from warploom.kernels.fusion.random import random_bits
from warploom.operators.arguments.score_functions import slopes_of
from warploom.operators.attention_backward import GRADIENT, OPERAND
from warploom.operators.providers.cutedsl.attention import Sm90AttentionOperator
from warploom.torch.ops import attention


def _places(fields, name, rows):
    """Return each row's sequence, its index there, and that sequence's length."""
    offsets, rows = fields.get(f"{name}_offsets"), torch.arange(rows)
    if offsets is None:
        lengths = fields.get(f"{name}_lengths")
        length = len(rows) if lengths is None else lengths[:, None, None, None]
        return torch.arange(len(fields["q"]))[:, None, None, None], rows, length
    sequence = torch.bucketize(rows, offsets[1:], right=True)
    return sequence, rows - offsets[sequence], offsets.diff()[sequence]


def run(args_type, fields, constants, by_tma):
    """What `_run` does, for any call without pages whose sequences cover its rows."""
    fields = {name: x for name, x in fields.items() if x is not None}
    args = args_type(**fields, **constants)
    problem = args.problem()
    Sm90AttentionOperator.can_implement(problem, None).raise_on_error()
    (score, mask), group = (
        constants.get("score") or constants["functions"],
        problem.heads // problem.kv_heads,
    )
    q, k, v = (fields[name].float().transpose(-2, -3) for name in "qkv")
    k, v = (x.repeat_interleave(group, -3) for x in (k, v))
    of_query = _places(fields, "q", problem.queries)
    batch, query, queries = [x[:, None] if getattr(x, "ndim", 0) == 1 else x for x in of_query]
    of_key, key, keys = _places(fields, "k", problem.keys)
    inputs = {x: torch.as_tensor(fields.get(OPERAND + x, fields.get(x))) for x in args.operands}
    inputs |= {"batch": batch, "head": torch.arange(problem.heads)[:, None, None]}
    inputs |= {"query": query, "key": key, "accum": q @ k.mT * fields["scale"]}

    (left, right), ahead = problem.kind.window, key - query - keys + queries
    is_seen = (batch == of_key) & (key < keys) & (value_of(mask, inputs) != 0 if mask else True)
    is_seen = is_seen & (left is None or ahead >= -left) & (right is None or ahead <= right)
    scores = torch.where(is_seen, value_of(score, inputs) if score else inputs["accum"], -torch.inf)
    weights = scores.softmax(-1).nan_to_num()
    if "d_out" not in fields:
        fields["out"].copy_((weights @ v).transpose(-2, -3))
        if (lse := fields.get("lse")) is not None:
            rounded = scores.logsumexp(-1)
            residual = (scores - rounded[..., None]).logsumexp(-1).nan_to_num()
            lse.copy_(torch.stack([rounded, residual]) if lse.dim() == q.dim() else rounded)
        return

    d_out = fields["d_out"].float().transpose(-2, -3)
    delta = (weights @ v * d_out).sum(-1) - fields.get("d_lse", 0)
    ds = weights * (d_out @ v.mT - delta[..., None])
    for name, slope in slopes_of(score, tuple(inputs)).items():
        if (sums := fields.get(GRADIENT + name)) is not None:
            sums += (ds * value_of(slope, inputs)).sum_to_size(sums.shape)
    if score:
        ds = ds * value_of(slopes_of(score, ("accum",))["accum"], inputs)
    ds = ds * fields["scale"]
    fields["out"].copy_((ds @ k).transpose(-2, -3))
    for name, each in (("dk", ds.mT @ q), ("dv", weights.mT @ d_out)):
        fields[name].copy_(each.unflatten(-3, (-1, group)).sum(-3).transpose(-2, -3))


def _keeps(seed, row, column, p):
    seed, row, column = (x.long().numpy() for x in (seed, row, column))
    bits = random_bits(seed, row, divmod(column, 2), np.uint32, np.uint64)
    return torch.from_numpy(bits >= float(p) * 2**32)


def install(monkeypatch):
    """Have the ops run here."""
    monkeypatch.setattr(attention, "_run", run)
    monkeypatch.setitem(FUNCTIONS, "keeps", _keeps)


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
        size = max(y.abs().max().item(), 4)
        torch.testing.assert_close(x.double(), y, rtol=0.02, atol=0.01 * size)
