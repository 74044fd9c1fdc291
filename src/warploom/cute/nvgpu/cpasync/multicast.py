"""Multicasts by an atom that was made for plain loads.

Each CTA loads a slice of the box, and so needs a tensor map with a smaller box than the atom's.
The host makes that map once the kernel has been traced.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

from .... import ir
from ....frontend.context import current_trace
from ....frontend.control.branches import only_if
from ....frontend.numeric import Int8, Uint64
from ....isa.tensor_map import EncodeTensorMap, PrefetchTensorMap, TensorMapAddress
from ...algorithm import copy
from ...arch.indices import block_idx_in_cluster
from ...atom import CopyAtom
from ...pointer import Pointer
from ...shared import current_kernel
from ...storage import AddressSpace
from ...tensor import Tensor
from .box import share_box
from .helpers import distinct_boxes, tma_trait
from .tensor_copy import (
    CopyBulkTensorIm2ColG2SMulticastOp,
    CopyBulkTensorTileG2SMulticastOp,
    TmaLoadOp,
    TmaTrait,
)


class MulticastGroup(NamedTuple):
    """The CTAs that get the same tile: how many, and the step between their ranks."""

    size: int = 1
    stride: int = 1

    def place_and_mask(self) -> tuple[Any, Any]:
        """Return this CTA's index in its group, and the mask of the group's ranks."""
        cluster = current_kernel().cluster or ()
        count = prod(side or 0 for side in cluster)  # 0 if it is known only at run time.
        if count % (self.size * self.stride):
            raise ValueError(
                f"this multicast spans {self.size * self.stride} CTAs, but the kernel is launched "
                f"in clusters of {count}"
            )
        rank = block_idx_in_cluster()
        place = rank // self.stride % self.size
        first = sum(1 << index * self.stride for index in range(self.size))
        return place, first << rank - place * self.stride


def multicast(
    atom: CopyAtom, group: MulticastGroup, src: Tensor, dst: Tensor, **fields: Any
) -> None:
    """Load this CTA's part of tiles (Tile, Rest...) into each CTA of its group.

    If the box can't be sliced, or its map is one in memory, the group's first CTA loads all of it.
    """
    if fields.get("mcast_mask") is not None:
        raise TypeError("tma_multicast decides the mask, so mcast_mask can't be given with it")
    place, mask = group.place_and_mask()
    trait = tma_trait(atom).unpack(**fields | {"mcast_mask": mask})
    assert isinstance(trait.op, TmaLoadOp)
    if trait.op._is_im2col:
        trait.op = CopyBulkTensorIm2ColG2SMulticastOp(trait.op.cta_group)
    else:
        trait.op = CopyBulkTensorTileG2SMulticastOp(trait.op.cta_group)
    if trait.ctas == 1 and trait.tma_desc_ptr is None:
        _slice_box(trait, group.size)
    atom, is_sliced = CopyAtom(trait.op, trait), trait.ctas > 1
    dst, src = distinct_boxes(atom, dst, src, place if is_sliced else 0)
    with only_if(is_sliced or place == 0):
        copy(atom, src, dst)


def _slice_box(trait: TmaTrait, ctas: int) -> None:
    """Have a trait load one of `ctas` slices of its box, if TMA can load such a slice."""
    made, whole = trait.tensor_map.op, trait.geometry
    if made is None or not isinstance(made.operation, EncodeTensorMap):
        return
    try:
        sides = share_box(whole.sides, ctas, whole.width, whole.swizzle)
        geometry = replace(whole, sides=tuple(sides))
        encode = replace(made.operation, box=geometry.box)
    except ValueError:
        return
    op = ir.current().emit(TensorMapAddress(), (trait.tensor_map,))
    current_trace().deferred.setdefault(_SlicedMap(made, encode), set()).add(op)
    trait.geometry, trait.ctas = geometry, ctas
    trait.tma_desc_ptr = Pointer(Int8, AddressSpace.generic, Uint64.wrap(op.results[0]))


@dataclass(frozen=True)
class _SlicedMap:
    """Makes on the host the map that `encode` gives for the operands of `original`."""

    original: ir.Op
    encode: EncodeTensorMap

    def __call__(self, kernel: ir.Function, addresses: set[ir.Op]) -> None:
        """Have `addresses`, which took that of the original map, take the new one's."""
        assert isinstance(kernel, ir.Kernel)
        tensor_map = self.encode(*self.original.operands)
        parameter = next(iter(addresses)).operands[0]
        ops = [op for op in kernel.body.walk() if op not in addresses]
        others = {value for op in ops if parameter in op.operands for value in op.results}
        users = (op.operation for op in ops if not others.isdisjoint(op.operands))
        if all(isinstance(user, PrefetchTensorMap) for user in users):
            # It takes the original's place, so that it is the one that is prefetched.
            kernel.arguments[kernel.parameters.index(parameter)] = tensor_map
            return
        parameter = kernel.add_parameter(parameter.type, parameter.name)
        kernel.arguments.append(tensor_map)
        for op in addresses:
            op.operands = (parameter,)
