import ctypes

import numpy as np
import pytest
from cutlass import cute
from cutlass.cute.runtime import from_dlpack


@cute.kernel
def increment(x):
    x[cute.arch.thread_idx()[0]] += 1


@cute.jit
def launch(x):
    increment(x).launch(block=4)


def words_of(tensor):
    return ctypes.cast(tensor.__c_pointers__()[0], ctypes.POINTER(ctypes.c_int64))


def test_a_tensor_is_pointed_at_other_memory(simulator):
    rows = np.zeros((2, 4), np.float32)
    tensor = from_dlpack(rows[0])
    compiled, words = cute.compile(launch, tensor), words_of(tensor)
    for row in (0, 1, 1):
        words[0] = rows[row].ctypes.data
        compiled(tensor)
    np.testing.assert_array_equal(rows, [[1] * 4, [2] * 4])
    words[0] += 1
    with pytest.raises(ValueError, match="aligned to 4 bytes"):
        compiled(tensor)


def test_its_shape_is_not_changed_that_way(simulator):
    tensor = from_dlpack(np.zeros(4, np.float32))
    words_of(tensor)[1] = 2
    with pytest.raises(ValueError, match="only the address"):
        launch(tensor)
