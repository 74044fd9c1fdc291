"""The Blackwell GEMM, and the parts that it is made of."""

from .config import BlackwellConfig
from .gemm import BlackwellGemm

__all__ = ["BlackwellConfig", "BlackwellGemm"]
