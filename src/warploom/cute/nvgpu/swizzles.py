"""The swizzles that TMA and the tensor cores know: S<B,4,3> on byte addresses, for B up to 3."""

from __future__ import annotations

from typing import Any

from ...frontend.numeric import Numeric
from ...layout import ComposedLayout, Layout, Swizzle, recast_layout
from ...machine.tensor_map import SwizzleMode
from ..pointer import Pointer
from ..tensor import Tensor


def swizzle_mode(swizzle: Any) -> SwizzleMode:
    """Return the hardware's name for a swizzle of byte addresses, or for None."""
    if swizzle is None or (isinstance(swizzle, Swizzle) and not swizzle.num_bits):
        return SwizzleMode.NONE
    if swizzle not in [Swizzle(bits, 4, 3) for bits in (1, 2, 3)]:
        raise ValueError(
            f"the hardware swizzles bytes by S<1,4,3>, S<2,4,3> or S<3,4,3>, not by {swizzle}; "
            "build the layout from make_smem_layout_atom, and put its `inner` on the pointer"
        )
    return SwizzleMode(swizzle.num_bits)


def split_layout(layout: Any, dtype: type[Numeric]) -> tuple[Layout, SwizzleMode]:
    """Return the plain part of a shared-memory layout, and its swizzle.

    S<B,4,3> is taken to act on bytes, as in the layout atoms, and any other on elements.
    """
    if isinstance(layout, Layout):
        return layout, SwizzleMode.NONE
    if not isinstance(layout, ComposedLayout) or not isinstance(layout.outer, Layout):
        raise TypeError(f"expected a layout, with or without a swizzle, not {layout!r}")
    inner = layout.inner
    if isinstance(inner, Swizzle) and inner.num_base != 4:
        inner = recast_layout(8, dtype.width, inner)
    return layout.outer, swizzle_mode(inner)


def with_swizzled_pointer(tensor: Tensor) -> Tensor:
    """Return the same shared tensor with a plain layout, its swizzle being moved to the pointer."""
    layout, old = tensor.layout, tensor.iterator
    if isinstance(layout, Layout):
        return tensor
    if old.swizzle or not isinstance(layout.inner, Swizzle):
        raise ValueError(f"the hardware can't follow the composed layout of {tensor}")
    swizzle = recast_layout(8, old.dtype.width, layout.inner)
    mode = swizzle_mode(swizzle)
    if mode and old.alignment < 8 * mode.span:
        raise ValueError(
            f"a tensor with a swizzle of {mode.span} bytes in its layout must start at a multiple "
            f"of {8 * mode.span} bytes, but this is {tensor}"
        )
    pointer = Pointer(old.dtype, old.memspace, old.address, swizzle)
    return Tensor(pointer + layout.offset, layout.outer)
