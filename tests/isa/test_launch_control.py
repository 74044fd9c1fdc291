"""Clusters that take over one another's work, and launches with two shapes of cluster."""

from functools import partial

import numpy as np
import pytest
from machine import support
from machine.support import block, cluster_sync, initialised, launch, op, shared, thread, zeros

import warploom as wl
from warploom import cute
from warploom.cute import arch
from warploom.isa.launch_control import CancelledBlock, IsCancelled, TryCancel

simulate = partial(support.simulate, arch="sm_100a")


@cute.kernel
def steal(visits, takers, shapes):
    """Count the visits to each block's place, and note who came, in a cluster of what shape."""
    response, answered = shared(cute.Uint64, 2), initialised(1)
    x, y, z = arch.block_idx()
    own_x, own_y, _ = arch.block_in_cluster_idx()
    has_work, phase = wl.Boolean(True), 0
    while has_work:
        if thread() == 0:
            arch.atomic_add(visits.iterator + visits.layout((z, y, x)), 1)
            takers[z, y, x] = arch.block_idx()[0] + arch.grid_dim()[0] * arch.block_idx()[1]
            shapes[z, y, x] = arch.block_in_cluster_dim()[0] * 10 + arch.block_in_cluster_dim()[1]
            arch.mbarrier_arrive_and_expect_tx(answered, 16)
        arch.fence_proxy("async.shared")
        cluster_sync()
        if thread() == 0 and arch.block_idx_in_cluster() == 0:
            op(TryCancel(multicast=True), response, answered)
        arch.mbarrier_wait(answered, phase)
        halves, phase = (response[0], response[1]), phase ^ 1
        has_work = op(IsCancelled(), *halves)
        if has_work:
            x, y, z = (op(CancelledBlock(axis), *halves) for axis in "xyz")
            x, y = x + own_x, y + own_y
    cluster_sync()


def outputs(grid):
    return [zeros(grid[::-1]) for _ in range(3)]


@pytest.mark.parametrize(
    "shapes",
    [{"cluster": (1, 1, 1)}, {"cluster": (2, 2, 1), "fallback_cluster": (2, 1, 1)}],
    ids=["single", "two shapes"],
)
def test_every_block_of_the_grid_is_done_once(blackwell, shapes):
    visits, takers, sizes = outputs((4, 6, 2))
    launch(blackwell, steal, visits, takers, sizes, grid=(4, 6, 2), smem=200_000, **shapes)
    assert (visits == 1).all()
    allowed = {10 * x + y for x, y, _ in shapes.values()}
    assert set(sizes.ravel()) <= allowed
    if not blackwell.is_gpu:  # Only the first clusters ever start, and they have both shapes.
        assert set(sizes.ravel()) == allowed
        assert len(set(takers.ravel())) <= 6


@pytest.mark.parametrize("seed", [0, 1])
def test_the_seed_says_which_shape_starts(seed):
    visits, takers, sizes = outputs((2, 2, 1))
    simulate(
        steal, visits, takers, sizes, grid=(2, 2), cluster=(2, 2), fallback_cluster=2, seed=seed
    )
    assert (visits == 1).all()
    assert (sizes == (22, 21)[seed]).all()


def test_before_blackwell_every_cluster_has_the_preferred_shape():
    @cute.kernel
    def kernel(sizes):
        sizes[block()] = arch.block_in_cluster_dim()[0]

    sizes = zeros(8)
    support.simulate(kernel, sizes, block=1, grid=8, cluster=4, fallback_cluster=2)
    assert (sizes == 4).all()
    simulate(kernel, sizes, block=1, grid=8, cluster=4, fallback_cluster=2)
    assert np.array_equal(sizes, [4] * 4 + [2] * 4)


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"fallback_cluster": 3}, "not divisible by the fallback cluster"),
        ({"fallback_cluster": (2, 1, 1)}, "differ along z"),
        ({"fallback_cluster": (1, 1, 2), "cooperative": True}, "takes no fallback"),
    ],
)
def test_a_fallback_that_cuda_would_refuse(settings, fault):
    with pytest.raises(ValueError, match=fault):
        simulate(steal, *outputs((2, 1, 2)), grid=(2, 1, 2), cluster=(2, 1, 2), **settings)
