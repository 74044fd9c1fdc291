"""Casts and rounding, of which `activation` is the public home."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from ...frontend.numeric import Boolean, Float32
from ...kernels.fusion.casts import CASTS, saturation_of
from ..utils.dtype import array_name, to_cutlass_type
from ..utils.tensor import is_torch_tensor
from .applying import apply, as_numpy, is_traced, like
from .expression import call


def floor(x: Any) -> Any:
    """Return `x` rounded down."""
    return apply("floor", np.floor, x)


def ceil(x: Any) -> Any:
    """Return `x` rounded up."""
    return apply("ceil", np.ceil, x)


def trunc(x: Any) -> Any:
    """Return `x` rounded towards zero."""
    return apply("trunc", np.trunc, x)


def round(x: Any, ndigits: int | None = None) -> Any:
    """Return the nearest whole number, with ties to even. Only a Python number takes `ndigits`."""
    if isinstance(x, int | float):
        return builtins.round(x, ndigits)
    if ndigits:
        raise ValueError(f"an epilogue rounds to whole numbers, not to {ndigits} digits")
    return apply("round", np.round, x)


def detach(x: Any) -> Any:
    """Return `x`, through which no gradient then passes."""
    if is_traced(x):
        return call("detach", x)
    return x.detach() if is_torch_tensor(x) else x


def cast(x: Any, dtype: Any) -> Any:
    """Return `x` as a tensor of `dtype` would hold it, but without leaving the type that it has.

    Floats round to nearest, and integers towards zero. FP8, FP4 and integers saturate.
    """
    target = to_cutlass_type(dtype)
    if target is Float32:
        return x
    if (function := f"to_{array_name(target)}") not in CASTS:
        names = ", ".join(name.removeprefix("to_") for name in CASTS)
        raise TypeError(
            f"an epilogue can cast to float32, {names}, but not to {array_name(target)}"
        )
    if is_traced(x):
        return call(function, x)
    if (limit := saturation_of(target)) is not None:
        x = apply("clamp", np.clip, x, -limit, limit)
    values, narrow = as_numpy(x), target.ir_type.dtype
    if target.is_float or target is Boolean:
        with np.errstate(over="ignore"):
            rounded = values.astype(narrow).astype(values.dtype)
        if target.is_float:
            rounded = np.where(np.isnan(values), values, rounded)  # FP4 has no NaN.
    else:
        limits = np.iinfo(narrow)
        rounded = np.clip(np.where(np.isnan(values), 0, values), limits.min, limits.max)
        rounded = np.trunc(rounded) + 0.0 if values.dtype.kind == "f" else rounded
    if not is_torch_tensor(x):
        return rounded
    rounded = like(rounded, x).to(x.dtype)
    if not (target.is_float and x.is_floating_point()):
        return rounded
    return rounded + (x - x.detach()).nan_to_num(0)  # The gradient passes straight through.
