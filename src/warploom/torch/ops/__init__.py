"""The ops of the namespace `warploom`, with their derivatives. Importing one defines it."""

from . import (
    accumulation,
    attention,
    conv,
    cross_entropy,
    elementwise,
    fp8,
    linear,
    masked,
    matmul,
    mlp,
    moe,
    quantize_fp8,
    quantized,
    scaled,
)

__all__ = [
    "accumulation",
    "attention",
    "conv",
    "cross_entropy",
    "elementwise",
    "fp8",
    "linear",
    "masked",
    "matmul",
    "mlp",
    "moe",
    "quantize_fp8",
    "quantized",
    "scaled",
]
