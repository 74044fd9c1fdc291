"""The Hopper GEMM, and the parts that it is made of."""

from .config import GemmConfig
from .gemm import HopperGemm

__all__ = ["GemmConfig", "HopperGemm"]
