import pytest
from layout.support import L, Tensor

from warploom import layout as cute
from warploom.errors import LayoutError

LAYOUT = L("(2,(3,4),5):(1,(2,6),24)")
SWIZZLE = cute.Swizzle(1, 1, 2)


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (lambda x: cute.get(x, mode=[1, 0]), "3:2"),
        (lambda x: cute.select(x, mode=[2, 0]), "(5,2):(24,1)"),
        (cute.front, "2:1"),
        (cute.flatten, "(2,3,4,5):(1,2,6,24)"),
        (lambda x: cute.group_modes(x, 0, 2), "((2,(3,4)),5):((1,(2,6)),24)"),
        (lambda x: cute.group_modes(x, 0, -1), "((2,(3,4)),5):((1,(2,6)),24)"),
        (lambda x: cute.group_modes(x, 2), "(2,(3,4),(5,)):(1,(2,6),(24,))"),
        (lambda x: cute.slice_(x, (0, [None, 0], None)), "(3,5):(2,24)"),
        (lambda x: cute.dice(x, (1, (None, 1), None)), "(2,4):(1,6)"),
        (cute.append_ones, "(2,(3,4),5,1):(1,(2,6),24,0)"),
        (lambda x: cute.prepend_ones(x, up_to_rank=5), "(1,1,2,(3,4),5):(0,0,1,(2,6),24)"),
        (lambda x: cute.append_ones(x, up_to_rank=3), "(2,(3,4),5):(1,(2,6),24)"),
    ],
)
def test_one_operation_serves_tuples_layouts_and_tensors(operation, expected):
    expected = L(expected)
    assert operation(LAYOUT.shape) == expected.shape
    assert operation(LAYOUT) == expected
    assert operation(Tensor(LAYOUT, 7)) == Tensor(expected, 7)
    swizzled = Tensor(cute.ComposedLayout(SWIZZLE, 3, LAYOUT), 7)
    assert operation(swizzled) == Tensor(cute.ComposedLayout(SWIZZLE, 3, expected), 7)


def test_adding_modes():
    assert cute.append(4, (2, 3)) == (4, (2, 3))
    assert cute.append((1,), None, up_to_rank=3) == (1, None, None)
    assert cute.append(cute.make_layout(()), L("4:2")) == L("(4,):(2,)")
    assert cute.prepend(L("4:2"), L("(2,3):(0,8)")) == L("((2,3),4):((0,8),2)")
    assert cute.concat(L("4:2"), L("(2,3):(1,8)")) == L("(4,(2,3)):(2,(1,8))")


def test_offsets_move_a_tensor():
    assert cute.slice_(Tensor(LAYOUT, 7), (1, None, 2)) == Tensor(L("((3,4),):((2,6),)"), 56)
    assert cute.slice_and_offset((1, 0, None), LAYOUT) == (L("(5,):(24,)"), 1)
    assert cute.domain_offset((1, (0, 1), 0), Tensor(LAYOUT)) == Tensor(LAYOUT, 7)
    coordinates = Tensor(cute.make_identity_layout((4, 8)), (0, 0))
    assert cute.domain_offset((0, -3), coordinates)[1, 5] == (1, 2)
    assert cute.domain_offset((1, 0, 0), cute.composition(SWIZZLE, LAYOUT)).offset == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cute.select(LAYOUT, [3]), "no mode 3"),
        (lambda: cute.group_modes(LAYOUT, 1, 4), "cannot group modes 1 to 4"),
        (lambda: cute.slice_(LAYOUT, (None, 0)), "has rank 2"),
        (lambda: cute.append_ones(LAYOUT, up_to_rank=2), "more than 2 modes"),
        (lambda: cute.concat(LAYOUT, 4), "only plain layouts"),
        (lambda: cute.domain_offset(1, LAYOUT), "can't hold an offset"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(LayoutError, match=message):
        call()
