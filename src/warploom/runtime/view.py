"""What the runtime knows of an array, whichever library made it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

_PAIRS = "float4_e2m1fn_x2"
# Types that pack several numbers into an element, and that only PyTorch names.
_PACKED_BYTES = {_PAIRS: 1, "complex32": 4}
# DLPack's narrow numbers, which lie bit against bit. Shapes and strides count the numbers.
PACKED_BITS = {
    "int4_packed": 4, "uint4_packed": 4, "float4_e2m1fn_packed": 4,
    "float6_e2m3fn_packed": 6, "float6_e3m2fn_packed": 6,
}  # fmt: skip


class ArrayView(NamedTuple):
    """Strided memory. `strides` count elements, and `device` is a CUDA ordinal or None.

    `dtype` is the name that NumPy, ml_dtypes and PyTorch share. `owner` keeps the memory alive.
    """

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    device: int | None
    owner: object = None
    read_only: bool = False

    @property
    def span(self) -> tuple[int, int]:
        """The address of the lowest element, and the address just past the highest."""
        if 0 in self.shape:
            return self.address, self.address
        bits = element_bits(self.dtype)
        reaches = [(extent - 1) * stride * bits for extent, stride in zip(self.shape, self.strides)]
        below = sum(reach for reach in reaches if reach < 0)
        return self.address + below // 8, self.address + (sum(reaches) - below + bits + 7) // 8

    @property
    def values(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shape and strides counted in numbers, of which PyTorch's FP4 has two an element."""
        if self.dtype != _PAIRS:
            return self.shape, self.strides
        shape, strides = list(self.shape), [2 * stride for stride in self.strides]
        mode = contiguous_mode(self.shape, self.strides)
        if mode is None:
            raise ValueError(
                f"a tensor of {self.dtype} has its pairs along the mode of stride 1, but the "
                f"strides are {self.strides}"
            )
        shape[mode], strides[mode] = 2 * shape[mode], 1
        return tuple(shape), tuple(strides)

    def with_values(self, shape: Sequence[int], strides: Sequence[int]) -> ArrayView:
        """Return the view from the same address whose `values` are these."""
        if self.dtype == _PAIRS:
            along = contiguous_mode(shape, strides)
            shape = [extent // 2 if mode == along else extent for mode, extent in enumerate(shape)]
            strides = [1 if mode == along else stride // 2 for mode, stride in enumerate(strides)]
        return self._replace(shape=tuple(shape), strides=tuple(strides))


def paired(view: ArrayView) -> ArrayView:
    """Return a view of packed FP4 as PyTorch's pairs if its rows allow that, and others as is."""
    return (view.dtype == "float4_e2m1fn_packed" and _in_pairs(view)) or view


def in_bytes(view: ArrayView) -> ArrayView:
    """Return a view of packed numbers as one of the bytes that hold them, and others as is."""
    if view.dtype not in PACKED_BITS:
        return view
    if pairs := _in_pairs(view):
        return pairs._replace(dtype="uint8")
    start, end = view.span
    return view._replace(address=start, shape=(end - start,), strides=(1,), dtype="uint8")


def _in_pairs(view: ArrayView) -> ArrayView | None:
    mode = contiguous_mode(view.shape, view.strides) if PACKED_BITS[view.dtype] == 4 else None
    if mode is None:
        return None
    if any(
        count % 2 for count in (view.shape[mode], *view.strides[:mode], *view.strides[mode + 1 :])
    ):
        return None
    return view._replace(dtype=_PAIRS).with_values(view.shape, view.strides)


def contiguous_mode(shape: Sequence[int], strides: Sequence[int]) -> int | None:
    """Return the mode whose stride is 1, or None. Modes of one element count last."""
    modes = [mode for mode, stride in enumerate(strides) if stride == 1]
    return max(modes, key=lambda mode: (shape[mode] > 1, mode), default=None)


@cache
def element_bytes(dtype: str) -> int:
    """Return the size in memory of one element."""
    if dtype in PACKED_BITS:
        return 1
    return _PACKED_BYTES.get(dtype) or numpy_dtype(dtype).itemsize


def element_bits(dtype: str) -> int:
    """Return the bits from one element to the next."""
    return PACKED_BITS.get(dtype) or 8 * element_bytes(dtype)


def numpy_dtype(name: str) -> np.dtype[Any]:
    """Return the dtype of NumPy or ml_dtypes that has a name."""
    return np.dtype(getattr(ml_dtypes, name, name))


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the strides of a compact array whose last index varies fastest."""
    strides = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * max(shape[axis + 1], 1)
    return tuple(strides)
