"""Tells the simulator which memory a tensor's accesses may touch. Nothing here emits an op.

A tensor may touch the buffer or argument that it starts in, and all that the layout that it was
made with spans. Its slices, tiles and partitions have the same bounds.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from .. import ir
from ..frontend.numeric import Numeric
from ..layout import ComposedLayout, Layout, Swizzle, flatten_to_tuple
from .storage import AddressSpace, storage_bits, swizzle_row

if TYPE_CHECKING:
    from .pointer import Pointer


def access(
    instruction: ir.Operation,
    *operands: ir.Value | ir.Number,
    reads: Pointer | None = None,
    writes: Pointer | None = None,
) -> Any:
    """Emit an instruction whose addresses come from the pointers `reads` and `writes`."""
    results = instruction(*operands)
    op = ir.current().block.ops[-1]
    op.reads = reads._bounds if reads else None
    op.writes = writes._bounds if writes else None
    return results


def of_argument(pointer: Pointer, layout: Layout, name: str) -> Pointer:
    """Return the pointer of a tensor that may touch only the elements of the argument `name`."""
    bounds = ir.Bounds((pointer.address.ir,), argument=name, modes=tuple(_modes(layout)))
    return pointer._within(bounds)


def spanning(pointer: Pointer, layout: Layout | ComposedLayout, field_bytes: int = 0) -> Pointer:
    """Return the pointer of a new tensor, which may lie over several buffers.

    A tensor made from a struct's field of `field_bytes` has that field as its buffer.
    """
    if pointer.memspace in (AddressSpace.rmem, AddressSpace.tmem):
        return pointer
    if _rearranges_argument(pointer, layout):
        return pointer
    offsets = _offset_range(layout)
    if offsets is None:
        return pointer._within(None)
    bits = storage_bits(pointer.dtype)
    low, high = offsets[0] * bits // 8, -(-offsets[1] * bits // 8)
    if pointer.swizzle:
        row = swizzle_row(pointer.swizzle)
        # How far into a row the pointer may be.
        slack = row - min(pointer._unswizzled_alignment, row)
        low, high = low - low % row - slack, high + -high % row + slack
    start = (pointer.address.ir,)
    return pointer._within(ir.Bounds(start, low, max(high, field_bytes), bool(field_bytes)))


def merged(pointer: Pointer, layout: Layout | ComposedLayout, like: Pointer) -> Pointer:
    """Return the pointer of a tensor that differs between paths, and is `like` on one of them."""
    is_argument = like._bounds is not None and bool(like._bounds.argument)
    if is_argument and pointer is not like and _offset_range(layout) is None:
        return pointer._within(ir.Bounds((pointer.address.ir,)))
    return spanning(pointer, layout) if like._bounds else pointer


def _key(leaf: Any) -> Hashable:
    return leaf.ir.key if isinstance(leaf, Numeric) else leaf


def _modes(layout: Layout) -> list[Hashable]:
    pairs = zip(flatten_to_tuple(layout.shape), flatten_to_tuple(layout.stride))
    return [(_key(extent), _key(stride)) for extent, stride in pairs if _key(extent) != 1]


def _rearranges_argument(pointer: Pointer, layout: Layout | ComposedLayout) -> bool:
    """Whether the tensor is an argument again, with some or all of its modes in any order."""
    bounds = pointer._bounds
    if not (bounds and bounds.argument and isinstance(layout, Layout)):
        return False
    is_unmoved = pointer.address.ir is bounds.start[0]
    return is_unmoved and Counter(_modes(layout)) <= Counter(bounds.modes)


def _offset_range(layout: Layout | ComposedLayout) -> tuple[int, int] | None:
    """Return a static layout's lowest offset, and the one after its highest."""
    if isinstance(layout, ComposedLayout):
        outer = _offset_range(layout.outer)
        if not (outer and isinstance(layout.inner, Swizzle) and type(layout.offset) is int):
            return None
        row = swizzle_row(layout.inner) if layout.inner.num_bits else 1
        low, high = outer[0] + layout.offset, outer[1] + layout.offset
        return low - low % row, high + -high % row
    low, high = 0, 1
    for extent, stride in zip(flatten_to_tuple(layout.shape), flatten_to_tuple(layout.stride)):
        if type(extent) is not int or type(stride) is not int:
            return None
        reach = (extent - 1) * stride
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high
