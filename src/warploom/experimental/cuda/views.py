"""Making a tensor map from the shape and strides of a tensor or an array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...cute import AddressSpace, Tensor
from ...cute.pointer import check_dtype
from ...cute.raw.array import Array, is_constant, make_array_view
from ...cute.storage import storage_bits
from ...frontend.dtypes import Float4E2M1FNx2
from ...frontend.numeric import Float4E2M1FN, Int64, Numeric, select
from ...frontend.user_op import public_op
from ...layout import Swizzle, flatten_to_tuple, is_static, pretty_str
from .tensor_map import (
    Modes,
    TensorMap,
    TensorMapDataFormat,
    TensorMapDataType,
    TensorMapFloatOOBFill,
    TensorMapInterleave,
    TensorMapL2Promotion,
    TensorMapSwizzle,
    encode,
)


@public_op
def create_tensor_map_tiled_from_view(
    tensor: Tensor | Array,
    box_dims: Sequence[int],
    *,
    stride_order: Sequence[int] | None = None,
    interleave: TensorMapInterleave | None = None,
    swizzle: TensorMapSwizzle | Swizzle | None = None,
    l2_promotion: TensorMapL2Promotion | None = None,
    oob_fill: TensorMapFloatOOBFill | None = None,
    dtype: type[Numeric] | None = None,
    tma_format: TensorMapDataFormat | TensorMapDataType | None = None,
) -> TensorMap:
    """Return the tensor map of a tensor in global memory. Host code calls this.

    `box_dims` follows the tensor's modes. `stride_order` lists those from the innermost out, so it
    is (1, 0) for a row-major matrix; it may be left out where the strides tell. The coordinates of
    a copy go in *that* order. `dtype` reads the elements as another type of the same width;
    for a tensor of FP4 it may be `Float4E2M1FNx2`, and everything still counts single values.
    """
    view = make_array_view(tensor)
    start, dtype = view.data_ptr(), dtype or view.dtype
    if start.memspace not in (AddressSpace.gmem, AddressSpace.generic):
        raise ValueError(f"a tensor map describes global memory, not {start.memspace}")
    if dtype is Float4E2M1FNx2 and view.dtype is Float4E2M1FN:
        dtype = view.dtype
    check_dtype(dtype)
    if storage_bits(dtype) != storage_bits(view.dtype):
        raise ValueError(f"elements of {view.dtype} can't be read as {dtype}: the widths differ")
    shape, strides = flatten_to_tuple(view.shape), flatten_to_tuple(view.strides)
    if len(box_dims) != len(shape):
        raise ValueError(f"the box {box_dims} doesn't fit a tensor of shape {pretty_str(shape)}")
    order = _deduce_order(shape, strides) if stride_order is None else tuple(stride_order)
    if sorted(order) != list(range(len(shape))):
        raise ValueError(f"stride_order must list each of {len(shape)} modes once, not {order}")
    inner, *outer = order
    if not (is_constant(strides[inner], 1) or is_constant(shape[inner], 1)):
        raise ValueError(
            f"the innermost mode of a tensor map must have the static stride 1, but it is mode "
            f"{inner} of the strides {pretty_str(strides)}"
        )
    # The stride of a mode with one element can be anything, which the driver might refuse.
    steps = [
        select(shape[mode] == 1, 0, Int64(strides[mode]) * storage_bits(dtype) // 8)
        for mode in outer
    ]
    dims, box = ([each[mode] for mode in order] for each in (shape, box_dims))
    modes = Modes(interleave, swizzle, l2_promotion, oob_fill, tma_format)
    return encode(start.address, dtype, dims, steps, box, modes)


def _deduce_order(shape: Sequence[Any], strides: Sequence[Any]) -> tuple[int, ...]:
    """A mode of one element has no place of its own; it gets one if the rest lie in sequence."""
    modes = range(len(shape))
    telling = [mode for mode in modes if not is_constant(shape[mode], 1)]
    contiguous = [mode for mode in telling if is_constant(strides[mode], 1)]
    others = [mode for mode in telling if mode not in contiguous]
    if len(others) < 2 or is_static(tuple([strides[mode] for mode in others])):
        order = contiguous + (sorted(others, key=strides.__getitem__) if others[1:] else others)
        for whole in (modes[::-1], modes):
            in_sequence = [mode for mode in whole if mode in telling] == order
            if in_sequence and whole[0] in (contiguous or modes):
                return tuple(whole)
        if len(order) == len(shape):
            return tuple(order)
    raise ValueError(
        f"the order of the modes of {pretty_str(shape)}:{pretty_str(strides)} can't be told while "
        "compiling; give stride_order, from the innermost mode out"
    )
