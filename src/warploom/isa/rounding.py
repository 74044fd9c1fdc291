"""IEEE 754's four roundings, and PTX's ways of finishing a float, on NumPy values.

A rounding is "rn" (to nearest, ties to even), "rz" (to zero), "rm" (down) or "rp" (up).
"""

from __future__ import annotations

from fractions import Fraction
from math import inf, isfinite, nextafter

import ml_dtypes
import numpy as np

from ..ir import F32, F64, Type
from .instruction import Lanes

ROUNDINGS = ("rn", "rz", "rm", "rp")
_SAFE_EXPONENT = 400  # Within it, no part of a product of F64s overflows or underflows.


def narrowed(wide: Lanes, type: Type, rounding: str = "rn", ftz: bool = False) -> Lanes:
    """Round F64s to a float type. Each must be exact, or else rounded to odd.

    `ftz` flushes what would be below the least normal number if the exponent had no bound. That
    includes some results which the coarser steps of the subnormals would round up to it.
    """
    if type is F64:
        return wide
    if ftz:
        least = float(ml_dtypes.finfo(type.dtype).smallest_normal)
        is_tiny = np.abs(narrowed(wide / least, type, rounding)) < 1
        kept: Lanes = np.where(is_tiny, np.copysign(0, wide), wide)
        wide = kept[()]
    nearest = wide.astype(np.float32)
    if type is not F32:  # ml_dtypes narrows by way of float32 in any case.
        nearest = round_to_odd(nearest, wide - nearest).astype(type.dtype)
    if rounding == "rn":
        return nearest
    return redirected(nearest, wide - nearest.astype(np.float64), rounding)


def round_to_odd(rounded: Lanes, error: Lanes) -> Lanes:
    """Redo a rounding to nearest so that a second, to a narrower type, is still correct."""
    even = rounded.view(f"u{rounded.dtype.itemsize}") & 1 == 0
    inexact = (error > 0) | (error < 0)
    if not (nudge := even & inexact).any():
        return rounded
    direction = np.copysign(np.inf, error).astype(rounded.dtype)
    return np.where(nudge, np.nextafter(rounded, direction), rounded)[()]


def fused(
    a: Lanes, b: Lanes, c: Lanes, type: Type, rounding: str = "rn", ftz: bool = False
) -> Lanes:
    """Return a * b + c, rounded once, for numbers of `type` that are held as F64s."""
    if rounding == "rm":  # This also gives an exact zero the right sign.
        return -fused(-a, b, -c, type, "rp", ftz)
    if type is not F64:
        return narrowed(round_to_odd(*_two_sum(a * b, c)), type, rounding, ftz)
    exponents = np.frexp(np.broadcast_arrays(a, b, c))[1]
    if rounding != "rn" or np.abs(exponents).max() > _SAFE_EXPONENT:
        return np.vectorize(_fused_exactly, otypes=[np.float64])(a, b, c, rounding)[()]
    product, product_error = _two_product(a, b)
    total, sum_error = _two_sum(product, c)
    rest = round_to_odd(*_two_sum(sum_error, product_error))
    return np.where(np.isfinite(total) & (rest != 0), total + rest, total)[()]


def _two_sum(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """Return the rounded sum, and exactly what it lacks."""
    total = a + b
    virtual = total - a
    return total, (a - (total - virtual)) + (b - virtual)


def _two_product(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """Return the rounded product of F64s, and exactly what it lacks, by Dekker's splitting."""
    a_high, b_high = (scaled - (scaled - x) for x in (a, b) for scaled in [x * (2**27 + 1)])
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _fused_exactly(a: float, b: float, c: float, rounding: str) -> float:
    if not (isfinite(a) and isfinite(b)):
        return a * b + c
    if not isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    return rounded_fraction(exact, rounding) if exact else a * b + c


def redirected(nearest: Lanes, error: Lanes, rounding: str) -> Lanes:
    """Redo a rounding to nearest, given anything with the sign of the exact value less that."""
    negative = np.signbit(nearest)
    too_small, too_large = np.where(negative, error < 0, error > 0), error * (1 - 2 * negative) < 0
    away = {"rz": np.False_, "rm": negative, "rp": ~negative}[rounding]
    bits = nearest.view(f"u{nearest.itemsize}")  # Neighbouring magnitudes have neighbouring bits.
    return (bits + (away & too_small) - (~away & too_large)).view(nearest.dtype)


def rounded_fraction(exact: Fraction, rounding: str) -> float:
    """Round a number that is not zero to an F64."""
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = inf if exact > 0 else -inf
    direction = {"rm": -inf, "rp": inf, "rz": -inf if exact > 0 else inf}.get(rounding)
    if direction is None or nearest == exact or (nearest > exact) == (direction > 0):
        return nearest
    return nextafter(nearest, direction)


def flushed(values: Lanes) -> Lanes:
    """`.ftz`: subnormals become zeros of their sign."""
    subnormal = np.abs(values) < ml_dtypes.finfo(values.dtype).smallest_normal
    if not subnormal.any():
        return values
    return np.where(subnormal, np.copysign(np.zeros_like(values), values), values)[()]


def saturated(values: Lanes) -> Lanes:
    """`.sat`: clamp to [0, 1], and make NaNs zero."""
    return np.where(values > 0, np.minimum(values, np.ones_like(values)), np.zeros_like(values))[()]


def rectified(values: Lanes) -> Lanes:
    """`.relu`: what is negative becomes zero."""
    return np.where(values <= 0, np.zeros_like(values), values)[()]


def ue8m0_code(values: Lanes, rounding: str, satfinite: bool) -> Lanes:
    """Return the byte of the power of two that each magnitude rounds to, by "rz" or "rp"."""
    fraction, exponent = np.frexp(np.clip(np.abs(values.astype(np.float64)), 2.0**-127, 2.0**128))
    biased = exponent + (np.where(fraction > 0.5, 127, 126) if rounding == "rp" else 126)
    biased = np.minimum(biased, 254 if satfinite else 255)
    return np.where(np.isnan(values), 255, biased).astype(np.uint8)[()]


def finite(values: Lanes, type: Type) -> Lanes:
    """`.satfinite`: clamp to the finite numbers of a narrower type."""
    largest = float(ml_dtypes.finfo(type.dtype).max)
    return np.clip(values, -largest, largest)
