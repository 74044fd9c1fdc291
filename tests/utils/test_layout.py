"""Telling a matrix's major mode from its strides."""

import pytest

from warploom import cute
from warploom.cute.nvgpu import OperandMajorMode
from warploom.utils import LayoutEnum


def of(shape, stride):
    return LayoutEnum.from_tensor(cute.make_tensor(0, cute.make_layout(shape, stride=stride)))


def test_the_contiguous_mode_decides():
    rows, columns = of((4, 8, 2), (8, 1, 32)), of(((4, 2), 8), ((1, 32), 4))
    assert (rows, columns) == (LayoutEnum.ROW_MAJOR, LayoutEnum.COL_MAJOR)
    assert (rows.sm90_mma_major_mode(), columns.mma_major_mode()) == (
        OperandMajorMode.K,
        OperandMajorMode.MN,
    )
    for layout in (rows, columns):
        assert (
            layout.is_k_major_a()
            == layout.is_k_major_b()
            == layout.is_n_major_c()
            == (layout is rows)
        )
        assert (
            layout.is_m_major_a()
            == layout.is_n_major_b()
            == layout.is_m_major_c()
            != (layout is rows)
        )


def test_a_mode_of_extent_one_gives_way():
    assert of((32, 1), (1, 1)) is LayoutEnum.COL_MAJOR
    assert of((1, 32), (1, 1)) is LayoutEnum.ROW_MAJOR


def test_a_matrix_with_no_contiguous_mode_is_refused():
    with pytest.raises(ValueError, match="stride 1"):
        of((4, 8, 2), (16, 2, 1))
