"""On a GPU, many ragged problems for each of a few kernels, with CTAs that take many tiles."""

import numpy as np
import pytest
from attention_reference import assert_close, attend, inputs, run
from devices import Gpu

from warploom import operators as ops
from warploom.kernels.attention.config import ForwardConfig

pytestmark = pytest.mark.gpu
PAGE, CAPACITY = 16, 1200


def sees(head, query, key, of_key):
    return ((of_key + head) % 3 != 0) | (key // 256 == query // 64)


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize(
    "config",
    [ForwardConfig(1, 128, 0, 2, 2, group=4, splits=2), ForwardConfig(2, 128, 128, 2)],
    ids=["decoding", "prefill"],
)
def test_packed_queries_of_a_paged_cache(config, has_mask):
    for random in map(np.random.default_rng, range(20)):
        batch, window = random.integers(1, 7), (700, 0)
        counts = random.choice([0, 1, 1, 5, 64, 131], batch)
        lengths = random.choice([0, 1, 16, 129, 777, CAPACITY], batch).astype(np.int32)
        offsets = np.cumsum([0, *counts], dtype=np.int32)
        q, k, v = inputs((offsets[-1] + 2,), (batch, CAPACITY), (6, 2), 128)
        k[np.arange(CAPACITY) >= lengths[:, None]] = np.nan
        v[np.arange(CAPACITY) >= lengths[:, None]] = np.nan
        order = random.permutation(batch * CAPACITY // PAGE)
        pages = [x.reshape(-1, PAGE, 2, 128)[order] for x in (k, v)]
        of_key = (random.random(CAPACITY) < 1 / 300).cumsum().astype(np.int32)
        given = {"q_offsets": offsets, "k_lengths": lengths, "window": window}
        given |= {"page_table": order.argsort().astype(np.int32).reshape(batch, -1)}
        given |= {"mask": sees, "of_key": of_key} if has_mask else {}
        given |= {"performance": ops.PerformanceControls(max_sms=int(random.choice([3, 132])))}
        splits = int(random.choice([2, 7, 70])) if config.splits > 1 else 1
        own_config = config._replace(splits=splits, is_dynamic=True)
        out, lse = run(Gpu(), q, *pages, own_config, **given)
        for at, length in enumerate(lengths):

            def change(x, of_key=of_key[:length]):
                return np.where(sees(*np.indices(x.shape), of_key) | (not has_mask), x, -np.inf)

            own, keys = slice(*offsets[at : at + 2]), (k[at, :length], v[at, :length])
            expected = attend(q[own], *keys, change=change, window=window)
            assert_close((out[own], lse[:, own]), expected)
        assert not out[-2:].any()
