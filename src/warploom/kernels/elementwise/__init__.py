"""A program with no GEMM, run as fast as memory allows: how an epilogue's derivative runs."""

from .config import ElementwiseConfig
from .kernel import Elementwise

__all__ = ["Elementwise", "ElementwiseConfig"]
