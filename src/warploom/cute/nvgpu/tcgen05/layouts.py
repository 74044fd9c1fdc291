"""Where an MMA's matrices lie in TMEM, and the layouts of its operands in shared memory.

In a layout of TMEM the next column is 32 bits further on, and the next lane 2^16 columns.
"""

from __future__ import annotations

from enum import Enum
from typing import Any

from ....frontend.numeric import Numeric
from ....frontend.user_op import public_op
from ....layout import (
    ComposedLayout,
    Layout,
    coalesce,
    composition,
    cosize,
    flatten_to_tuple,
    is_static,
    pretty_str,
    product_each,
    rank,
    size,
    tile_to_shape,
    tiled_divide,
    tiled_product,
)
from ...pointer import Pointer
from ...storage import AddressSpace
from ...tensor import Tensor
from ..swizzles import layout_atom

LANES = 128
_LANE_COLUMNS = 1 << 16


class SmemLayoutAtomKind(Enum):
    """The kinds of shared-memory layout atom that both TMA and the tcgen05 MMA accept.

    A name gives the major mode and the width of the swizzle in bytes. INTER has no swizzle.
    MN_SW128_32B moves chunks of 32 bytes, and is the only one for MN-major TFloat32.
    """

    MN_INTER = 1
    MN_SW32 = 2
    MN_SW64 = 3
    MN_SW128 = 4
    MN_SW128_32B = 5
    K_INTER = 6
    K_SW32 = 7
    K_SW64 = 8
    K_SW128 = 9


@public_op
def make_smem_layout_atom(kind: SmemLayoutAtomKind, element_type: type[Numeric]) -> ComposedLayout:
    """Return the swizzled layout atom (MN, K) of this kind, to be repeated by `tile_to_mma_shape`.

    Its `outer` layout counts elements, and its `inner` swizzle acts on byte addresses, so that
    belongs on the pointer.
    """
    if not isinstance(kind, SmemLayoutAtomKind):
        raise TypeError(f"expected a tcgen05.SmemLayoutAtomKind, not {kind!r}")
    return layout_atom(kind.name, element_type)


@public_op
def tile_to_mma_shape(atom: Any, mma_tile_shape: Any, order: Any = None) -> Any:
    """Repeat a layout atom (MN, K) to fill `mma_tile_shape`, the shape of a partitioned operand.

    That shape is ((one MMA's MN, K), MMAs in MN, MMAs in K, ...), as `partition_shape_A` gives it.
    `order` is that of `tile_to_shape`, for the modes (MN, K, ...).
    """
    if rank(mma_tile_shape) < 3 or rank(mma_tile_shape[0]) != 2:
        raise ValueError(
            "expected a shape ((MN, K), MMAs in MN, MMAs in K, ...), as partition_shape_A gives, "
            f"not {pretty_str(mma_tile_shape)}"
        )
    (rows, depth), (_, across, deep, *rest) = map(product_each, (mma_tile_shape[0], mma_tile_shape))
    whole = tile_to_shape(atom, (rows * across, depth * deep, *rest), order)
    return coalesce(tiled_divide(whole, (rows, depth)), target_profile=((1, 1), 1, 1, *rest))


def lane_stride(width: int) -> int:
    """Return how many elements of `width` bits lie between two lanes."""
    return _LANE_COLUMNS * 32 // width


def in_tensor_memory(atom: Layout, width: int, spacing: int = 1) -> Layout:
    """Turn a layout to (lane + 128 * place in the lane) into one to elements of `width` bits."""
    return composition(Layout((LANES, 1 << 16), (lane_stride(width), spacing)), atom)


def repeat_in_tensor_memory(
    atom: Layout, counts: Any, width: int, spacing: int = 1, shares_columns: bool = True
) -> Layout:
    """Return (atom, *counts) in elements; `atom` is as for `in_tensor_memory`.

    Two atoms that use half of the lanes lie in the same columns, if they come in pairs.
    """
    if not is_static(counts):
        raise ValueError(f"a shape in TMEM is static, not {pretty_str(counts)}")
    first = next((count for count in flatten_to_tuple(counts) if count > 1), 2)
    uses_half = size(atom) < LANES * -(-cosize(atom) // LANES)
    step = 2 if uses_half and not (shares_columns and first % 2 == 0) else 1
    copies = composition(Layout(size(counts), step), Layout(counts))
    return in_tensor_memory(tiled_product(atom, copies) if counts else atom, width, spacing)


def tmem_pointer(role: str, tensor: Any) -> Pointer:
    """Return the pointer of a tensor that must be in TMEM."""
    pointer = getattr(tensor, "iterator", None)
    if not isinstance(pointer, Pointer) or pointer.memspace is not AddressSpace.tmem:
        raise TypeError(f"{role} must be a tensor in TMEM, but is {tensor}")
    return pointer


@public_op
def find_tmem_tensor_col_offset(tmem_tensor: Tensor) -> int:
    """Return how many columns of TMEM a tensor spans, which is the offset for the next tensor."""
    width = tmem_pointer("what has columns", tmem_tensor).dtype.width
    return int((cosize(tmem_tensor.layout) - 1) * width // 32 % _LANE_COLUMNS + 1)
