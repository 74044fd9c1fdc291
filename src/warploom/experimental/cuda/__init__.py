"""Tensor maps for the TMA primitives: made in host code, and passed to kernels."""

from .tensor_map import (
    TensorMap,
    TensorMapDataFormat,
    TensorMapDataType,
    TensorMapFloatOOBFill,
    TensorMapInterleave,
    TensorMapL2Promotion,
    TensorMapSwizzle,
    create_tensor_map_im2col,
    create_tensor_map_tiled,
    get_dsl_type_to_tensormap_type,
    get_tensormap_type_to_dsl_type,
)
from .views import create_tensor_map_tiled_from_view

__all__ = [
    "TensorMap", "TensorMapDataFormat", "TensorMapDataType", "TensorMapFloatOOBFill",
    "TensorMapInterleave", "TensorMapL2Promotion", "TensorMapSwizzle", "create_tensor_map_im2col",
    "create_tensor_map_tiled", "create_tensor_map_tiled_from_view",
    "get_dsl_type_to_tensormap_type", "get_tensormap_type_to_dsl_type",
]  # fmt: skip
