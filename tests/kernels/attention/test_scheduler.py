"""The order of tiles, and the blocks of keys that each is given."""

import numpy as np
import pytest
from attention_reference import visible

from warploom import Int32, cute
from warploom.kernels.attention.problem import Window
from warploom.kernels.attention.scheduler import QueryScheduler
from warploom.kernels.attention.sequences import Sequences

ROWS, WIDTH = 4, 3


@cute.kernel
def record(scheduler, seen):
    walk = scheduler.start()
    tile, is_valid = walk.get_current_work()
    while is_valid:
        own = seen[tile.queries.batch, tile.queries.start + tile.row, tile.head, None]
        own[0] += 1
        for at, value in enumerate((cute.arch.block_idx()[0], *tile[-5:-1])):
            own[1 + at] = value
        walk.advance_to_next_work()
        tile, is_valid = walk.get_current_work()


@cute.jit
def launch(seen, keys, offsets, window, ctas):
    q, k = (x if offsets is None else x[0, None, None, None] for x in (seen, keys))
    sequences = Sequences(q, offsets), Sequences(k, offsets)
    scheduler = QueryScheduler(*sequences, Int32(seen.shape[2]), window, (ROWS, WIDTH), ctas)
    record(scheduler, seen).launch(grid=scheduler.ctas, block=1)


def walked(device, shape, keys, window, ctas, offsets=None):
    """Return, at each tile's first query, its visits, its CTA and its blocks."""
    seen, keys = np.zeros((*shape, 6), np.int32), np.zeros((shape[0], keys, 2, 2), np.int32)
    device.run(launch, seen, keys, offsets, window, Int32(ctas), dynamic=True)
    return seen


@pytest.mark.parametrize("window", [(None, None), (None, 0), (5, None), (9, 2), (0, 0)], ids=str)
@pytest.mark.parametrize(("queries", "keys"), [(18, 25), (23, 10)])
def test_each_tile_comes_once_with_just_the_blocks_that_it_sees(simulator, window, queries, keys):
    seen = walked(simulator, (2, queries, 3), keys, Window(*window), 4)
    assert (seen[..., 0] == (np.arange(queries) % ROWS == 0)[:, None]).all()
    mask = np.pad(visible(queries, keys, window=window), ((0, 0), (0, 2 * WIDTH)))
    for row in range(0, queries, ROWS):
        last, first_whole, end_whole, steps = seen[1, row, 2, 2:]
        blocks = [mask[row : row + ROWS, (last - i) * WIDTH :][:, :WIDTH] for i in range(steps)]
        assert sum(x.sum() for x in blocks) == mask[row : row + ROWS].sum()
        assert all(x.any() for x in blocks) or (steps == 1 and last * WIDTH >= keys)
        assert [i for i, x in enumerate(blocks) if i and x.all()] == [
            *range(first_whole, end_whole)
        ]


def test_causal_tiles_are_spread_evenly(simulator):
    tiles = walked(simulator, (1, 12 * ROWS, 7), 12 * ROWS, Window(None, 0), 5)[0, ::ROWS]
    steps = np.bincount(tiles[..., 1].ravel(), tiles[..., 5].ravel())
    assert steps.max() < 1.04 * steps.mean()


def test_packed_tiles_cover_all_rows(simulator):
    offsets = np.int32([2, 2, 3, 20, 20, 24, 37])
    seen = walked(simulator, (1, 43, 3), 43, Window(None, 0), 4, offsets)
    firsts = [x for span in zip([0, *offsets], [*offsets, 43]) for x in range(*span, ROWS)]
    assert (seen[0, ..., 0] == np.isin(np.arange(43), firsts)[:, None]).all()
