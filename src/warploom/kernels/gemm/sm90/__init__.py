"""The Hopper GEMM: TMA loads and WGMMA, persistent and warp-specialised."""

from .config import Sm90Config
from .kernel import Sm90Gemm

__all__ = ["Sm90Config", "Sm90Gemm"]
