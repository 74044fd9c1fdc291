"""PyTorch tensors as arguments of any element type, the 8-bit floats being kept in bytes."""

from __future__ import annotations

from typing import Any

from ..cute.runtime import Tensor, from_dlpack
from ..frontend.dtypes import Float8E8M0FNU
from ..frontend.numeric import Boolean, Numeric

__all__ = ["create_cute_tensor_for_fp8", "is_fp8_dtype"]


def is_fp8_dtype(dtype: type[Numeric]) -> bool:
    """Whether a type is a float of 8 bits."""
    return dtype.is_float and dtype.width == 8


def create_cute_tensor_for_fp8(
    storage_tensor: Any,
    dtype: type[Numeric],
    leading_dim: int,
    source_f32_tensor: Any = None,
    *,
    assumed_align: int = 16,
) -> Tensor:
    """Return a PyTorch tensor as an argument of `dtype`, with a dynamic layout.

    For an 8-bit float it holds bytes, which are set from `source_f32_tensor` if that is given.
    """
    tensor = from_dlpack(storage_tensor, assumed_align).mark_layout_dynamic(leading_dim)
    tensor.element_type = dtype
    if is_fp8_dtype(dtype) and source_f32_tensor is not None:
        store_converted(storage_tensor, source_f32_tensor, dtype)
    return tensor


def torch_dtype(dtype: type[Numeric]) -> Any:
    """Return PyTorch's dtype for a numeric type. That of TFloat32 is float32."""
    import torch

    if dtype is Float8E8M0FNU:
        return torch.float8_e8m0fnu
    if getattr(dtype, "numpy_dtype", None) is None:
        raise TypeError(f"PyTorch has no dtype for {dtype!r}")
    return getattr(torch, dtype.ir_type.dtype.name)


def store_converted(storage: Any, values: Any, dtype: type[Numeric]) -> None:
    """Write PyTorch's `values` into `storage` as `dtype`.

    As a kernel's results do, 8-bit floats saturate and whole numbers wrap. The work is finished
    on return, so that a kernel on any stream can use the result.
    """
    import torch

    target = torch_dtype(dtype)
    if values.shape != storage.shape:
        raise ValueError(f"values of shape {values.shape} don't fit a tensor of {storage.shape}")
    values = values.detach()
    if values.dtype != target and is_fp8_dtype(dtype):
        values = values.float().clamp(torch.finfo(target).min, torch.finfo(target).max)
    elif values.is_floating_point() and dtype.is_integer and dtype is not Boolean:
        values = values.long()
    storage.detach().view(target).copy_(values.to(target))
    if storage.is_cuda:
        torch.cuda.current_stream(storage.device).synchronize()
