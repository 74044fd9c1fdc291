"""warploom's own kernels, as operators."""

from .family import KernelOperator
from .sm80 import Sm80ConvolutionOperator, Sm80GemmOperator, Sm80GroupedGemmOperator
from .sm90 import Sm90ConvolutionOperator, Sm90GemmOperator, Sm90GroupedGemmOperator
from .sm100 import Sm100BlockScaledGemmOperator, Sm100GemmOperator, Sm100GroupedGemmOperator

#: In the order in which they are preferred.
FAMILIES: list[type[KernelOperator]] = [
    Sm100GemmOperator, Sm100BlockScaledGemmOperator, Sm100GroupedGemmOperator,
    Sm90GemmOperator, Sm90GroupedGemmOperator, Sm90ConvolutionOperator,
    Sm80GemmOperator, Sm80GroupedGemmOperator, Sm80ConvolutionOperator,
]  # fmt: skip

__all__ = [
    "FAMILIES", "KernelOperator", "Sm80ConvolutionOperator", "Sm80GemmOperator",
    "Sm80GroupedGemmOperator", "Sm90ConvolutionOperator", "Sm90GemmOperator",
    "Sm90GroupedGemmOperator", "Sm100BlockScaledGemmOperator", "Sm100GemmOperator",
    "Sm100GroupedGemmOperator",
]  # fmt: skip
