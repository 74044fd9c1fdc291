import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from layout.support import Constant, L, RunTime, emitted_by, image, layouts, seeded, value_of

from warploom import layout as cute
from warploom.errors import LayoutError

SWIZZLED = cute.make_composed_layout(cute.Swizzle(3, 4, 3), 0, L("(8,64):(64,1)"))


def test_coordinates_of_any_coarseness_agree():
    layout = L("(3,(2,3)):(3,(12,1))")
    assert layout(16) == layout(1, 5) == layout((1, (1, 2))) == layout([1, [1, 2]]) == 17
    assert cute.crd2idx((1, 5), layout) == 17


def test_last_mode_extends_past_its_extent():
    assert L("(4,2):(1,10)")(13) == 31
    assert L("(4,1):(1@0,64@1)")(9) == (1, 128)
    assert value_of(L("(4,1):(1@0,64@1)")(RunTime(9))) == (1, 128)


def test_none_slices():
    layout = L("(3,(2,5)):(1,(3,6))")
    assert str(layout(None, 1)) == "(3):(1)"
    assert layout(None, (0, None)) == L("(3,5):(1,6)")
    assert layout(None) == layout


def test_modes_are_indexed_and_iterated():
    layout = L("(3,(2,5)):(1,(3,6))")
    assert list(layout) == [L("3:1"), L("(2,5):(3,6)")]
    assert layout[-1][1] == L("5:6")
    assert layout[:1] == L("(3,):(1,)")
    assert SWIZZLED[0].outer == L("8:64")
    with pytest.raises(IndexError, match="no mode 2"):
        layout[2]


def test_offsets_are_turned_back_into_coordinates():
    layout = L("((2,3),4,1):((4,8),1,0)")
    assert layout.get_hier_coord(22) == ((1, 2), 2, 0)
    assert layout.get_flat_coord(22) == (5, 2, 0)
    assert value_of(layout.get_flat_coord(RunTime(22))) == (5, 2, 0)
    assert L("8:2").get_flat_coord(6) == 3
    with pytest.raises(LayoutError, match="multiple of the span"):
        L("(4,8):(1,5)").get_hier_coord(5)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (cute.make_layout((3,)), "(3):(1)"),
        (cute.make_layout(()), "():()"),
        (cute.make_layout([4, 8], stride=[8, 1]), "(4,8):(8,1)"),
        (SWIZZLED, "S<3,4,3> o 0 o (8,64):(64,1)"),
        (cute.E(0), "1@0"),
        (cute.make_identity_layout((2, (3, 4))), "(2,(3,4)):(1@0,(1@0@1,1@1@1))"),
        (cute.make_layout((RunTime(16, 8), RunTime(3))), "(?{div=8},?):(1,?{div=8})"),
        (cute.make_composed_layout(abs, 1, L("4:1")), "abs o 1 o 4:1"),
    ],
)
def test_printing(value, text):
    assert str(value) == repr(value) == f"{value}" == cute.pretty_str(value) == text


def test_pretty_str_of_tuples_and_run_time_leaves():
    assert cute.pretty_str((3, [None, L("4:2")], Constant(7))) == "(3,(_,4:2),7)"
    assert cute.pretty_str(cute.make_layout((RunTime(5), 2)), lambda _: "%d") == "(%d,2):(1,%d)"


def test_constants_become_plain_ints():
    layout = cute.make_layout((np.int64(4), Constant(2), True), stride=(np.True_, 4, np.uint8(8)))
    assert layout == L("(4,2,1):(1,4,8)")
    assert {type(leaf) for leaf in layout.shape + layout.stride} == {int}
    assert type(layout(np.int32(1), Constant(1), 0)) is int


def test_equality_and_hash_are_structural():
    n = RunTime(6)
    a, b = cute.make_layout((n * 2, 3)), cute.make_layout((n * 2, 3))
    assert a == b
    assert hash(a) == hash(b)
    assert a != cute.make_layout((RunTime(12), 3))
    assert a != cute.make_layout((12, 3))
    assert L("4:1") != L("(4,):(1,)")
    assert L("4:1") != L("4:1@0")
    assert len({SWIZZLED, copy.deepcopy(SWIZZLED), pickle.loads(pickle.dumps(SWIZZLED))}) == 1


@pytest.mark.parametrize(
    ("value", "field"),
    [(L("4:1"), "shape"), (SWIZZLED, "offset"), (SWIZZLED.inner, "num_bits"), (cute.E(0), "value")],
)
def test_values_are_immutable(value, field):
    with pytest.raises(AttributeError, match="immutable"):
        setattr(value, field, 1)
    with pytest.raises(AttributeError, match="immutable"):
        delattr(value, field)
    assert not hasattr(value, "__dict__")


def test_run_time_leaves_are_found_and_replaced():
    layout = cute.make_layout((RunTime(4), 2), stride=(RunTime(3) * cute.E(0), cute.E(1)))
    composed = cute.make_composed_layout(cute.Swizzle(1, 1, 1), RunTime(2), L("4:1"))
    assert not cute.is_static(layout)
    assert not cute.is_static(composed)
    assert cute.is_static((SWIZZLED, None, Constant(3), np.int8(1)))
    assert value_of(layout) == L("(4,2):(3@0,1@1)")
    assert value_of(composed).offset == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cute.make_layout((4, 8), stride=(1,)), "not nested like"),
        (lambda: cute.make_layout((4, (2, 4)), stride=(1, 4)), "not nested like"),
        (lambda: cute.make_layout((4, -1)), "negative"),
        (lambda: cute.make_layout((4, 2.0)), "expected an integer, got 2.0"),
        (lambda: cute.make_layout((4, None)), "expected an integer, got None"),
        (lambda: L("(4,8):(1,4)")(1, 2, 3), "has rank 3"),
        (lambda: L("(4,8):(1,4)")(None, (1, 2)), "has rank 2"),
        (lambda: L("(4,8):(1,4)")(0.5), "expected an integer"),
        (lambda: cute.make_composed_layout(3, 0, L("4:1")), "inner must be"),
        (lambda: cute.make_composed_layout(abs, 0, (4, 1)), "outer must be"),
        (lambda: cute.offsets(cute.make_layout(RunTime(4))), "not static"),
        (lambda: cute.coalesce("4:1"), "expected a layout or a tensor"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(LayoutError, match=message):
        call()


def test_composed_layout_with_any_function():
    layout = cute.make_composed_layout(
        lambda c: (c[0], c[1] + 1), (1, 0), cute.make_identity_layout(shape=(8, 4))
    )
    assert layout(0) == (1, 1)
    assert layout(None, 2)(3) == cute.crd2idx((3, 2), layout) == (4, 3)
    assert not layout.is_normal
    assert cute.make_composed_layout(cute.Swizzle(0, 4, 3), 0, L("4:1")).is_normal


@seeded
@given(layouts(4))
def test_offsets_lists_the_function(layout):
    expected = tuple(image(layout))
    assert cute.offsets(layout) == expected
    assert cute.offsets(layout) is cute.offsets(copy.copy(layout))
    assert tuple(value_of(layout(RunTime(i))) for i in range(len(expected))[:40]) == expected[:40]


def test_offsets_of_other_kinds():
    for layout in (SWIZZLED, cute.make_identity_layout((2, (1, 2))), cute.make_layout(())):
        assert cute.offsets(layout) == tuple(image(layout))
    layout = cute.make_layout((2, 2), stride=(1, RunTime(7)))
    assert value_of(cute.offsets(layout)) == (0, 1, 7, 8)
    assert emitted_by(cute.offsets, layout) == emitted_by(cute.offsets, layout) == ["+"]


@pytest.mark.parametrize(
    ("layout", "alignment"),
    [
        (L("(8,4):(1,8)"), 32),
        (L("(4,8):(12,1)"), 4),
        (L("8:2"), 1),
        (L("(8,4):(1,0)"), 8),
        (cute.make_layout((RunTime(48, 16), 4), stride=(1, RunTime(56, 8))), 8),
        (SWIZZLED, 16),
        (cute.domain_offset((0, 4), SWIZZLED), 4),
    ],
)
def test_max_alignment(layout, alignment):
    assert layout.max_alignment == alignment
