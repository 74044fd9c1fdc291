from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from layout.support import L, RunTime, Tensor, emitted_by, image, layouts, seeded, value_of

from warploom import layout as cute
from warploom.errors import LayoutError

SHAPE = (2, (3, 4))
LAYOUT = cute.make_layout(SHAPE)
SWIZZLED = cute.composition(cute.Swizzle(1, 1, 1), LAYOUT)


@pytest.mark.parametrize(
    "x", [SHAPE, [2, [3, 4]], LAYOUT, SWIZZLED, Tensor(SWIZZLED), SimpleNamespace(shape=SHAPE)]
)
def test_anything_with_a_shape_is_measured(x):
    assert cute.shape(x) == SHAPE
    assert cute.shape(x, mode=1) == (3, 4)
    assert (cute.rank(x), cute.depth(x), cute.size(x)) == (2, 2, 24)
    assert (cute.size(x, mode=[1]), cute.size(x, [1, 0]), cute.rank(x, mode=[1])) == (12, 3, 2)
    assert cute.size(x, mode=[]) == 24


def test_leaves_tilers_and_objects_with_a_size():
    assert (cute.rank(8), cute.depth(8), cute.size(np.int64(8)), cute.size(8, [0])) == (1, 0, 8, 8)
    assert cute.size((L("(2,4):(1,8)"), 3)) == 24
    assert cute.size(SimpleNamespace(size=128)) == 128
    assert cute.rank((None, 1, None)) == 3


def test_size_multiplies_static_extents_first():
    assert emitted_by(cute.size, (2, RunTime(3), 1, 4)) == ["*"]


@seeded
@given(layouts())
def test_cosize_is_one_past_the_largest_offset(layout):
    assert cute.cosize(layout) == max(image(layout)) + 1


def test_cosize_of_other_layouts():
    assert cute.cosize(Tensor(SWIZZLED), mode=[1]) == 23
    assert cute.cosize(L("(4,2):(-1,8)")) == 12
    assert cute.cosize(L("(4,0):(1,8)")) == 0
    assert cute.cosize(cute.make_identity_layout((3, 5))) == 15
    assert cute.cosize(cute.make_layout((RunTime(3), 4), stride=(RunTime(10), 1))).value == 24


def test_products():
    assert cute.product(SHAPE) == 24
    assert cute.product_each(SHAPE) == (2, 12)
    assert cute.product_each(5) == (5,)
    assert cute.product_like(((2, 3), (4, (5, 6))), (1, (1, 1))) == (6, (4, 30))


def test_profiles():
    assert cute.repeat_like(None, LAYOUT) == (None, (None, None))
    assert cute.is_congruent(LAYOUT, (0, (None, 0)))
    assert not cute.is_congruent((1, 1), SHAPE)
    assert cute.is_weakly_congruent((1, 1), SHAPE)
    assert not cute.is_weakly_congruent(SHAPE, (1, 1))
    assert cute.is_major(1, (8, (1, 4)))
    assert not cute.is_major(0, (RunTime(1), 4))


def test_division():
    assert cute.ceil_div(10, 4) == 3
    assert cute.ceil_div((10, 0, 7), [4, 4]) == (3, 0, 7)
    assert cute.ceil_div(((2, 8), 9), (4, None)) == ((1, 4), 9)
    assert cute.ceil_div((24, 9), (L("4:2"), 3)) == ((2, 3), 3)
    assert cute.shape_div((4, 5, 6), 40) == (1, 1, 3)
    assert cute.shape_div((8, 12), (2, (2, 3))) == (4, 2)
    assert cute.round_up((5, 8, 3), (4, 4)) == (8, 8, 3)
    assert cute.round_up(cute.ceil_div((128, 5), 128), 2) == 6


def test_division_uses_what_is_known_of_run_time_values():
    aligned, unaligned = RunTime(64, 16), RunTime(65)
    assert emitted_by(cute.ceil_div, aligned, 8) == ["//"]
    assert cute.ceil_div(unaligned, 1) is unaligned
    assert cute.round_up(aligned, 8) is aligned
    assert value_of((cute.ceil_div(unaligned, 8), cute.round_up(unaligned, 8))) == (9, 72)
    assert value_of(cute.ceil_div((130, unaligned), (aligned, aligned))) == (3, 2)


def test_elem_less():
    assert cute.elem_less((1, (2, 3)), (2, (3, 4))) is True
    assert cute.elem_less((RunTime(0), 4), (9, 4)) is False
    assert cute.elem_less((RunTime(1), 3, 0), (2, RunTime(4), 1)).value is True
    assert cute.elem_less((RunTime(2), 3), (2, RunTime(4))).value is False


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cute.size(LAYOUT, mode=[2]), "has no mode 2"),
        (lambda: cute.size(LAYOUT, mode=[RunTime(0)]), "static"),
        (lambda: cute.size((2, None)), "expected an integer"),
        (lambda: cute.size(SimpleNamespace(size=128), mode=[0]), "expected an integer"),
        (lambda: cute.shape_div(6, 4), "divide the other"),
        (lambda: cute.ceil_div(6, 0), "extent of 0"),
        (lambda: cute.ceil_div((6, 2), (1, 1, 1)), "more modes"),
        (lambda: cute.elem_less((1, 2, 3), (4, 5)), "rank"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(LayoutError, match=message):
        call()
