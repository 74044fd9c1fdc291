"""Rounds a weight to the nearest values of a format."""

from __future__ import annotations

import torch
from torch import Tensor

from .formats import BITS, Parts, by_rows, in_groups, packed, typed_scale

_E4M3_MAX = torch.finfo(torch.float8_e4m3fn).max
_E2M1_MAX_EXPONENT = 2
_FP32_MANTISSA_BITS = 23
_HEADROOM = 0.9  # Of a type's largest value, so that rounding up to a code can't overflow it.
_SAME_WIDTH = {2: torch.int16, 4: torch.int32}


def rounded(weight: Tensor, format: str, group_size: int | None, has_zero_points: bool) -> Parts:
    """Return the parts of a finite weight. Its scales have its type, but for those of MXFP4."""
    columns = weight.shape[-1]

    def of_rows(rows: Tensor) -> list[Tensor]:
        groups = in_groups(rows.float(), group_size)
        if format == "mxfp4":
            fields, *by_group = _mxfp4(groups)
        else:
            fields, *by_group = _scaled(groups, format, has_zero_points, weight.dtype)
        codes = packed(fields.flatten(-2)[..., :columns], BITS[format])
        return [codes, *[x.squeeze(-1) for x in by_group]]

    return Parts(format, group_size, columns, *by_rows(of_rows, weight))


def _scaled(groups: Tensor, format: str, has_zero_points: bool, dtype: torch.dtype) -> list[Tensor]:
    """Return the codes, the scales and any zero points. Every group's range includes zero."""
    groups = groups.clamp(-(limit := _HEADROOM * torch.finfo(dtype).max), limit)
    low, high = groups.amin(-1, True).clamp(max=0), groups.amax(-1, True).clamp(min=0)
    if format == "fp8":
        least, most = -_E4M3_MAX, _E4M3_MAX
    elif has_zero_points:
        least, most = 0, 2 ** BITS[format] - 1
    else:
        least, most = -(2 ** (BITS[format] - 1)), 2 ** (BITS[format] - 1) - 1
    needed = (
        high / most - low / most if has_zero_points else torch.maximum(low / least, high / most)
    )

    def steps(scale: Tensor) -> tuple[Tensor, Tensor | int]:
        """Return the codes less their zero point, and that."""
        if format == "fp8":
            return (groups / scale).clamp(least, most).to(torch.float8_e4m3fn).float(), 0
        zero = (-low / scale).round().clamp(least, most) if has_zero_points else 0
        return (groups / scale).round().clamp(least - zero, most - zero), zero

    def representable(scale: Tensor) -> Tensor:
        return _rounded_up(scale.where(scale > 0, 1), dtype).float()  # Zeros can have any.

    # Values that the format holds as they are, such as small integers, need a power of two.
    power = representable(_power_of_two(needed))
    is_exact = (steps(power)[0] * power == groups).all(-1, True)
    scale = power.where(is_exact, representable(needed))
    numbers, zero = steps(scale)
    if isinstance(zero, Tensor):
        return [(numbers + zero).to(torch.uint8), scale.to(dtype), zero.to(torch.uint8)]
    return [numbers.to(torch.float8_e4m3fn if format == "fp8" else torch.int8), scale.to(dtype)]


def _rounded_up(x: Tensor, dtype: torch.dtype) -> Tensor:
    """A scale that was rounded down would clip the largest value of its group."""
    nearest = x.to(dtype)
    return (nearest.view(_SAME_WIDTH[dtype.itemsize]) + (nearest < x)).view(dtype)


def _power_of_two(x: Tensor) -> Tensor:
    """Return the least one that is not below `x`, but for the rounding of a few operations."""
    mantissa = 2**_FP32_MANTISSA_BITS - 1
    return ((x.view(torch.int32) + (mantissa - 4)) & ~mantissa).view(torch.float32)


def _mxfp4(groups: Tensor) -> list[Tensor]:
    """Return E2M1 codes and E8M0 scales, by the conversion of the OCP's specification."""
    exponent = groups.abs().amax(-1, True).view(torch.int32) >> _FP32_MANTISSA_BITS
    scale = (exponent - _E2M1_MAX_EXPONENT).clamp(min=0).to(torch.uint8)
    size = groups.abs() / typed_scale(scale).float()
    # The values go in steps of a half up to 2, of one up to 4, and then of two.
    step = torch.where(size < 2, 0.5, torch.where(size < 4, 1.0, 2.0))
    size = (size / step).round() * step
    place = torch.minimum(torch.minimum(size * 2, size + 2), size / 2 + 4).clamp(max=7)
    return [place.to(torch.uint8) | (groups.signbit().to(torch.uint8) << 3), scale]
