"""Tensor maps. They are built when a kernel is launched, so an empty grid needs no valid one."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

from ..errors import located
from ..hw.tensor_map import TENSOR_MAP_BYTES, TensorMap
from ..ir import Op
from ..isa.tensor_map import EncodeTensorMap
from . import driver

# What a tensor map is in host code: an `EncodeTensorMap` op, the address, and its other operands.
Request: TypeAlias = tuple[Op, int, tuple[int, ...]]

_ALWAYS_ALIGNED = 32
# Drivers up to 13.1 can set a bit that must be clear for a small tensor. CUTLASS clears it too.
_LAST_MISMARKING_DRIVER = (13, 1)
_LARGE_TENSOR_BYTES = 128 * 1024
_LARGE_TENSOR_BYTE, _LARGE_TENSOR_BIT = 10, 1 << 5


def build(request: Request) -> TensorMap:
    """Return the map, or raise a ValueError that names the rule and the line that break it."""
    op, address, numbers = request
    assert isinstance(op.operation, EncodeTensorMap)
    try:
        return op.operation.build(address, *numbers)
    except ValueError as error:
        raise ValueError(located(str(error), op.location)) from None


@lru_cache(maxsize=4096)
def encode(request: Request) -> bytes:
    """Return the driver's encoding of a map."""
    op, address, numbers = request
    if address % _ALWAYS_ALIGNED:
        build(request)
    return _encoder(op, numbers)(address)


@lru_cache(maxsize=1024)
def _encoder(op: Op, numbers: tuple[int, ...]) -> Callable[[int], bytes]:
    """Checks and converts all but the address, which is what changes most often."""
    layout = build((op, 0, numbers))
    cuda = driver.load()
    wide, narrow = cuda.cuuint64_t, cuda.cuuint32_t
    box: tuple[Any, ...]
    if layout.is_im2col:
        name = "cuTensorMapEncodeIm2col"
        box = (list(layout.lower_corner), list(layout.upper_corner), *layout.box)
    else:
        name = "cuTensorMapEncodeTiled"
        box = (list(map(narrow, layout.box)),)
    function, data_type = getattr(cuda, name), cuda.CUtensorMapDataType(int(layout.data_type))
    rank = layout.rank
    rest = (
        list(map(wide, layout.dims)),
        list(map(wide, layout.strides or (0,))),  # An empty list would become a null pointer.
        *box,
        list(map(narrow, layout.element_strides)),
        cuda.CUtensorMapInterleave(int(layout.interleave)),
        cuda.CUtensorMapSwizzle(int(layout.swizzle)),
        cuda.CUtensorMapL2promotion(int(layout.l2_promotion)),
        cuda.CUtensorMapFloatOOBfill(int(layout.oob_fill)),
    )
    may_be_mismarked = (
        driver.driver_version() <= _LAST_MISMARKING_DRIVER and _reach(layout) < _LARGE_TENSOR_BYTES
    )

    def encode_at(address: int) -> bytes:
        status, result = function(data_type, rank, address, *rest)
        if status:
            raise driver.failure(status, located(f"{name} of {layout}", op.location))
        encoded = ctypes.string_at(result.getPtr(), TENSOR_MAP_BYTES)
        if not may_be_mismarked:
            return encoded
        mended = bytearray(encoded)
        mended[_LARGE_TENSOR_BYTE] &= ~_LARGE_TENSOR_BIT
        return bytes(mended)

    return encode_at


def _reach(layout: TensorMap) -> int:
    """The bytes from the start of the first element to the end of the last."""
    outer = sum([(extent - 1) * stride for extent, stride in zip(layout.dims[1:], layout.strides)])
    return outer + layout.dims[0] * layout.data_type.bits // 8
