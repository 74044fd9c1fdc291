"""PyTorch tensors as arguments of any element type, the 8-bit floats being kept in bytes."""

from __future__ import annotations

from typing import Any

from ..cute.runtime import Tensor, from_dlpack
from ..frontend.numeric import Boolean, Float4E2M1FN, Float8E8M0FNU, Numeric
from ..hw.packing import pack_bits
from ..ir import F32
from ..isa.conversion import Convert

__all__ = ["create_cute_tensor_for_fp8", "is_fp8_dtype"]


def is_fp8_dtype(dtype: type[Numeric]) -> bool:
    """Return whether a type is a float of 8 bits."""
    return dtype.is_float and dtype.width == 8


def is_packed(dtype: type[Numeric]) -> bool:
    """Whether a type has elements that share their bytes."""
    return 1 < dtype.width < 8


def create_cute_tensor_for_fp8(
    storage_tensor: Any,
    dtype: type[Numeric],
    leading_dim: int,
    source_f32_tensor: Any = None,
    assumed_align: int = 16,
    mark_dynamic_layout: bool = True,
) -> Tensor:
    """Return a PyTorch tensor as an argument of `dtype`, by default with a dynamic layout.

    For an 8-bit float it holds bytes, which are set from `source_f32_tensor` if that is given.
    """
    tensor = from_dlpack(storage_tensor, assumed_align)
    if mark_dynamic_layout:
        tensor.mark_layout_dynamic(leading_dim)
    tensor.element_type = dtype
    if is_fp8_dtype(dtype) and source_f32_tensor is not None:
        store_converted(storage_tensor, source_f32_tensor, dtype)
    return tensor


def torch_dtype(dtype: type[Numeric]) -> Any:
    """Return PyTorch's dtype for a numeric type: float32 for TFloat32, and pairs for FP4."""
    import torch

    if dtype is Float4E2M1FN:
        if not hasattr(torch, "float4_e2m1fn_x2"):
            raise TypeError(
                f"PyTorch {torch.__version__} has no dtype for Float4E2M1FN; "
                "float4_e2m1fn_x2 needs PyTorch 2.8 or later"
            )
        return torch.float4_e2m1fn_x2
    is_plain = getattr(dtype, "numpy_dtype", None) is not None and not is_packed(dtype)
    if not is_plain or not hasattr(torch, dtype.ir_type.dtype.name):
        raise TypeError(f"PyTorch has no dtype for {dtype!r}")
    return getattr(torch, dtype.ir_type.dtype.name)


def store_converted(storage: Any, values: Any, dtype: type[Numeric]) -> None:
    """Write PyTorch's `values` into `storage` as `dtype`.

    They are converted as a kernel's results are: narrow floats saturate, and whole numbers wrap.
    The work is finished on return, so that a kernel on any stream can use the result.
    """
    import torch

    tensor, storage, values = from_dlpack(storage), storage.detach(), values.detach()
    if values.shape != tensor.shape:
        raise ValueError(f"values of shape {values.shape} don't fit a tensor of {tensor.shape}")
    if is_packed(dtype):
        _store_packed(storage.view(torch.uint8), _codes(values, dtype), tensor.stride, dtype.width)
    elif dtype is Float8E8M0FNU:
        storage.view(torch.uint8).copy_(_codes(values, dtype))
    else:
        target = torch_dtype(dtype)
        if values.dtype != target and is_fp8_dtype(dtype):
            values = values.float().clamp(torch.finfo(target).min, torch.finfo(target).max)
        elif values.is_floating_point() and dtype.is_integer and dtype is not Boolean:
            values = values.long()
        storage.view(target).copy_(values.to(target))
    if storage.is_cuda:
        torch.cuda.current_stream(storage.device).synchronize()


def _codes(values: Any, dtype: type[Numeric]) -> Any:
    """Return the bits of each value as `dtype`, in a byte. PyTorch has no such conversion."""
    import torch

    if dtype.is_integer:
        return (values.long() & (1 << dtype.width) - 1).to("cpu", torch.uint8)
    converted = Convert(F32, dtype.ir_type).evaluate(values.float().cpu().numpy())
    return torch.as_tensor(converted.view("u1"))


def _store_packed(storage: Any, codes: Any, strides: tuple[int, ...], bits: int) -> None:
    import torch

    placed = torch.empty_strided(codes.shape, strides, dtype=torch.uint8).copy_(codes)
    if placed.untyped_storage().nbytes() != codes.numel():
        raise ValueError(f"only a compact tensor can be packed, but the strides are {strides}")
    data = pack_bits(placed.as_strided((codes.numel(),), (1,)).numpy(), bits)
    storage.as_strided(data.shape, (1,)).copy_(torch.from_numpy(data))
