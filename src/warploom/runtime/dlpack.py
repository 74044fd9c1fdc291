"""Reads and makes DLPack capsules."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from types import SimpleNamespace
from typing import Any

import numpy as np

from .driver import LEGACY_STREAM
from .view import PACKED_BITS, ArrayView, element_bytes, paired, row_major_strides

NO_STREAM = -1  # A consumer's way to ask for no ordering.
_HOST_DEVICES = (1, 3)  # kDLCPU, kDLCUDAHost
_CUDA_DEVICES = (2, 13)  # kDLCUDA, kDLCUDAManaged
_READ_ONLY, _IS_COPIED, _IS_PADDED = 1, 2, 4

# By DLDataTypeCode, bits and lanes.
_DTYPES = {
    **{(0, bits, 1): f"int{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits, 1): f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits, 1): f"float{bits}" for bits in (16, 32, 64)},
    **{(5, bits, 1): f"complex{bits}" for bits in (64, 128)},
    (0, 4, 1): "int4_packed",
    (1, 4, 1): "uint4_packed",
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
    (15, 6, 1): "float6_e2m3fn_packed",
    (16, 6, 1): "float6_e3m2fn_packed",
    (17, 4, 1): "float4_e2m1fn_packed",
    (17, 4, 2): "float4_e2m1fn_x2",
}
_CODES = {name: code for code, name in _DTYPES.items()}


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


class _ManagedTensor(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("manager", ctypes.c_void_p), ("deleter", ctypes.c_void_p))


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
_rename_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)
_Deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)

# A capsule holds a pointer to its name, and may outlive this module: the names are never freed.
_USED = {name: b"used_" + name for name in (b"dltensor", b"dltensor_versioned")}
ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))((*_USED.values(),))


def is_capsule(obj: object) -> bool:
    """Whether an object is a DLPack capsule, used or not."""
    return type(obj).__name__ == "PyCapsule" and b"dltensor" in (_capsule_name(obj) or b"")


class Imported:
    """What a producer has exported, or a capsule holds. It is the owner of its view."""

    def __init__(self, source: Any, current_stream: Callable[[int], int]) -> None:
        self.producer = None if is_capsule(source) else source
        self._capsule = source
        self._stream: int | None = None  # The last that the producer was told of.
        self._is_copy = False
        if self.producer is not None:
            if not hasattr(source, "__dlpack__"):
                raise TypeError("this capsule does not hold a DLPack tensor")
            device_type, device = source.__dlpack_device__()
            if device_type in _CUDA_DEVICES:
                self._stream = current_stream(device) or LEGACY_STREAM
            self._capsule = self._export()
        self._managed = _contents(self._capsule)

    def _export(self) -> object:
        export = self.producer.__dlpack__  # type: ignore[union-attr]
        # The producer orders its pending work before what is launched on this stream.
        ordering = {} if self._stream is None else {"stream": self._stream}
        try:
            try:
                return export(max_version=(1, 1), copy=False, **ordering)
            except BufferError:  # A copy will do to read from.
                self._is_copy = True
            except TypeError:
                pass
            return export(max_version=(1, 1), **ordering)
        except TypeError:  # The protocol's way to tell a producer from before version 1.
            return export(**ordering)

    def order_before(self, stream: int) -> None:
        """Have the producer order its pending work before another stream than it was told of."""
        if self._stream not in (None, stream or LEGACY_STREAM):
            self._stream = stream or LEGACY_STREAM
            self._export()

    def consume(self) -> None:
        """Take the tensor over from a capsule that others can see."""
        name = _capsule_name(self._capsule)
        if self.producer is None and name in _USED:
            _rename_capsule(self._capsule, _USED[name])
            if self._managed.deleter:
                free, address = _Deleter(self._managed.deleter), ctypes.addressof(self._managed)
                weakref.finalize(self, free, address).atexit = False

    def view(self) -> ArrayView:
        """Return the view. That of a copy is read-only, since what is stored to it is lost."""
        tensor, flags = self._managed.tensor, getattr(self._managed, "flags", 0)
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
        if dtype in PACKED_BITS and flags & _IS_PADDED:
            dtype = dtype.removesuffix("_packed")
        rank = tensor.ndim
        shape = tuple(tensor.shape[:rank])
        strides = tuple(tensor.strides[:rank]) if tensor.strides else row_major_strides(shape)
        device = tensor.device_id if tensor.device_type in _CUDA_DEVICES else None
        address = tensor.data + tensor.byte_offset
        read_only = self._is_copy or bool(flags & (_READ_ONLY | _IS_COPIED))
        return paired(ArrayView(address, shape, strides, dtype, device, self, read_only))


def _contents(capsule: object) -> _ManagedTensor | _VersionedTensor:
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _ManagedTensor.from_address(pointer)
    if name != b"dltensor_versioned":
        raise ValueError("this DLPack capsule has been consumed already; export a new one")
    managed = _VersionedTensor.from_address(pointer)
    if managed.major != 1:
        raise ValueError(f"DLPack {managed.major}.{managed.minor} is not supported")
    return managed


def device_pair(device: int | None) -> tuple[int, int]:
    """Return DLPack's type and number for a GPU, or for the host."""
    return (_HOST_DEVICES[0], 0) if device is None else (_CUDA_DEVICES[0], device)


def export(view: ArrayView, is_versioned: bool) -> object:
    """Return a capsule of a row-major view, which keeps the view's owner alive."""
    # NumPy makes the capsule and reads no element. Its deleter, being C, is safe at any time.
    interface = {
        "version": 3,
        "shape": view.shape,
        "typestr": f"<u{element_bytes(view.dtype)}",
        "data": (view.address or 1, False),  # NumPy refuses a null pointer.
    }
    carrier = np.asarray(SimpleNamespace(__array_interface__=interface, owner=view.owner))
    capsule = carrier.__dlpack__(max_version=(1, 0)) if is_versioned else carrier.__dlpack__()
    tensor = _contents(capsule).tensor
    tensor.data = view.address
    tensor.device_type, tensor.device_id = device_pair(view.device)
    tensor.code, tensor.bits, tensor.lanes = _CODES[view.dtype]
    return capsule
