import numpy as np
from threads import per_thread

from warploom import Int16, Int32, Uint32, Vector, full_like, vector

ROWS, COLUMNS = [1, 2], [3, 4, 5, 6]
PRODUCTS = np.outer(ROWS, COLUMNS)


def array(values):
    assert type(values) is Vector
    return np.reshape([number.value for number in values.to_elements()], values.shape).tolist()


def products():
    return vector.outerproduct(Vector(ROWS), Vector(COLUMNS))


def test_a_matrix_is_sliced_and_broadcast_as_in_numpy():
    matrix = products()
    assert array(matrix[:, 1:3]) == PRODUCTS[:, 1:3].tolist()
    assert (array(matrix[-1]), matrix[1, 2].value, matrix.numel()) == ([6, 8, 10, 12], 10, 8)
    sums = matrix + vector.broadcast_to(Vector(COLUMNS), (2, 4)) + full_like(matrix, 1)
    assert array(sums) == (PRODUCTS + COLUMNS + 1).tolist()


def test_modes_are_reduced():
    assert array(products().reduce("add", dim=0)) == PRODUCTS.sum(0).tolist()
    assert array(products().reduce("max", dim=[1], acc=7)) == [7, 12]
    assert products().reduce().value == products().reduce(dim=[0, 1]).value == PRODUCTS.sum()


def test_bits_are_recast_along_the_last_mode():
    assert array(products().bitcast(Int16)) == PRODUCTS.astype("i4").view("i2").tolist()
    assert products().with_signedness(False).dtype is Uint32


def test_a_mask_of_a_run_time_length(device):
    def kept(count):
        mask = vector.create_mask([2, 4], [1, count])
        return vector.where(mask, products(), vector.full([2, 4], 0, Int32)).reduce("add")

    assert per_thread(device, kept, [-1, 0, 2, 9]) == [0, 0, 7, 18]
