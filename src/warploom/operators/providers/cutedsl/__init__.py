"""The provider of kernels in the CuTe language."""

from . import gemm, operator
from .operator import CuteDslOperator, CuTeDSLProvider

__all__ = ["CuTeDSLProvider", "CuteDslOperator", "gemm", "operator"]
