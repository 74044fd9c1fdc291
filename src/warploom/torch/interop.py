"""PyTorch's tensors and streams as arguments."""

from __future__ import annotations

from typing import Any

import torch

from ..cute.runtime import Tensor, from_dlpack
from ..frontend.numeric import Numeric
from ..runtime.streams import driver_stream
from ..testing import convert
from ..utils.tensor_helpers import is_fp8_dtype, is_packed, store_converted, torch_dtype


def cute_tensor_like(
    data_ref: Any,
    cutlass_dtype: type[Numeric],
    is_dynamic_layout: bool,
    assumed_align: int | None = None,
) -> tuple[Tensor, Any]:
    """Copy a tensor to the GPU as another type, and return it as an argument and as PyTorch's.

    The order of the strides is kept. PyTorch's tensor holds floats of up to 8 bits as int8, and
    has the narrower ones packed at its start. Without a GPU the copy is on the host, and so runs
    on the simulator.
    """
    in_bytes = is_fp8_dtype(cutlass_dtype) or is_packed(cutlass_dtype)
    held = torch.int8 if in_bytes else torch_dtype(cutlass_dtype)
    device = "cuda" if torch.cuda.is_available() and not data_ref.is_cuda else data_ref.device
    storage = torch.empty_like(data_ref, dtype=held, device=device)
    store_converted(storage, data_ref, cutlass_dtype)
    tensor = from_dlpack(storage, assumed_align)
    tensor.element_type = cutlass_dtype
    return tensor.mark_layout_dynamic(tensor.leading_dim) if is_dynamic_layout else tensor, storage


def convert_cute_tensor(
    f32_torch_tensor: Any,
    cute_tensor: Tensor,
    dtype: type[Numeric],
    is_dynamic_layout: bool = True,
) -> Tensor:
    """Fill a tensor argument of type `dtype` with the values of a PyTorch tensor, and return it.

    `is_dynamic_layout` is only a hint: the argument's layout stays as it is.
    """
    if cute_tensor.element_type is not dtype:
        raise TypeError(f"the tensor holds {cute_tensor.element_type}, not {dtype}")
    storage, device = cute_tensor.view.owner, cute_tensor.view.device
    if isinstance(storage, torch.Tensor):
        store_converted(storage, f32_torch_tensor, dtype)
    else:
        convert(f32_torch_tensor.to("cpu" if device is None else device), cute_tensor)
    return cute_tensor


def get_leading_dim(torch_tensor: Any) -> int | None:
    """Return the mode whose stride is 1, or None. Modes of one element count last."""
    return from_dlpack(torch_tensor).leading_dim


def current_stream() -> Any:
    """Return PyTorch's current stream as a `CUstream`."""
    return driver_stream(
        torch.cuda.current_stream().cuda_stream if torch.cuda.is_available() else 0
    )


def default_stream() -> Any:
    """Return the default stream as a `CUstream`."""
    return driver_stream(0)
