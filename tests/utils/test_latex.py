import re

import pytest

from warploom import cute, utils


def cells(text):
    found = re.findall(r"fill=(.*)\] at \((\d+),(\d+)\) \{(.*)\};", text)
    return {(int(row), int(column)): (color, label) for color, column, row, label in found}


def test_a_layout_shows_its_offsets(capsys):
    utils.print_latex(cute.make_layout((2, 3), stride=(3, 1)), color=lambda offset: f"c{offset}")
    text = capsys.readouterr().out
    assert text.endswith("\\end{document}\n")
    assert cells(text) == {divmod(i, 3): (f"c{i}", str(i)) for i in range(6)}


def test_a_thread_value_layout_shows_who_holds_what(capsys):
    threads = cute.make_ordered_layout((2, 4), order=(1, 0))
    tile, layout = cute.make_layout_tv(threads, cute.make_layout((3, 1)))
    utils.print_latex_tv(layout, tile)
    labels = {place: label for place, (_, label) in cells(capsys.readouterr().out).items()}
    assert labels == {
        (row, column): rf"T{row // 3 * 4 + column} \\ V{row % 3}"
        for row in range(6)
        for column in range(4)
    }


def test_what_can_not_be_drawn():
    with pytest.raises(ValueError, match="rank 1 or 2"):
        utils.print_latex(cute.make_layout((2, 2, 2)))
    with pytest.raises(ValueError, match="outside the tile"):
        utils.print_latex_tv(cute.make_layout((4, 4)), (2, 2))
