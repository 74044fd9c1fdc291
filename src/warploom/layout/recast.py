"""The same memory, counted in elements of another width."""

from __future__ import annotations

from math import gcd
from typing import Any, TypeVar

from ..errors import LayoutError
from .basis import ScaledBasis
from .core import ComposedLayout, Layout, raw_layout
from .leaf import Leaf, as_leaf, ceil_quotient, equals, floor_div, mul, require
from .swizzle import Swizzle
from .tuples import leaves, nest_like
from .value import pretty_str

_Recast = TypeVar("_Recast", bound=Layout | ComposedLayout | Swizzle)


def recast_layout(new_type_bits: int, old_type_bits: int, src_layout: _Recast) -> _Recast:
    """Return the layout of the same bits as elements of `new_type_bits`.

    The contiguous extent grows, or shrinks and rounds up; the other strides are rescaled.
    """
    new, old = as_leaf(new_type_bits), as_leaf(old_type_bits)
    if type(new) is not int or type(old) is not int or min(new, old) < 1:
        raise LayoutError(f"widths are static and positive, got {pretty_str((new, old))}")
    if new == old:
        return src_layout
    try:
        result: _Recast = _recast(src_layout, new // gcd(new, old), old // gcd(new, old))
    except LayoutError as cause:
        raise LayoutError(
            f"cannot recast {pretty_str(src_layout)} from {old} to {new} bits: {cause}"
        ) from None
    return result


def _recast(x: Any, join: int, cut: int) -> Any:
    """Join each `join` old elements, and cut them into `cut` new ones."""
    if type(x) is Swizzle:
        return _recast_swizzle(x, join, cut)
    if type(x) is ComposedLayout and type(x.inner) is Swizzle:
        if type(x.offset) is int and x.offset % join:
            raise LayoutError(f"the offset {x.offset} falls inside a new element")
        require([x.offset], lambda: x.offset % join == 0, "the offset falls inside a new element")
        offset = mul(floor_div(x.offset, join), cut)
        return ComposedLayout(_recast(x.inner, join, cut), offset, _recast(x.outer, join, cut))
    if type(x) is not Layout or ScaledBasis in map(type, leaves(x.stride)):
        raise LayoutError("only a layout of integer strides, with or without a swizzle, has bits")
    modes = list(zip(leaves(x.shape), leaves(x.stride)))
    if join > 1:
        modes = [_join(extent, stride, join) for extent, stride in modes]
    if cut > 1:
        inner = _contiguous_mode(modes)
        modes = [
            (mul(extent, cut), 1) if index == inner else (extent, mul(stride, cut))
            for index, (extent, stride) in enumerate(modes)
        ]
    return raw_layout(
        nest_like((extent for extent, _ in modes), x.shape),
        nest_like((stride for _, stride in modes), x.shape),
    )


def _join(extent: Leaf, stride: Leaf, count: int) -> tuple[Leaf, Leaf]:
    failure = f"a run-time stride is no multiple of {count}, so the layout can't be recast"
    require([stride], lambda: (stride % count == 0) | (extent <= 1), failure)
    if type(stride) is not int or stride % count == 0:
        return extent, floor_div(stride, count)
    if count % stride == 0:
        return ceil_quotient(extent, count // abs(stride)), 1 if stride > 0 else -1
    if equals(extent, 1):
        return 1, 0
    raise LayoutError(f"neither of the stride {stride} and the ratio {count} divides the other")


def _contiguous_mode(modes: list[tuple[Leaf, Leaf]]) -> int:
    """Choose the mode that the pieces of an element go into. One of extent 1 does if need be."""
    candidates = [
        (equals(extent, 1), not equals(stride, 1), index)
        for index, (extent, stride) in enumerate(modes)
        if equals(stride, 1) or equals(extent, 1)
    ]
    if not candidates:
        raise LayoutError("no mode has stride 1")
    return min(candidates)[2]


def _recast_swizzle(swizzle: Swizzle, join: int, cut: int) -> Swizzle:
    base = swizzle.num_base + cut.bit_length() - join.bit_length()
    if swizzle.num_bits:
        if join.bit_count() != 1 or cut.bit_count() != 1:
            raise LayoutError("under a swizzle the ratio of the widths must be a power of two")
        if base < 0:
            raise LayoutError("the swizzle would move the parts of a new element apart")
    return Swizzle(swizzle.num_bits, max(base, 0), swizzle.num_shift)
