"""`tcgen05.cp`: the tensor cores copy from shared memory to TMEM, in order with their MMAs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ....frontend.control.branches import only_if
from ....frontend.numeric import Numeric
from ....frontend.user_op import public_op
from ....isa.tcgen05 import CopyToTmem
from ....layout import (
    Layout,
    composition,
    concat,
    flatten_to_tuple,
    group_modes,
    logical_divide,
    pretty_str,
    rank,
    size,
    unflatten,
)
from ...arch.election import elect_sync
from ...atom import CopyAtom, CopyOp
from ...tensor import Tensor
from ...tiled_copy import TiledCopy
from ...transfer import SHARED, pointer_in, refuse_options
from ..descriptors import DescriptorIterator, Matrix, checked_descriptors, make_descriptors
from ..modes import CtaGroup, OperandMajorMode
from .layouts import lane_stride
from .tiling import TmemCopyTrait, tile_over_tmem


class S2tTrait(TmemCopyTrait):
    """The elements of an instruction are counted by (row, element of the row, copy)."""

    op: S2tOp
    target: Any = None  # The layout that a tiled copy was made for.

    @property
    def matrix(self) -> Matrix:
        rows, row_bytes = size(self.op._rows), self.op._row_bytes
        return Matrix(self.value_type, rows, OperandMajorMode.K, "tcgen05.cp", row_bytes)

    def source_view(self, src: Tensor) -> Tensor:
        """Give the source the target's mode of copies, with a stride of 0."""
        count, lanes = self.op._copies.shape, self.op._copies.stride
        copies = (count, lanes * lane_stride(self.value_type.width))
        tiler: list[Any] = [None] * rank(src)
        for mode in range(min(rank(src), 0 if self.target is None else rank(self.target))):
            target = self.target[mode]
            if count > 1 and size(src, mode) * count == size(target):
                leaves = zip(flatten_to_tuple(target.shape), flatten_to_tuple(target.stride))
                strides, step = [], 1
                for leaf in leaves:
                    strides.append(0 if leaf == copies else step)
                    step *= 1 if leaf == copies else leaf[0]
                tiler[mode] = Layout(target.shape, unflatten(strides, target.shape))
        return composition(src, tuple(tiler)) if any(tiler) else src

    def descriptors(self, src: Tensor) -> Tensor:
        """Return ((1, instructions in V), ...) for a partitioned source (V, ...)."""
        if isinstance(src.iterator, DescriptorIterator):
            return checked_descriptors("the source", src, self.matrix)
        pointer_in(self, "source", src, SHARED)
        values = logical_divide(concat(src.layout[0]), size(self.layout_src, 1))
        layout = concat(*(values[0], values[1]), *[src.layout[i] for i in range(1, rank(src))])
        found: Tensor = group_modes(make_descriptors(src.with_layout(layout), self.matrix), 0, 2)
        return found

    def copy(self, src: Tensor, dst: Tensor, guards: Sequence[Any]) -> None:
        op, src, columns = self.op, self.descriptors(src), self.columns("destination", dst)
        if size(src) != len(columns) or len(columns) % len(guards):
            raise ValueError(
                f"the destination {pretty_str(dst.shape)} takes {len(columns)} instructions, but "
                f"there are {size(src)} descriptors and {len(guards)} predicates"
            )
        shape = f"{size(op._rows)}x{8 * op._row_bytes}b"
        instruction = CopyToTmem(shape, op.cta_group.value, op._multicast)
        with only_if(elect_sync()):
            for call, column in enumerate(columns):
                with only_if(guards[call * len(guards) // len(columns)]):
                    instruction(column, src[call].bits)


@dataclass(frozen=True)
class S2tOp(CopyOp):
    """A K-major matrix goes to TMEM, a row to a lane, in one CTA or in both of a pair.

    The warp that issues the MMAs calls `copy`, and one of its lanes issues it.
    """

    cta_group: CtaGroup = CtaGroup.ONE

    _rows: ClassVar[Layout] = Layout(128)  # To the lane of each.
    _copies: ClassVar[Layout] = Layout(1, 0)  # To the first lane of each.
    _row_bytes: ClassVar[int] = 16
    _multicast: ClassVar[str | None] = None

    def __post_init__(self) -> None:
        self._require_among("cta_group", self.cta_group, list(CtaGroup))

    def _make_trait(self, copy_internal_type: type[Numeric], **options: Any) -> S2tTrait:
        refuse_options(self, options)
        width, ctas = copy_internal_type.width, self.cta_group.value
        self._require_among("the width of the elements", width, (4, 8, 16, 32))
        lanes = Layout(128, lane_stride(width))
        row = Layout(8 * self._row_bytes // width)
        footprint = concat(composition(lanes, self._rows), row, composition(lanes, self._copies))
        read = Layout((ctas, (size(self._rows) * size(row), size(self._copies))), (0, (1, 0)))
        written = Layout((ctas, size(footprint)), (0, 1))
        return S2tTrait(self, copy_internal_type, read, written, written, footprint)


class Cp128x256bOp(S2tOp):
    """A copy of 128 rows of 32 bytes from shared memory to TMEM (`tcgen05.cp.128x256b`).

    Each row of the K-major source goes to one lane; with `CtaGroup.TWO`, in both CTAs of a pair.
    Tile the atom with `make_s2t_copy`. The warp that issues the MMAs calls `cute.copy`, and the
    copy runs in order with them.
    """

    _row_bytes = 32


class Cp128x128bOp(S2tOp):
    """A copy of 128 rows of 16 bytes from shared memory to TMEM; see `Cp128x256bOp`."""


class Cp4x32x128bOp(S2tOp):
    """A copy of 32 rows of 16 bytes to each quarter of TMEM's lanes; see `Cp128x256bOp`.

    That is the layout in which a block-scaled MMA reads its scales.
    """

    _rows, _copies, _multicast = Layout(32), Layout(4, 32), "warpx4"


class Cp2x64x128b0213Op(S2tOp):
    """A copy of 64 rows of 16 bytes to each half of TMEM's lanes; see `Cp128x256bOp`."""

    _rows, _copies, _multicast = Layout(64), Layout(2, 64), "warpx2::02_13"


class Cp2x64x128b0123Op(S2tOp):
    """A copy of 64 rows of 16 bytes to TMEM, twice over; see `Cp128x256bOp`.

    The first 32 rows go to each of the first two quarters of the lanes, and the rest to the others.
    """

    _rows, _copies, _multicast = Layout((32, 2), (1, 64)), Layout(2, 32), "warpx2::01_23"


def _s2t_trait(atom: CopyAtom) -> S2tTrait:
    trait = getattr(atom, "_trait", None)
    if not isinstance(trait, S2tTrait):
        op = getattr(atom, "op", atom)
        raise TypeError(f"expected the copy atom of a tcgen05 Cp operation, not {op!r}")
    return trait


@public_op
def make_s2t_copy(atom: CopyAtom, tmem_tensor: Tensor) -> TiledCopy:
    """Return the tiled copy from shared memory to a tensor like `tmem_tensor`. Use its slice 0.

    The source has the same modes, with or without the one that repeats it over the lanes.
    """
    tiled = tile_over_tmem(atom, Layout(size(_s2t_trait(atom).thr_id), 0), tmem_tensor)
    _s2t_trait(tiled).target = tmem_tensor.layout
    return tiled


@public_op
def get_s2t_smem_desc_tensor(atom: CopyAtom, smem_tensor: Tensor) -> Tensor:
    """Return the descriptors of a shared source that `partition_S` gave, for `cute.copy`."""
    return _s2t_trait(atom).descriptors(smem_tensor)
