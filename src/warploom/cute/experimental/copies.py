"""Allocating, partitioning and copying in a kernel of `cute.experimental`."""

from __future__ import annotations

from functools import reduce
from operator import and_
from typing import Any

from ...frontend.control.branches import only_if
from ...frontend.numeric import Boolean, Numeric, Scalar
from ...frontend.user_op import public_op
from ...layout import Layout, composition, cosize, is_static, size, slice_, zipped_divide
from .. import algorithm
from ..atom import CopyAtom
from ..pointer import check_alignment
from ..shared import allocate_shared, bytes_for
from ..storage import AddressSpace
from ..tensor import Tensor, make_rmem_tensor, make_tensor
from .kernels import ArgumentTensor


@public_op
def allocate(
    dtype: type[Numeric], address_space: AddressSpace, layout: Any, alignment: int = 16
) -> Tensor:
    """Return an uninitialised tensor in registers or in shared memory."""
    check_alignment(alignment)
    if address_space == AddressSpace.rmem:
        return make_rmem_tensor(layout, dtype)
    if address_space != AddressSpace.smem or not isinstance(layout, Layout):
        raise ValueError(
            f"allocate takes rmem, or smem with a plain layout, not {address_space} with {layout}"
        )
    return make_tensor(allocate_shared(dtype, bytes_for(dtype, cosize(layout)), alignment), layout)


@public_op
def partition(tensor: Tensor, index: Scalar, *, layout_tv: Layout, tiler: Any) -> Tensor:
    """Return what thread `index` has of each tile of a tensor, as (values, tiles).

    `layout_tv` maps (thread, value) to an index in a tile of `tiler`.
    """
    tiles = composition(zipped_divide(tensor, tiler), (layout_tv, None))
    share: Tensor = slice_(tiles, ((index, None), None))
    return share


@public_op
def copy(src: Tensor, dst: Tensor, *, copy_atom: CopyAtom) -> None:
    """Copy a thread's elements, except those that lie outside a parameter of the kernel.

    Such an element is not written, and reads as zero. An instruction of the atom that is only
    partly inside is done element by element.
    """
    if not (is_static((src.shape, dst.shape)) and size(src) == size(dst)):
        raise ValueError(f"the shapes {src.shape} and {dst.shape} must be static, and of one size")
    if size(copy_atom.thr_id) != 1:
        raise ValueError("this copy takes the atom of one thread; use cute.copy for a collective")
    step = size(copy_atom.layout_src_tv, 1)
    sources, targets = (zipped_divide(_flat(each), step) for each in (src, dst))
    for call in range(size(src) // step):
        places = range(call * step, (call + 1) * step)
        readable, writable = (_inside(each, places) for each in (src, dst))
        is_whole = reduce(and_, readable + writable)
        with only_if(is_whole):
            algorithm.copy(copy_atom, sources[None, call], targets[None, call])
        with only_if(~is_whole):
            for place, can_read, can_write in zip(places, readable, writable):
                with only_if(can_write & can_read):
                    dst[place] = src[place]
                with only_if(can_write & ~can_read):
                    dst[place] = 0


def _flat(tensor: Tensor) -> Tensor:
    return Tensor(tensor.iterator, Layout((tensor.shape,), (tensor.stride,)))


def _inside(tensor: Tensor, places: range) -> list[Any]:
    if isinstance(tensor, ArgumentTensor):
        return [Boolean(tensor.has(place)) for place in places]
    if tensor.memspace in (AddressSpace.gmem, AddressSpace.generic):
        raise ValueError(
            f"the bounds of {tensor} are not known: it must be a tile, slice or partition of a "
            "parameter of a @cute.experimental.kernel. Use cute.copy with a predicate for others"
        )
    return [Boolean(True)] * len(places)
