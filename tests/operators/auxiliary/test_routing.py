import numpy as np
import pytest
from products import BF16, Framed, wide

import warploom
from warploom.operators.auxiliary.routing import combine, route


def sorted_by_numpy(ids, weights, experts):
    flat, k = ids.reshape(-1), ids.shape[1]
    order = np.argsort(np.where(flat < 0, experts, flat), kind="stable")[: (flat >= 0).sum()]
    rows = np.full(flat.size, -1)
    rows[order] = np.arange(order.size)
    spare = 0, flat.size - order.size
    return (
        np.bincount(flat[order], minlength=experts).cumsum(),
        np.pad(order // max(k, 1), spare, constant_values=-1),
        np.pad(wide(weights).reshape(-1)[order], spare)[:, None],
        rows.reshape(ids.shape),
    )


@pytest.mark.parametrize(
    ("tokens", "k", "experts", "dtype", "layout"),
    [
        (1, 8, 128, np.int64, "rows"),
        (0, 2, 3, np.int64, "rows"),
        (5, 0, 3, np.int64, "rows"),
        (333, 3, 1, np.int64, "strided"),
        (700, 3, 5, np.int32, "columns"),
        (1100, 2, 1030, np.int32, "odd"),
    ],
)
def test_routing_is_a_stable_sort(device, tokens, k, experts, dtype, layout):
    random = np.random.default_rng(0)
    ids = random.integers(-1, experts, (tokens, k)).astype(dtype)
    weights = random.random((tokens, k)).astype(BF16)
    placed = [Framed(device, x, layout).view for x in (ids, weights)]
    for found, expected in zip(route(*placed, experts), sorted_by_numpy(ids, weights, experts)):
        np.testing.assert_array_equal(device.get(found), expected)


@pytest.mark.parametrize("bad", [-2, 4, 2**32 + 1])
def test_an_id_out_of_range_fails_an_assertion(simulator, bad):
    ids = np.int64([[0, 3], [bad, 1]])
    with pytest.raises(Exception, match="an expert id is out of range"):
        route(ids, np.ones((2, 2), BF16), 4)


def test_routing_names_what_is_wrong(simulator):
    ids, weights = np.zeros((3, 2), np.int32), np.ones((3, 2), np.float32)
    with pytest.raises(TypeError, match="Int32 or Int64, not Float32"):
        route(weights, weights, 4)
    with pytest.raises(ValueError, match=r"shape of `expert_ids`, \(3, 2\), not \(2, 3\)"):
        route(ids, weights.T, 4)
    with pytest.raises(ValueError, match="100000 experts don't fit in shared memory"):
        route(ids, weights, 100_000)


def test_routing_needs_no_hopper():
    ids, weights = np.int32([[2, 0], [0, -1]]), np.float32([[1, 2], [3, 4]])
    with warploom.simulate(arch="sm_80"):
        routing = route(ids, weights, 3)
        total = combine(routing.scales, routing.rows)
    assert routing.rows.tolist() == [[2, 0], [1, -1]]
    assert total.tolist() == [[3], [3]]


@pytest.mark.parametrize(
    ("tokens", "k", "columns", "dtype", "layout"),
    [
        (5, 2, 1040, BF16, "rows"),
        (70, 11, 12, np.float32, "rows"),
        (9, 3, 7, np.float16, "strided"),
        (0, 2, 1040, BF16, "rows"),
    ],
)
def test_combining_sums_in_fp32_in_slot_order(device, tokens, k, columns, dtype, layout):
    random = np.random.default_rng(0)
    x = random.standard_normal((20, columns)).astype(dtype)
    x[-1] = np.nan  # No row names it, though NumPy would take -1 to.
    rows = random.integers(-1, 19, (tokens, k)).astype(np.int32)
    expected = np.zeros((tokens, columns), np.float32)
    for slot in rows.T:
        expected += np.where(slot[:, None] < 0, 0, x[slot].astype(np.float32))
    found = combine(Framed(device, x, layout).view, device.put(rows))
    np.testing.assert_array_equal(wide(device.get(found)), wide(expected.astype(dtype)))
