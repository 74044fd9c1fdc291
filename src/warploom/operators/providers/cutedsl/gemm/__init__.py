"""warploom's own kernels, as operators."""

from .family import KernelOperator
from .sm80 import Sm80ConvolutionOperator, Sm80GemmOperator, Sm80GroupedGemmOperator
from .sm90 import Sm90ConvolutionOperator, Sm90GemmOperator, Sm90GroupedGemmOperator

#: In the order in which they are preferred.
FAMILIES: list[type[KernelOperator]] = [
    Sm90GemmOperator, Sm90GroupedGemmOperator, Sm90ConvolutionOperator,
    Sm80GemmOperator, Sm80GroupedGemmOperator, Sm80ConvolutionOperator,
]  # fmt: skip

__all__ = [
    "FAMILIES", "KernelOperator", "Sm80ConvolutionOperator", "Sm80GemmOperator",
    "Sm80GroupedGemmOperator", "Sm90ConvolutionOperator", "Sm90GemmOperator",
    "Sm90GroupedGemmOperator",
]  # fmt: skip
