"""Composition: the layout that is one layout applied to the offsets of another."""

from __future__ import annotations

from typing import Any, overload

from ..errors import LayoutError
from .basis import ScaledBasis, scale
from .coordinates import merge_open_modes
from .core import ComposedLayout, Layout, Viewed, as_shape, raw_layout, relayout
from .leaf import (
    Leaf,
    Tree,
    ceil_quotient,
    divisibility,
    equals,
    floor_div,
    maximum,
    minimum,
    require,
    same_leaf,
)
from .shapes import mode_at
from .simplify import by_mode
from .swizzle import Swizzle
from .tuples import leaf_product, leaves


@overload
def composition(lhs: Swizzle, rhs: Any) -> ComposedLayout: ...
@overload
def composition(lhs: Viewed, rhs: Any) -> Viewed: ...
def composition(lhs: Any, rhs: Any) -> Any:
    """Return R with `R(c) == lhs(rhs(c))`, whose coordinates are those of `rhs`.

    A tuple `rhs` composes mode by mode and drops the modes that it doesn't reach. An integer n
    stands for `n:1`, and `None` keeps a mode. A swizzle on either side, or a composed layout on
    the right, gives a composed layout.
    """
    if type(lhs) is Swizzle:
        return ComposedLayout(lhs, 0, rhs)
    if type(rhs) is Swizzle or type(rhs) is ComposedLayout:
        return relayout(lhs, _compose_lazily, rhs)
    return relayout(lhs, _compose_tiler, rhs)


def _compose_lazily(lhs: Layout, rhs: Any) -> Any:
    outer = ComposedLayout(rhs, 0, Layout(lhs.shape)) if type(rhs) is Swizzle else rhs
    return ComposedLayout(lhs, 0, outer)


def _compose_tiler(lhs: Layout, tiler: Any) -> Layout:
    if tiler is None:
        return lhs
    if isinstance(tiler, (tuple, list)):
        return by_mode(lhs, tiler, _compose_tiler)[: len(tiler)]
    return compose(lhs, as_tile(tiler))


def as_tile(tiler: Any) -> Layout:
    """Return a leaf of a tiler as a layout."""
    if type(tiler) is Layout:
        return tiler
    if type(tiler) is ComposedLayout:
        raise LayoutError(f"the composed layout {tiler} can't be a tiler")
    return raw_layout(as_shape(tiler), 1)


def compose(lhs: Layout, rhs: Layout) -> Layout:
    """Compose two plain layouts."""
    try:
        return raw_layout(*_Composer(lhs, keep_unit_tail=True).apply(rhs.shape, rhs.stride))
    except LayoutError:
        pass
    # Trailing modes of extent 1 say only how `lhs` goes on past its end, so they can give way.
    try:
        return raw_layout(*_Composer(lhs, keep_unit_tail=False).apply(rhs.shape, rhs.stride))
    except LayoutError as cause:
        raise LayoutError(f"cannot compose {lhs} with {rhs}: {cause}") from None


class _Composer:
    """Sends each leaf of the right-hand layout through the left-hand one."""

    __slots__ = ("_keep_unit_tail", "_lhs", "_targets")

    def __init__(self, lhs: Layout, keep_unit_tail: bool) -> None:
        self._lhs = lhs
        self._keep_unit_tail = keep_unit_tail
        self._targets: dict[tuple[int, ...], _Digits] = {}

    def apply(self, shape: Tree, stride: Tree) -> tuple[Tree, Tree]:
        if type(shape) is tuple:
            modes = list(map(self.apply, shape, stride))
            return tuple([mode[0] for mode in modes]), tuple([mode[1] for mode in modes])
        path: tuple[int, ...] = ()
        if type(stride) is ScaledBasis:
            path, stride = stride.path, stride.value
        if type(stride) is int and stride == 0:
            return shape, 0
        target = self._targets.get(path)
        if target is None:
            extents = leaves(mode_at(self._lhs.shape, path))
            strides = leaves(mode_at(self._lhs.stride, path))
            target = self._targets[path] = _Digits(extents, strides, self._keep_unit_tail)
        return target.walk(shape, stride)


class _Digits:
    """A flat layout, seen as the digits of its index. The last digit has no limit.

    The sum of several walks maps to the sum of their images only while no digit carries, so
    `_reach` adds up how far the walks so far can take each digit.
    """

    __slots__ = ("_extents", "_reach", "_run_time_reach", "_strides", "_tail")

    def __init__(self, extents: list[Leaf], strides: list[Any], keep_unit_tail: bool) -> None:
        end = len(extents)
        while end and equals(extents[end - 1], 1):
            end -= 1
        # After a run-time extent, a tail would make every tile's extent a run-time value too.
        if end and not (keep_unit_tail and type(extents[end - 1]) is int):
            del extents[end:], strides[end:]
        for index, extent in enumerate(extents):
            if type(extent) is int and extent == 0:  # No index reaches the modes after it.
                del extents[index + 1 :], strides[index + 1 :]
        self._tail = extents[-1] if extents else 1
        self._extents, self._strides = merge_open_modes(extents, strides)
        self._reach = [0] * len(self._extents)
        self._run_time_reach: list[Leaf] = [0] * len(self._extents)

    def walk(self, count: Leaf, step: Leaf) -> tuple[Tree, Tree]:
        """Return the shape and stride of `count` indices that lie `step` apart."""
        if type(count) is int and count == 1:
            return 1, self._stride_past_end(step)
        last = len(self._extents) - 1
        if last and type(step) is int and step < 0:
            raise LayoutError(f"the stride {step} is negative, and the layout has several modes")
        shape, stride = [], []
        for digit in range(last):
            extent = self._extents[digit]
            if same_leaf(step, extent):
                step = 1
            elif type(extent) is int and divisibility(step) % extent == 0:
                step = floor_div(step, extent)
            elif self._fits(digit, count, step):
                self._require_even(digit, count, step)
                last = digit
                break
            else:
                taken = self._fill(digit, count, step)
                shape.append(taken)
                stride.append(scale(step, self._strides[digit]))
                count, step = floor_div(count, taken), ceil_quotient(step, extent)
        final = scale(step, self._strides[last])
        return ((*shape, count), (*stride, final)) if shape else (count, final)

    def _fits(self, digit: int, count: Leaf, step: Leaf) -> bool:
        """Whether a walk is known to stay inside one digit."""
        extent = self._extents[digit]
        if type(count) is not int or type(step) is not int:
            return equals(step, 1) and same_leaf(count, extent)
        if type(extent) is not int:
            return count == 0 or divisibility(extent) % (count * step) == 0
        if (count - 1) * step >= extent:
            return False
        self._advance(digit, (count - 1) * step)
        return True

    def _fill(self, digit: int, count: Leaf, step: Leaf) -> Leaf:
        """Return how many steps of a walk go into a digit before it moves on to the next."""
        extent = self._extents[digit]
        if type(extent) is not int or type(step) is not int:
            self._require_even(digit, count, step)
            return minimum(ceil_quotient(extent, step), count)
        if extent % step:
            raise LayoutError(f"steps of {step} cross a mode of extent {extent} unevenly")
        room = extent // step
        if divisibility(count) % room == 0:
            self._advance(digit, extent - step)
            return room
        if type(count) is int:
            raise LayoutError(
                f"a mode of extent {extent} holds {room} steps of {step}, "
                f"and {room} doesn't divide {count}"
            )
        self._require_even(digit, count, step)
        return minimum(count, room)

    def _require_even(self, digit: int, count: Leaf, step: Leaf) -> None:
        """Leave until run time the checks that a static walk gets in `_fits` and `_advance`."""
        extent, later = self._extents[digit], (*self._extents[digit + 1 : -1], self._tail)

        def holds() -> Any:
            whole, apart = maximum(extent, 1), maximum(step, 1)  # 0 is never walked.
            room = ceil_quotient(whole, apart)
            fills = (whole % apart == 0) & (count % room == 0)
            self._run_time_reach[digit] += (minimum(room, count) - 1) * step
            stays_inside = self._run_time_reach[digit] + self._reach[digit] < whole
            is_even = (step % whole == 0) | (count <= room) | fills
            return (is_even & stays_inside) | (leaf_product(later) <= 1)

        failure = "a tile crosses a mode of run-time extent unevenly, so no layout is the result"
        require((extent, step, count), holds, failure)

    def _advance(self, digit: int, distance: int) -> None:
        self._reach[digit] += distance
        if self._reach[digit] >= self._extents[digit]:
            raise LayoutError(
                f"several modes together overflow a mode of extent {self._extents[digit]}"
            )

    def _stride_past_end(self, step: Leaf) -> Any:
        """Return the stride for a mode of extent 1: 0, unless it steps through coordinates."""
        digit = 0
        for extent in self._extents[:-1]:
            if type(extent) is not int or type(step) is not int or step % extent:
                break
            digit, step = digit + 1, step // extent
        stride = self._strides[digit]
        return scale(step, stride) if type(stride) is ScaledBasis else 0
