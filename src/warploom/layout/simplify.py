"""Giving a layout fewer modes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..errors import LayoutError
from .basis import ScaledBasis
from .coordinates import merge_modes
from .core import Layout, Viewed, raw_layout, relayout
from .leaf import Leaf, Tree, equals
from .modes import concat, split
from .shapes import repeat_like
from .tuples import leaves, normalize, transform_leaf
from .value import pretty_str


def from_modes(extents: list[Leaf], strides: list[Any]) -> Layout:
    """Return the flat layout of these modes: a leaf if there is one, `1:0` if there is none."""
    if len(extents) > 1:
        return raw_layout(tuple(extents), tuple(strides))
    return raw_layout(extents[0], strides[0]) if extents else raw_layout(1, 0)


def by_mode(layout: Layout, guide: Any, operation: Callable[[Layout, Any], Layout]) -> Layout:
    """Apply `operation(mode, entry)` to the modes that have an entry in the tuple `guide`."""
    modes = split(layout)
    if len(guide) > len(modes):
        raise LayoutError(f"{pretty_str(guide)} has more modes than the layout {layout}")
    return concat(*map(operation, modes, guide), *modes[len(guide) :])


def coalesce(input: Viewed, *, target_profile: Tree = None) -> Viewed:
    """Return the same function of the index, in as few modes as can be proved.

    With `target_profile`, the mode at each of its leaves is coalesced on its own.
    """
    return relayout(input, _coalesce, target_profile)


def _coalesce(layout: Layout, profile: Tree = None) -> Layout:
    if isinstance(profile, (tuple, list)):
        return by_mode(layout, profile, _coalesce)
    strides = leaves(layout.stride)
    merged = merge_modes(leaves(layout.shape), strides)
    if not merged[0] and strides and type(strides[-1]) is ScaledBasis:
        return raw_layout(1, strides[-1])  # A coordinate still has to step past the end.
    return from_modes(*merged)


def filter_zeros(input: Viewed, *, target_profile: Tree = None) -> Viewed:
    """Give extent 1 to each mode whose stride, or whose entry in `target_profile`, is 0."""
    return relayout(input, _filter_zeros, normalize(target_profile))


def _filter_zeros(layout: Layout, profile: Tree = None) -> Layout:
    shape = transform_leaf(
        lambda mark, mode: repeat_like(1, mode) if equals(mark, 0) else mode,
        layout.stride if profile is None else profile,
        layout.shape,
    )
    return raw_layout(shape, layout.stride)


def filter(input: Viewed, *, target_profile: Tree = None) -> Viewed:
    """Drop the modes of stride 0, and coalesce the rest."""
    return coalesce(filter_zeros(input), target_profile=target_profile)
