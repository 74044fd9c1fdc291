"""Operations, and the operands that they run on."""

from .attention import AttentionArguments
from .base import Operand, PerformanceControls, RuntimeArguments
from .convolution import ConvolutionArguments
from .epilogue import EpilogueArguments
from .gathered import GatheredOperand
from .gemm import GemmArguments
from .grouped_gemm import GroupedGemmArguments
from .k_grouped_gemm import KGroupedGemmArguments
from .masked_gemm import MaskedGemmArguments
from .operand import DenseTensor, PackedTensor, ScaledOperand, ScaleMode, ScaleSwizzleMode
from .product import ProductArguments

__all__ = [
    "AttentionArguments", "ConvolutionArguments", "DenseTensor", "EpilogueArguments",
    "GatheredOperand", "GemmArguments", "GroupedGemmArguments", "KGroupedGemmArguments",
    "MaskedGemmArguments", "Operand", "PackedTensor", "PerformanceControls", "ProductArguments",
    "RuntimeArguments", "ScaleMode", "ScaleSwizzleMode", "ScaledOperand",
]  # fmt: skip
