"""Groups of heads in a tile, split keys, and caches."""

from contextlib import nullcontext

import numpy as np
import pytest
from attention_reference import assert_close, attend, check, inputs, run

import warploom
from warploom import operators as ops

LENGTHS = np.int32([0, 1, 530, 128])


def paged(k, v, lengths, page_size):
    """Return shuffled pages and their table. What no sequence uses is NaN, or no page."""
    pages = k.shape[0] * k.shape[1] // page_size
    table = np.random.default_rng(0).permutation(pages).astype(np.int32).reshape(len(k), -1)
    caches = [np.empty((pages, page_size, *x.shape[2:]), x.dtype) for x in (k, v)]
    for cache, x in zip(caches, (k, v)):
        cache[table.ravel()] = x.reshape(cache.shape)
    table[np.arange(table.shape[1]) * page_size >= lengths[:, None]] = -1
    return *caches, table


def cached(queries, heads, size):
    q, k, v = inputs(queries, (len(LENGTHS), 576), heads, size)
    k[np.arange(576) >= LENGTHS[:, None]] = v[np.arange(576) >= LENGTHS[:, None]] = np.nan
    return q, k, v


def test_split_keys_and_a_group_that_does_not_fill_its_rows(device):
    q, k, v = inputs((1, 3), (1, 1100), heads=(3, 1))
    config = ops.get_operators(ops.AttentionArguments(q, k, v, q.copy()))[0].metadata.design.config
    assert config.group == 4
    assert config.splits > 1
    check(device, q, k, v, window=(1000, 0))


def test_a_cache_with_lengths_and_a_score_function(device):
    def score(x, query, slopes):
        return x * slopes + query

    q, k, v = cached((4, 2), (2, 1), 96)
    slopes = np.float32([0.5, 1.5]).reshape(2, 1, 1)
    results = run(device, q, k, v, k_lengths=LENGTHS, causal=True, score=score, slopes=slopes)
    for at, (*own, length) in enumerate(zip(*results, LENGTHS)):
        change = lambda x: score(x, np.arange(2)[:, None], slopes)  # noqa: E731
        assert_close(own, attend(q[at], k[at, :length], v[at, :length], change=change, causal=True))


@pytest.mark.parametrize(("page_size", "counts"), [(16, [1, 1, 3, 0]), (192, [2, 1, 70, 1])])
def test_packed_queries_read_their_pages(device, page_size, counts):
    offsets = np.cumsum([0, *counts], dtype=np.int32)
    q, k, v = cached((offsets[-1],), (2, 1), 128)
    *pages, table = paged(k, v, LENGTHS, page_size)
    given = {"q_offsets": offsets, "k_lengths": LENGTHS, "page_table": table}
    # With so many SMs the keys of a few queries are split, and some splits have none.
    with nullcontext() if device.is_gpu else warploom.simulate(multiprocessors=64):
        out, lse = run(device, q, *pages, causal=True, **given)
    for at, length in enumerate(LENGTHS):
        own = slice(*offsets[at : at + 2])
        expected = attend(q[own], k[at, :length], v[at, :length], causal=True)
        assert_close((out[own], lse[:, own]), expected)


def test_a_bad_cache_is_named(simulator):
    q, k, v = inputs((1, 1), (3, 16))
    lengths, table = np.int32([20]), np.int32([[2, 0]])
    for given, error, message in [
        ({"k_lengths": None}, ValueError, "need `k_lengths`"),
        ({"k_lengths": lengths.repeat(2)}, ValueError, r"`k_lengths` must have the shape \(1,\)"),
        ({"page_table": None}, ValueError, r"`k` must have the shape \(1, 16, 1, 64\)"),
        ({"page_table": table.astype("i8")}, TypeError, "`page_table` must hold Int32"),
        ({"k": k[:, :4], "v": v[:, :4]}, ValueError, "page size must be a multiple of 8"),
        ({"k_lengths": lengths + 13}, AssertionError, "more than the cache holds"),
        ({"page_table": table + 1}, AssertionError, "not in the cache"),
    ]:
        with pytest.raises(error, match=message):
            warploom.attention(
                q, **{"k": k, "v": v, "k_lengths": lengths, "page_table": table} | given
            )
