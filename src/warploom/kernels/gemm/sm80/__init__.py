"""The GEMM for sm_80 and later: `cp.async` and `mma.sync`, on any strides and alignment."""

from .config import CONFIGS, Sm80Config
from .gemv import Gemv, GemvConfig
from .heuristic import SM80
from .kernel import Sm80Gemm

__all__ = ["CONFIGS", "SM80", "Gemv", "GemvConfig", "Sm80Config", "Sm80Gemm"]
