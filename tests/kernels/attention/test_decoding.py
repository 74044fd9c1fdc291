"""Groups of heads in a tile, split keys, and caches."""

import numpy as np
import pytest
from attention_reference import assert_close, attend, check, inputs, run

from warploom.kernels.attention.config import ForwardConfig
from warploom.operators.fusion.activation import where

LOWEST = float(np.finfo(np.float32).min)
LENGTHS = np.int32([0, 1, 85, 32])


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
    q, k, v = inputs(queries, (len(LENGTHS), 96), heads, size)
    k[np.arange(96) >= LENGTHS[:, None]] = v[np.arange(96) >= LENGTHS[:, None]] = np.nan
    return q, k, v


SPLIT = ForwardConfig(1, 16, 0, 2, group=4, splits=3)


@pytest.mark.parametrize("splits", [2, 11, 70])
def test_split_keys_and_a_group_that_does_not_fill_its_rows(device, splits):
    q, k, v = inputs((1, 3), (1, 190), heads=(3, 1))
    if splits > 11 and not device.is_gpu:
        pytest.skip("each split is a tile")
    check(device, q, k, v, SPLIT._replace(splits=splits), window=(170, 0))


def test_a_cache_with_lengths_a_score_function_and_a_mask(device):
    def score(x, query, slopes):
        return where(query == 0, LOWEST, x * slopes + query)

    def mask(head, key):
        return key // 16 != head + 1

    q, k, v = cached((4, 2), (2, 1), 96)
    slopes = np.float32([0.5, 1.5]).reshape(2, 1, 1)
    given = {"k_lengths": LENGTHS, "score": score, "mask": mask, "slopes": slopes}
    given["lse"] = np.full((2, 4, 2, 2), np.nan, np.float32)
    out, (lse, residual) = run(
        device, q, k, v, SPLIT._replace(is_dynamic=True), causal=True, **given
    )

    def change(x):  # The lowest scores are all the same, and so give the plain average.
        head, query, key = np.indices(x.shape)
        return np.where(mask(head, key), (x * slopes + query) * query, -np.inf)

    for at, length in enumerate(LENGTHS):
        want, logs = attend(q[at], k[at, :length], v[at, :length], change=change, causal=True)
        np.testing.assert_allclose(out[at].astype(float), want, atol=0.015, equal_nan=False)
        found = lse[at].astype(float) - [LOWEST, 0] + residual[at]
        np.testing.assert_allclose(found, logs, atol=1e-4, equal_nan=False)


@pytest.mark.parametrize(
    ("page_size", "counts", "config"),
    [
        (8, [1, 1, 3, 0], SPLIT),  # Some splits have no keys.
        (48, [2, 1, 70, 1], ForwardConfig(1, 32, 64, is_dynamic=True)),
    ],
)
@pytest.mark.sampled(1)
def test_packed_queries_read_their_pages(device, page_size, counts, config):
    offsets = np.cumsum([0, *counts], dtype=np.int32)
    q, k, v = cached((offsets[-1],), (2, 1), 128)
    *pages, table = paged(k, v, LENGTHS, page_size)
    given = {"q_offsets": offsets, "k_lengths": LENGTHS, "page_table": table}
    out, lse = run(device, q, *pages, config, causal=True, **given)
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
            sound = {"k": k, "v": v, "k_lengths": lengths, "page_table": table}
            run(simulator, q, config=ForwardConfig(1, 16, 0), **sound | given)
