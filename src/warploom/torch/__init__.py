"""warploom for PyTorch: GEMMs and layers as custom ops, and tensors and streams for kernels."""

from typing import TYPE_CHECKING

from ..cute.runtime import from_dlpack
from ..lazy import on_demand
from ..utils.tensor_helpers import torch_dtype as dtype
from . import ops as ops  # A saved program finds its ops once this package is imported.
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

if TYPE_CHECKING:  # These load `torch.distributed`, so that waits for their use.
    from .attention_calls import attention
    from .functional import Linear, linear, linear_cross_entropy, mlp, moe
    from .gemm_calls import conv, grouped_matmul, masked_matmul, matmul, scaled_matmul
    from .huggingface import register_attn_implementation
    from .ops.quantize_fp8 import Fp8Tensors, quantize_fp8
    from .quantization.modules import load_quantized, quantize_linears, quantize_parameters
    from .quantization.tensor import QuantizedTensor, quantize
    from .sdpa import scaled_dot_product_attention
else:
    __getattr__, __dir__ = on_demand(__name__)

__all__ = [
    "Fp8Tensors", "GaussianInitConfig", "Linear", "QuantizedTensor", "RandomInitConfig",
    "ScalarInitConfig", "TensorInitType", "attention", "conv", "convert_cute_tensor",
    "create_and_permute_torch_tensor", "current_stream", "cute_tensor_like", "default_stream",
    "dtype", "from_dlpack", "get_leading_dim", "grouped_matmul", "linear", "linear_cross_entropy",
    "load_quantized", "masked_matmul", "matmul", "matrix", "mlp", "moe", "quantize", "quantize_fp8",
    "quantize_linears", "quantize_parameters", "register_attn_implementation",
    "scaled_dot_product_attention", "scaled_matmul",
]  # fmt: skip
