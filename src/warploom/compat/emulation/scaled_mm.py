"""`torch._scaled_mm` with block scales, which PyTorch has only for a GPU.

Programs check their kernels against it, so it is written from cuBLAS's format alone.
"""

from __future__ import annotations

from typing import Any

import torch

_BLOCKS = {torch.float8_e8m0fnu: 32, torch.float8_e4m3fn: 16}
_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def scaled_mm(a: Any, b: Any, scale_a: Any, scale_b: Any, *args: Any, **kwargs: Any) -> Any:
    """Multiply A (M, K) by B (K, N); scales of 8 bits are in swizzled tiles of 128 by 4."""
    if scale_a.dtype not in _BLOCKS:
        return torch._scaled_mm(a, b, scale_a, scale_b, *args, **kwargs)
    options = dict(zip(("bias", "scale_result", "out_dtype"), args)) | kwargs
    product = _scaled(a, scale_a) @ _scaled(b.t(), scale_b).t()
    if options.get("bias") is not None:
        product += options["bias"]
    dtype = options.get("out_dtype") or a.dtype
    if dtype.itemsize == 1:
        product = product.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return product.to(dtype)


def _scaled(matrix: Any, scales: Any) -> Any:
    """Return the values of a matrix (rows, K) as float32."""
    if matrix.dtype is getattr(torch, "float4_e2m1fn_x2", None):
        pairs = matrix.view(torch.uint8).long()
        table = torch.tensor([*_E2M1, *[-value for value in _E2M1]])
        matrix = table[torch.stack([pairs & 15, pairs >> 4], dim=-1).flatten(1)]
    (rows, depth), block = matrix.shape, _BLOCKS[scales.dtype]
    high, wide = -(-rows // 128), -(-depth // (4 * block))
    if scales.numel() != high * wide * 512:
        raise ValueError(
            f"a {rows}x{depth} operand has {high * wide * 512} swizzled scales of {scales.dtype}, "
            f"not {scales.numel()}"
        )
    tiles = scales.float().reshape(high, wide, 32, 4, 4).permute(0, 3, 2, 1, 4)
    each = tiles.reshape(128 * high, 4 * wide).repeat_interleave(block, dim=1)
    return matrix.float() * each[:rows, :depth]
