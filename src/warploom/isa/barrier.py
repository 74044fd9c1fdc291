"""The barriers of a warp, a CTA and a cluster."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..ir import PRED, S32, SM_90, U32, Type
from ..machine import Waiting, Warp
from ..machine.lanes import mask_of
from .instruction import Collective, Lanes
from .spelling import flag, one_of


@dataclass(frozen=True)
class WarpSync(Collective):
    """`bar.warp.sync`: wait for the lanes in a U32 mask, and order their memory accesses."""

    name = "bar.warp.sync"
    operand_types = (U32,)
    only_computes = False

    def ptx(self, mask: str) -> str:
        return f"bar.warp.sync {mask};"

    def members(self, mask: Lanes) -> Lanes:
        return mask

    def execute(self, warp: Warp, mask: Lanes) -> None:
        """The simulator has already gathered and ordered the lanes."""


class BlockBarrier(Collective):
    """What the instructions on a CTA's 16 barriers share."""

    aligned: bool
    only_computes = False

    @property
    def is_aligned(self) -> bool:
        return self.aligned

    @property
    def work(self) -> int:
        return 10

    @property
    def _stem(self) -> str:
        return "bar" if self.aligned else "barrier"


@dataclass(frozen=True)
class BarrierSync(BlockBarrier):
    """`bar.sync`: arrive at a barrier, and wait for the others.

    The operands are S32s: the barrier's number and, if `has_count`, how many threads take part.
    Without a count the whole CTA does.
    """

    has_count: bool = False
    aligned: bool = True

    @property
    def name(self) -> str:
        return f"{self._stem}.sync"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (S32, S32) if self.has_count else (S32,)

    def ptx(self, *operands: str) -> str:
        return f"{self.name} {', '.join(operands)};"

    def execute(self, warp: Warp, *operands: Lanes) -> Waiting[None]:
        yield from warp.block.arrive(warp, *operands).wait(warp)


@dataclass(frozen=True)
class BarrierArrive(BlockBarrier):
    """`bar.arrive`: arrive without waiting. The operands are the S32 number and thread count."""

    aligned: bool = True

    operand_types = (S32, S32)

    @property
    def name(self) -> str:
        return f"{self._stem}.arrive"

    def ptx(self, barrier: str, count: str) -> str:
        return f"{self.name} {barrier}, {count};"

    def execute(self, warp: Warp, barrier: Lanes, count: Lanes) -> None:
        warp.block.arrive(warp, barrier, count)


@dataclass(frozen=True)
class BarrierReduce(BlockBarrier):
    """`bar.red`: as `BarrierSync`, with a predicate as the last operand.

    "popc" gives the S32 number of threads in which it is true; "and" and "or" give a predicate.
    """

    operation: str
    has_count: bool = False
    aligned: bool = True

    def __post_init__(self) -> None:
        one_of("the operation of bar.red", self.operation, ("popc", "and", "or"))

    @property
    def name(self) -> str:
        return f"{self._stem}.red.{self.operation}"

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return (S32, S32, PRED) if self.has_count else (S32, PRED)

    @property
    def result_types(self) -> tuple[Type, ...]:
        return (S32 if self.operation == "popc" else PRED,)

    def ptx(self, *names: str) -> str:
        return f"{self.name}.{'u32' if self.operation == 'popc' else 'pred'} {', '.join(names)};"

    def execute(self, warp: Warp, *operands: Lanes) -> Waiting[Lanes]:
        tally = warp.block.arrive(warp, *operands[:-1])
        tally.votes += warp.mask.bit_count()
        tally.true_votes += (warp.mask & mask_of(operands[-1])).bit_count()
        yield from tally.wait(warp)
        if self.operation == "popc":
            return np.int32(tally.true_votes)
        return np.bool_(
            tally.true_votes == tally.votes if self.operation == "and" else tally.true_votes
        )


class ClusterBarrier(Collective):
    """What the two halves of the cluster's barrier share. Unaligned, each lane goes alone."""

    aligned: bool
    needs = SM_90

    @property
    def is_aligned(self) -> bool:
        return self.aligned

    def members(self) -> int:
        return U32.high if self.aligned else 0

    def ptx(self) -> str:
        return f"{self.name}{flag('.aligned', self.aligned)};"


@dataclass(frozen=True)
class ClusterArrive(ClusterBarrier):
    """`barrier.cluster.arrive`. A `relaxed` one publishes only what a fence has released."""

    relaxed: bool = False
    aligned: bool = False

    @property
    def name(self) -> str:
        return f"barrier.cluster.arrive{flag('.relaxed', self.relaxed)}"

    def execute(self, warp: Warp) -> None:
        warp.block.cluster.barrier.arrive(warp, self.relaxed)


@dataclass(frozen=True)
class ClusterWait(ClusterBarrier):
    """`barrier.cluster.wait`: wait until every thread of the cluster has arrived or exited."""

    aligned: bool = False

    name = "barrier.cluster.wait"

    def execute(self, warp: Warp) -> Waiting[None]:
        yield from warp.block.cluster.barrier.wait(warp)
