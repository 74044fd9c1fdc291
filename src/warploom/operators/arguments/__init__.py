"""Operations, and the operands that they run on."""

from .base import Operand, PerformanceControls, RuntimeArguments
from .convolution import ConvolutionArguments
from .epilogue import EpilogueArguments
from .gemm import GemmArguments
from .grouped_gemm import GroupedGemmArguments
from .operand import DenseTensor, ScaledOperand, ScaleMode, ScaleSwizzleMode
from .product import ProductArguments

__all__ = [
    "ConvolutionArguments", "DenseTensor", "EpilogueArguments", "GemmArguments",
    "GroupedGemmArguments", "Operand", "PerformanceControls", "ProductArguments",
    "RuntimeArguments", "ScaleMode", "ScaleSwizzleMode", "ScaledOperand",
]  # fmt: skip
