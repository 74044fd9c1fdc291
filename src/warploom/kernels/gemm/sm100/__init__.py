"""The Blackwell GEMM: TMA loads and tcgen05 MMAs into TMEM, persistent and warp-specialised."""

from .config import Sm100Config
from .heuristic import SM100
from .kernel import Sm100Gemm

__all__ = ["SM100", "Sm100Config", "Sm100Gemm"]
