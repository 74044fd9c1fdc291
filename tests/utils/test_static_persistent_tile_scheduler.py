import itertools

import numpy as np
import pytest

from warploom import Constexpr, Int32, cute, utils


def expected_order(m, n, l, width, along_m):
    length, breadth = (m, n) if along_m else (n, m)
    return [
        (along, across, batch) if along_m else (across, along, batch)
        for batch in range(l)
        for first in range(0, breadth, width)
        for along in range(length)
        for across in range(first, min(first + width, breadth))
    ]


@pytest.mark.parametrize("along_m", [True, False])
def test_bands_cover_the_problem_without_padding(along_m):
    for m, n, width in itertools.product((1, 4, 7), (1, 5, 8), (1, 2, 3, 8)):
        params = utils.PersistentTileSchedulerParams((m, n, 2), (1, 1, 1), width, along_m)
        order = [tuple(map(int, params.cluster_coord(Int32(i)))) for i in range(m * n * 2)]
        assert order == expected_order(m, n, 2, width, along_m)


@cute.kernel
def record(params, visits):
    scheduler = utils.StaticPersistentTileScheduler.create(
        params, cute.arch.block_idx(), cute.arch.grid_dim()
    )
    work = scheduler.initial_work_tile_info()
    while work.is_valid_tile:
        visits[work.tile_idx] = scheduler.num_tiles_executed * 3 + cute.arch.block_idx()[2]
        scheduler.advance_to_next_work()
        work = scheduler.get_current_work()


@cute.jit
def walk(visits, m: Int32, n: Int32, l: Int32, options: Constexpr):
    params = utils.PersistentTileSchedulerParams((m, n, l), *options)
    grid = utils.StaticPersistentTileScheduler.get_grid_shape(params, 3)
    record(params, visits).launch(grid=grid, block=1, cluster=options[0])


@pytest.mark.parametrize(
    ("tiles", "cluster", "width", "along_m"),
    [
        ((5, 7, 2), (1, 1, 1), 1, True),
        ((5, 7, 2), (2, 1, 1), 4, True),
        ((9, 4, 1), (2, 2, 1), 3, False),
    ],
)
def test_run_time_extents_are_walked_in_order(device, tiles, cluster, width, along_m):
    m, n, l = cute.ceil_div(tiles, cluster)
    visits = np.full((m * cluster[0], n * cluster[1], l), -1, np.int32)
    device.run(walk, visits, *tiles, (cluster, width, along_m))
    expected = np.zeros((m, n, l), np.int32)
    for index, coord in enumerate(expected_order(m, n, l, width, along_m)):
        expected[coord] = index
    np.testing.assert_array_equal(visits, expected.repeat(cluster[0], 0).repeat(cluster[1], 1))


def test_the_grid_has_no_more_clusters_than_work():
    params = utils.PersistentTileSchedulerParams((3, 2, 1), (2, 1, 1))
    assert utils.StaticPersistentTileScheduler.get_grid_shape(params, 66) == (2, 1, 4)
    assert params.get_grid_shape(3) == (2, 1, 3)
    assert cute.size(params.problem_layout_ncluster_mnl) == 4


def test_an_empty_problem_has_no_valid_tile():
    params = utils.PersistentTileSchedulerParams((0, 4, 1), (1, 1, 1), 2)
    scheduler = utils.StaticPersistentTileScheduler.create(params, (0, 0, 0), (1, 1, 1))
    assert not scheduler.get_current_work().is_valid_tile


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((4, 4), (1, 1, 1)), "three modes"),
        (((4, 4, 1), (1, 1, 2)), "along K"),
        (((4, 4, 1), (1, 1, 1), 0), "swizzle_size"),
    ],
)
def test_bad_parameters(arguments, message):
    with pytest.raises(ValueError, match=message):
        utils.PersistentTileSchedulerParams(*arguments)


def test_a_subclass_may_visit_the_tiles_in_another_order():
    class Backwards(utils.StaticPersistentTileScheduler):
        def _get_current_work_for_linear_idx(self, index):
            return super()._get_current_work_for_linear_idx(5 - index)

    params = utils.PersistentTileSchedulerParams((2, 3, 1), (1, 1, 1))
    work = Backwards.create(params, (0, 0, 0), (1, 1, 1)).initial_work_tile_info()
    assert tuple(map(int, work.tile_idx)) == (1, 2, 0)
