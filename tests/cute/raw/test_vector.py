import pytest
from threads import per_thread

import warploom as wl
from warploom import Float16, Float32, Int32, Vector, cute


def numbers(vector):
    assert type(vector) is Vector
    return [element.value for element in vector.to_elements()]


def test_slices_are_pythons():
    vector = Vector.from_elements(range(6), Int32)
    assert numbers(vector[2:4]) == [2, 3]
    assert (len(vector), vector.shape, vector[-1].value) == (6, (6,), 5)


def test_operations_give_vectors():
    vector = wl.full([2], 1.5, Float32)
    assert numbers(-vector * 2 + vector) == [-1.5, -1.5]
    assert numbers(vector.to(Float16).bitcast(Int32)) == [0x3E003E00]
    assert numbers(Vector(cute.full((2, 2), 3))) == [3] * 4


@pytest.mark.parametrize(("op", "expected"), [("add", 6), ("mul", -30), ("min", -2), ("max", 5)])
def test_reduce_needs_no_initial_value(op, expected):
    assert Vector([3, -2, 5]).reduce(op).value == expected
    assert Vector([7]).reduce(op).value == 7


def test_a_reduction_profile_needs_no_initial_value():
    matrix = Vector(range(6), (2, 3), Int32)
    assert numbers(matrix.reduce("add", reduction_profile=(None, 1))) == [6, 9]
    assert numbers(matrix.reduce("max", reduction_profile=(1, None))) == [1, 3, 5]
    assert numbers(matrix.reduce("add", reduction_profile=(None, None))) == [0, 2, 4, 1, 3, 5]


def test_a_vector_passes_through_run_time_control_flow(device):
    def doubled(times):
        vector = Vector.from_elements([1, 2, 3], Int32)
        for _ in range(times):
            vector = vector + vector
        return vector[1:].reduce(cute.ReductionOp.ADD, 100)

    assert per_thread(device, doubled, [0, 1, 3]) == [105, 110, 140]


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="at least one"):
        Vector([1, 2])[2:]
    with pytest.raises(ValueError, match="add, mul, max, min"):
        Vector([1]).reduce("sum")
