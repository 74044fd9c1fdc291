"""The pre-pass copies any view exactly, and reads nothing beside it."""

import numpy as np
import pytest
from gemms import run

from warploom import cute
from warploom.kernels.common.repack import Repack, launch_repack, padded_pitch

#: Views of shape (rows, K, 2), of an array (2, 176, 176).
VIEWS = {
    "aligned rows": lambda x: x[:, :70, :144].transpose(1, 2, 0),
    "aligned columns": lambda x: x[:, :70, :144].transpose(2, 1, 0),
    "odd rows": lambda x: x[:, :33, 1:132].transpose(1, 2, 0),
    "odd columns": lambda x: x[:, :33, 1:132].transpose(2, 1, 0),
    "every other row": lambda x: x[:, :9, 1:70:2].transpose(2, 1, 0),
    "every other column": lambda x: x[:, :9, 1:70:2].transpose(1, 2, 0),
}


@cute.jit
def copy_two(a, a_copy, b, b_copy):
    pairs = (a, a_copy), (b, b_copy)
    views = [
        cute.make_tensor(y.iterator, cute.make_layout(x.shape, stride=y.stride)) for x, y in pairs
    ]
    launch_repack((Repack(a, views[0]), Repack(b, views[1])), 3)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32])
@pytest.mark.parametrize("names", list(zip(list(VIEWS)[::2], list(VIEWS)[1::2])))
@pytest.mark.sampled(2)
def test_two_copies_in_one_launch(device, dtype, names):
    values = np.random.default_rng(0).integers(0, 2**31, (2, 176, 176)).astype(dtype)
    arrays = []
    for name in names:
        rows, k, batches = (view := VIEWS[name](values)).shape
        padded = np.zeros((batches, rows, padded_pitch(k, view.itemsize)), dtype)
        arrays += [view, padded.transpose(1, 2, 0)]
    run(device, copy_two, *arrays)
    for view, copy in (arrays[:2], arrays[2:]):
        np.testing.assert_array_equal(copy[:, : view.shape[1]], view)
