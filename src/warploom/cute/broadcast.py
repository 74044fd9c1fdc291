"""How the shapes of values in registers are matched with one another."""

from __future__ import annotations

from itertools import zip_longest
from typing import Any

from ..errors import CompileError
from ..frontend.control.ranges import check_unrolled
from ..layout import Layout, is_static, offsets, pretty_str, size
from ..layout.tuples import leaves, normalize, wrap


def static_shape(shape: Any) -> Any:
    """Return a shape as nested tuples of ints; it is an error if it has run-time extents."""
    if not is_static(shape):
        raise CompileError(
            f"a TensorSSA needs a static shape, not {pretty_str(shape)}",
            "make its sizes Python ints, or arguments annotated as warploom.Constexpr",
        )
    check_unrolled(size(shape), "the TensorSSA")
    return normalize(shape)


def common_shape(a: Any, b: Any) -> Any:
    """Return the shape to which two shapes broadcast."""
    shape = _common(a, b)
    if shape is None:
        raise ValueError(f"the shapes {pretty_str(a)} and {pretty_str(b)} don't broadcast together")
    return shape


def _common(a: Any, b: Any) -> Any:
    if a == b:
        return a
    if isinstance(a, tuple) and isinstance(b, tuple):
        modes = tuple(_common(x, y) for x, y in zip_longest(a, b, fillvalue=1))
        if None not in modes:
            return modes
    elif 1 in (a, b):
        return a if b == 1 else b
    # A single mode pairs up with any shape of its size, index by index.
    if size(a) == size(b) and 1 in (len(wrap(a)), len(wrap(b))):
        return a if len(leaves(a)) >= len(leaves(b)) else b
    if isinstance(a, tuple) != isinstance(b, tuple):
        return _common(wrap(a), wrap(b))
    return None


def broadcast_indices(source: Any, target: Any) -> list[int]:
    """Return, for each index of `target`, the index of `source` that is broadcast to it."""
    common = _common(source, target)
    if common is None or size(common) != size(target):
        raise ValueError(
            f"the shape {pretty_str(source)} doesn't broadcast to {pretty_str(target)}"
        )
    extents, strides = zip(*_modes(source, target, 1))
    return list(offsets(Layout(extents, strides)))


def _modes(source: Any, target: Any, stride: int) -> list[tuple[int, int]]:
    if size(source) in (1, size(target)):
        return [(size(target), stride if size(source) > 1 else 0)]
    modes = []
    for inner, outer in zip_longest(wrap(source), wrap(target), fillvalue=1):
        modes += _modes(inner, outer, stride)
        stride *= size(inner)
    return modes
