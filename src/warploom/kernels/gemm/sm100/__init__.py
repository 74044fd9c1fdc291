"""The Blackwell GEMM: TMA loads and tcgen05 MMAs into TMEM, persistent and warp-specialised."""

from .config import Sm100Config
from .kernel import Sm100Gemm

__all__ = ["Sm100Config", "Sm100Gemm"]
