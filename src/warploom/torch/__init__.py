"""PyTorch tensors and streams for kernels: test data, conversion, and passing them."""

from ..cute.runtime import from_dlpack
from ..utils.tensor_helpers import torch_dtype as dtype
from .initialisation import (
    GaussianInitConfig,
    RandomInitConfig,
    ScalarInitConfig,
    TensorInitType,
    create_and_permute_torch_tensor,
    matrix,
)
from .interop import (
    convert_cute_tensor,
    current_stream,
    cute_tensor_like,
    default_stream,
    get_leading_dim,
)

__all__ = [
    "GaussianInitConfig", "RandomInitConfig", "ScalarInitConfig", "TensorInitType",
    "convert_cute_tensor", "create_and_permute_torch_tensor", "current_stream", "cute_tensor_like",
    "default_stream", "dtype", "from_dlpack", "get_leading_dim", "matrix",
]  # fmt: skip
