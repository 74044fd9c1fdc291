"""The Hopper GEMM's groups and gathers against exact references, on small integers."""

from itertools import pairwise

import numpy as np
import pytest
from gemms import BF16, E4M3, assert_equal, grouped_product, matrices, poisoned, product, run
from problems import WHOLE, kind_of

from warploom import cute
from warploom.kernels.common.groups import Groups
from warploom.kernels.gemm.problem import GemmProblem
from warploom.kernels.gemm.sm90 import SM90, Sm90Config, Sm90Gemm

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
        Sm90Config(128, 128, 2, 1),
        Sm90Config(128, 96, 1, 2, ping_pong=True),
    ],
    ids=str,
)
@pytest.mark.sampled(1)
def test_groups_along_k_start_and_end_anywhere(device, config):
    ends = 0, 3, 3, 67, 137, 225, 330, 450  # Each count of steps comes first in some group.
    a, b = matrices(136, 460, by_rows=False), matrices(104, 460, by_rows=False, seed=1)
    a[:, 450:] = b[:, 450:] = a[5, 66] = b[7, 67] = np.nan  # Each spoils only its own group.
    c = poisoned(136, 104, len(ends), BF16)
    launch(device, config, a, b, c, k_offsets=ends)
    assert_equal(c, along_k(a, b, ends))


@pytest.mark.parametrize(
    ("gathered", "config"),
    [
        ("a", Sm90Config(128, 64, 2, 1)),
        ("b", Sm90Config(128, 128, 1, 2)),
        ("ab", PING_PONG),
    ],
    ids=str,
)
@pytest.mark.sampled(1)
def test_operands_are_gathered_along_k(device, gathered, config):
    ends, indices = (0, 5, 540, 580), picks(600, 50)  # One has more stages than are held.
    indices[580:] = -1
    a, b = (
        matrices(rows, 50 if name in gathered else 600, by_rows=False)
        for name, rows in (("a", 72), ("b", 136))
    )
    c = poisoned(72, 136, len(ends))
    launch(device, config, a, b, c, k_offsets=ends, **{f"{x}_indices": indices for x in gathered})
    whole = [x[:, indices] if name in gathered else x for name, x in (("a", a), ("b", b))]
    assert_equal(c, along_k(*whole, ends))


@pytest.mark.parametrize(
    ("config", "dtype"),
    [
        (Sm90Config(128, 64, 2, 1), BF16),
        (Sm90Config(128, 48, 1, 2, swap_ab=True), BF16),
        (Sm90Config(16, 64, 1, 1, ping_pong=True), E4M3),
    ],
    ids=str,
)
@pytest.mark.sampled(1)
def test_rows_are_gathered(device, config, dtype):
    ends, indices = (0, 3, 200, 210), picks(220, 50)
    a, b, c = matrices(50, 144, 1, dtype), matrices(72, 144, 4, dtype), poisoned(220, 72, 1, BF16)
    launch(device, config, a, b, c, offsets=ends, a_indices=indices)
    assert_equal(c, grouped_product(a[indices], b, ends))


@pytest.mark.parametrize(
    "config",
    [
        Sm90Config(256, 64, 2, 1),
        Sm90Config(128, 64, 1, 1, ping_pong=True, swizzle_size=1),
        Sm90Config(256, 144, 1, 2, swap_ab=True),
    ],
    ids=str,
)
@pytest.mark.sampled(1)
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


def test_more_groups_along_k_than_a_warp_has_lanes(device):
    ends = (np.arange(35) * 37 % 5 * 20).cumsum()
    a, b = (matrices(rows, ends[-1], by_rows=False) for rows in (8, 16))
    c = poisoned(8, 16, len(ends))
    launch(device, Sm90Config(16, 16, 1, 1, ping_pong=True), a, b, c, k_offsets=ends)
    assert_equal(c, along_k(a, b, ends))


def test_swapped_masked_groups_of_every_width_with_an_n_major_b(device):
    counts = np.array([0, 3, 16, 17, 30, 40, 48, 50])
    a, b = matrices(50, 24, len(counts)), matrices(264, 24, len(counts), by_rows=False)
    is_used = (np.arange(50)[:, None] < counts)[:, None]
    expected, c = product(a, b) * is_used, poisoned(50, 264, len(counts), BF16)
    a[~is_used.repeat(24, 1)] = np.nan
    launch(device, Sm90Config(128, 48, 2, 1, swap_ab=True), a, b, c, row_counts=counts)
    assert_equal(c, expected)


def best(kind, m, n, k, groups, **more):
    return next(SM90.rank(GemmProblem(kind, m, n, k, groups=groups, **more), WHOLE))


def test_a_plain_product_divides_its_groups_evenly_by_swapping():
    assert best(kind_of(grouped=True), 64 * 200, 2048, 2048, 64).swap_ab
    assert not best(kind_of(grouped=True, epilogue="plain"), 64 * 200, 2048, 2048, 64).swap_ab


@pytest.mark.parametrize("m", [1, 40, 600])
def test_few_rows_in_a_group_get_short_tiles(m):
    config = best(kind_of(grouped=True), m, 2048, 2048, 64)
    assert config.tile_m <= 32
    assert not config.swap_ab


@pytest.mark.parametrize(("gathered", "cluster"), [("a_indices", (2, 1)), ("b_indices", (1, 2))])
def test_the_operand_that_is_not_gathered_along_k_is_multicast(gathered, cluster):
    plain, vector = kind_of(), kind_of(grouped=True).offsets
    kind = plain._replace(a=plain.a._replace(major="m"), b=plain.b._replace(major="n"))
    kind = kind._replace(k_offsets=vector, **{gathered: vector})
    assert best(kind, 4096, 4096, 8192, 8, batch=8).cluster[:2] == cluster
