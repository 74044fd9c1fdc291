"""How a block of values becomes FP8 and a scale. All kernels that quantise share these bits."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes

from warploom import Float32, Numeric, cute

LEAST_SCALE = 2.0**-126  # The least normal Float32, whose reciprocal is finite.


def scale_of(amax: Float32, dtype: type[Numeric]) -> Float32:
    """Return the scale of a block whose greatest magnitude is `amax`: NaN if that is not finite."""
    greatest = float(ml_dtypes.finfo(dtype.ir_type.dtype).max)
    scale = cute.math.max(amax * Float32(1 / greatest), LEAST_SCALE)
    return Float32(cute.where(amax < math.inf, scale, Float32(math.nan)))


def factor_of(scale: Any) -> Any:
    """Return what a block's values are multiplied by, before they are rounded to FP8."""
    return cute.math.rcp(scale)
