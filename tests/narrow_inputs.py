"""The narrow inputs of mixed-input GEMMs, and the values that they stand for."""

import ml_dtypes
import numpy as np
from products import BF16, Framed, wide

from warploom import Float4E2M1FN, Float8E4M3FN, Float8E5M2, Int4, Int8, Uint4, Uint8
from warploom import operators as ops

NARROW = [Int4, Uint4, Float4E2M1FN, Int8, Uint8, Float8E4M3FN, Float8E5M2]
E8M0 = ml_dtypes.float8_e8m0fnu


def draw_values(rng, dtype, shape, is_small):
    """Return finite values from all of a type's range, or small ones, whose sums are exact."""
    every = np.arange(1 << dtype.width, dtype=np.uint8).view(dtype.numpy_dtype)
    values = wide(every)
    is_exact = (np.abs(values) < 16) & (2 * values == np.round(2 * values))
    return rng.choice(every[is_exact if is_small else np.abs(values) < 512], shape)


def as_bytes(values, axis):
    """Return values of 4 or 8 bits as bytes, with any pairs along an axis."""
    codes = values.view(np.uint8)
    if "4" not in values.dtype.name.partition("_")[0]:
        return codes
    pairs = np.moveaxis(codes, axis, 0)
    return np.moveaxis(pairs[::2] & 15 | pairs[1::2] << 4, 0, axis)


def stored(device, values, dtype, layout, is_b):
    """Return (..., rows, K) as an operand, in one of `Framed`'s layouts. B has its K first."""
    if dtype.width == 8:
        view = Framed(device, values, layout).view
        return view.swapaxes(-1, -2) if is_b else view
    axis = -2 if layout == "columns" else -1
    view = Framed(device, as_bytes(values, axis), "odd" if layout == "strided" else layout).view
    packed = ops.PackedTensor(view, dtype, axis)
    return packed.mT if is_b else packed


def narrow_input(
    device,
    shape,
    dtype,
    group=None,
    *,
    is_b=True,
    wide_type=BF16,
    scale_type=None,
    zero_type=None,
    layout="rows",
    scale_layout="columns",
    is_small=True,
    seed=0,
):
    """Return an operand of (..., rows, K), and its values in that shape, in float64.

    `group` is None for no scale, "tensor", "row", or the K that shares one. Unless they are small,
    the values are not those of `wide_type`: they have yet to be rounded.
    """
    rng = np.random.default_rng(seed)
    values = draw_values(rng, dtype, shape, is_small)
    operand = stored(device, values, dtype, layout, is_b)
    if group is None:
        return operand, wide(values)
    *batch, rows, k = shape
    block = {"tensor": (None, None), "row": (1, None)}.get(group, (1, group))
    height, length = block[0] or rows, block[1] or max(k, 1)
    counts = (*batch, rows // height, max(-(-k // length), 1))
    factors = 2.0 ** rng.integers(-1, 2, counts) if is_small else rng.uniform(0.01, 0.1, counts)
    factors = factors.astype(scale_type or wide_type)
    zeros = wide(draw_values(rng, dtype, counts, is_small)).astype(zero_type or np.float32)

    def placed(array):
        view = Framed(device, array, scale_layout).view
        return view.swapaxes(-1, -2) if is_b else view

    def spread(array):
        return wide(array).repeat(height, -2).repeat(length, -1)[..., :k]

    zero_point = placed(zeros) if zero_type else None
    scaled = ops.ScaledOperand(operand, placed(factors), block, zero_point=zero_point)
    return scaled, (wide(values) - (spread(zeros) if zero_type else 0)) * spread(factors)
