"""GEMMs that PyTorch has only for a GPU: with `out_dtype`, and with block scales.

Programs check their kernels against them, so they are written from cuBLAS's formats alone.
"""

from __future__ import annotations

from typing import Any

import torch

from ...utils.gemm.tensor_utils import decode_float4e2m1fn, unpack_scale_factors

_SCALE_BLOCKS = {torch.float8_e8m0fnu: 32, torch.float8_e4m3fn: 16}
_OPERANDS = ("input", "mat1", "batch1", "mat2", "batch2")


def gemm(function: Any, *args: Any, out_dtype: Any = None, **kwargs: Any) -> Any:
    """Call `mm`, `bmm`, `addmm` or `baddbmm`, whose result may be wider than its operands."""
    if args and isinstance(args[-1], torch.dtype):
        args, out_dtype = args[:-1], args[-1]
    if out_dtype is None:
        return function(*args, **kwargs)
    *addend, a, b = *args, *[kwargs.pop(name) for name in _OPERANDS if name in kwargs]
    if a.dtype != b.dtype:
        raise RuntimeError(f"the operands must have one dtype, but have {a.dtype} and {b.dtype}")
    is_widened = out_dtype == torch.float32 and a.dtype in (torch.float16, torch.bfloat16)
    if out_dtype != a.dtype and not is_widened:
        raise RuntimeError(
            "out_dtype must be the operands' dtype, or float32 for float16 and bfloat16; "
            f"it is {out_dtype} for {a.dtype}"
        )
    with torch.autocast("cpu", enabled=False):
        return function(*[x.to(out_dtype) for x in (*addend, a, b)], **kwargs)


def scaled_mm(a: Any, b: Any, scale_a: Any, scale_b: Any, *args: Any, **kwargs: Any) -> Any:
    """Multiply A (M, K) by B (K, N); scales of 8 bits are in swizzled tiles of 128 by 4."""
    if scale_a.dtype not in _SCALE_BLOCKS:
        return torch._scaled_mm(a, b, scale_a, scale_b, *args, **kwargs)
    options = dict(zip(("bias", "scale_result", "out_dtype"), args)) | kwargs
    left, right = _scaled(a, scale_a), _scaled(b.t(), scale_b).t()
    # As in the tensor cores, each MMA takes 32 bytes of K, and rounds once. Programs ask for the
    # same bits from their own kernels.
    step = 32 * left.shape[1] // max(a.shape[1], b.shape[0], 1)
    result = torch.zeros(a.shape[0], b.shape[1], dtype=torch.float32)
    for k in range(0, left.shape[1], step or 1):
        result = torch.addmm(result.double(), left[:, k : k + step], right[k : k + step]).float()
    if options.get("bias") is not None:
        result += options["bias"]
    dtype = options.get("out_dtype") or a.dtype
    if dtype.itemsize == 1:
        result = result.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return result.to(dtype) if options.get("out") is None else options["out"].copy_(result)


def _scaled(matrix: Any, scales: Any) -> Any:
    """Return the values of a matrix (rows, K) as float64."""
    if matrix.dtype is getattr(torch, "float4_e2m1fn_x2", None):
        # The decoder wants a byte for each value, with the pairs in the first half of them.
        pairs = matrix.view(torch.uint8)
        matrix = decode_float4e2m1fn(torch.cat([pairs.flatten()] * 2).view(len(pairs), -1))
    rows, k = matrix.shape
    factors = unpack_scale_factors(scales, _SCALE_BLOCKS[scales.dtype], rows, k, 1)
    return matrix.double() * factors[..., 0]
