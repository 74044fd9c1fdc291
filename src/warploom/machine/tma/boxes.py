"""Which elements of a tensor a box covers, and how a swizzle places them in shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...hw.tensor_map import SwizzleMode, TensorMap

CHUNK_BYTES = 16
CHUNK = np.dtype(f"V{CHUNK_BYTES}")


def swizzled(addresses: Any, mode: int, phase: int = 0) -> Any:
    """Return where chunks lie: their place in a 128-byte line is XORed with the line's number."""
    lines, shift = (4, 5) if mode == SwizzleMode.BYTES_128_ATOM_32 else (1 << mode, 4)
    return addresses ^ ((addresses >> 7) - phase) % lines << shift


@lru_cache(maxsize=256)
def chunk_order(start: int, size: int, mode: int) -> Any:
    """Return the place of each chunk of a tile at `start`, counted in chunks from there."""
    return (swizzled(np.arange(start, start + size, CHUNK_BYTES), mode) - start) // CHUNK_BYTES


def rows_of(tensor_map: TensorMap, start: Sequence[int], offsets: Sequence[int]) -> tuple[Any, Any]:
    """Return each row's distance in bytes from the tensor's start, and whether it is inside.

    A row runs along the innermost dimension. The rows are in their order in shared memory.
    """
    outer = (
        _pixels(tensor_map, start, offsets) if tensor_map.is_im2col else _grid(tensor_map, start)
    )
    distances, inside = np.zeros(1, np.int64), np.ones(1, np.bool_)
    for coordinates, extent, stride in zip(outer, tensor_map.dims[1:], tensor_map.strides):
        distances = distances + coordinates * stride
        inside = inside & (coordinates >= 0) & (coordinates < extent)
    return distances.ravel(), inside.ravel()


def _grid(tensor_map: TensorMap, start: Sequence[int]) -> list[Any]:
    if len(start) > len(tensor_map.dims):  # Four rows, gathered or scattered.
        return [np.array(start[1:])]
    sides = zip(start[1:], tensor_map.box[1:], tensor_map.element_strides[1:])
    return [
        np.arange(first, first + side, step).reshape(-1, *[1] * axis)
        for axis, (first, side, step) in enumerate(sides)
    ]


def _pixels(tensor_map: TensorMap, start: Sequence[int], offsets: Sequence[int]) -> list[Any]:
    """Walk the filter's base through the box, W first; past its end, start again at the corner."""
    steps = np.arange(tensor_map.box[1])
    coordinates = []
    for axis, offset in enumerate(offsets):
        first, stride = start[axis + 1], tensor_map.element_strides[axis + 1]
        low = tensor_map.lower_corner[axis]
        end = tensor_map.dims[axis + 1] + tensor_map.upper_corner[axis]
        first_pass, later_pass = len(range(first, end, stride)), len(range(low, end, stride))
        passes, place = np.divmod(steps - first_pass, later_pass)
        is_first = steps < first_pass
        coordinates.append(
            np.where(is_first, first + steps * stride, low + place * stride) + offset
        )
        steps = np.where(is_first, 0, passes + 1)
    return [*coordinates, start[-1] + steps]
