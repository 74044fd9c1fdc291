import pytest
from layout.support import L, RunTime, emitted_by, value_of

from warploom import layout as cute
from warploom.errors import LayoutError

i, j, ld = RunTime(5, text="i"), RunTime(2, text="j"), RunTime(100, text="ld")


@pytest.mark.parametrize(
    ("layout", "coord", "expression"),
    [
        (L("(8,4):(1,16)"), (i, j), "(i + (j * 16))"),
        (L("(8,4):(0,1)"), (i, j), "j"),
        (L("(8,4):(4,1)"), i, "(((i % 8) * 4) + (i // 8))"),
        (L("(8,4):(1,8)"), i, "i"),
        (L("(1,8):(3,1)"), i, "i"),
        (L("(2,3,4):(0,0,1)"), i, "(i // 6)"),
        (L("(8,4):(1,0)"), i, "(i % 8)"),
        (cute.make_layout((8, 1)), (i, j), "i"),
        (L("(2,8,2,4):(1,2,16,32)"), (1, i, 1, j), "(((i * 2) + (j * 32)) + 17)"),
        (cute.make_layout((8, 4), stride=(ld, 1)), (0, j), "j"),
        (cute.make_layout((8, 4), stride=(ld, 1)), (1, 0), "ld"),
        (cute.make_layout((8, 4), stride=(ld, 1)), (i, j), "((i * ld) + j)"),
    ],
)
def test_offsets_take_no_needless_arithmetic(layout, coord, expression):
    assert layout(coord).text == expression
    assert len(emitted_by(layout, coord)) == expression.count("(")
    assert layout(coord).value == value_of(layout)(value_of(coord))


def test_coordinate_zero_is_static_under_any_layout():
    layout = cute.make_layout((i, (j, 3)), stride=(ld, (1, i)))
    assert layout(0) == layout(0, 0) == 0
    assert emitted_by(layout, 0) == []


def test_default_strides_stop_before_the_last_extent():
    assert emitted_by(cute.make_layout, (i, j)) == []
    assert emitted_by(cute.make_layout, (i, j, 1)) == []


def test_index_and_coordinate_convert_both_ways():
    shape = (3, (2, 1, 4))
    for index in range(24):
        coord = cute.idx2crd(index, shape)
        assert cute.is_congruent(coord, shape)
        assert cute.crd2idx(coord, shape) == index
        assert value_of(cute.idx2crd(RunTime(index), (RunTime(3), (2, 1, 4)))) == coord
    assert cute.idx2crd((1, 5), shape) == (1, (1, 0, 2))
    assert emitted_by(cute.idx2crd, i, (3, 4)) == ["%", "//"]


def test_basis_strides_give_whole_coordinates():
    identity = cute.make_identity_layout((4, (2, 3)))
    assert identity(0) == (0, (0, 0))
    assert identity(13) == (1, (1, 1))
    assert cute.crd2idx((2, 3), L("(4,8):(2@0,1@1)")) == (4, 3)
    assert cute.make_identity_layout(8) == L("8:1")


def test_scaled_basis():
    basis = cute.ScaledBasis(2, [0, 1])
    assert (basis.value, basis.mode, basis.is_static()) == (2, [0, 1], True)
    assert 3 * basis == basis * 3 == cute.ScaledBasis(6, (0, 1))
    assert cute.ScaledBasis(cute.ScaledBasis(2, 1), 0) == basis
    assert basis + cute.E(1) == ((0, 2), 1)
    assert not (i * basis).is_static()
    with pytest.raises(TypeError, match="list of ints"):
        cute.ScaledBasis(1, "0")
    with pytest.raises(LayoutError, match="negative"):
        cute.E(-1)


def test_add_offsets():
    assert cute.add_offsets(2, 3) == 5
    assert cute.add_offsets(0, 4 * cute.E(1)) == (0, 4)
    assert cute.add_offsets([1, (2, 3)], (0, (1,), 7)) == (1, (3, 3), 7)
    assert cute.add_offsets(i, 0) is i
    with pytest.raises(LayoutError, match="cannot add the integer 1"):
        cute.add_offsets((1, 2), 1)
