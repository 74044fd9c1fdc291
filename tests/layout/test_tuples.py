import operator

import pytest
from layout.support import Constant, RunTime

from warploom import layout as cute
from warploom.errors import LayoutError


def test_flatten_and_unflatten():
    assert cute.flatten_to_tuple([1, (2, [3])]) == (1, 2, 3)
    assert cute.flatten_to_tuple(4) == (4,)
    assert cute.unflatten([1, 2, 3], (0, (0, (0,)))) == (1, (2, (3,)))
    with pytest.raises(LayoutError, match="cannot nest 2 items"):
        cute.unflatten((1, 2), (0, (0, 0)))


def test_transform_leaf():
    assert cute.transform_leaf(operator.add, (1, (2, 3)), [10, [20, 30]]) == (11, (22, 33))
    with pytest.raises(LayoutError, match="rank"):
        cute.transform_leaf(operator.add, (1, 2), (1, 2, 3))


def test_repeat():
    assert cute.repeat(None, 1) is None
    assert cute.repeat(2, 3) == (2, 2, 2)
    assert cute.repeat_as_tuple(2, 1) == (2,)
    with pytest.raises(LayoutError, match="cannot repeat"):
        cute.repeat(1, RunTime(2))


def test_searching():
    assert cute.find((3, (4, 5)), 5) == (1, 1)
    assert cute.find((RunTime(4), Constant(4)), 4) == 1
    assert cute.find((3, 4), 9) is None
    assert cute.find_if((3, (4, 5)), lambda leaf, at: leaf > 3 and at != (1, 0)) == (1, 1)
    assert cute.has_underscore((RunTime(1), [2, None]))
    assert not cute.has_underscore((RunTime(1), (2, 0)))


def test_leading_dim_skips_modes_of_extent_one():
    assert cute.leading_dim((1, 32), (1, 1)) == 1
    assert cute.leading_dim((4, (2, RunTime(3))), (RunTime(6), (3, 1))) == (1, 1)
    assert cute.leading_dim((4, 2), (2, 8)) is None


def test_a_search_may_keep_to_the_top_level():
    assert cute.find(((2, 1), 1), 1) == (0, 1)
    assert cute.find(((2, 1), 1), 1, hierarchical=False) == 1
    assert cute.find_if((3, (2, 1)), lambda mode, _: mode == (2, 1), hierarchical=False) == 1
