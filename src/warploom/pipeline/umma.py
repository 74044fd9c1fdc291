"""Pipelines with Blackwell's tensor cores at one end, or at both.

That end arrives by `tcgen05.commit`: once for each warp, when the MMAs and copies that its elected
lane has issued are done. Of a pair of CTAs, only the leader, which is the even one, works at that
end.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from .. import ir
from ..cute.nvgpu.tcgen05 import CtaGroup
from ..cute.pointer import Pointer
from ..frontend.control.branches import only_if
from ..frontend.numeric import Scalar
from ..frontend.user_op import public_op
from ..layout import Layout
from .agents import Agent, CooperativeGroup, PipelineOp, check_group
from .barriers import MbarrierArray
from .base import ArmedPipeline, PipelineAsync, make_barriers, require_target
from .initialization import publish_barriers
from .sharing import Sharing
from .state import PipelineState

_UMMA, _THREAD = PipelineOp.TCGen05Mma, PipelineOp.AsyncThread


@dataclass(frozen=True, eq=False)
class _UmmaPipeline(PipelineAsync):
    """On the UMMA side, a mask has a bit for each CTA in which to arrive."""

    is_leader_cta: Any
    cta_group: CtaGroup

    _consumer_op: ClassVar[PipelineOp] = _UMMA

    @classmethod
    @public_op
    def create(  # type: ignore[override]
        cls,
        *,
        num_stages: int,
        producer_group: CooperativeGroup,
        consumer_group: CooperativeGroup,
        barrier_storage: Pointer | None = None,
        cta_layout_vmnk: Layout | None = None,
        defer_sync: bool = False,
        name: str = "",
    ) -> Self:
        """Initialise the barriers, and return the pipeline; see `PipelineAsync.create`.

        The MMA side arrives once for each warp, when its MMAs are done. `cta_layout_vmnk` is the
        cluster's layout, whose first mode is 2 for 2-CTA MMAs. Only the leader CTA of a pair, the
        even one, then calls the MMA side, and a group of threads counts those of both CTAs.
        """
        require_target(ir.TCGEN05, cls.__name__)
        producer, consumer = (cls._producer_op, producer_group), (cls._consumer_op, consumer_group)
        pipeline = cls._over(
            *make_barriers(barrier_storage, num_stages, producer, consumer),
            Sharing(cta_layout_vmnk),
        )
        if not defer_sync:
            publish_barriers(cta_layout_vmnk)
        return pipeline

    @classmethod
    def _over(cls, full: MbarrierArray, empty: MbarrierArray, sharing: Sharing) -> Self:
        """Return the pipeline of barriers that exist already."""
        masks, group = cls._masks(sharing), CtaGroup(sharing.cta_group)
        return cls(full, empty, full.num_stages, *masks, sharing.is_leader, group)

    @public_op
    def producer_tail(self, state: PipelineState) -> None:
        """Wait until every stage is released, if this CTA is one that acquires them."""
        with only_if(self._producer_op is not _UMMA or self.is_leader_cta):
            super().producer_tail(state)

    @staticmethod
    def _masks(sharing: Sharing) -> tuple[Scalar, Scalar]:
        return None, None

    def _arrive(self, barriers: MbarrierArray, state: PipelineState, mask: Scalar) -> None:
        barriers.arrive(self._stage(state), mask, self.cta_group)


@dataclass(frozen=True, eq=False)
class PipelineUmmaUmma(_UmmaPipeline):
    """A pipeline of TMEM stages that one warp's tcgen05 work fills, and another's reads."""

    _producer_op = _UMMA


@dataclass(frozen=True, eq=False)
class PipelineUmmaAsync(_UmmaPipeline):
    """A pipeline of accumulators in TMEM that tcgen05 MMAs fill and threads read.

    With 2-CTA MMAs, a commit arrives in both CTAs, and every thread releases in the leader.
    """

    _producer_op = _UMMA
    _consumer_op = _THREAD

    @staticmethod
    def _masks(sharing: Sharing) -> tuple[Scalar, Scalar]:
        return sharing.pair_mask, sharing.leader


@dataclass(frozen=True, eq=False)
class PipelineAsyncUmma(_UmmaPipeline):
    """A pipeline of operands that threads fill and tcgen05 MMAs read.

    With 2-CTA MMAs, every thread commits in the leader, and a release arrives in both CTAs.
    """

    @staticmethod
    def _masks(sharing: Sharing) -> tuple[Scalar, Scalar]:
        return sharing.leader, sharing.pair_mask


@dataclass(frozen=True, eq=False)
class PipelineTmaUmma(ArmedPipeline, _UmmaPipeline):
    """A pipeline of operands that TMA loads fill, perhaps by multicast, and tcgen05 MMAs read.

    With 2-CTA MMAs, both CTAs acquire a stage and copy into it, but only the leader arms its full
    barrier, on which the copies of both complete. A release arrives in every CTA that fills the
    stage.
    """

    @classmethod
    @public_op
    def create(  # type: ignore[override]
        cls,
        *,
        num_stages: int,
        producer_group: CooperativeGroup,
        consumer_group: CooperativeGroup,
        tx_count: Scalar,
        barrier_storage: Pointer | None = None,
        cta_layout_vmnk: Layout | None = None,
        mcast_mode_mn: tuple[int, int] = (1, 1),
        enable_multicast_signaling: bool = False,
        defer_sync: bool = False,
        name: str = "",
    ) -> Self:
        """Initialise the barriers, and return the pipeline; see `PipelineTmaAsync.create`.

        With 2-CTA MMAs, `tx_count` is the bytes of both CTAs, and a pair counts as one consumer.
        """
        require_target(ir.TCGEN05, cls.__name__)
        check_group(consumer_group)
        sharing = Sharing(cta_layout_vmnk, mcast_mode_mn)
        if enable_multicast_signaling:
            consumer_group = CooperativeGroup(Agent.Thread, consumer_group.warps * sharing.count)
        producer, consumer = (PipelineOp.TmaLoad, producer_group), (_UMMA, consumer_group)
        barriers = make_barriers(barrier_storage, num_stages, producer, consumer, tx_count)
        if not defer_sync:
            publish_barriers(cta_layout_vmnk)
        return cls._over(*barriers, sharing)

    @staticmethod
    def _masks(sharing: Sharing) -> tuple[Scalar, Scalar]:
        return None, sharing.multicast_mask

    def _arm(self, stage: Scalar, tx_count: Scalar) -> None:
        with only_if(self.is_leader_cta):
            super()._arm(stage, tx_count)


@dataclass(frozen=True, eq=False)
class PipelineTmaMultiConsumersAsync(ArmedPipeline):
    """A pipeline that TMA fills, and that both MMAs and threads of the same CTA read."""

    @classmethod
    @public_op
    def create(  # type: ignore[override]
        cls,
        *,
        num_stages: int,
        producer_group: CooperativeGroup,
        consumer_group_umma: CooperativeGroup,
        consumer_group_async: CooperativeGroup,
        tx_count: Scalar,
        barrier_storage: Pointer | None = None,
        cta_layout_vmnk: Layout | None = None,
        defer_sync: bool = False,
        name: str = "",
    ) -> Self:
        """Initialise the barriers, and return the pipeline; see `PipelineTmaAsync.create`.

        A stage is empty when each warp of `consumer_group_umma` and each thread of
        `consumer_group_async` has released it. `cta_layout_vmnk` must have one CTA.
        """
        require_target(ir.TCGEN05, cls.__name__)
        if Sharing(cta_layout_vmnk).ctas > 1:
            raise ValueError(
                f"{cls.__name__} is for one CTA, not the cluster {cta_layout_vmnk}; "
                "use a PipelineTmaUmma and a PipelineTmaAsync"
            )
        check_group(consumer_group_umma)
        check_group(consumer_group_async)
        arrivals = consumer_group_umma.arrivals(one_per_warp=True) + consumer_group_async.threads
        producer = PipelineOp.TmaLoad, producer_group
        consumer = PipelineOp.Composite, CooperativeGroup(Agent.Thread, arrivals)
        full, empty = make_barriers(barrier_storage, num_stages, producer, consumer, tx_count)
        if not defer_sync:
            publish_barriers()
        return cls(full, empty, num_stages, None, None)

    @public_op
    def consumer_release(  # type: ignore[override]
        self, state: PipelineState, op_type: PipelineOp
    ) -> None:
        """Release a stage for a warp's MMAs (`TCGen05Mma`), or for a thread (`AsyncThread`)."""
        if op_type not in (_UMMA, _THREAD):
            raise ValueError(f"a stage is released by {_UMMA} or {_THREAD}, not {op_type}")
        self.sync_object_empty.recast_to_new_op_type(op_type).arrive(self._stage(state))
