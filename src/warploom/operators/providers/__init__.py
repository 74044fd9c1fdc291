"""The sources of operators: one for each language that kernels are written in."""

from . import cutedsl
from .cutedsl import CuTeDSLProvider
from .provider import Provider, available_providers

__all__ = ["CuTeDSLProvider", "Provider", "available_providers", "cutedsl"]
