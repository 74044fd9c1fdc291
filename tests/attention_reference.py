"""Attention in float64, and a check of `warploom.attention` against it."""

import ml_dtypes
import numpy as np

import warploom
from warploom import operators as ops
from warploom.operators.providers.cutedsl.attention import Sm90AttentionOperator

BF16 = ml_dtypes.bfloat16


def visible(queries, keys, causal=False, window=None):
    """Return which keys each query sees."""
    left, right = window or (None, None)
    ahead = np.arange(keys) - np.arange(queries)[:, None] - (keys - queries)
    seen = np.ones((queries, keys), bool)
    for holds in (
        causal and ahead > 0,
        left is not None and ahead < -left,
        right is not None and ahead > right,
    ):
        seen &= ~np.asarray(holds)
    return seen


def attend(q, k, v, scale=None, change=None, **mask):
    """Return the result and the log-sum-exp of one sequence, given as (length, heads, size).

    `change` is a function of the scaled scores, which are (heads, queries, keys).
    """
    q, k, v = (x.astype(np.float64).swapaxes(0, 1) for x in (q, k, v))
    k, v = (np.repeat(x, len(q) // len(k), axis=0) for x in (k, v))
    scores = q @ k.swapaxes(1, 2) * (scale or q.shape[2] ** -0.5)
    scores = change(scores) if change else scores
    scores = np.where(visible(*scores.shape[1:], **mask), scores, -np.inf)
    lse = np.logaddexp.reduce(scores, axis=2, initial=-np.inf)
    weights = np.exp(scores - np.where(lse == -np.inf, 0, lse)[..., None])
    return (weights @ v).swapaxes(0, 1), lse


def inputs(q_rows, k_rows, heads=(1, 1), size=64, dtype=BF16, seed=0):
    """Return random Q, K and V, whose first modes are the tuples `q_rows` and `k_rows`."""
    random = np.random.default_rng(seed)
    shapes = (*q_rows, heads[0], size), *[(*k_rows, heads[1], size)] * 2
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def assert_close(results, expected):
    """The weights and the result are each rounded once, to the inputs' type."""
    (out, lse), (want, want_lse) = results, expected
    eps = float(ml_dtypes.finfo(out.dtype).eps)
    np.testing.assert_allclose(out.astype(np.float64), want, rtol=eps, atol=eps, equal_nan=False)
    np.testing.assert_allclose(lse, want_lse, rtol=1e-5, atol=1e-5, equal_nan=False)
    assert not out[(want_lse == -np.inf).T].any()


def operator_for(args, config):
    """Return the forward operator that has a config."""
    return Sm90AttentionOperator._member(args, args.problem(), config)


def run(device, q, k, v, config=None, **options):
    """Return the result and the log-sum-exp, written over NaNs. Narrow tiles trace faster."""
    lse = np.full((*q.shape[:-3], q.shape[-2], q.shape[-3]), np.nan, np.float32)
    given = {"q": q, "k": k, "v": v, "out": np.full(q.shape, np.nan, q.dtype), "lse": lse} | options
    placed = {name: device.put(x) if isinstance(x, np.ndarray) else x for name, x in given.items()}
    if config is None:
        warploom.attention(**placed)
    else:
        args = ops.AttentionArguments(**placed)
        operator_for(args, config).run(args)
    return [device.get(placed[name]) for name in ("out", "lse")]


def check(device, q, k, v, config=None, **options):
    """Compare each sequence of a batch."""
    for *results, own_q, own_k, own_v in zip(*run(device, q, k, v, config, **options), q, k, v):
        assert_close(results, attend(own_q, own_k, own_v, **options))
