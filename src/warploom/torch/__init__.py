"""warploom for PyTorch: products as custom ops, and tensors and streams for kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from .functional import Linear, conv, grouped_matmul, linear, matmul, scaled_matmul


def __getattr__(name: str) -> Any:
    """Register the ops only when one is asked for, since that loads `torch.distributed`."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"{__name__}.functional"), name))


__all__ = [
    "GaussianInitConfig", "Linear", "RandomInitConfig", "ScalarInitConfig", "TensorInitType",
    "conv", "convert_cute_tensor", "create_and_permute_torch_tensor", "current_stream",
    "cute_tensor_like", "default_stream", "dtype", "from_dlpack", "get_leading_dim",
    "grouped_matmul", "linear", "matmul", "matrix", "scaled_matmul",
]  # fmt: skip
