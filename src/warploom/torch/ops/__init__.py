"""The ops of the namespace `warploom`, with their derivatives. Importing one defines it."""

from . import accumulation, conv, elementwise, linear, masked, matmul, mlp, moe, scaled

__all__ = [
    "accumulation",
    "conv",
    "elementwise",
    "linear",
    "masked",
    "matmul",
    "mlp",
    "moe",
    "scaled",
]
