import numpy as np
import pytest

from warploom import Constexpr, Int32, cute, utils

TILE = (64, 32, 16)


@cute.kernel
def record(params, problems, out):
    x, y, _ = block = cute.arch.block_idx()
    scheduler = utils.StaticPersistentGroupTileScheduler.create(
        params,
        block,
        cute.arch.grid_dim(),
        TILE,
        utils.create_initial_search_state(),
        problems.shape[0],
        problems,
    )
    work = scheduler.initial_work_tile_info()
    while work.is_valid_tile:
        if cute.arch.lane_idx() == 0:
            for field, value in enumerate(work.group_search_result):
                out[work.tile_idx[2], x, y, field] = value
        scheduler.advance_to_next_work()
        work = scheduler.get_current_work()


@cute.jit
def walk(problems, out, cluster: Constexpr, clusters: Int32):
    params = utils.PersistentTileSchedulerParams((*cluster, clusters), (*cluster, 1))
    grid = utils.StaticPersistentGroupTileScheduler.get_grid_shape(params, 3)
    record(params, problems, out).launch(grid=grid, block=32, cluster=(*cluster, 1))


def tiles_of(problems, cluster):
    return [
        [
            [
                [group, row * cluster[0] + x, column * cluster[1] + y, m, n, k, -(-k // TILE[2])]
                for y in range(cluster[1])
            ]
            for x in range(cluster[0])
        ]
        for group, (m, n, k, _) in enumerate(problems.tolist())
        for column in range(-(-n // TILE[1]))
        for row in range(-(-m // TILE[0]))
    ]


def sparse_problems():
    """Runs of empty groups, longer than a warp searches at once, lie between the others."""
    problems = np.random.default_rng(0).integers(1, 100, (120, 4)).astype(np.int32)
    problems[:2, 0] = problems[5:75, 1] = problems[80:112, 0] = problems[-1, 0] = 0
    return problems


@pytest.mark.parametrize(
    ("problems", "cluster", "guess"),  # The host may guess too many clusters, or too few.
    [
        (sparse_problems(), (1, 1), 1000),
        (np.array([[130, 40, 0, 1], [1, 1, 17, 1]], np.int32), (2, 1), 2),
    ],
)
def test_every_tile_finds_its_group(device, problems, cluster, guess):
    expected = tiles_of(problems, cluster)
    out = np.full((len(expected) + 4, *cluster, 7), -1, np.int32)
    device.run(walk, problems, out, cluster, guess, dynamic=True)
    assert out[:-4].tolist() == expected
    assert (out[-4:] == -1).all()


def test_tiles_can_be_asked_for_in_any_order(device):
    @cute.kernel
    def kernel(problems, indices, out):
        params = utils.PersistentTileSchedulerParams((1, 1, Int32(1)), (1, 1, 1))
        state = utils.create_initial_search_state()
        helper = utils.GroupedGemmTileSchedulerHelper(problems.shape[0], params, TILE, state)
        for i in range(indices.shape[0]):
            group, depth = helper.search_cluster_tile_count_k((0, 0, indices[i]), problems)
            if cute.arch.lane_idx() == 0:
                out[i, 0], out[i, 1] = group, depth

    @cute.jit
    def launch(problems, indices, out):
        kernel(problems, indices, out).launch(block=32)

    problems = sparse_problems()
    expected = np.array(tiles_of(problems, (1, 1)))[:, 0, 0, [0, 6]]
    indices = np.random.default_rng(1).permutation(len(expected)).astype(np.int32)
    out = np.zeros((len(indices), 2), np.int32)
    device.run(launch, problems, indices, out)
    np.testing.assert_array_equal(out, expected[indices])
