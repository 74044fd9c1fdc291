"""The TMA unit's copies: of a run of bytes, or of a box that a tensor map describes.

Each lane that runs one of these starts a copy of its own. Shared addresses are U32s, global ones
and those of tensor maps U64s, and sizes and coordinates S32s. Coordinates go from the innermost
dimension out. With `multicast` there is a U16 mask of the receiving CTAs after the other
operands, and with `has_policy` a U64 cache policy at the very end.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ..hw.spaces import Space
from ..hw.tensor_map import DataType
from ..ir import (
    BF16,
    F16,
    F32,
    F64,
    S32,
    S64,
    SM_90,
    SM_100,
    TCGEN05,
    U8,
    U16,
    U32,
    U64,
    AnyOf,
    Target,
    Type,
)
from ..machine import Warp
from ..machine.tma import unit as tma
from ..machine.tma.map_cache import fetch_tensor_map
from ..machine.tma.operands import box_of, check_run, global_run, shared_run
from .atomic import combine, flushed_add, reduction_type
from .instruction import DeviceInstruction, Lanes, require
from .spelling import braced, flag, one_of, qualifier

_ON_MBARRIER = ".mbarrier::complete_tx::bytes"
_INTEGERS = (U32, S32, U64, S64)
# The types that each reduction takes in global memory.
_REDUCIBLE = {
    "add": (U32, S32, U64, F16, BF16, F32, F64),
    "min": (*_INTEGERS, F16, BF16),
    "max": (*_INTEGERS, F16, BF16),
    "inc": (U32,),
    "dec": (U32,),
    "and": _INTEGERS,
    "or": _INTEGERS,
    "xor": _INTEGERS,
}


def _hints(multicast: bool, has_policy: bool) -> str:
    return flag(".multicast::cluster", multicast) + flag(".L2::cache_hint", has_policy)


def _masked(byte_mask: int, old: Lanes, new: Lanes) -> Lanes:
    return np.where(byte_mask >> np.arange(len(old)) % 16 & 1, new, old)


class BulkInstruction(DeviceInstruction):
    """An instruction of the TMA unit."""

    @property
    def needs(self) -> Target | AnyOf:
        return SM_90


@dataclass(frozen=True)
class BulkCopy(BulkInstruction):
    """`cp.async.bulk`: GLOBAL to SHARED_CLUSTER, SHARED to SHARED_CLUSTER, or SHARED to GLOBAL.

    The operands are the destination, the source and the size, all multiples of 16; then, for a
    shared destination, its mbarrier. A copy to global memory joins the thread's bulk group.
    A copy from shared memory may be a `reduction` of elements of `type`. With `has_byte_mask`, a
    last U16 operand says which bytes of each 16 a plain copy to global memory writes.
    """

    destination: Space
    source: Space
    multicast: bool = False
    has_policy: bool = False
    reduction: str | None = None
    type: Type | None = None
    has_byte_mask: bool = False

    work = 100

    def __post_init__(self) -> None:
        direction = (self.source, self.destination)
        loads = direction == (Space.GLOBAL, Space.SHARED_CLUSTER)
        require(
            loads
            or direction in ((Space.SHARED, Space.SHARED_CLUSTER), (Space.SHARED, Space.GLOBAL)),
            "a bulk copy goes from GLOBAL to SHARED_CLUSTER, or from SHARED to either",
        )
        require(loads or not self.multicast, "only a copy from global memory can be multicast")
        require(not self.has_policy or Space.GLOBAL in direction, "a policy needs global memory")
        require(
            not self.has_byte_mask or (self.destination is Space.GLOBAL and not self.reduction),
            "only a plain copy to global memory has a byte mask",
        )
        if self.reduction:
            require(not loads, "only a copy from shared memory can reduce")
            one_of("the reduction", self.reduction, tuple(_REDUCIBLE))
            types = _REDUCIBLE[self.reduction]
            if self.destination.is_shared:
                types = tuple(
                    t for t in types if t in (U32, S32) or (t, self.reduction) == (U64, "add")
                )
            one_of(f"the type of this bulk {self.reduction}", self.type, types)

    @property
    def name(self) -> str:
        return f"cp{flag('.reduce', self.reduction)}.async.bulk"

    @property
    def needs(self) -> Target:
        return SM_100 if self.has_byte_mask else SM_90

    @property
    def needs_cluster(self) -> bool:
        return self.source.is_shared and self.destination.is_shared

    @property
    def operand_types(self) -> tuple[Type, ...]:
        addresses = (self.destination.address_type, self.source.address_type)
        barrier = [U32] if self.destination.is_shared else []
        return (
            *addresses,
            S32,
            *barrier,
            *([U16] if self.multicast else []),
            *([U64] if self.has_policy else []),
            *([U16] if self.has_byte_mask else []),
        )

    def ptx(self, destination: str, source: str, size: str, *rest: str) -> str:
        signals = self.destination.is_shared
        mnemonic = self.name + self.destination.value + self.source.value
        mnemonic += _ON_MBARRIER if signals else ".bulk_group"
        mnemonic += _hints(self.multicast, self.has_policy) + flag(".cp_mask", self.has_byte_mask)
        if self.reduction and self.type:
            mnemonic += f".{self.reduction}{reduction_type(self.reduction, self.type)}"
        rest = (f"[{rest[0]}]", *rest[1:]) if signals else rest
        return f"{mnemonic} {', '.join([f'[{destination}]', f'[{source}]', size, *rest])};"

    def execute(self, warp: Warp, *operands: Lanes) -> None:
        reduce = partial(combine, self.reduction) if self.reduction else None
        for destination, source, size, *rest in warp.each_lane(*operands):
            if self.destination is Space.GLOBAL:
                target = global_run(warp, destination, size, writing=True)
                merge = (
                    (partial(_masked, rest[-1]), U8) if self.has_byte_mask else (reduce, self.type)
                )
                tma.copy_to_global(warp, shared_run(warp, source, size), target, *merge)
            else:
                origin = (shared_run if self.source.is_shared else global_run)(warp, source, size)
                blocks = rest[1] if self.multicast else None
                tma.copy_to_shared(warp, origin, destination, rest[0], blocks, reduce, self.type)


@dataclass(frozen=True)
class BulkPrefetch(BulkInstruction):
    """`cp.async.bulk.prefetch`: a hint to bring bytes into L2. It takes an address and a size."""

    has_policy: bool = False

    name = "cp.async.bulk.prefetch"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (U64, S32, *([U64] if self.has_policy else []))

    def ptx(self, address: str, *rest: str) -> str:
        hint = _hints(False, self.has_policy)
        return f"{self.name}.L2.global{hint} [{address}], {', '.join(rest)};"

    def execute(self, warp: Warp, address: Lanes, size: Lanes, *policy: Lanes) -> None:
        for at, count in warp.each_group(address, size):
            check_run(warp, at, count)


@dataclass(frozen=True)
class TensorCopy(BulkInstruction):
    """What the instructions on a box of a tensor share.

    With `four_rows` (`.tile::gather4` or `.tile::scatter4`) the box is one row of a matrix, and
    the coordinates are a column and four rows.
    """

    rank: int
    im2col: bool = False
    has_policy: bool = False
    four_rows: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        require(not self.four_rows or self.rank == 2, "only a matrix has rows to gather or scatter")
        least = 3 if self.im2col else 1
        require(least <= self.rank <= 5, f"the rank must be from {least} to 5, not {self.rank}")

    @property
    def work(self) -> int:
        return 300

    @property
    def needs(self) -> Target | AnyOf:
        return TCGEN05 if self.four_rows else SM_90

    @property
    def _coordinates(self) -> int:
        return 5 if self.four_rows else self.rank

    @property
    def _offsets(self) -> int:
        return self.rank - 2 if self.im2col else 0

    def _tail(self, names: tuple[str, ...]) -> list[str]:
        """The operands that follow the box, the im2col offsets being a vector."""
        return ([braced(names[: self._offsets])] if self.im2col else []) + [*names[self._offsets :]]


@dataclass(frozen=True)
class TensorLoad(TensorCopy):
    """`cp.async.bulk.tensor` into shared memory.

    The operands are the destination, the tensor map, `rank` coordinates and the mbarrier; for
    `im2col`, then `rank - 2` U16 offsets of the filter's tap (W, H, D). With a `cta_group` of
    2 the mbarrier may lie in the destination's peer; a multicast signals, in each pair that it
    writes to, the CTA that is even or odd as the mbarrier's is.
    """

    multicast: bool = False
    cta_group: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("the cta_group", self.cta_group, (1, 2))

    @property
    def name(self) -> str:
        return f"cp.async.bulk.tensor{flag('.cta_group::2', self.cta_group == 2)}"

    @property
    def needs(self) -> Target | AnyOf:
        return TCGEN05 if self.cta_group == 2 else super().needs

    @property
    def operand_types(self) -> tuple[Type, ...]:
        extras = [U16] * self._offsets + ([U16] if self.multicast else [])
        extras += [U64] if self.has_policy else []
        return (U32, U64, *[S32] * self._coordinates, U32, *extras)

    def ptx(self, destination: str, tensor_map: str, *names: str) -> str:
        mnemonic = f"cp.async.bulk.tensor.{self.rank}d.shared::cluster.global"
        mnemonic += flag(".im2col", self.im2col) + flag(".tile::gather4", self.four_rows)
        mnemonic += _ON_MBARRIER + flag(".cta_group::2", self.cta_group == 2)
        mnemonic += _hints(self.multicast, self.has_policy)
        box = f"[{tensor_map}, {braced(names[: self._coordinates])}]"
        operands = [f"[{destination}]", box, f"[{names[self._coordinates]}]"]
        return f"{mnemonic} {', '.join(operands + self._tail(names[self._coordinates + 1 :]))};"

    def execute(self, warp: Warp, *operands: Lanes) -> None:
        for destination, tensor_map, *numbers in warp.each_lane(*operands):
            start, (barrier, *rest) = numbers[: self._coordinates], numbers[self._coordinates :]
            box = box_of(warp, tensor_map, self.rank, start, rest[: self._offsets])
            blocks = rest[self._offsets] if self.multicast else None
            tma.copy_to_shared(warp, box, destination, barrier, blocks, paired=self.cta_group == 2)


@dataclass(frozen=True)
class TensorStore(TensorCopy):
    """`cp.async.bulk.tensor` into global memory, or with a `reduction` such as "add" its `.reduce`.

    The operands are the tensor map, `rank` coordinates and the source. It joins the bulk group.
    """

    reduction: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("the reduction", self.reduction, (None, *_REDUCIBLE))
        require(not (self.reduction and self.four_rows), "a scatter can't reduce")

    @property
    def name(self) -> str:
        return f"cp{flag('.reduce', self.reduction)}.async.bulk.tensor"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (U64, *[S32] * self._coordinates, U32, *([U64] if self.has_policy else []))

    def ptx(self, tensor_map: str, *names: str) -> str:
        mnemonic = f"{self.name}.{self.rank}d.global.shared::cta{qualifier(self.reduction)}"
        mnemonic += flag(".tile::scatter4", self.four_rows)
        mnemonic += (
            f"{flag('.im2col_no_offs', self.im2col)}.bulk_group{_hints(False, self.has_policy)}"
        )
        source, *policy = names[self._coordinates :]
        box = f"[{tensor_map}, {braced(names[: self._coordinates])}]"
        return f"{mnemonic} {', '.join([box, f'[{source}]', *policy])};"

    def execute(self, warp: Warp, *operands: Lanes) -> None:
        for tensor_map, *numbers in warp.each_lane(*operands):
            start, source = numbers[: self._coordinates], numbers[self._coordinates]
            box = box_of(warp, tensor_map, self.rank, start, [0] * self._offsets, writing=True)
            type = box.tensor_map.data_type.type
            if self.reduction and box.tensor_map.data_type.bits < 8:
                warp.fail("tensor-map", "can't reduce elements that are narrower than a byte")
            if self.reduction and (type not in _REDUCIBLE[self.reduction] or type is F64):
                warp.fail("tensor-map", f"has no {self.reduction} for a tensor map of {type}")
            reduce = self._reduce(box.tensor_map.data_type)
            tma.copy_to_global(warp, box.tile(warp, Space.SHARED, source), box, reduce, type)

    def _reduce(self, data_type: DataType) -> tma.Reduction | None:
        if not self.reduction:
            return None
        # Only these flush. An H200 keeps the subnormals of other maps and of `BulkCopy`.
        if data_type in (DataType.FLOAT32_FTZ, DataType.TFLOAT32_FTZ):
            return flushed_add
        return partial(combine, self.reduction)


@dataclass(frozen=True)
class TensorPrefetch(TensorCopy):
    """A hint to bring a box into L2. It takes the tensor map, coordinates and im2col offsets."""

    name = "cp.async.bulk.prefetch.tensor"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (
            U64,
            *[S32] * self._coordinates,
            *[U16] * self._offsets,
            *([U64] if self.has_policy else []),
        )

    def ptx(self, tensor_map: str, *names: str) -> str:
        mnemonic = f"{self.name}.{self.rank}d.L2.global{flag('.im2col', self.im2col)}"
        mnemonic += flag(".tile::gather4", self.four_rows)
        box = f"[{tensor_map}, {braced(names[: self._coordinates])}]"
        operands = ", ".join([box, *self._tail(names[self._coordinates :])])
        return f"{mnemonic}{_hints(False, self.has_policy)} {operands};"

    def execute(self, warp: Warp, tensor_map: Lanes, *rest: Lanes) -> None:
        for (address,) in warp.each_group(tensor_map):
            fetch_tensor_map(warp, address, self.rank, self.im2col)


@dataclass(frozen=True)
class BulkCommit(BulkInstruction):
    """Close the thread's group of bulk copies to global memory."""

    name = "cp.async.bulk.commit_group"

    def ptx(self) -> str:
        return f"{self.name};"

    def execute(self, warp: Warp) -> None:
        warp.bulk_groups.commit(warp.mask)


@dataclass(frozen=True)
class BulkWait(BulkInstruction):
    """Wait for all but the thread's newest `pending` bulk groups; with `read`, for their reads."""

    pending: int = 0
    read: bool = False

    def __post_init__(self) -> None:
        require(self.pending >= 0, f"{self.pending} groups can't be left pending")

    @property
    def name(self) -> str:
        return f"cp.async.bulk.wait_group{flag('.read', self.read)}"

    def ptx(self) -> str:
        return f"{self.name} {self.pending};"

    def execute(self, warp: Warp) -> None:
        warp.bulk_groups.wait(warp, self.pending, reads_only=self.read)
