"""The kernels on either side of a mixture of experts' GEMMs: sorting tokens, and summing rows."""

from .combine import Combine, CombineConfig
from .sort import Sort, SortConfig

__all__ = ["Combine", "CombineConfig", "Sort", "SortConfig"]
