"""warploom's own kernels, as operators."""

from . import repacked, sm90_mixed  # noqa: F401  Importing them registers their families.
from .family import GemmOperator
from .sm80 import (
    Sm80ConvolutionOperator,
    Sm80GemmOperator,
    Sm80GroupedGemmOperator,
    Sm80KGroupedGemmOperator,
    Sm80MaskedGemmOperator,
)
from .sm90 import (
    Sm90ConvolutionOperator,
    Sm90GemmOperator,
    Sm90GroupedGemmOperator,
    Sm90KGroupedGemmOperator,
    Sm90MaskedGemmOperator,
)
from .sm100 import (
    Sm100BlockScaledGemmOperator,
    Sm100BlockScaledMaskedGemmOperator,
    Sm100GemmOperator,
    Sm100GroupedGemmOperator,
    Sm100KGroupedGemmOperator,
    Sm100MaskedGemmOperator,
)

__all__ = [
    "GemmOperator", "Sm80ConvolutionOperator", "Sm80GemmOperator", "Sm80GroupedGemmOperator",
    "Sm80KGroupedGemmOperator", "Sm80MaskedGemmOperator", "Sm90ConvolutionOperator",
    "Sm90GemmOperator", "Sm90GroupedGemmOperator", "Sm90KGroupedGemmOperator",
    "Sm90MaskedGemmOperator", "Sm100BlockScaledGemmOperator", "Sm100BlockScaledMaskedGemmOperator",
    "Sm100GemmOperator", "Sm100GroupedGemmOperator", "Sm100KGroupedGemmOperator",
    "Sm100MaskedGemmOperator",
]  # fmt: skip
