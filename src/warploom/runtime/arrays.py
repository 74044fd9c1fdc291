"""Describes the arrays of PyTorch, NumPy and any DLPack producer, importing none but NumPy."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np

from .dlpack import describe_dlpack, is_capsule
from .view import ArrayView


def is_array(obj: object) -> bool:
    """Whether `describe` is meant for this kind of object."""
    return hasattr(type(obj), "__dlpack__") or is_capsule(obj)


def describe(obj: Any) -> ArrayView:
    """Return the view of a tensor, an array or a DLPack capsule. Nothing is copied."""
    if isinstance(obj, np.ndarray):
        return _describe_numpy(obj)
    if is_torch_class(type(obj)):
        return _describe_torch(obj)
    if is_array(obj):
        return describe_dlpack(obj)
    raise TypeError(
        "expected a torch tensor, a NumPy array or an object with __dlpack__, "
        f"not {type(obj).__name__}"
    )


def is_fake(obj: object) -> bool:
    """Whether an object is a tensor of PyTorch's FakeTensorMode, which has no data."""
    return hasattr(obj, "fake_mode") and is_torch_class(type(obj))


def describe_fake(tensor: Any) -> ArrayView:
    """Return the type and layout of a fake tensor, as a view at address 0."""
    shape, strides = tuple(map(int, tensor.shape)), tuple(map(int, tensor.stride()))
    return ArrayView(0, shape, strides, _torch_name(tensor.dtype), None, tensor)


def token_reader(cls: type) -> Callable[[Any], Hashable] | None:
    """Return a cheap function of a `cls` whose results are equal only if the views are.

    None means that there is nothing cheaper than `describe`.
    """
    if issubclass(cls, np.ndarray):
        return _numpy_token
    return _torch_token if is_torch_class(cls) else None


def is_torch_class(cls: type) -> bool:
    """Whether a class is torch's tensor or derives from it."""
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(cls, torch.Tensor)


def _numpy_token(array: np.ndarray[Any, Any]) -> Hashable:
    return array.ctypes.data, array.shape, array.strides, array.dtype, array.flags.writeable


def _torch_token(tensor: Any) -> Hashable:
    try:
        return (
            tensor.data_ptr(),
            tensor.shape,
            tensor.stride(),
            tensor.dtype,
            tensor.get_device(),
            tensor.is_neg(),
        )
    except RuntimeError:
        _describe_torch(tensor)  # It has the better explanation.
        raise


def _describe_numpy(array: np.ndarray[Any, Any]) -> ArrayView:
    size = array.itemsize
    name = _numpy_dtype_name(array.dtype)
    if any(stride % size for extent, stride in zip(array.shape, array.strides) if extent > 1):
        raise ValueError(
            f"the strides {array.strides}, in bytes, are not multiples of the {size} bytes of a "
            f"{name}; pass np.ascontiguousarray(array)"
        )
    strides = tuple([stride // size for stride in array.strides])
    read_only = not array.flags.writeable
    return ArrayView(array.ctypes.data, array.shape, strides, name, None, array, read_only)


@cache
def _numpy_dtype_name(dtype: np.dtype[Any]) -> str:
    if dtype.kind not in "biufc" and dtype.type.__module__ != "ml_dtypes":
        raise TypeError(f"an array must hold numbers, not {dtype}")
    if not dtype.isnative:
        raise ValueError(
            f"the array's byte order ({dtype.str}) is not this machine's; "
            "pass array.astype(array.dtype.newbyteorder('='))"
        )
    return dtype.name


def _describe_torch(tensor: Any) -> ArrayView:
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise TypeError(f"a {kind} tensor has no strides; pass a dense tensor")
    if tensor.is_neg() or tensor.is_conj():
        raise ValueError(
            "the tensor is a lazily negated or conjugated view, so its memory doesn't hold its "
            "values; pass tensor.resolve_conj().resolve_neg()"
        )
    device = tensor.get_device()
    if tensor.is_cpu:
        device = None
    elif not tensor.is_cuda:
        raise ValueError(f"a tensor must be on the CPU or a CUDA device, not on '{tensor.device}'")
    address, shape = tensor.data_ptr(), tuple(tensor.shape)
    if not address and 0 not in shape:
        raise ValueError(f"this {type(tensor).__name__} has no memory behind it")
    return ArrayView(address, shape, tensor.stride(), _torch_name(tensor.dtype), device, tensor)


@cache
def _torch_name(dtype: object) -> str:
    name = str(dtype).removeprefix("torch.")
    if name.startswith(("q", "bits")):
        raise TypeError(f"a tensor must hold plain numbers, not {dtype}")
    return name
