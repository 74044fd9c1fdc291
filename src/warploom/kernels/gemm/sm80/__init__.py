"""The GEMM for sm_80 and later: `cp.async` and `mma.sync`, on any strides and alignment."""

from .config import CONFIGS, Sm80Config
from .heuristic import SM80, choose_config
from .kernel import Sm80Gemm

__all__ = ["CONFIGS", "SM80", "Sm80Config", "Sm80Gemm", "choose_config"]
