"""Operands for the operators' tests, and their products in float64."""

import itertools

import ml_dtypes
import numpy as np

from warploom import operators as ops
from warploom.operators import dispatcher

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
POISON = 96  # Every type holds it.


def integers(shape, dtype=BF16, order="C", seed=0):
    """Small integers, whose sums every type here holds exactly."""
    low = 0 if np.dtype(dtype).kind == "u" else -1
    return np.random.default_rng(seed).integers(low, 2, shape).astype(dtype, order=order)


def wide(array):
    return np.asarray(array).astype(np.float64)


class Framed:
    """An array on a device, as a view into a larger one that is full of poison.

    `layout` is "rows" or "columns", which are aligned, or "odd" or "strided", which are not.
    """

    def __init__(self, device, array, layout="rows"):
        self._device, self._is_transposed = device, layout == "columns"
        array = array.swapaxes(-1, -2) if self._is_transposed else array
        *batch, rows, columns = array.shape
        first, step = {"odd": (1, 1), "strided": (0, 2)}.get(layout, (16, 1))
        width = first + step * columns
        width += 2 if layout == "odd" else 16 + -width % 16
        self._inside = (..., slice(1, rows + 1), slice(first, first + step * columns, step))
        frame = np.full((*batch, rows + 2, width), POISON).astype(array.dtype)
        frame[self._inside] = array
        self._frame = device.put(frame)
        view = self._frame[self._inside]
        self.view = view.swapaxes(-1, -2) if self._is_transposed else view

    def read(self):
        """Return the values, after checking that all around them is untouched."""
        frame = wide(self._device.get(self._frame))
        values = frame[self._inside].copy()
        frame[self._inside] = POISON
        assert (frame == POISON).all()
        return values.swapaxes(-1, -2) if self._is_transposed else values


def poisoned(device, shape, dtype=BF16, layout="rows"):
    return Framed(device, np.full(shape, POISON).astype(dtype), layout)


def scaled(device, values, mode, seed=0):
    """Return the operand and the values that it stands for, both as (..., rows, K).

    The factors are powers of two, so that products stay exact.
    """
    _, height, length = ops.ScaleMode.block(mode)
    *batch, rows, k = values.shape
    height, length = height or max(rows, 1), length or max(k, 1)
    shape = (*batch, max(-(-rows // height), 1), max(-(-k // length), 1))
    factors = 2.0 ** np.random.default_rng(seed).integers(-1, 2, shape)
    spread = factors.repeat(height, -2).repeat(length, -1)[..., :rows, :k]
    return device.put(factors.astype(np.float32)), wide(values) * spread


def grouped_product(a, b, ends):
    product = np.zeros((a.shape[0], b.shape[-1]))
    for group, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        product[start:end] = wide(a[start:end]) @ wide(b[group])
    return product


def k_grouped_product(a, b, ends):
    spans = itertools.pairwise([0, *ends])
    return np.stack([wide(a[:, start:end]) @ wide(b[start:end]) for start, end in spans])


def in_use(counts, rows):
    """Return which rows of a masked product count, as (groups, rows, 1)."""
    return (np.arange(rows) < counts[:, None])[..., None]


def convolved(x, weight, stride=1, padding=0, dilation=1):
    import torch

    convolve = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")
    images, filters = (torch.from_numpy(wide(array)).movedim(-1, 1) for array in (x, weight))
    return convolve(images, filters, None, stride, padding, dilation).movedim(1, -1).numpy()


def without_hopper():
    """A context in which one-line calls take the sm_80 kernel, which is far quicker to trace."""
    return dispatcher.chosen_by(
        lambda _, ranked: next((x for x in ranked if x.designed_for_min_cc == 80), None)
    )
