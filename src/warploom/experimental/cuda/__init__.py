"""Tensor maps for the TMA primitives: made in host code, and passed to kernels."""

from .tensor_map import (
    TensorMap,
    TensorMapDataFormat,
    TensorMapL2Promotion,
    TensorMapSwizzle,
    create_tensor_map_tiled,
)
from .views import create_tensor_map_tiled_from_view

__all__ = [
    "TensorMap", "TensorMapDataFormat", "TensorMapL2Promotion", "TensorMapSwizzle",
    "create_tensor_map_tiled", "create_tensor_map_tiled_from_view",
]  # fmt: skip
