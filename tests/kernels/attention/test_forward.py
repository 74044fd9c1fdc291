"""The forward kernel, against float64."""

import numpy as np
import pytest
from attention_reference import BF16, assert_close, attend, check, inputs, run

from warploom import operators as ops
from warploom.kernels.attention.config import ForwardConfig

NARROW = ForwardConfig(2, 16, 64, 2)


@pytest.mark.parametrize(
    ("size", "dtype", "config", "mask"),
    [
        (64, np.float16, ForwardConfig(3, 32, 64, 2), {}),
        (96, BF16, ForwardConfig(2, 16, 96, 2), {"window": (45, 8)}),
        (192, np.float16, ForwardConfig(2, 16, 0), {"window": (20, None)}),
        (256, BF16, ForwardConfig(1, 16, 128), {}),
    ],
)
@pytest.mark.sampled(1)
def test_each_head_size(device, size, dtype, config, mask):
    check(device, *inputs((1, 18), (1, 70), size=size, dtype=dtype), config, scale=0.1, **mask)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 17), (130, 1), (20, 0), (0, 5)])
def test_short_and_empty_sequences(device, queries, keys):
    check(device, *inputs((1, queries), (1, keys)), NARROW, causal=True)


def test_grouped_heads_of_a_fused_projection(device):
    fused = inputs((2, 9), (2, 9), heads=(8, 1))[0]
    check(device, fused[:, :, :4], fused[:, :, 4:6], fused[:, :, 6:], NARROW, causal=True)


def test_heads_outside_the_length_and_keys_shared_by_a_batch(device):
    q, k, v = inputs((2, 3), (1, 5), heads=(2, 2))
    q = np.ascontiguousarray(q.swapaxes(1, 2)).swapaxes(1, 2)
    check(device, q, *(np.broadcast_to(x, (2, 5, 2, 64)) for x in (k, v)), NARROW, causal=True)


def test_a_maximum_that_rises_at_each_step(device):
    q, k, v = inputs((1, 8), (1, 50))
    k = (k * np.linspace(40, 1, 50)[:, None, None]).astype(BF16)
    out, _ = run(device, q, k, v, NARROW, causal=True)
    np.testing.assert_allclose(out[0], attend(q[0], k[0], v[0], causal=True)[0], atol=0.02)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sampled(1)
def test_packed_sequences_do_not_see_or_overwrite_their_neighbours(device, seed):
    random, mask = np.random.default_rng(seed), {"window": (40, 0)}
    # Two sequences are all NaN, and so are the rows that belong to none.
    lengths = [np.r_[2, random.permutation([0, 1, 1, 7, 20, 67]), 3] for _ in range(2)]
    ends = [np.cumsum(each).astype(np.int32) for each in lengths]
    q, k, v = inputs(*[(x[-1],) for x in ends], heads=(1, 1), size=64, seed=seed)
    rows = [np.split(np.arange(x[-1]), x[:-1]) for x in ends]
    poisoned = 0, 2, 5, 7
    for at in poisoned:
        q[rows[0][at]] = k[rows[1][at]] = v[rows[1][at]] = np.nan
    config = ForwardConfig(1, 32, 64, is_dynamic=True)
    out, lse = run(device, q, k, v, config, q_offsets=ends[0][:-1], k_offsets=ends[1][:-1], **mask)
    for at, (own, keys) in enumerate(zip(*rows)):
        if at in (0, 7):
            assert not out[own].any()
            assert (lse[:, own] == -np.inf).all()
        elif at not in poisoned:
            assert_close((out[own], lse[:, own]), attend(q[own], k[keys], v[keys], **mask))


def test_one_cta_takes_every_tile(device):
    one = ops.PerformanceControls(max_sms=1)
    q, k, v = inputs((1, 132), (1, 36), heads=(2, 1))
    out, lse = run(device, q, k, v, NARROW, causal=True, performance=one)
    assert_close((out[0], lse[0]), attend(q[0], k[0], v[0], causal=True))
