"""TMA's im2col mode: a convolution's input, seen as a matrix of pixels by channels and taps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from ....frontend.numeric import Int32, Numeric, to_ir
from ....frontend.user_op import public_op
from ....isa.tensor_map import EncodeTensorMap
from ....layout import E, Layout, composition, depth, pretty_str, rank, same
from ....layout.leaf import as_leaf
from ...atom import CopyAtom
from ...integers import FastDivmodDivisor
from ...tensor import Tensor
from ..swizzles import split_layout
from .box import (
    MAX_BOX_SIDE,
    Geometry,
    Side,
    box_layout,
    contiguous_walk,
    fit_box,
    one_stage,
    share_box,
)
from .helpers import TmaInfo, map_type
from .tensor_copy import TmaCopyOp

_MAX_PIXELS = 1024


@dataclass(frozen=True, eq=False)
class Im2ColGeometry(Geometry):
    """Its coordinates are (channel, output pixel, taps...). The tuples go (W, H, D)."""

    outputs: tuple[Any, ...]
    lower_corner: tuple[Any, ...]
    strides: tuple[Any, ...]
    dilations: tuple[Any, ...]

    divides = True

    @property
    def box(self) -> tuple[int, ...]:
        return super().box[:2]

    def operands(self, coordinate: tuple[Any, ...]) -> tuple[list[Any], list[Any]]:
        channel, pixel, *taps = (*coordinate, *[0] * self.rank)[: self.rank]
        # The batch has no limit, so that pixels past the end lie outside the tensor.
        place = []
        for count, corner, stride in zip(self.outputs, self.lower_corner, self.strides):
            pixel, along = divmod(pixel, count)
            place.append(corner + along * stride)
        offsets = [tap * dilation for tap, dilation in zip(taps, self.dilations)]
        return [self.internal(channel), *place, pixel], offsets


def _innermost_first(name: str, given: Any, count: int, default: int, least: int) -> list[Any]:
    values = [default] * count if given is None else [as_leaf(value) for value in given]
    if len(values) != count or any(type(value) is int and value < least for value in values):
        raise ValueError(f"{name} must be {count} integers of at least {least}, not {given}")
    return values[::-1]


def make_im2col_atom_for_tile(
    op: TmaCopyOp,
    tensor: Tensor,
    smem_layout: Any,
    tile_of: Callable[[Layout], Layout],
    convolution: Sequence[Any],
    ctas: int,
    internal_type: type[Numeric] | None,
) -> TmaInfo:
    """Make an im2col atom.

    `convolution` is the filter, the upper and the lower padding, the stride and the dilation,
    each in the order (D, H, W) or None. `tile_of` cuts a tile from a layout (pixel, channel).
    """
    data_type, (width, internal_width) = map_type(op, tensor, internal_type, ctas, im2col=True)
    count = rank(tensor, 0) - 1
    if rank(tensor) != 2 or not 1 <= count <= 3 or depth(tensor) != 2 or rank(tensor, 1) != 1:
        raise ValueError(
            "im2col takes a tensor ((W, H, D, N), C), in which D or both H and D may be left out, "
            f"not {pretty_str(tensor.shape)}"
        )
    if not same(tensor.stride[1], 1):
        raise ValueError(f"the channels of {tensor.layout} must have the static stride 1")
    names = ("the filter", "the upper padding", "the lower padding", "the stride", "the dilation")
    taps, upper_padding, lower_padding, strides, dilations = (
        _innermost_first(name, given, count, least, least)
        for name, given, least in zip(names, convolution, (1, 0, 0, 1, 1))
    )
    (*extents, batch), channels = tensor.shape
    # The corners bound the places of the filter's first tap.
    lower = [-padding for padding in lower_padding]
    upper = [pad - (tap - 1) * gap for pad, tap, gap in zip(upper_padding, taps, dilations)]
    outputs = [
        (extent + high - low - 1) // stride + 1
        for extent, low, high, stride in zip(extents, lower, upper, strides)
    ]
    if any(type(output) is int and output < 1 for output in outputs):
        raise ValueError("the filter is larger than the padded input, so there is no output")
    pixels = prod(outputs) * batch

    shared, swizzle = split_layout(smem_layout, tensor.element_type)
    tile = tile_of(Layout((pixels, channels), (E(1), E(0))))
    walk = contiguous_walk(tile, one_stage(shared, tile))
    if [side.leaves for side in walk[:2]] not in ([(0,)], [(0,), (1,)]):
        raise ValueError(f"im2col needs the channels to be contiguous in the layout {shared}")
    box = fit_box(walk, (MAX_BOX_SIDE * internal_width // width, _MAX_PIXELS), width, swizzle)
    own = [*share_box(box, ctas, width, swizzle), Side((), 1)]
    sides = (
        Side((count + 1,), own[0].box),
        *[Side((leaf,), 1 if leaf else own[1].box) for leaf in range(count + 1)],
    )
    # One warp issues every copy, and real divisions would make it slower than the MMAs.
    divisors = [x if type(x) is int else FastDivmodDivisor(Int32(x).maximum(1)) for x in outputs]
    window = map(tuple, (divisors, lower, strides, dilations))
    geometry = Im2ColGeometry(sides, box_layout(box), width, internal_width, swizzle, *window)
    dimensions, steps = geometry.measure(tensor.layout)
    tensor_map = EncodeTensorMap(data_type, count + 2, geometry.box, swizzle=swizzle, im2col=True)(
        tensor.iterator.address.ir,
        *[number.ir for number in (*dimensions, *steps)],
        *[to_ir(number, Int32) for number in (*lower, *upper, *strides)],
    )
    layout = Layout((pixels, channels), (E(1), E(0)))
    if convolution[0] is not None:
        along_k = (E(0), *[E(2 + axis) for axis in range(count)])
        layout = Layout((pixels, (channels, *taps)), (E(1), along_k))
    atom = CopyAtom(op, op._trait(op, tensor.element_type, tensor_map, geometry, ctas))
    return TmaInfo(atom, Tensor((0,) * (count + 2), layout), smem_layout)


@public_op
def make_im2col_tma_atom(
    op: TmaCopyOp,
    gmem_tensor: Tensor,
    smem_layout: Any,
    cta_tiler: Any,
    *,
    internal_type: type[Numeric] | None = None,
) -> TmaInfo:
    """Return an im2col atom with no filter, and its tensor of coordinates (pixel, channel).

    `gmem_tensor` is ((W, H, D, N), C). It is how a convolution stores its output, whose tiles of
    pixels run across rows and images.
    """
    return make_im2col_atom_for_tile(
        op,
        gmem_tensor,
        smem_layout,
        lambda layout: composition(layout, cta_tiler),
        [None] * 5,
        1,
        internal_type,
    )
