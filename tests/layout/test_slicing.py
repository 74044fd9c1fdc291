import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layout.support import L, RunTime, Tensor, image, seeded, value_of

from warploom import layout as cute

TILES = cute.composition(cute.Swizzle(3, 3, 3), L("(8,64,2):(64,1,512)"))
SWIZZLES = [(3, 3, 3), (2, 1, 3), (1, 0, 1), (2, 0, -3), (2, 2, 2), (0, 4, 3)]


@st.composite
def slices(draw, regular):
    """A swizzled layout, and for each mode None or a position and whether that is a run-time one.

    A regular layout is compact, with extents that are powers of two, and has no offset.
    """
    choices = [2, 4, 8] if regular else [2, 4, 8, 1, 3, 6]
    extents = draw(st.lists(st.sampled_from(choices), min_size=2, max_size=5))
    strides, span = [0] * len(extents), 1
    for index in draw(st.permutations(range(len(extents)))):
        strides[index] = span * (1 if regular else draw(st.sampled_from([1, 1, 1, 2, 3, 0, -1])))
        span *= extents[index] if regular else draw(st.sampled_from([extents[index], 2, 4]))
    coord = [draw(st.none() | st.tuples(st.integers(0, n - 1), st.booleans())) for n in extents]
    coord[0], coord[-1] = None, coord[-1] or (1 % extents[-1], True)
    offset = 0 if regular else draw(st.sampled_from([0, 0, 1, 8, 20, 64, 512]))
    swizzle = cute.Swizzle(*draw(st.sampled_from(SWIZZLES)))
    return cute.ComposedLayout(swizzle, offset, cute.Layout(extents, strides)), coord


def run_time(coord):
    return tuple(entry and (RunTime(entry[0]) if entry[1] else entry[0]) for entry in coord)


def addresses(layout, offset):
    return [value_of(offset) + at for at in image(value_of(layout))]


@settings(seeded, max_examples=300)
@given(slices(regular=False) | slices(regular=True), st.booleans())
def test_a_slice_and_its_offset_give_the_same_addresses(case, has_run_time_offset):
    layout, coord = case
    expected = image(layout(value_of(run_time(coord))))
    if has_run_time_offset:
        offset = RunTime(layout.offset, layout.offset & -layout.offset or 4)
        layout = cute.ComposedLayout(layout.inner, offset, layout.outer)
    assert addresses(*cute.slice_and_offset(run_time(coord), layout)) == expected
    tensor = cute.slice_(Tensor(layout, 7), run_time(coord))
    assert addresses(tensor.layout, tensor.start - 7) == expected


@seeded
@given(slices(regular=True))
def test_a_slice_decays_unless_it_varies_two_bits_that_the_swizzle_combines(case):
    layout, coord = case
    varied = max(image(layout.outer(value_of(run_time(coord)))))
    combines = varied & ~layout.inner(varied)
    sliced, _ = cute.slice_and_offset(run_time(coord), layout)
    assert isinstance(sliced, cute.ComposedLayout) == bool(combines)


@pytest.mark.parametrize(
    ("coord", "text", "offset"),
    [
        ((0, None, 1), "(64):(1)", 512),
        ((5, None, 0), "((8,2,2,2)):((1,-8,16,-32))", 360),
        ((None, 11, 0), "((2,4)):((56,144))", 11),
        ((None, None, 1), "S<3,3,3> o 0 o (8,64):(64,1)", 512),
        ((None, None, None), "S<3,3,3> o 0 o (8,64,2):(64,1,512)", 0),
    ],
)
def test_slices_of_tiles(coord, text, offset):
    sliced, moved = cute.slice_and_offset(coord, TILES)
    assert (str(sliced), moved) == (text, offset)


def test_only_the_signs_that_a_run_time_coordinate_decides_are_run_time_values():
    rows = cute.logical_divide(TILES, (2,))
    sliced, _ = cute.slice_and_offset(((RunTime(1), 0), None, RunTime(1)), rows)
    assert cute.is_static(sliced.stride[0][2:]) and not cute.is_static(sliced.stride[0][1])


def test_a_run_time_stage_leaves_the_layout_static():
    sliced, offset = cute.slice_and_offset((None, None, RunTime(1)), TILES)
    assert (sliced, value_of(offset)) == (TILES[:2], 512)


def test_a_run_time_number_of_tiles():
    outer = cute.Layout((8, 64, RunTime(3)), (64, 1, RunTime(1024, 512)))
    layout = cute.composition(TILES.inner, outer)
    sliced, offset = cute.slice_and_offset((RunTime(5), None, None), layout)
    assert isinstance(sliced, cute.Layout)
    assert addresses(sliced, offset) == image(value_of(layout)(5, None, None))
