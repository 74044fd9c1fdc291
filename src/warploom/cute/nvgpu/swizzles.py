"""The swizzles that TMA and the tensor cores know, and the smallest layouts that have them.

They act on byte addresses: S<B,4,3> for B up to 3 and, from sm_100 on, S<2,5,2>.
"""

from __future__ import annotations

from math import gcd
from typing import Any

from ...frontend.numeric import Numeric
from ...hw.tensor_map import SwizzleMode
from ...layout import ComposedLayout, Layout, Swizzle, recast_layout
from ..pointer import Pointer, check_dtype
from ..storage import storage_bits
from ..tensor import Tensor
from .modes import OperandMajorMode

# By the name of a layout atom, less its major mode.
_SWIZZLES = {
    "INTER": (SwizzleMode.NONE, Swizzle(0, 4, 3)),
    "SW32": (SwizzleMode.BYTES_32, Swizzle(1, 4, 3)),
    "SW64": (SwizzleMode.BYTES_64, Swizzle(2, 4, 3)),
    "SW128": (SwizzleMode.BYTES_128, Swizzle(3, 4, 3)),
    "SW128_32B": (SwizzleMode.BYTES_128_ATOM_32, Swizzle(2, 5, 2)),
}
_MODES = {swizzle: mode for mode, swizzle in _SWIZZLES.values()}


def layout_atom(name: str, dtype: type[Numeric]) -> ComposedLayout:
    """Return the layout (MN, K) that a name such as "K_SW128" stands for."""
    check_dtype(dtype)
    major, _, kind = name.partition("_")
    mode, swizzle = _SWIZZLES[kind]
    if 8 * mode.span % dtype.width:
        raise TypeError(f"shared memory holds {dtype} a byte to each; make the layout for Uint8")
    line, lines = 8 * mode.span // storage_bits(dtype), 1 << swizzle.num_shift
    outer = Layout((lines, line), (line, 1)) if major == "K" else Layout((line, lines), (1, line))
    return ComposedLayout(swizzle, 0, outer)


def widest_atom(
    major: OperandMajorMode, line_bytes: int, is_operand_of: type[Numeric] | None = None
) -> str:
    """Name the layout atom with the widest swizzle that divides a line of contiguous bytes.

    An MMA's MN-major operand of 32 bits has no choice.
    """
    if major is OperandMajorMode.MN and is_operand_of and is_operand_of.width == 32:
        return "MN_SW128_32B"
    span = gcd(line_bytes, 128)
    return f"{major.name}_{f'SW{span}' if span >= 32 else 'INTER'}"


def swizzle_mode(swizzle: Any) -> SwizzleMode:
    """Return the hardware's name for a swizzle of byte addresses, or for None."""
    if swizzle is None or (isinstance(swizzle, Swizzle) and not swizzle.num_bits):
        return SwizzleMode.NONE
    if not isinstance(swizzle, Swizzle) or swizzle not in _MODES:
        raise ValueError(
            f"the hardware swizzles bytes by S<1,4,3>, S<2,4,3> or S<3,4,3>, not by {swizzle}; "
            "build the layout from make_smem_layout_atom, and put its `inner` on the pointer"
        )
    return _MODES[swizzle]


def acts_on_bytes(inner: Any) -> bool:
    """Whether a layout's swizzle is like those of the layout atoms. Any other acts on elements."""
    return isinstance(inner, Swizzle) and (inner.num_base == 4 or inner in _MODES)


def split_layout(layout: Any, dtype: type[Numeric]) -> tuple[Layout, SwizzleMode]:
    """Return the plain part of a shared-memory layout, and its swizzle."""
    if isinstance(layout, Layout):
        return layout, SwizzleMode.NONE
    if not isinstance(layout, ComposedLayout) or not isinstance(layout.outer, Layout):
        raise TypeError(f"expected a layout, with or without a swizzle, not {layout!r}")
    inner = layout.inner
    if isinstance(inner, Swizzle) and not acts_on_bytes(inner):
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
    pointer = Pointer(old.dtype, old.memspace, old.address, swizzle)._within(old._bounds)
    return Tensor(pointer + layout.offset, layout.outer)
