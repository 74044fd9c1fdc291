import pytest
from hypothesis import given
from layout.support import L, RunTime, image, layouts, seeded, value_of

from warploom import layout as cute
from warploom.errors import LayoutError


def test_default_stride_is_column_major():
    assert cute.make_layout((2, (1, 3), 4)) == L("(2,(1,3),4):(1,(0,2),6)")


@pytest.mark.parametrize(
    ("order", "stride"),
    [
        ((2, 1, 0), (60, (5, 15), 1)),
        ((1, (3, 0), 2), (4, (40, 1), 8)),
        ((0, 0, 0), (1, (2, 6), 24)),
        ((RunTime(0), 7, 9), (60, (1, 3), 12)),
    ],
)
def test_ordered_layout(order, stride):
    assert cute.make_ordered_layout((2, (3, 4), 5), order).stride == stride
    assert value_of(cute.make_ordered_layout((2, (RunTime(3), 4), 5), order)).stride == stride


def test_order_must_match_the_shape():
    with pytest.raises(LayoutError, match=r"the order \(0,1\) has rank 2"):
        cute.make_ordered_layout((2, 3, 4), (0, 1))


def test_layout_like_keeps_order_and_broadcasts():
    source = cute.make_layout((2, 3, 4, 5), stride=(0, RunTime(42), 1, 0))
    assert cute.make_layout_like(source) == L("(2,3,4,5):(0,4,1,0)")


@seeded
@given(layouts())
def test_layout_like_is_compact(layout):
    like = cute.make_layout_like(layout)
    assert like.shape == layout.shape
    assert set(image(like)) == set(range(cute.size(cute.filter_zeros(layout))))
