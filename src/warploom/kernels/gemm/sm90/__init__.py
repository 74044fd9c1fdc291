"""The Hopper GEMM: TMA loads and WGMMA, persistent and warp-specialised."""

from .config import Sm90Config
from .heuristic import SM90
from .kernel import Sm90Gemm

__all__ = ["SM90", "Sm90Config", "Sm90Gemm"]
