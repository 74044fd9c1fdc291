"""Counter-based random bits: a function of a seed and of an element's row and column alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # The step of SplitMix64, and below its multipliers.
_MIXING = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)
_MULTIPLIERS = 0x9E3779B1, 0xD256D193
_OF_EVEN, _OF_ODD = 0x85EBCA6B, 0xCD9E8D57


def random_bits(
    seed: Any,
    row: Any,
    column: tuple[Any, Any],
    u32: Callable[[Any], Any],
    u64: Callable[[Any], Any],
) -> Any:
    """Return 32 bits for each element, of which the upper ones are the best mixed.

    Each row has a key from SplitMix64, which a thread computes once. Two neighbouring columns then
    share a hash, and multiply it by different numbers, so `column` is the quotient and remainder
    by 2. `u32` and `u64` convert to those types, in a kernel or in NumPy.
    """

    def mixed(z: Any) -> Any:
        for shift, multiplier in _MIXING:
            z = (z ^ z >> u64(shift)) * u64(multiplier)
        return z ^ z >> u64(31)

    def folded(z: Any) -> Any:
        return u32(z >> u64(32)) ^ u32(z)

    (first, second), (pair, side) = _MULTIPLIERS, map(u32, column)
    key = mixed(mixed(u64(seed)) + u64(u32(row)) * u64(_GOLDEN_RATIO))
    bits = folded(key + u64(pair) * u64(first))
    return folded(u64(bits) * u64(second)) * (u32(_OF_EVEN) + side * u32(_OF_ODD - _OF_EVEN))
