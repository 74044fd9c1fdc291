"""Reads DLPack capsules."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from typing import Any

from .streams import current_stream
from .view import ArrayView, row_major_strides

_HOST_DEVICES = (1, 3)  # kDLCPU, kDLCUDAHost
_CUDA_DEVICES = (2, 13)  # kDLCUDA, kDLCUDAManaged
_LEGACY_DEFAULT_STREAM = 1  # DLPack's name for stream 0.
_READ_ONLY = 1

# By DLDataTypeCode, bits and lanes.
_DTYPES = {
    **{(0, bits, 1): f"int{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits, 1): f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits, 1): f"float{bits}" for bits in (16, 32, 64)},
    **{(5, bits, 1): f"complex{bits}" for bits in (64, 128)},
    (4, 16, 1): "bfloat16",
    (6, 8, 1): "bool",
    (7, 8, 1): "float8_e3m4",
    (8, 8, 1): "float8_e4m3",
    (9, 8, 1): "float8_e4m3b11fnuz",
    (10, 8, 1): "float8_e4m3fn",
    (11, 8, 1): "float8_e4m3fnuz",
    (12, 8, 1): "float8_e5m2",
    (13, 8, 1): "float8_e5m2fnuz",
    (14, 8, 1): "float8_e8m0fnu",
    (17, 4, 2): "float4_e2m1fn_x2",
}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own, since the attributes of `pythonapi` are shared with other libraries.
_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_capsule(obj: object) -> bool:
    """Whether an object is a DLPack capsule, used or not."""
    return type(obj).__name__ == "PyCapsule" and b"dltensor" in (_capsule_name(obj) or b"")


def describe_dlpack(obj: Any) -> ArrayView:
    """Return the view of a capsule, or of an object that exports one.

    The capsule is not consumed: it is the view's owner, and its own destructor frees the tensor.
    """
    capsule = obj if is_capsule(obj) else _export(obj)
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        tensor, read_only = _Tensor.from_address(pointer), False
    elif name == b"dltensor_versioned":
        managed = _VersionedTensor.from_address(pointer)
        if managed.major != 1:
            raise ValueError(f"DLPack {managed.major}.{managed.minor} is not supported")
        tensor, read_only = managed.tensor, bool(managed.flags & _READ_ONLY)
    else:
        raise ValueError("this DLPack capsule has been consumed already; export a new one")

    if tensor.device_type not in _HOST_DEVICES + _CUDA_DEVICES:
        raise ValueError(
            "a tensor must be on the CPU or a CUDA device, "
            f"not on DLPack device type {tensor.device_type}"
        )
    dtype = _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        raise TypeError(
            f"DLPack type code {tensor.code}, with {tensor.lanes} x {tensor.bits} bits, "
            "is not supported"
        )
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else row_major_strides(shape)
    device = tensor.device_id if tensor.device_type in _CUDA_DEVICES else None
    address = tensor.data + tensor.byte_offset
    return ArrayView(address, shape, strides, dtype, device, capsule, read_only)


def _export(obj: Any) -> object:
    device_type, device = obj.__dlpack_device__()
    ordering = {}
    if device_type in _CUDA_DEVICES:
        # The producer orders its pending work before what we launch on this stream.
        ordering["stream"] = current_stream(device) or _LEGACY_DEFAULT_STREAM
    try:
        return obj.__dlpack__(max_version=(1, 1), **ordering)
    except TypeError:  # The protocol's way to tell a producer from before version 1.
        return obj.__dlpack__(**ordering)
