import pytest
from hypothesis import given
from hypothesis import strategies as st
from layout.support import (
    L,
    RunTime,
    Tensor,
    compact_layouts,
    image,
    injective_layouts,
    layouts,
    seeded,
    value_of,
)

from warploom import layout as cute
from warploom.errors import LayoutError

SWIZZLED = cute.composition(cute.Swizzle(2, 2, 2), L("(4,16):(16,1)"))


def test_complement():
    assert cute.complement(L("6:4"), 24) == L("4:1")
    assert cute.complement(L("(2,2):(1,6)")) == L("3:2")
    assert cute.complement(L("4:0"), (2, 3)) == L("6:1")
    assert value_of(cute.complement(cute.Layout(2, RunTime(4)), 24)) == L("(4,3):(1,8)")
    assert str(cute.complement(L("64:1"), (128, RunTime(3)))) == "(2,?):(64,128)"


@seeded
@given(injective_layouts(), st.integers(1, 200))
def test_a_layout_and_its_complement_cover_the_target(layout, target):
    rest = cute.complement(layout, target)
    both = sorted(cute.offsets(cute.concat(layout, rest)))
    assert both == list(range(len(both)))
    assert len(both) >= target
    assert image(rest) == sorted(image(rest))


@seeded
@given(layouts())
def test_right_inverse(layout):
    inverse = cute.right_inverse(layout)
    assert [layout(i) for i in image(inverse)] == list(range(cute.size(inverse)))


@seeded
@given(injective_layouts())
def test_left_inverse(layout):
    inverse = cute.left_inverse(layout)
    assert [inverse(offset) for offset in image(layout)] == list(range(cute.size(layout)))


def test_inverses_of_broadcast_padded_and_run_time_layouts():
    for layout in (L("(2,4):(0,1)"), L("(4,3):(1,5)"), L("4:0")):
        inverse = cute.left_inverse(layout)
        assert [layout(inverse(offset)) for offset in image(layout)] == image(layout)
    rows = cute.make_layout((RunTime(5), 8), stride=(8, 1))
    assert value_of(cute.right_inverse(rows)) == L("(8,5):(5,1)")


def test_inverses_of_swizzled_layouts():
    indices = list(range(64))
    assert [SWIZZLED(i) for i in image(cute.right_inverse(SWIZZLED))] == indices
    moved = cute.domain_offset((1, 0), SWIZZLED)
    assert [cute.left_inverse(moved)(offset) for offset in image(moved)] == indices


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cute.complement(L("(4,2):(1,2)"), 16), "overlap"),
        (lambda: cute.complement(L("4:-1"), 16), "positive integer"),
        (lambda: cute.complement(cute.Layout((2, 2), (1, RunTime(4))), 16), "can't be sorted"),
        (lambda: cute.left_inverse(L("(2,2):(2,5)")), "2 doesn't divide 5"),
        (lambda: cute.left_inverse(L("(4,2):(1,2)")), "overlap"),
        (lambda: cute.left_inverse(cute.Layout(2, RunTime(4))), "static strides"),
        (lambda: cute.right_inverse(cute.composition(SWIZZLED.inner, L("20:1"))), "first 20"),
        (lambda: cute.left_inverse(cute.ComposedLayout(abs, 0, L("4:1"))), "not a swizzle"),
    ],
)
def test_no_result(call, message):
    with pytest.raises(LayoutError, match=message):
        call()


@pytest.mark.parametrize(
    ("a", "b", "vector"),
    [
        (L("(8,4):(1,8)"), L("(8,4):(1,8)"), 32),
        (L("(8,4):(1,8)"), L("(8,4):(4,1)"), 1),
        (L("(4,8):(8,1)"), L("(4,8):(100,1)"), 8),
        (L("(6,2):(1,10)"), L("(4,3):(1,10)"), 4),
        (Tensor(L("(8,4):(1,8)")), cute.Layout((8, 4), (1, RunTime(8))), 8),
        (L("32:1"), cute.Layout((RunTime(8, 4), RunTime(4)), (1, 50)), 4),
        (SWIZZLED, L("(4,16):(16,1)"), 4),
        (L("(4,16):(16,1)"), cute.domain_offset((0, RunTime(2, 2)), SWIZZLED), 2),
        (L("4:1"), cute.ComposedLayout(abs, 0, L("4:1")), 1),
    ],
)
def test_max_common_vector(a, b, vector):
    assert cute.max_common_vector(a, b) == cute.max_common_vector(b, a) == vector


@seeded
@given(compact_layouts(), layouts())
def test_the_common_layout_is_consecutive_in_both(a, b):
    common = image(cute.max_common_layout(a, b))
    assert [a(i) for i in common] == [b(i) for i in common] == list(range(len(common)))
    assert cute.max_common_vector(a, a) == cute.size(a)
