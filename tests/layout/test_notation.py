import pytest

from warploom import LayoutError
from warploom.layout import ComposedLayout, E, Layout, Swizzle
from warploom.layout.notation import parse_layout

TILE = Layout((8, 64), (64, 1))


@pytest.mark.parametrize(
    "value",
    [
        Layout(8, -2),
        Layout((8,), (0,)),
        Layout(((2, 4), (3, (1, 5))), ((1, 6), (2, (0, 24)))),
        Layout((4, 8, 2), (E(1), 2 * E([0, 1]), 0)),
        Swizzle(2, 0, -3),
        ComposedLayout(Swizzle(3, 4, 3), 16, TILE),
        ComposedLayout(Swizzle(1, 0, 1), 0, Layout(4)),
    ],
    ids=str,
)
def test_what_is_printed_is_read_back(value):
    assert parse_layout(str(value)) == value


def test_other_spellings():
    assert parse_layout(" ( 8, 64 ) : (64, 1,)\n") == parse_layout("(_8,_64):(_64,_1)") == TILE
    assert parse_layout("(4,8)") == Layout((4, 8))
    swizzled = ComposedLayout(Swizzle(3, 3, 3), 0, TILE)
    assert parse_layout("Sw<3,3,3> o _0 o (_8,_64):(_64,_1)") == swizzled
    assert parse_layout("S<3,3,3> o (8,64):(64,1)") == swizzled


@pytest.mark.parametrize(
    ("text", "expected", "column"),
    [
        ("", "an integer", 0),
        ("(4,8:(8,1)", "`,` or `)`", 4),
        ("(4,8);(8,1)", "`:` and a stride", 5),
        ("(4,?):(1,4)", "an integer", 3),
        ("4:1 x", "the end", 4),
        ("S<3,4> o 8", "`,`", 5),
        ("S<3,4,3> (8,8)", "`o`", 9),
        ("S<3,9999999999,3>", "an integer below 64", 4),
        ("4:1@9999999999", "an integer below 64", 4),
        ("9" * 5000, "an integer of at most 19 digits", 0),
        ("(" * 5000, "less nesting", 60),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_caret_shows_where_the_text_goes_wrong(text, expected, column):
    with pytest.raises(LayoutError) as caught:
        parse_layout(text)
    cause, _, caret, _ = str(caught.value).splitlines()
    assert f"expected {expected}" in cause
    assert caret.index("^") == 4 + column
