"""The provider of kernels in the CuTe language."""

from . import attention, gemm, operator
from .operator import CuteDslOperator, CuTeDSLProvider

__all__ = ["CuTeDSLProvider", "CuteDslOperator", "attention", "gemm", "operator"]
