"""Multicasts by an atom that was made for plain loads."""

from __future__ import annotations

from typing import Any, NamedTuple

from ....frontend.control.branches import only_if
from ....layout import Layout
from ...algorithm import copy
from ...arch.indices import block_idx_in_cluster
from ...atom import CopyAtom
from ...tensor import Tensor
from .helpers import tma_partition, tma_trait
from .tensor_copy import CopyBulkTensorIm2ColG2SMulticastOp, CopyBulkTensorTileG2SMulticastOp


class MulticastGroup(NamedTuple):
    """The CTAs that get the same tile: how many, and the step between their ranks."""

    size: int = 1
    stride: int = 1

    def place_and_mask(self) -> tuple[Any, Any]:
        """Return this CTA's index in its group, and the mask of the group's ranks."""
        rank = block_idx_in_cluster()
        place = rank // self.stride % self.size
        first = sum(1 << index * self.stride for index in range(self.size))
        return place, first << rank - place * self.stride


def multicast(
    atom: CopyAtom, group: MulticastGroup, src: Tensor, dst: Tensor, **fields: Any
) -> None:
    """Load this CTA's part of tiles (Tile, Rest...) into each CTA of its group."""
    if "mcast_mask" in fields:
        raise TypeError("tma_multicast decides the mask, so mcast_mask can't be given with it")
    trait = tma_trait(atom).unpack()
    kind = CopyBulkTensorTileG2SMulticastOp
    trait.op = (CopyBulkTensorIm2ColG2SMulticastOp if trait.op._is_im2col else kind)(
        trait.op.cta_group
    )
    atom = CopyAtom(trait.op, trait)
    place, mask = group.place_and_mask()
    dst, src = tma_partition(atom, 0, Layout(1), dst, src)
    with only_if(place == 0):
        copy(atom, src, dst, mcast_mask=mask, **fields)
