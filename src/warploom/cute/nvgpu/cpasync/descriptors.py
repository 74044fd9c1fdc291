"""Tensor maps in a kernel: fetching one early, and editing a copy of one."""

from __future__ import annotations

from ....frontend.control.branches import only_if
from ....frontend.numeric import Int32, Uint64, select
from ....frontend.user_op import public_op
from ....hw.spaces import Space
from ....hw.tensor_map import TENSOR_MAP_BYTES
from ....ir import U32, U64
from ....isa.arithmetic import Add
from ....isa.fence import TensorMapAcquire, TensorMapRelease
from ....isa.memory import Load, Store
from ....isa.tensor_map import PrefetchTensorMap, PublishTensorMap, ReplaceInTensorMap
from ....layout import flatten_to_tuple, same
from ...access import MAX_ACCESS_BYTES
from ...arch.election import elect_sync
from ...arch.operands import address_of, shared_address
from ...atom import CopyAtom
from ...pointer import Pointer
from ...storage import storage_bits
from ...tensor import Tensor
from .box import may_be_contiguous
from .helpers import check_global, tma_trait
from .tensor_copy import TmaLoadOp, generic_address


@public_op
def prefetch_descriptor(tma_atom: CopyAtom) -> None:
    """Prefetch a TMA atom's tensor map, so that its first copy starts sooner."""
    PrefetchTensorMap()(tma_trait(tma_atom).map_address())


@public_op
def copy_tensormap(tma_atom: CopyAtom, tensormap_ptr: Pointer) -> None:
    """Copy a TMA atom's tensor map to 128 aligned bytes of global or shared memory.

    Every calling thread does the whole copy, so call it in one.
    """
    source = tma_trait(tma_atom).map_address()
    space, target = address_of(tensormap_ptr)
    for offset in range(0, TENSOR_MAP_BYTES, MAX_ACCESS_BYTES):
        words = Load(Space.GENERIC, U32, 4)(Add(U64)(source, offset))
        Store(space, U32, 4)(Add(target.type)(target, offset), *words)


@public_op
def update_tma_descriptor(tma_atom: CopyAtom, gmem_tensor: Tensor, tma_desc_ptr: Pointer) -> None:
    """Point a copy of the atom's tensor map at another tensor: its address, extents and strides.

    The tensor has the modes of the atom's own. One lane of the warp does the writing.
    """
    trait = tma_trait(tma_atom)
    check_global(gmem_tensor)
    geometry = trait.geometry
    trait.op._require(not trait.op._is_im2col, "only a tiled tensor map can be edited")
    extents, strides = flatten_to_tuple(gmem_tensor.shape), flatten_to_tuple(gmem_tensor.stride)
    mapped = {leaf for side in geometry.sides for leaf in side.leaves}
    unmapped = set(range(len(extents))) - mapped
    if (
        storage_bits(gmem_tensor.element_type) != geometry.global_width
        or max(mapped) >= len(extents)
        or not may_be_contiguous(strides, geometry.sides[0].leaves[0])
        or not all(same(extents[leaf], 1) or same(strides[leaf], 0) for leaf in unmapped)
    ):
        raise ValueError(
            f"{gmem_tensor} must have the element type, the modes and the contiguous mode of the "
            "tensor that the atom was made for; a mode of static extent 1 there can't grow"
        )
    space, address = address_of(tma_desc_ptr)
    with only_if(elect_sync()):
        dimensions, steps = geometry.measure(gmem_tensor.layout)
        # A trap would serialise the kernel's WGMMAs, so on a GPU it is the copies that fault.
        start = select(geometry.is_strided(gmem_tensor.layout), 0, gmem_tensor.iterator.address)
        only_loads = isinstance(trait.op, TmaLoadOp)
        ReplaceInTensorMap(space, "global_address", only_loads=only_loads)(address, start.ir)
        for axis, extent in enumerate(dimensions):
            ReplaceInTensorMap(space, "global_dim", axis)(address, Int32(extent).ir)
        for axis, step in enumerate(steps):
            ReplaceInTensorMap(space, "global_stride", axis)(address, Uint64(step).ir)


@public_op
def fence_tma_desc_release() -> None:
    """Release to the TMA unit the tensor maps that have been written in global memory."""
    TensorMapRelease()()


@public_op
def fence_tma_desc_acquire(tma_desc_ptr: Pointer) -> None:
    """Acquire a tensor map that has been released, for this CTA's later TMA instructions."""
    TensorMapAcquire()(generic_address(tma_desc_ptr))


@public_op
def cp_fence_tma_desc_release(tma_desc_global_ptr: Pointer, tma_desc_shared_ptr: Pointer) -> None:
    """Have the whole warp copy a tensor map from shared to global memory, and release it."""
    source = shared_address(tma_desc_shared_ptr, "tma_desc_shared_ptr")
    space, target = address_of(tma_desc_global_ptr)
    if space.is_shared:
        raise ValueError("tma_desc_global_ptr must be in global memory, not in shared")
    PublishTensorMap()(target, source)
