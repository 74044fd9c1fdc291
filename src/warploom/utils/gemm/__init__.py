"""Parts of GEMM kernels, for each architecture."""

from . import sm100

__all__ = ["sm100"]
