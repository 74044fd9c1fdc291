"""Slices, and how a slice of a swizzled layout decays to a plain one.

A swizzle XORs the bits of one field into those of another. If a slice varies at most one bit of
each such pair, the other bit only decides the sign of a stride. The rule is CuTe's.
"""

from __future__ import annotations

from contextlib import suppress
from functools import reduce
from operator import or_
from typing import Any

from ..errors import LayoutError
from .basis import ScaledBasis
from .compose import compose
from .coordinates import evaluate
from .core import (
    ComposedLayout,
    Layout,
    followed,
    has_layout,
    layout_of,
    raw_layout,
    relayout_with_offset,
    relocate,
    slice_with_offset,
    sliced,
)
from .leaf import Leaf, Tree, add, divisibility, equals, mul, settle
from .swizzle import Swizzle
from .tuples import keep_modes, leaves, nest_like, normalize
from .value import is_static


def slice_(src: Any, coord: Tree) -> Any:
    """Keep the modes where `coord` is `None`.

    A tensor gets the layout of `slice_and_offset`, and its start moves by the offset. A composed
    layout on its own keeps the offset inside it, and a plain one loses it.
    """
    if type(src) is Layout:
        return sliced(src, coord)
    if type(src) is ComposedLayout:
        return relocate(src, slice_with_offset, coord)
    if has_layout(src):
        return followed(src, src.with_layout(*slice_and_offset(coord, src)), slice_, coord)
    return keep_modes(normalize(src), coord, True)


def slice_and_offset(coord: Tree, src: Any) -> tuple[Any, Tree]:
    """Return the slice of a layout, and the offset to add to each of its values.

    The slice of a swizzled layout is plain, with strides that may be negative, unless it varies
    two bits that the swizzle combines. One that stays composed keeps only the part of the offset
    that meets the swizzle. Any other composed layout keeps all of it.
    """
    layout = layout_of(src)
    if _is_swizzled(layout) and any(entry is not None for entry in leaves(normalize(coord))):
        return _SwizzledSlice(layout, normalize(coord)).result()
    return relayout_with_offset(layout, slice_with_offset, coord)


def _is_swizzled(layout: Any) -> bool:
    return (
        type(layout) is ComposedLayout
        and type(layout.inner) is Swizzle
        and type(layout.outer) is Layout
        and type(layout.offset) is not tuple
        and ScaledBasis not in map(type, leaves(layout.outer.stride))
    )


class _SwizzledSlice:
    """A slice of a swizzled layout, and which bits of an offset each of its parts may set.

    The slice starts at the sum of a constant, the layout's own offset if that is a run-time one,
    and the modes with run-time offsets. Only the bits below the swizzle's period are tracked,
    since those above pass through it.
    """

    def __init__(self, layout: ComposedLayout, coord: Tree) -> None:
        self._swizzle = swizzle = layout.inner
        self._shift = abs(swizzle.num_shift)
        self._lower = (1 << swizzle.num_bits) - 1 << swizzle.num_base
        self._fields = self._lower | self._lower << self._shift
        self._period: int = 1 << self._fields.bit_length()

        outer, offset = layout.outer, layout.offset
        self._kept = sliced(outer, coord)
        self._constant: int = offset if type(offset) is int else 0
        self._offset: Any = 0 if type(offset) is int else offset
        fixed = [keep_modes((x,), (coord,), False) for x in (coord, outer.shape, outer.stride)]
        varying = []
        for entry in zip(*fixed):
            if is_static(entry):
                self._constant += evaluate(*entry)
            elif not equals(entry[0], 0):
                varying.append(entry)
        self._coord, shape, stride = tuple(zip(*varying)) or ((), (), ())
        self._varying = raw_layout(shape, stride)

        self._kept_terms = self._terms(self._kept)
        self._start_terms = [
            self._constant % self._period,
            self._from(divisibility(self._offset)),
            *self._terms(self._varying),
        ]
        self._kept_bits, self._start_bits = map(self._sum, (self._kept_terms, self._start_terms))

    def result(self) -> tuple[Any, Leaf]:
        """Return the simplest layout that the slice is known to be, and its offset."""
        spans_a_pair = self._kept_bits & self._kept_bits >> self._shift & self._lower
        # Where no two terms share a bit, nothing carries, and each can be swizzled on its own.
        with suppress(LayoutError):  # A mode crosses the fields unevenly.
            if not spans_a_pair and _are_disjoint([*self._kept_terms, self._start_bits]):
                return self._decayed()
            if _are_disjoint([*self._kept_terms, *self._start_terms]):
                return self._keeping_the_fields()
        return self._keeping_less_than_a_period()

    def _decayed(self) -> tuple[Layout, Leaf]:
        start = add(add(self._offset, self._offset_in(self._varying)), self._constant)
        strides = [self._stride_of(bit, start) for bit in self._bits()]
        return self._through(strides, self._kept), self._swizzle(start)

    def _stride_of(self, bit: int, start: Leaf) -> Leaf:
        """Return how the swizzled offset changes when a bit that `start` lacks is set."""
        if not bit & self._fields & self._kept_bits:
            return bit
        is_lower = bool(bit & self._lower)
        partner = bit << self._shift if is_lower else bit >> self._shift
        is_changed = is_lower == (self._swizzle.num_shift > 0)
        flipped, unflipped = (bit, 0) if is_changed else (partner, bit)
        if not partner & self._start_bits:
            return unflipped + flipped
        # The flipped bit goes from 1 to 0, and not from 0 to 1, if the partner is set.
        is_set = settle(settle(start >> partner.bit_length() - 1) & 1)
        return add(unflipped + flipped, mul(is_set, -2 * flipped))

    def _keeping_the_fields(self) -> tuple[ComposedLayout, Leaf]:
        bits, fields = self._bits(), self._fields
        inside = self._through([bit & fields for bit in bits], self._varying, keep_others=False)
        outside = self._through([bit & ~fields for bit in bits], self._varying)
        return self._composed(inside, outside, self._constant & fields)

    def _keeping_less_than_a_period(self) -> tuple[ComposedLayout, Leaf]:
        shape, steps = self._varying.shape, leaves(self._varying.stride)
        whole = [divisibility(step) % self._period == 0 for step in steps]
        inside = nest_like((0 if moves else step for step, moves in zip(steps, whole)), shape)
        outside = nest_like((step if moves else 0 for step, moves in zip(steps, whole)), shape)
        kept = self._constant % self._period
        return self._composed(raw_layout(shape, inside), raw_layout(shape, outside), kept)

    def _composed(self, inside: Layout, outside: Layout, kept: int) -> tuple[ComposedLayout, Leaf]:
        """Split the start. The varying modes are given in two parts; `kept` is of the constant."""
        offset = add(add(self._offset, self._offset_in(inside)), kept)
        moved = add(self._offset_in(outside), self._constant - kept)
        return ComposedLayout(self._swizzle, offset, self._kept), moved

    def _offset_in(self, layout: Layout) -> Leaf:
        return evaluate(self._coord, layout.shape, layout.stride)

    def _bits(self) -> list[int]:
        """Return the value of each tracked bit, and last the period."""
        return [1 << place for place in range(self._period.bit_length())]

    def _through(self, strides: list[Leaf], layout: Layout, keep_others: bool = True) -> Layout:
        """Give each bit of the offsets a stride, in the modes that reach the swizzle's fields."""
        by_bit = raw_layout((2,) * len(strides), tuple(strides))
        modes = []
        for extent, stride in zip(leaves(layout.shape), leaves(layout.stride)):
            if not self._reach(extent, stride) & self._fields:
                modes.append(raw_layout(extent, stride if keep_others else 0))
            elif type(extent) is int and type(stride) is int:
                modes.append(compose(by_bit, raw_layout(extent, stride)))
            else:
                raise LayoutError("a run-time extent or stride reaches the swizzle's fields")
        return raw_layout(
            nest_like((mode.shape for mode in modes), layout.shape),
            nest_like((mode.stride for mode in modes), layout.shape),
        )

    def _terms(self, layout: Layout) -> list[int]:
        return list(map(self._reach, leaves(layout.shape), leaves(layout.stride)))

    def _reach(self, extent: Leaf, stride: Leaf) -> int:
        """Return the bits that the offsets of one mode may have."""
        if equals(extent, 1):
            return 0
        bits = self._from(divisibility(stride))
        if type(extent) is int and type(stride) is int:
            return bits & _filled((extent - 1) * (stride % self._period))
        return bits

    def _from(self, divisor: int) -> int:
        """Return the bits that a multiple of `divisor` may have."""
        return -(divisor & -divisor) % self._period

    def _sum(self, terms: list[int]) -> int:
        """Return the bits that a sum may have, given those of its terms."""
        total = 0
        for bits in terms:
            total |= bits | self._from(total & bits) & _filled(total + bits)
        return total


def _are_disjoint(masks: list[int]) -> bool:
    return sum(masks) == reduce(or_, masks, 0)


def _filled(number: int) -> int:
    return (1 << number.bit_length()) - 1
