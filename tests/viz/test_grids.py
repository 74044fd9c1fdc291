"""The pictures of layouts, banks and threads."""

import re
from xml.etree import ElementTree

import pytest

from warploom import Float16, Float32, LayoutError, cute, viz
from warploom.cute.nvgpu import CopyUniversalOp, OperandMajorMode, warp, warpgroup


def tables(picture):
    """The cells of each grid in the text."""
    found = [re.findall(r"^ *\d+ \| (.*)", part, re.M) for part in picture.text.split("\n\n")]
    return [[re.split(r"  +", row.strip()) for row in rows] for rows in found if rows]


def drawn(picture):
    """The words on each cell of the SVG, in reading order."""
    _, shapes, words = ElementTree.fromstring(picture.svg)
    places = [(float(word.get("x")), float(word.get("y")), word.text) for word in words]
    boxes = [[float(box.get(key)) for key in ("y", "x", "height", "width")] for box in shapes]
    return [
        " ".join(text for x, y, text in places if 0 < x - left < width and 0 < y - top < height)
        for top, left, height, width in sorted(boxes)
    ]


def test_a_layout_has_mode_0_going_down():
    picture = viz.draw_layout(cute.make_layout((2, 3), stride=(10, 1)))
    assert tables(picture) == [[["0", "1", "2"], ["10", "11", "12"]]]
    assert drawn(picture) == ["0", "1", "2", "10", "11", "12"]
    assert (picture._repr_svg_(), repr(picture)) == (picture.svg, picture.text)


def test_other_ranks_coordinates_and_swizzles():
    assert tables(viz.draw_layout("3:2")) == [[["0", "2", "4"]]]
    assert tables(viz.draw_layout("(1,2,2):(0,1,8)")) == [[["0", "1"]], [["8", "9"]]]
    assert tables(viz.draw_layout("(1,2):(1@0,4@1)")) == [[["(0,0)", "(0,4)"]]]
    assert tables(viz.draw_layout(cute.make_swizzle(1, 0, 1))) == [[["0", "1"], ["3", "2"]]]


@pytest.mark.parametrize("text", ["(1000000000,1000000000)", "S<30,30,30>", "(4,0)"])
@pytest.mark.parametrize(
    "draw",
    [
        lambda text: viz.draw_layout(text),
        lambda text: viz.draw_banks(text, 16),
        lambda text: viz.draw_threads("(2,2)", text),
        lambda text: viz.draw_threads(text, (2, 2)),
    ],
)
def test_what_is_too_large_or_empty_is_refused_before_it_is_evaluated(draw, text):
    with pytest.raises(LayoutError, match=r"a picture has from 1 to 32,768|must be a layout"):
        draw(text)


@pytest.mark.parametrize(
    ("text", "bits", "access", "down"),
    [
        ("S<3,4,3> o 0 o (8,64):(64,1)", Float16, None, ["8-way", "no"]),
        ("S<3,3,3> o 0 o (8,64):(64,1)", Float16, None, ["8-way", "no"]),
        ("S<2,4,3> o 0 o (8,64):(64,1)", Float16, None, ["8-way", "2-way"]),
        ("S<2,5,2> o 0 o (4,32):(32,1)", Float32, None, ["4-way", "no"]),
        ("S<3,4,3>", 4, None, ["8-way", "no"]),
        ("(32,32):(32,1)", Float32, 32, ["32-way"]),
        ("(32,32):(33,1)", Float32, None, ["no"]),
        ("(32,32):(1,32)", Float32, None, ["no"]),
        ("(32,4):(0,1)", Float32, 32, ["no"]),
    ],
)
def test_bank_conflicts(text, bits, access, down):
    assert re.findall(r"column: (\S+) conflict", viz.draw_banks(text, bits, access).text) == down


def test_the_128_byte_swizzle_moves_a_chunk_by_its_row():
    _, swizzled = tables(viz.draw_banks("S<3,4,3>", Float16))
    chunks = [[row ^ column for column in range(8)] for row in range(8)]
    assert swizzled == [[f"{4 * chunk}-{4 * chunk + 3}" for chunk in row] for row in chunks]


def test_what_has_no_banks():
    with pytest.raises(ValueError, match="allows accesses of 32 bits, not of 128"):
        viz.draw_banks("(32,32):(33,1)", 32, access_bits=128)
    with pytest.raises(ValueError, match="bits, not 12"):
        viz.draw_banks("(4,4)", 12)
    with pytest.raises(LayoutError, match="gives coordinates"):
        viz.draw_banks("(4,4):(1@0,1@1)", 16)


def test_an_mma_has_the_fragments_of_the_ptx_isa():
    mma = cute.make_tiled_mma(warp.MmaF16BF16Op(Float16, Float32, (16, 8, 8)))
    b, a, c = tables(viz.draw_threads(mma))
    rows = [[f"T{m % 8 * 4 + n // 2} V{m // 8 * 2 + n % 2}" for n in range(8)] for m in range(16)]
    assert a == c == rows
    assert b == [[f"T{n * 4 + k // 2} V{k % 2}" for n in range(8)] for k in range(8)]


def test_operands_in_shared_memory_belong_to_no_thread():
    major, source = OperandMajorMode.K, warpgroup.OperandSource.SMEM
    op = warpgroup.MmaF16BF16Op(Float16, Float32, (64, 8, 16), source, major, major)
    picture = viz.draw_threads(cute.make_tiled_mma(op))
    assert len(tables(picture)) == 1
    assert re.findall(r"(.) is not shared out", picture.text) == ["A", "B"]


def test_a_copy_has_two_sides_only_if_they_differ():
    atom = cute.make_copy_atom(CopyUniversalOp(), Float16)
    plain = cute.make_tiled_copy_tv(atom, cute.make_layout((2, 1)), cute.make_layout((1, 2)))
    assert drawn(viz.draw_threads(plain)) == ["T0 V0", "T0 V1", "T1 V0", "T1 V1"]
    atom = cute.make_copy_atom(warp.LdMatrix8x8x16bOp(num_matrices=2), Float16)
    mma = cute.make_tiled_mma(warp.MmaF16BF16Op(Float16, Float32, (16, 8, 8)))
    source, destination = tables(viz.draw_threads(cute.make_tiled_copy_A(atom, mma)))
    assert (source[9][3], destination[9][3]) == ("T9+ V3", "T5 V3")


@pytest.mark.parametrize("rest", [(), (1,), (1, 1)])
def test_a_copy_is_drawn_at_the_tensors_coordinates(rest):
    atom, tiler = (
        cute.make_copy_atom(CopyUniversalOp(), Float16),
        cute.make_layout((2, 2), stride=(4, 1)),
    )
    picture = viz.draw_threads(cute.make_tiled_copy(atom, cute.make_layout((4, 1)), (tiler, *rest)))
    assert re.findall(r"(\d) \| T(\d)", picture.text) == list(zip("0145", "0213"))


def test_a_thread_value_layout_may_share_and_miss_elements():
    assert drawn(viz.draw_threads("(2,2):(0,2)", (1, 3))) == ["T0+ V0", "-", "T0+ V1"]
    with pytest.raises(TypeError, match="and a tile"):
        viz.draw_threads("(2,2)")
