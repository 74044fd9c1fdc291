import pytest
from layout.support import L, RunTime, value_of

from warploom import layout as cute
from warploom.errors import LayoutError


@pytest.mark.parametrize(
    ("new", "old", "source", "result"),
    [
        (32, 8, "(4,16):(16,1)", "(4,4):(4,1)"),
        (32, 8, "((2,2),3):((1,2),0)", "((1,1),3):((1,1),0)"),
        (8, 32, "(4,4):(4,1)", "(4,16):(16,1)"),
        (16, 32, "(1,32):(1,1)", "(1,64):(2,1)"),
        (16, 32, "(4,1):(5,0)", "(4,2):(10,1)"),
        (8, 6, "(8,2):(1,16)", "(6,2):(1,12)"),
        (8, 8, "4:3", "4:3"),
    ],
)
def test_recast(new, old, source, result):
    assert cute.recast_layout(new, old, L(source)) == L(result)


def test_recast_with_run_time_leaves():
    layout = cute.make_layout((RunTime(3), RunTime(16)), stride=(RunTime(24), 1))
    assert value_of(cute.recast_layout(32, 8, layout)) == L("(3,4):(6,1)")


def test_a_swizzled_layout_keeps_its_bytes():
    halves = cute.ComposedLayout(cute.Swizzle(3, 3, 3), 64, L("(8,64):(64,1)"))
    in_bytes = cute.recast_layout(8, 16, halves)
    assert str(in_bytes) == "S<3,4,3> o 128 o (8,128):(128,1)"
    assert all(in_bytes(r, 2 * c) == 2 * halves(r, c) for r in range(8) for c in range(64))
    assert cute.recast_layout(16, 8, in_bytes) == halves


@pytest.mark.parametrize(
    ("new", "old", "source", "message"),
    [
        (32, 8, L("(4,4):(1,6)"), "stride 6"),
        (8, 32, L("4:2"), "no mode has stride 1"),
        (8, 32, L("4:1@0"), "integer strides"),
        (0, 32, L("4:1"), "positive"),
        (32, 8, cute.ComposedLayout(cute.Swizzle(1, 1, 1), 0, L("8:1")), "apart"),
        (32, 8, cute.ComposedLayout(cute.Swizzle(1, 2, 1), 2, L("8:1")), "inside a new element"),
        (24, 8, cute.ComposedLayout(cute.Swizzle(1, 2, 1), 0, L("6:1")), "power of two"),
    ],
)
def test_no_recast(new, old, source, message):
    with pytest.raises(LayoutError, match=message):
        cute.recast_layout(new, old, source)
