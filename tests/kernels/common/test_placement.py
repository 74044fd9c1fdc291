"""The numbering of clusters by where a GPU places them."""

import numpy as np
import pytest
from problems import SLICE, WHOLE, Hopper

from warploom import Int32, cute
from warploom.kernels.common.placement import Placement, placement_of

# The GPC of each cluster of two, as an H200 placed them. Letters are TPCs that stand alone.
PLACED = "abcd" + "01234567" * 4 + "1234567" * 4 + "67"


def numbers(device, gpu, counts):
    @cute.kernel
    def number(placement, counts, out):
        index, row = cute.arch.thread_idx()[0], cute.arch.block_idx()[0]
        out[row, index] = placement.number(index, counts[row])

    @cute.jit
    def launch(packed: Int32, counts, out):
        number(Placement(packed), counts, out).launch(grid=out.shape[0], block=out.shape[1])

    out = np.zeros((len(counts), 96), np.int32)
    device.run(launch, placement_of(gpu.max_active_clusters), np.array(counts, np.int32), out)
    return [row[:count] for row, count in zip(out, counts)]


def test_runs_of_four_numbers_share_a_gpc(device):
    (own,) = numbers(device, WHOLE, [len(PLACED)])
    gpcs = np.array(list(PLACED))[own.argsort()]
    assert all(len(set(run)) == 1 for run in gpcs[4:64].reshape(-1, 4))


@pytest.mark.parametrize(
    "gpu", [WHOLE, SLICE, Hopper(132, (16,) * 6 + (18, 18)), Hopper(114, (6, 10, 14, 16, 16, 18))]
)
def test_every_cluster_of_any_grid_has_its_own_number(device, gpu):
    for own in numbers(device, gpu, range(1, 97)):
        assert sorted(own) == list(range(len(own)))
