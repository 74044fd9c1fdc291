"""Parts of GEMM kernels, for each architecture, and tensors to test them with."""

from . import sm100, tensor_utils

__all__ = ["sm100", "tensor_utils"]
