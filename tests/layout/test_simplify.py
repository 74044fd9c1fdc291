import pytest
from hypothesis import given
from layout.support import L, RunTime, Tensor, image, layouts, seeded, value_of

from warploom import layout as cute
from warploom.errors import LayoutError


@seeded
@given(layouts(4))
def test_coalesce_keeps_the_function(layout):
    result = cute.coalesce(layout)
    assert image(result) == image(layout)
    assert cute.depth(result) <= 1
    assert cute.coalesce(result) == result
    assert set(image(cute.filter(layout))) == set(image(layout))


def test_coalesce_by_mode():
    layout = L("(2,(1,6),(2,2)):(1,(6,2),(12,24))")
    assert cute.coalesce(layout, target_profile=(1, 1)) == L("(2,6,(2,2)):(1,2,(12,24))")
    with pytest.raises(LayoutError, match="more modes"):
        cute.coalesce(layout, target_profile=(1, 1, 1, 1))


def test_coalesce_with_run_time_leaves():
    merged = cute.coalesce(cute.make_layout((192, RunTime(5)), stride=(1, 192)))
    assert str(merged) == "?{div=192}:1"
    assert value_of(merged) == L("960:1")
    assert cute.coalesce(cute.make_layout((2, (1, 6)), stride=(1, (RunTime(6), 2)))) == L("12:1")
    assert cute.rank(cute.coalesce(cute.make_layout((RunTime(4), 2), stride=(1, 4)))) == 2


def test_coalesce_with_basis_strides():
    assert cute.coalesce(L("(2,4,3):(1@0,2@0,8@1)")) == L("(8,3):(1@0,8@1)")
    assert cute.coalesce(L("(1,):(64@1,)")) == L("1:64@1")


def test_filter():
    layout = L("((4,2),3):((0,1),2)")
    assert cute.filter_zeros(Tensor(layout)).layout == L("((1,2),3):((0,1),2)")
    assert cute.filter_zeros(layout, target_profile=(0, 1)).shape == ((1, 1), 3)
    assert cute.filter(layout) == L("6:1")
    assert cute.filter(layout, target_profile=(1, 1)) == L("(2,3):(1,2)")
