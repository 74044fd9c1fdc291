"""The TMA unit's copies of a box of a tensor.

One lane of the warp issues them, so `copy` may be called by the whole warp or by one thread. The
lane is the one that `elect_one` picks there.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar

from .... import ir
from ....frontend.control.branches import only_if
from ....frontend.numeric import Int32, Numeric, Uint16, Uint32, to_ir
from ....hw.spaces import Space
from ....isa.bulk_copy import BulkCopy, TensorLoad, TensorPrefetch, TensorStore
from ....isa.memory import ToGeneric
from ....isa.tensor_map import TensorMapAddress
from ....layout import size
from ....layout.leaf import divisibility
from ...arch.election import elect_sync
from ...arch.operands import address_of, choice, shared_address
from ...atom import CopyOp, CopyTrait, FieldEnum, OpError, one_thread_layout
from ...bounds import access
from ...pointer import Pointer, recast_ptr
from ...tensor import Tensor
from ...transfer import SHARED, guard_of_each_call, pointer_in, policy_operands, require_runs
from ..modes import CtaGroup
from ..swizzles import with_swizzled_pointer
from .box import SHARED_ALIGNMENT, Geometry

_EVEN_CTA = 0xFEFF_FFFF  # A shared address has its CTA's rank from bit 24 up.


class ReductionKind(Enum):
    """How a reducing store combines an element with the one in global memory."""

    ADD = "add"
    MIN = "min"
    MAX = "max"
    INC = "inc"
    DEC = "dec"
    AND = "and"
    OR = "or"
    XOR = "xor"


class LoadField(FieldEnum):
    """The fields of a TMA load, which are also keywords of `copy`."""

    TMA_BAR_PTR = "tma_bar_ptr"
    MCAST_MASK = "mcast_mask"
    TMA_DESC_PTR = "tma_desc_ptr"
    CACHE_POLICY = "cache_policy"


class StoreField(FieldEnum):
    """The fields of a TMA store, which are also keywords of `copy`."""

    TMA_DESC_PTR = "tma_desc_ptr"
    CACHE_POLICY = "cache_policy"


def generic_address(pointer: Pointer) -> ir.Value:
    """Return the address of a tensor map as the TMA unit takes it."""
    space, address = address_of(pointer)
    return ToGeneric(space)(address) if space.is_shared else address


class TmaTrait(CopyTrait):
    """A tensor map, and how tiles are turned into its coordinates."""

    op: TmaCopyOp
    tma_desc_ptr: Pointer | None = None
    cache_policy: Any = None

    def __init__(
        self,
        op: TmaCopyOp,
        dtype: type[Numeric],
        tensor_map: ir.Value,
        geometry: Geometry,
        ctas: int,
    ) -> None:
        super().__init__(op, dtype, one_thread_layout(size(geometry.vector)))
        self.tensor_map = tensor_map
        self.geometry = geometry
        self.ctas = ctas

    def map_address(self) -> ir.Value:
        """Return the address of the tensor map in use."""
        if self.tma_desc_ptr is not None:
            return generic_address(self.tma_desc_ptr)
        address: ir.Value = TensorMapAddress(isinstance(self.op, TmaLoadOp))(self.tensor_map)
        return address

    def _corner(self, coordinates: Tensor, index: int) -> tuple[list[ir.Value], list[ir.Value]]:
        """Return the coordinates of the box that starts at an element, and any im2col offsets."""
        if not isinstance(coordinates.iterator, tuple):
            raise TypeError(
                f"a {type(self.op).__name__} takes coordinates for global memory, not {coordinates}"
                "; tile the tensor that came with the atom, and use tma_partition"
            )
        corner, offsets = self.geometry.operands(coordinates[index])
        return [to_ir(x, Int32) for x in corner], [to_ir(x, Uint16) for x in offsets]

    def _boxes(
        self, role: str, shared: Tensor, coordinates: Tensor, guards: Sequence[Any]
    ) -> Iterator[tuple[ir.Value, list[ir.Value], list[ir.Value]]]:
        """Yield each instruction's shared address and corner, in the lane that issues it."""
        pointer_in(self, role, shared, SHARED)
        shared = with_swizzled_pointer(shared)
        guards = guard_of_each_call(self, shared, coordinates, guards)
        require_runs(self, shared, self.values)
        plain = recast_ptr(shared.iterator)  # The unit does the swizzling.
        if self.geometry.divides:  # Out here, copies of the same pixels share the divisions.
            self._corner(coordinates, 0)
        with only_if(elect_sync()):
            for call, guard in enumerate(guards):
                offset = shared.layout(call * self.values)
                if divisibility(offset) * self.geometry.width % (8 * SHARED_ALIGNMENT):
                    raise ValueError(
                        f"TMA needs each run of {self.values} elements of {shared} to start at a "
                        "multiple of 128 bytes; remove the padding, or pad to that"
                    )
                with only_if(guard):
                    yield plain.address_of(offset), *self._corner(coordinates, call * self.values)

    @property
    def _kind(self) -> tuple[int, bool, bool]:
        """The fields that all the instructions on a box have."""
        return self.geometry.rank, self.op._is_im2col, self.cache_policy is not None


class TmaLoadTrait(TmaTrait):
    """A load, which counts its bytes on the mbarrier `tma_bar_ptr` of each CTA that gets them."""

    fields = LoadField
    op: TmaLoadOp
    tma_bar_ptr: Pointer | None = None
    mcast_mask: Any = None

    def copy(self, src: Tensor, dst: Tensor, guards: Sequence[Any]) -> None:
        op = self.op
        op._require(self.tma_bar_ptr is not None, "copy needs tma_bar_ptr, the mbarrier to signal")
        op._require(
            self.mcast_mask is not None or not op._is_multicast,
            "copy needs mcast_mask, the CTAs that get the data",
            "make it with create_tma_multicast_mask",
        )
        assert self.tma_bar_ptr is not None
        load = TensorLoad(*self._kind, multicast=op._is_multicast, cta_group=op.cta_group.value)
        for address, corner, offsets in self._boxes("destination", dst, src, guards):
            barrier = shared_address(self.tma_bar_ptr, "tma_bar_ptr")
            if op.cta_group is CtaGroup.TWO:
                barrier = (Uint32.wrap(barrier) & _EVEN_CTA).ir
            mask = [to_ir(self.mcast_mask, Uint16)] if op._is_multicast else []
            extras = (*offsets, *mask, *policy_operands(self.cache_policy))
            access(
                load, address, self.map_address(), *corner, barrier, *extras, writes=dst.iterator
            )

    def prefetch(self, src: Tensor) -> None:
        with only_if(elect_sync()):
            for index in range(0, size(src), self.values):
                corner, offsets = self._corner(src, index)
                extras = (*offsets, *policy_operands(self.cache_policy))
                TensorPrefetch(*self._kind)(self.map_address(), *corner, *extras)


class TmaStoreTrait(TmaTrait):
    """A store, which joins the bulk group of the lane that issues it."""

    fields = StoreField

    def copy(self, src: Tensor, dst: Tensor, guards: Sequence[Any]) -> None:
        store = TensorStore(*self._kind, reduction=self.op._reduction)
        for address, corner, _ in self._boxes("source", src, dst, guards):
            operands = (self.map_address(), *corner, address, *policy_operands(self.cache_policy))
            access(store, *operands, reads=src.iterator)


@dataclass(frozen=True)
class TmaCopyOp(CopyOp):
    """The base of the TMA operations, whose atoms come from `make_tiled_tma_atom` and the like.

    One elected lane issues the copy, whether a whole warp or one thread calls `cute.copy`.
    """

    _trait: ClassVar[type[TmaTrait]] = TmaStoreTrait
    _is_multicast: ClassVar[bool] = False
    _is_im2col: ClassVar[bool] = False

    @property
    def _reduction(self) -> str | None:
        return None

    def _check_type(self, dtype: ir.Type) -> None:
        """Refuse a tensor map whose elements this operation can't work on."""

    def _make_trait(self, copy_internal_type: type[Numeric], **options: Any) -> CopyTrait:
        raise OpError(self, "the atom needs a tensor map", "make it with make_tiled_tma_atom")


@dataclass(frozen=True)
class TmaLoadOp(TmaCopyOp):
    """A copy from global to shared memory. What lies outside the tensor is read as zero.

    With `CtaGroup.TWO`, the bytes are counted on the barrier of the even CTA of each pair.
    """

    cta_group: CtaGroup = CtaGroup.ONE

    _trait = TmaLoadTrait

    def __post_init__(self) -> None:
        self._require_among("cta_group", self.cta_group, list(CtaGroup))


class CopyBulkTensorTileG2SOp(TmaLoadOp):
    """A TMA load of a tile from global to shared memory. Elements out of bounds are read as zero.

    `cute.copy` takes these keywords for it:

    - `tma_bar_ptr` is the mbarrier that counts the bytes, and is required. With `CtaGroup.TWO`,
      they are counted in the even CTA of each pair.
    - `tma_desc_ptr` points to a tensor map to use in place of the atom's.
    - `cache_policy` is a 64-bit L2 cache policy.
    - `mcast_mask` is ignored, so that one call can serve a multicast atom too.
    """


class CopyBulkTensorTileG2SMulticastOp(TmaLoadOp):
    """A TMA load in which each of several CTAs loads a slice of a tile for all of them.

    It is as `CopyBulkTensorTileG2SOp`, but `cute.copy` also needs `mcast_mask`, which
    `create_tma_multicast_mask` gives.
    """

    _is_multicast = True


class CopyBulkTensorIm2ColG2SOp(TmaLoadOp):
    """A TMA load in im2col mode, of the pixels that one tap of a convolution's filter reads.

    `make_im2col_tma_atom_A` makes its atom. The keywords are those of `CopyBulkTensorTileG2SOp`.
    """

    _is_im2col = True


class CopyBulkTensorIm2ColG2SMulticastOp(TmaLoadOp):
    """A multicast `CopyBulkTensorIm2ColG2SOp`, for which `cute.copy` also needs `mcast_mask`."""

    _is_multicast = _is_im2col = True


class CopyBulkTensorTileS2GOp(TmaCopyOp):
    """A TMA store of a tile from shared to global memory. Elements out of bounds are dropped.

    It joins the bulk group of the lane that issues it; see `cute.arch.cp_async_bulk_commit_group`.
    `cute.copy` takes `tma_desc_ptr` and `cache_policy`.
    """


class CopyBulkTensorIm2ColS2GOp(TmaCopyOp):
    """A TMA store in im2col mode, of a run of pixels of a convolution's output."""

    _is_im2col = True


@dataclass(frozen=True)
class CopyReduceBulkTensorTileS2GOp(TmaCopyOp):
    """A TMA store that atomically combines a tile with what global memory holds.

    `reduction_kind` is a `ReductionKind`, or a `cute.ReductionOp` of the same name. The rest is as
    for `CopyBulkTensorTileS2GOp`.
    """

    reduction_kind: Any = ReductionKind.ADD

    def __post_init__(self) -> None:
        with self._checked_by_isa():
            choice("reduction_kind", self.reduction_kind, ReductionKind)

    @property
    def _reduction(self) -> str:
        return choice("reduction_kind", self.reduction_kind, ReductionKind).value

    def _check_type(self, dtype: ir.Type) -> None:
        self._require(dtype is not ir.F64, "a tensor of Float64 can't be reduced into")
        with self._checked_by_isa():
            BulkCopy(Space.GLOBAL, Space.SHARED, reduction=self._reduction, type=dtype)
