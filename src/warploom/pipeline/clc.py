"""The pipeline that brings cluster launch control's responses to a cluster."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from .. import ir
from ..cute import arch
from ..cute.arch.mbarrier import arm_in_scope
from ..cute.pointer import Pointer
from ..frontend.control.branches import only_if
from ..frontend.numeric import Scalar
from ..frontend.user_op import public_op
from ..layout import Layout
from .agents import CooperativeGroup, PipelineOp
from .barriers import MbarrierArray
from .base import ArmedPipeline, make_barriers, require_target
from .initialization import publish_barriers
from .sharing import Sharing


@dataclass(frozen=True, eq=False)
class PipelineClcFetchAsync(ArmedPipeline):
    """A pipeline of cluster launch control responses, which the whole cluster reads.

    The producer is one warp of CTA 0. When it acquires a stage, its lane r arms the full barrier in
    the CTA of rank r. Every consumer thread releases a stage in CTA 0.
    """

    num_blocks: int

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
        defer_sync: bool = False,
        name: str = "",
    ) -> Self:
        """Initialise the barriers, and return the pipeline; see `PipelineAsync.create`.

        `tx_count` is the 16 bytes of a response, and `cta_layout_vmnk` the cluster's layout.
        `consumer_group` counts the consumer threads of all its CTAs.
        """
        require_target(ir.BLACKWELL_FAMILIES, cls.__name__)
        producer = PipelineOp.ClcLoad, producer_group
        consumer = PipelineOp.AsyncThread, consumer_group
        barriers = make_barriers(barrier_storage, num_stages, producer, consumer, tx_count)
        if not defer_sync:
            publish_barriers(cta_layout_vmnk)
        return cls._over(*barriers, Sharing(cta_layout_vmnk))

    @classmethod
    def _over(cls, full: MbarrierArray, empty: MbarrierArray, sharing: Sharing) -> Self:
        """Return the pipeline of barriers that exist already."""
        ctas = arch.cluster_size().static_value
        if ctas not in (None, sharing.ctas):
            raise ValueError(
                f"cluster launch control answers all {ctas} CTAs of the cluster, so "
                f"cta_layout_vmnk must have that many, not {sharing.ctas}"
            )
        producer_rank = 0 if sharing.ctas > 1 else None
        return cls(full, empty, full.num_stages, None, producer_rank, sharing.ctas)

    def _arm(self, stage: Scalar, tx_count: Scalar) -> None:
        if self.num_blocks == 1:
            super()._arm(stage, tx_count)
            return
        barrier, lane = self.sync_object_full.get_barrier(stage), arch.lane_idx()
        with only_if(lane < self.num_blocks):
            arm_in_scope(self.sync_object_full._scope, barrier, tx_count, lane)
