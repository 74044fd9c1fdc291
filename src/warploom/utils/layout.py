"""Whether a matrix is stored by rows or by columns."""

from __future__ import annotations

from enum import Enum

from ..cute.nvgpu import OperandMajorMode
from ..cute.tensor import Tensor
from ..layout import flatten_to_tuple, same

__all__ = ["LayoutEnum"]


class LayoutEnum(Enum):
    """Which mode of a matrix is contiguous: the second in ROW_MAJOR, the first in COL_MAJOR.

    A is (M, K), B is (N, K) and C is (M, N).
    """

    ROW_MAJOR = "row_major"
    COL_MAJOR = "col_major"

    @staticmethod
    def from_tensor(tensor: Tensor) -> LayoutEnum:
        """Return the layout of a tensor's first two modes. An extent of 1 decides only a tie."""
        kinds = (LayoutEnum.COL_MAJOR, LayoutEnum.ROW_MAJOR)
        contiguous = [
            (not same(extent, 1), mode)
            for mode, shape, stride in zip((0, 1), tensor.shape, tensor.stride)
            for extent, step in zip(flatten_to_tuple(shape), flatten_to_tuple(stride))
            if same(step, 1)
        ]
        if not contiguous:
            raise ValueError(
                f"neither of the first two modes of {tensor.layout} is known to have stride 1"
            )
        return kinds[max(contiguous)[1]]

    def mma_major_mode(self) -> OperandMajorMode:
        """Return the major mode of an A or B with this layout."""
        return OperandMajorMode.K if self is LayoutEnum.ROW_MAJOR else OperandMajorMode.MN

    sm90_mma_major_mode = mma_major_mode

    def is_k_major_a(self) -> bool:
        """Whether the second mode is contiguous: K of A and B, or N of C."""
        return self is LayoutEnum.ROW_MAJOR

    def is_m_major_a(self) -> bool:
        """Whether the first mode is contiguous: M of A and C, or N of B."""
        return self is LayoutEnum.COL_MAJOR

    is_k_major_b = is_n_major_c = is_k_major_a
    is_n_major_b = is_m_major_c = is_m_major_a
