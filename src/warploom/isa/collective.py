"""Instructions in which the lanes of a warp exchange, compare or combine registers.

The last operand of each, but for `activemask`, is the U32 mask of the lanes that take part.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ..hw.warp import FULL_MASK, WARP_SIZE
from ..ir import F32, PRED, S32, SM_90, U32, U64, AnyOf, Type
from ..machine import Warp
from ..machine.checks.undefined import Source, bits_of, whole_shadow
from ..machine.lanes import LANE_IDS, every_lane, first_lane, flags_of, group_lanes, mask_of
from .floating import FloatExtremum
from .instruction import Collective, DeviceInstruction, Lanes, require
from .spelling import flag, one_of

_REDUCTIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


class MaskedCollective(Collective):
    """A collective whose last operand names its members."""

    def members(self, *operands: Lanes) -> Lanes:
        return operands[-1]

    @property
    def work(self) -> int:
        return 5


def _in_each_group(warp: Warp, mask: Lanes, type: Type, compute: Callable[[int], Any]) -> Lanes:
    """Give each lane `compute(group)`, where its group is the active lanes that name its mask."""
    groups = group_lanes(warp.mask, mask).values()
    if len(groups) == 1:
        return type.dtype.type(compute(warp.mask))
    results = np.zeros(WARP_SIZE, type.dtype)
    for group in groups:
        results[flags_of(group)] = compute(group)
    return results


@dataclass(frozen=True)
class Elect(MaskedCollective):
    """`elect.sync`: give the S32 number of one member, and a predicate that is true only there."""

    name = "elect.sync"
    operand_types = (U32,)
    result_types = (S32, PRED)
    needs = SM_90

    def ptx(self, leader: str, elected: str, mask: str) -> str:
        return f"elect.sync {leader}|{elected}, {mask};"

    def execute(self, warp: Warp, mask: Lanes) -> tuple[Lanes, Lanes]:
        leader = _in_each_group(warp, mask, S32, first_lane)
        return leader, leader == LANE_IDS


@dataclass(frozen=True)
class Shuffle(MaskedCollective):
    """`shfl.sync`: give another lane's value of a 32-bit `type`.

    `mode` is "idx", "up", "down" or "bfly". After the value come two U32s: the lane or distance,
    and the clamp with the segment mask in bits 8 to 12. With `has_predicate`, a second result
    says whether the source was in range.
    """

    mode: str
    type: Type = U32
    has_predicate: bool = False

    moved_operands = (0,)

    def __post_init__(self) -> None:
        one_of("the mode of a shuffle", self.mode, ("idx", "up", "down", "bfly"))
        require(self.type.bits == 32, f"shfl.sync moves 32 bits, not a {self.type}")

    @property
    def name(self) -> str:
        return f"shfl.sync.{self.mode}"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.type, U32, U32, U32)

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (self.type, PRED) if self.has_predicate else (self.type,)

    def ptx(self, *names: str) -> str:
        return f"{self.name}.b32 {'|'.join(names[:-4])}, {', '.join(names[-4:])};"

    def execute(self, warp: Warp, value: Lanes, b: Lanes, c: Lanes, mask: Lanes) -> Lanes:
        takes_all = warp.mask == FULL_MASK and not mask.ndim and mask == FULL_MASK
        if takes_all and not value.ndim and not self.has_predicate:
            return value
        source, in_range = self._sources(b, c)
        if not takes_all and warp.device.check:
            inactive = (mask & np.uint32(warp.mask)) >> source.astype(np.uint32) & 1 == 0
            if readers := warp.mask & mask_of(inactive):
                _note_inactive(warp, int(source[first_lane(readers)]))
            if readers and (warp.moves_shadow or "inactive-lane" not in warp.device.options.allow):
                # All ones are both the shadow bits, and a NaN that can be followed through an MMA.
                bits = bits_of(every_lane(value)[source]) | whole_shadow(inactive, U32.dtype)
                value, source = bits.view(self.type.dtype), LANE_IDS
        if self.has_predicate:
            return every_lane(value)[source], in_range & (not warp.moves_shadow)
        if not value.ndim:
            return value
        # A broadcast gives a scalar, which keeps the arithmetic and branches after it cheap.
        return value[source[0]] if (source == source[0]).all() else value[source]

    def _sources(self, b: Lanes, c: Lanes) -> tuple[Lanes, Lanes]:
        """Return the lane that each lane reads, and whether the one that it named was in range."""
        step, segment = (b & 31).astype(np.int32), (c >> 8 & 31).astype(np.int32)
        first = LANE_IDS & segment
        bound = first | (c & 31).astype(np.int32) & ~segment
        match self.mode:
            case "up":
                source = LANE_IDS - step
            case "down":
                source = LANE_IDS + step
            case "bfly":
                source = LANE_IDS ^ step
            case _:
                source = first | step & ~segment
        in_range = source >= bound if self.mode == "up" else source <= bound
        return np.where(in_range, source, LANE_IDS), in_range


def _note_inactive(warp: Warp, lane: int) -> None:
    """A shuffle from a lane that takes no part gives an undefined value, which may go unused."""
    shape = warp.block.cluster.shape
    if warp.agent.index * WARP_SIZE + lane >= shape.threads:
        reason = f"a CTA of {shape.threads} threads does not have in this warp"
    elif warp.alive >> lane & 1:
        reason = "the mask leaves out"
    else:
        reason = "has exited"
    warp.has_read_undefined = True
    warp.undefined_source = Source(warp.site, f"lane {lane}, which {reason}", "inactive-lane")


@dataclass(frozen=True)
class Vote(MaskedCollective):
    """`vote.sync` on a predicate: "all", "any" and "uni" give a predicate, "ballot" a U32 mask."""

    mode: str

    operand_types = (PRED, U32)

    def __post_init__(self) -> None:
        one_of("the mode of a vote", self.mode, ("all", "any", "uni", "ballot"))

    @property
    def name(self) -> str:
        return f"vote.sync.{self.mode}"

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (U32 if self.mode == "ballot" else PRED,)

    def ptx(self, d: str, a: str, mask: str) -> str:
        return f"{self.name}.{'b32' if self.mode == 'ballot' else 'pred'} {d}, {a}, {mask};"

    def execute(self, warp: Warp, predicate: Lanes, mask: Lanes) -> Lanes:
        def count(group: int) -> int:
            votes = group & mask_of(predicate)
            return {"all": votes == group, "uni": votes in (0, group)}.get(self.mode, votes)

        return _in_each_group(warp, mask, self.result_types[0], count)


@dataclass(frozen=True)
class ActiveMask(DeviceInstruction):
    """`activemask`: the U32 mask of the lanes that happen to run it together."""

    name = "activemask"
    result_types = (U32,)

    def ptx(self, d: str) -> str:
        return f"activemask.b32 {d};"

    def execute(self, warp: Warp) -> Lanes:
        return np.uint32(warp.mask)


@dataclass(frozen=True)
class Match(MaskedCollective):
    """`match.sync` on a U32 or U64.

    "any" gives the mask of the members with this lane's value. "all" gives the mask of the
    members if they agree, and 0 if not, and then a predicate that says which.
    """

    mode: str
    type: Type = U32

    def __post_init__(self) -> None:
        one_of("the mode of a match", self.mode, ("any", "all"))
        one_of("the type of a match", self.type, (U32, U64))

    @property
    def name(self) -> str:
        return f"match.{self.mode}.sync"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.type, U32)

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (U32, PRED) if self.mode == "all" else (U32,)

    def ptx(self, *names: str) -> str:
        return f"{self.name}.b{self.type.bits} {'|'.join(names[:-2])}, {', '.join(names[-2:])};"

    def execute(self, warp: Warp, value: Lanes, mask: Lanes) -> Lanes:
        alike = np.zeros(WARP_SIZE, np.uint32)
        for lanes in group_lanes(warp.mask, value, mask).values():
            alike[flags_of(lanes)] = lanes
        if self.mode == "any":
            return alike
        agree = alike == _in_each_group(warp, mask, U32, lambda group: group)
        return alike * agree, agree


@dataclass(frozen=True)
class WarpReduce(MaskedCollective):
    """`redux.sync`: combine the members' S32s or U32s by add, min, max, and, or or xor."""

    operation: str
    type: Type = S32

    def __post_init__(self) -> None:
        one_of("the operation of redux.sync", self.operation, tuple(_REDUCTIONS))
        one_of("the type of redux.sync", self.type, (S32, U32))

    @property
    def name(self) -> str:
        return f"redux.sync.{self.operation}"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (self.type, U32)

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (self.type,)

    def ptx(self, d: str, a: str, mask: str) -> str:
        type = self.type.name if self.operation in ("add", "min", "max") else "b32"
        return f"{self.name}.{type} {d}, {a}, {mask};"

    def execute(self, warp: Warp, value: Lanes, mask: Lanes) -> Lanes:
        def combine(group: int) -> Any:
            values = every_lane(value)[flags_of(group)]
            return _REDUCTIONS[self.operation].reduce(values, dtype=self.type.dtype)

        return _in_each_group(warp, mask, self.type, combine)


@dataclass(frozen=True)
class FloatWarpReduce(MaskedCollective):
    """`redux.sync.f32`: the "min" or "max" of the members' F32s, or of their `magnitudes`.

    -0 is below +0. A NaN wins if it `propagates_nan`, and otherwise only if all are.
    """

    operation: str
    magnitudes: bool = False
    propagates_nan: bool = False

    needs = AnyOf("sm_100f")
    operand_types = (F32, U32)
    result_types = (F32,)

    def __post_init__(self) -> None:
        one_of("the operation of redux.sync on floats", self.operation, ("min", "max"))

    @property
    def name(self) -> str:
        flags = flag(".abs", self.magnitudes) + flag(".NaN", self.propagates_nan)
        return f"redux.sync.{self.operation}{flags}.f32"

    def ptx(self, d: str, a: str, mask: str) -> str:
        return f"{self.name} {d}, {a}, {mask};"

    def execute(self, warp: Warp, value: Lanes, mask: Lanes) -> Lanes:
        extremum = FloatExtremum(F32, self.operation == "max", self.propagates_nan)
        values = every_lane(np.abs(value) if self.magnitudes else value)
        return _in_each_group(
            warp, mask, F32, lambda group: reduce(extremum.evaluate, values[flags_of(group)])
        )
