"""FP8 quantisation as the manual defines it, in NumPy."""

import itertools

import ml_dtypes
import numpy as np


def quantized(x, block, dtype):
    """Return the FP8 values and the scales of (..., rows, K), for a block (rows, K)."""
    x = np.asarray(x).astype(np.float32)
    *batch, rows, k = x.shape
    height, width = block[0] or max(rows, 1), block[1] or max(k, 1)
    down, across = (-(-x // side) if side else 1 for x, side in zip((rows, k), block))
    padded = np.zeros((*batch, down * height, across * width), np.float32)
    padded[..., :rows, :k] = x
    with np.errstate(all="ignore"):
        amax = np.abs(padded).reshape(*batch, down, height, across, width).max((-3, -1))
        greatest = float(ml_dtypes.finfo(dtype).max)
        scale = np.maximum(amax * np.float32(1 / greatest), np.float32(2.0**-126))
        scale = np.where(np.isfinite(amax), scale, np.float32(np.nan))
        factors = (1 / scale).repeat(height, -2).repeat(width, -1)[..., :rows, :k]
        return np.clip(x * factors, -greatest, greatest).astype(dtype), scale


def padded_groups(x, ends):
    """Return the rows with each group padded to a multiple of 128, and the padded ends."""
    groups = [x[start:end] for start, end in itertools.pairwise([0, *ends])]
    groups = [np.pad(group, [(0, -len(group) % 128), (0, 0)]) for group in groups]
    rows = np.concatenate(groups)
    spare = (len(x) // 128 + len(ends)) * 128 - len(rows)
    return np.pad(rows, [(0, spare), (0, 0)]), np.cumsum([len(group) for group in groups])


def assert_same(found, expected):
    """Both are the FP8 values and their scales. Any NaN is like any other."""
    for one, other in zip(found, expected, strict=True):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        np.testing.assert_array_equal(one.astype(np.float32), other.astype(np.float32))
