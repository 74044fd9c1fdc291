"""Which tiles the grouped schedulers give to which CTA."""

import numpy as np
from gemms import run

from warploom import Int32, cute
from warploom.kernels.common.grouped_scheduler import GroupedTileScheduler, KGroupedTileScheduler
from warploom.kernels.common.tile_scheduler import Axis

ORDER = {"cluster": (1, 1), "swizzle_size": 8}
MOST_TILES = 16


@cute.kernel
def record(scheduler, found):
    scheduler.start()
    turn = Int32(0)
    while scheduler.get_current_work().is_valid_tile:
        tile = scheduler.get_current_work().tile_idx
        if cute.arch.lane_idx() == 0:
            for field, value in enumerate((tile.batch, tile.row, tile.row_limit, tile.column)):
                found[cute.arch.block_idx()[2], turn, field] = value
        scheduler.advance_to_next_work()
        turn += 1


def tiles_of(device, make, sizes, ctas):
    """Return each CTA's tiles as [group, row, row limit, column]."""

    @cute.jit
    def launch(offsets, found):
        scheduler = make(offsets, Int32(sum(sizes)))
        record(scheduler, found).launch(scheduler.grid(Int32(ctas)), 32)

    found = np.full((ctas, MOST_TILES, 4), -1, np.int32)
    run(device, launch, np.cumsum(sizes, dtype=np.int32), found)
    return [own[own[:, 0] >= 0].tolist() for own in found]


def of_rows(tile_m, columns=1, **options):
    def make(offsets, m):
        across = Axis(Int32(8 * columns), 8, shifts=False)
        return GroupedTileScheduler(m, tile_m, across, offsets, Int32(1), **ORDER, **options)

    return make


def test_a_group_is_divided_evenly_in_steps(device):
    (tiles,) = tiles_of(device, of_rows(64, row_step=8), [70, 0, 130], 1)
    spans = sorted((row, limit) for _, row, limit, _ in tiles)
    assert spans == [(0, 40), (40, 70), (70, 118), (118, 166), (166, 200)]


def test_every_cta_gets_its_share_of_the_short_tiles(device):
    tiles = tiles_of(device, of_rows(128, columns=8, row_step=64), [192], 4)
    assert [sum(limit - row for _, row, limit, _ in own) for own in tiles] == [384] * 4


def test_the_longest_groups_along_k_come_first(device):
    def make(offsets, k):
        side = Axis(Int32(8), 8, shifts=False)
        return KGroupedTileScheduler(side, side, offsets, k, 64, **ORDER)

    (tiles,) = tiles_of(device, make, [70, 0, 300, 130], 1)
    assert [group for group, *_ in tiles] == [2, 3, 0, 1]
