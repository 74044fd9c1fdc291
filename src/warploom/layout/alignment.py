"""How long a run of consecutive, aligned offsets a layout is known to have."""

from __future__ import annotations

from math import gcd
from typing import Any

from .basis import ScaledBasis
from .coordinates import merge_modes
from .leaf import Leaf, Tree, divisibility
from .swizzle import Swizzle


def contiguous_modes(extents: list[Leaf], strides: list[Any]) -> list[int]:
    """Return the modes that cover the offsets 0, 1, 2, ... without a gap, fastest first."""
    chain = []
    span = 1
    for stride, index in sorted((d, i) for i, d in enumerate(strides) if type(d) is int):
        if stride == span:
            chain.append(index)
            if type(extents[index]) is not int:
                break
            span *= extents[index]
    return chain


def of_modes(extents: list[Leaf], strides: list[Any]) -> int:
    """Return the alignment of flat modes. A run-time leaf counts as its divisibility."""
    extents, strides = merge_modes(extents, strides)
    if ScaledBasis in map(type, strides):
        return 1
    chain = contiguous_modes(extents, strides)
    run = 1
    for index in chain:
        run *= divisibility(extents[index])
    others = [divisibility(stride) for index, stride in enumerate(strides) if index not in chain]
    return gcd(run, *others) or 1


def through(inner: Any, offset: Tree, run: int) -> int:
    """Return how much of an aligned run survives adding `offset` and applying `inner`."""
    if type(inner) is not Swizzle or type(offset) is tuple:
        return 1
    return gcd(run, divisibility(offset), 1 << inner.num_base if inner.num_bits else 0)
