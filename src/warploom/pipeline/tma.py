"""Pipelines with the TMA unit at one end."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from ..cute import arch
from ..cute.arch import WARP_SIZE, divergence
from ..cute.pointer import Pointer
from ..frontend.control.branches import only_if
from ..frontend.numeric import Boolean, Int32, Scalar, Uint32
from ..frontend.user_op import public_op
from ..layout import Layout
from .agents import Agent, CooperativeGroup, PipelineOp, check_group
from .barriers import MbarrierArray, TmaStoreFence
from .base import ArmedPipeline, make_barriers
from .initialization import publish_barriers
from .sharing import Sharing
from .state import PipelineState


@dataclass(frozen=True, eq=False)
class PipelineTmaAsync(ArmedPipeline):
    """A pipeline that TMA loads fill, perhaps by multicast, and that threads or WGMMAs read.

    Each producer warp arrives once, in `producer_acquire`, and passes `producer_get_barrier` to
    `cute.copy` as `tma_bar_ptr`. Each consumer warp arrives once in every CTA whose copies land in
    this one's stage: lane r does so in the CTA of rank r.
    """

    is_signaling_thread: Boolean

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
        tidx: Scalar = None,
        mcast_mode_mn: tuple[int, int] = (1, 1),
        enable_multicast_signaling: bool = False,
        defer_sync: bool = False,
        name: str = "",
    ) -> Self:
        """Initialise the barriers, and return the pipeline. Every thread of the CTA calls this.

        - `num_stages` is the number of stages, a constant.
        - `producer_group` counts the producer warps, usually as `CooperativeGroup(Agent.Thread)`
          for one.
        - `consumer_group` counts one arrival for each consumer warp of each CTA that shares a
          multicast with this one, itself included.
        - `tx_count` is the bytes that TMA writes to one stage of this CTA.
        - `cta_layout_vmnk` is the cluster's layout, with the modes (V, M, N, K). By default there
          is no cluster.
        - `tidx` is the thread's index among the consumers. By default its lane is used.
        - `mcast_mode_mn` says whether CTAs with the same M coordinate share copies, as they do of
          A, and whether those with the same N do, as of B.
        - With `enable_multicast_signaling`, `consumer_group` is just this CTA's consumers, and the
          pipeline works out the arrivals.
        - `barrier_storage`, `defer_sync` and `name` are as for `PipelineAsync.create`.
        """
        check_group(consumer_group)
        sharing = Sharing(cta_layout_vmnk, mcast_mode_mn)
        if enable_multicast_signaling:
            arrivals = consumer_group.warps * sharing.count
        else:
            arrivals = consumer_group.arrivals(one_per_warp=True)
        producer = PipelineOp.TmaLoad, producer_group
        consumer = PipelineOp.AsyncThread, CooperativeGroup(Agent.Thread, arrivals)
        barriers = make_barriers(barrier_storage, num_stages, producer, consumer, tx_count)
        pipeline = cls._over(*barriers, sharing, tidx)
        if not defer_sync:
            publish_barriers(cta_layout_vmnk)
        return pipeline

    @staticmethod
    @public_op
    def init_empty_barrier_arrive_signal(
        cta_layout_vmnk: Layout, tidx: Scalar, mcast_mode_mn: tuple[int, int] = (1, 1)
    ) -> tuple[Scalar, Boolean]:
        """Return the rank of the CTA in which a thread releases a stage, and whether it does.

        They are the `consumer_mask` and `is_signaling_thread` of a subclass with its own `create`.
        """
        sharing = Sharing(cta_layout_vmnk, mcast_mode_mn)
        rank, signals = sharing.release_target(Int32(tidx) % WARP_SIZE)
        return arch.block_idx_in_cluster() if rank is None else rank, signals

    @classmethod
    def _over(
        cls, full: MbarrierArray, empty: MbarrierArray, sharing: Sharing, tidx: Scalar = None
    ) -> Self:
        """Return the pipeline of barriers that exist already."""
        lane = arch.lane_idx() if tidx is None else Int32(tidx) % WARP_SIZE
        return cls(full, empty, full.num_stages, None, *sharing.release_target(lane))

    @public_op
    def consumer_release(self, state: PipelineState) -> None:
        """Mark the state's stage as empty on behalf of the warp, once all its lanes are here."""
        arch.sync_warp(Uint32.wrap(divergence.members("consumer_release")))
        with only_if(self.is_signaling_thread):
            super().consumer_release(state)


@dataclass(frozen=True, eq=False)
class PipelineTmaStore:
    """A pipeline of shared-memory buffers that threads fill and TMA stores drain.

    It has no barriers and no state: the thread that issues the stores also commits and acquires.
    """

    sync_object_full: TmaStoreFence
    num_stages: int

    @classmethod
    @public_op
    def create(cls, *, num_stages: int, producer_group: CooperativeGroup | None = None) -> Self:
        """Return a pipeline of `num_stages` buffers. `producer_group` is ignored."""
        return cls(TmaStoreFence(num_stages), num_stages)

    @public_op
    def producer_commit(self) -> None:
        """Commit the TMA stores from one buffer as a group."""
        self.sync_object_full.arrive()

    @public_op
    def producer_acquire(self) -> None:
        """Wait until the oldest buffer has been read, so that it can be filled again."""
        self.sync_object_full.wait()

    @public_op
    def producer_tail(self) -> None:
        """Wait until every buffer has been read. A CTA must not exit before that."""
        self.sync_object_full.tail()
