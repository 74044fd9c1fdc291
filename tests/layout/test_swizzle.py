import pytest
from layout.support import L, RunTime, image, value_of

from warploom import layout as cute
from warploom.errors import LayoutError


@pytest.mark.parametrize("parts", [(3, 4, 3), (2, 1, 4), (2, 0, -3), (0, 4, 3)])
def test_a_swizzle_is_its_own_inverse(parts):
    swizzle = cute.make_swizzle(*parts)
    assert (swizzle.num_bits, swizzle.num_base, swizzle.num_shift) == parts
    for offset in range(0, 2048, 7):
        assert swizzle(swizzle(offset)) == offset
        assert value_of(swizzle(RunTime(offset))) == swizzle(offset)


def test_which_bits_change():
    assert cute.Swizzle(3, 4, 3)(0b101_011_1111) == 0b101_110_1111
    assert cute.Swizzle(1, 1, -2)(0b0010) == 0b1010


def test_a_column_of_ten_rows():
    layout = cute.composition(cute.Swizzle(3, 4, 3), L("(10,2):(2,1)"))
    assert image(layout(None, 0)) == list(range(0, 20, 2))


def test_a_slice_keeps_its_offset_inside_the_swizzle():
    layout = cute.composition(cute.Swizzle(3, 3, 3), L("(8,64):(64,1)"))
    for row in range(8):
        expected = [layout(row, column) for column in range(64)]
        assert image(cute.slice_(layout, (row, None))) == expected
        assert image(value_of(layout(RunTime(row), None))) == expected


@pytest.mark.parametrize(
    ("parts", "message"),
    [((3, 4, 2), "overlap"), ((-1, 4, 3), "negative"), ((RunTime(3), 4, 3), "static")],
)
def test_bad_swizzles(parts, message):
    with pytest.raises(LayoutError, match=message):
        cute.Swizzle(*parts)
