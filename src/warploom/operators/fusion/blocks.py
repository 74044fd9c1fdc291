"""Block-scaled FP8 from an epilogue, of which `activation` is the public home."""

from __future__ import annotations

import sys
from typing import Any

import ml_dtypes
import numpy as np

from ...frontend.numeric import Float8E4M3FN
from ...kernels.common.fp8 import LEAST_SCALE
from ...kernels.fusion.program import BLOCK_COLUMNS, QUANTIZERS
from ..utils.dtype import array_name, to_cutlass_type
from ..utils.tensor import is_torch_tensor
from .applying import as_numpy, is_traced, like
from .expression import call


def block_quantize(x: Any, dtype: Any = Float8E4M3FN) -> tuple[Any, Any]:
    """Return `x` in E4M3 or E5M2, and an FP32 scale for each 128 columns of each row.

    They are what `quantize_fp8` makes of `x` in blocks of 1x128. An epilogue must return both as
    they are. No gradient passes through either.
    """
    target = to_cutlass_type(dtype)
    if (name := array_name(target)) not in QUANTIZERS:
        raise TypeError(f"block_quantize makes {' or '.join(QUANTIZERS)}, not {name}")
    if is_traced(x):
        of_values, of_scales = QUANTIZERS[name]
        return call(of_values, x), call(of_scales, x)
    values, greatest = as_numpy(x).astype(np.float32), ml_dtypes.finfo(target.ir_type.dtype).max
    columns, limit = values.shape[-1], float(greatest)
    with np.errstate(invalid="ignore"):
        amax = np.maximum.reduceat(np.abs(values), range(0, columns, BLOCK_COLUMNS), -1)
        scale = np.maximum(amax * np.float32(1 / limit), np.float32(LEAST_SCALE))
        scale = np.where(np.isfinite(amax), scale, np.float32(np.nan))
        scaled = values * (1 / scale).repeat(BLOCK_COLUMNS, -1)[..., :columns]
    scaled = np.clip(scaled, -limit, limit)
    if is_torch_tensor(x):
        return like(scaled, x).to(getattr(sys.modules["torch"], name)), like(scale, x)
    return scaled.astype(greatest.dtype), scale
