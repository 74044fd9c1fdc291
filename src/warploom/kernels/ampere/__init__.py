"""The GEMM for sm_80 and later, which takes operands of any strides and alignment."""

from .config import CONFIGS, AmpereConfig, choose_config
from .constraints import PRODUCTS, Product
from .gemm import AmpereGemm

__all__ = ["CONFIGS", "PRODUCTS", "AmpereConfig", "AmpereGemm", "Product", "choose_config"]
