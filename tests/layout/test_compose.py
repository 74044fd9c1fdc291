from itertools import product

import pytest
from hypothesis import given
from layout.support import L, RunTime, Tensor, emitted_by, image, layouts, seeded, value_of

from warploom import layout as cute
from warploom.errors import LayoutError


@pytest.mark.parametrize(
    ("lhs", "rhs", "result"),
    [
        ("(10,2):(16,4)", "(3,4):(1,5)", "(3,(2,2)):(16,(80,4))"),
        ("(6,2):(8,2)", "(4,3):(3,1)", "((2,2),3):((24,2),8)"),
        ("(10,2):(16,4)", "3:4", "3:64"),
        ("4:2", "(8,2):(1,0)", "(8,2):(2,0)"),
        ("1:7", "4:1", "4:7"),
        ("(4,1):(1,0)", "8:1", "(4,2):(1,0)"),
        ("(6,1):(1,0)", "8:1", "8:1"),
        ("8:3", "4:-1", "4:-3"),
        ("(0,4):(1,9)", "8:1", "8:1"),
        ("(4,8):(1@0,1@1)", "(8,4):(4,1)", "(8,4):(1@1,1@0)"),
        ("((2,4),8):((8,100),1)", "(4,8):(2@1,1@0)", "(4,(2,4)):(2,(8,100))"),
    ],
)
def test_composition(lhs, rhs, result):
    assert cute.composition(L(lhs), L(rhs)) == L(result)


@pytest.mark.parametrize(
    ("lhs", "rhs", "message"),
    [
        ("(4,6,8):(2,3,5)", "6:3", "steps of 3 cross a mode of extent 4"),
        ("(4,8):(1,10)", "6:1", "4 doesn't divide 6"),
        ("(4,2):(1,10)", "(3,3):(1,1)", "overflow a mode of extent 4"),
        ("(4,2):(1,10)", "(2,2):(-1,4)", "negative"),
    ],
)
def test_a_function_that_is_no_layout_is_refused(lhs, rhs, message):
    with pytest.raises(LayoutError, match=f"cannot compose .*{message}"):
        cute.composition(L(lhs), L(rhs))


def check_exact(lhs, rhs):
    """Return whether the composition exists, having checked it wherever `lhs` is defined."""
    try:
        result = cute.composition(lhs, rhs)
    except LayoutError:
        return False
    assert cute.product_like(result.shape, rhs.shape) == rhs.shape
    table = cute.offsets(lhs)
    for index, offset in zip(cute.offsets(rhs), cute.offsets(result), strict=True):
        assert index >= len(table) or offset == table[index], (lhs, rhs, result)
    return True


@seeded
@given(layouts(4), layouts())
def test_composition_is_exact_or_refused(lhs, rhs):
    check_exact(lhs, rhs)


def test_every_small_composition_is_exact_or_refused():
    found = [
        check_exact(cute.Layout((a, b, 3), (1000, 1, 50)), cute.Layout((m, n), (d, e)))
        for a, b, m, n, d, e in product((2, 3, 4, 6), (1, 4), (2, 3, 4), (2, 6), *[range(7)] * 2)
    ]
    assert len(found) // 5 < sum(found) < len(found)


def test_tilers():
    layout = L("(12,(4,8),3):(59,(13,1),7)")
    assert cute.composition(layout, [3, 8]) == L("(3,(4,2)):(59,(13,1))")
    assert cute.composition(Tensor(layout), (None, (2, L("4:2")))).layout == L(
        "(12,(2,4)):(59,(13,2))"
    )
    with pytest.raises(LayoutError, match="more modes"):
        cute.composition(layout, (1, 1, 1, 1))


def test_swizzles_on_the_right():
    layout, swizzle = L("(4,4):(5,100)"), cute.Swizzle(2, 0, 2)
    expected = [layout(swizzle(i)) for i in range(16)]
    assert image(cute.composition(layout, swizzle)) == expected
    assert image(cute.composition(layout, cute.composition(swizzle, L("16:1")))) == expected


def run_time(layout):
    shape, stride = cute.transform_leaf(RunTime, (layout.shape, layout.stride))
    return cute.make_layout(shape, stride=stride)


def test_run_time_results_have_the_documented_form():
    result = cute.composition(cute.make_layout((6, 2), stride=(RunTime(8), 2)), L("(4,3):(3,1)"))
    assert str(result) == "((2,2),3):((?{div=3},2),?)"
    result = cute.composition(run_time(L("(10,2):(16,4)")), run_time(L("(5,4):(1,5)")))
    assert value_of(result) == L("((5,1),(2,2)):((16,4),(80,4))")
    result = cute.composition(run_time(L("(12,(4,8)):(59,(13,1))")), (3, 8))
    assert str(result) == "(3,(?,?)):(?,(?,?))"
    assert value_of(result) == L("(3,(4,2)):(59,(13,1))")


def test_run_time_leaves_give_the_static_function():
    for a, b, count, step in product((2, 4, 8), (1, 2, 4), (1, 2, 4, 16), (1, 2, 8)):
        lhs, rhs = cute.Layout((a, b, 8), (1000, 1, 50)), cute.Layout(count, step)
        expected = image(cute.composition(lhs, rhs))
        counted = cute.Layout(RunTime(count, min(count, 4)), step)
        for pair in ((run_time(lhs), rhs), (lhs, run_time(rhs)), (lhs, counted)):
            assert image(value_of(cute.composition(*pair))) == expected


def test_what_is_known_keeps_extents_static():
    m, n, ld = RunTime(256, 128), RunTime(3), RunTime(300)
    layout = cute.make_layout((m, n), stride=(1, ld))
    assert cute.composition(layout, 64) == L("64:1")
    assert cute.composition(cute.make_layout((n, 1)), 64) == L("64:1")
    transposed = cute.composition(layout, cute.make_layout((n, m), stride=(m, 1)))
    assert transposed == cute.make_layout((n, m), stride=(ld, 1))
    assert emitted_by(cute.composition, cute.make_layout((192, n)), 128) == []
