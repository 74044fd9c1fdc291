"""The Hopper GEMM's groups and gathers against exact references, on small integers."""

from itertools import pairwise

import numpy as np
import pytest
from gemms import BF16, E4M3, assert_equal, grouped_product, matrices, poisoned, product, run

from warploom import cute
from warploom.kernels.common.groups import Groups
from warploom.kernels.gemm.sm90 import Sm90Config, Sm90Gemm

PING_PONG = Sm90Config(64, 64, 1, 1, ping_pong=True)


def launch(device, config, a, b, c, **vectors):
    """Run a kernel whose sizes are known only at run time, on two clusters."""

    @cute.jit
    def gemm(a, b, c, *tensors):
        Sm90Gemm(config)(a, b, c, 2, groups=Groups(**dict(zip(vectors, tensors))))

    return run(device, gemm, a, b, c, *map(np.int32, vectors.values()))


def along_k(a, b, ends):
    parts = [product(a[:, i:j], b[:, i:j]) for i, j in pairwise((0, *ends))]
    return np.concatenate(parts, axis=2)


def picks(count, extent):
    return np.random.default_rng(count).integers(0, extent, count)


@pytest.mark.parametrize(
    "config",
    [
        Sm90Config(128, 256, 2, 1),
        Sm90Config(256, 64, 1, 2),
        Sm90Config(128, 96, 1, 1, ping_pong=True),
    ],
    ids=str,
)
def test_groups_along_k_start_and_end_anywhere(device, config):
    ends = 0, 3, 3, 67, 150, 190
    a, b = matrices(136, 200, by_rows=False), matrices(104, 200, by_rows=False, seed=1)
    a[:, 190:] = b[:, 190:] = a[5, 66] = b[7, 67] = np.nan  # Each spoils only its own group.
    c = poisoned(136, 104, len(ends), BF16)
    launch(device, config, a, b, c, k_offsets=ends)
    assert_equal(c, along_k(a, b, ends))


@pytest.mark.parametrize(
    ("gathered", "config"),
    [
        ("a", Sm90Config(128, 64, 2, 1)),
        ("b", Sm90Config(128, 256, 1, 2)),
        ("ab", PING_PONG),
    ],
    ids=str,
)
def test_operands_are_gathered_along_k(device, gathered, config):
    ends, indices = (0, 5, 140, 180), picks(200, 50)
    indices[180:] = -1
    a, b = (
        matrices(rows, 50 if name in gathered else 200, by_rows=False)
        for name, rows in (("a", 72), ("b", 136))
    )
    c = poisoned(72, 136, len(ends))
    launch(device, config, a, b, c, k_offsets=ends, **{f"{x}_indices": indices for x in gathered})
    whole = [x[:, indices] if name in gathered else x for name, x in (("a", a), ("b", b))]
    assert_equal(c, along_k(*whole, ends))


@pytest.mark.parametrize(
    ("config", "dtype"),
    [
        (Sm90Config(128, 256, 2, 1), BF16),
        (Sm90Config(192, 64, 1, 2), BF16),
        (Sm90Config(16, 64, 1, 1, ping_pong=True), E4M3),
    ],
    ids=str,
)
def test_rows_are_gathered(device, config, dtype):
    ends, indices = (0, 3, 200, 210), picks(220, 50)
    a, b, c = matrices(50, 144, 1, dtype), matrices(72, 144, 4, dtype), poisoned(220, 72, 1, BF16)
    launch(device, config, a, b, c, offsets=ends, a_indices=indices)
    assert_equal(c, grouped_product(a[indices], b, ends))


@pytest.mark.parametrize(
    "config",
    [Sm90Config(256, 64, 2, 1), Sm90Config(128, 64, 2, 1, ping_pong=True, swizzle_size=1)],
    ids=str,
)
def test_rows_past_a_group_are_skipped_wherever_it_ends(device, config):
    ends = np.cumsum([1, 64, 65, 130, 0, 200, 300])
    a, b, c = matrices(760, 72), matrices(64, 72, len(ends)), poisoned(760, 64, 1, BF16)
    launch(device, config, a, b, c, offsets=ends)
    assert_equal(c, grouped_product(a, b, ends))


def test_more_groups_than_a_warp_has_lanes(device):
    sizes = np.zeros(130, int)
    sizes[[0, 31, 32, 100, 129]] = 3, 70, 1, 9, 20
    ends = sizes.cumsum()
    a, b, c = matrices(110, 8), matrices(72, 8, len(ends)), poisoned(110, 72, 1, BF16)
    launch(device, PING_PONG, a, b, c, offsets=ends)
    assert_equal(c, grouped_product(a, b, ends))
