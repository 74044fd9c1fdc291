"""The description of a resource's pipeline."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ...frontend.immutable import Immutable
from ...frontend.numeric import Scalar, is_dynamic
from ...layout import rank, size
from ...locations import Location
from ...pipeline import CooperativeGroup, MbarrierArray, PipelineOp
from .enums import PipelineType, SignalingThreads

_THREAD_OPS = (PipelineOp.AsyncThread, PipelineOp.AsyncLoad)
_HARDWARE_OPS = {
    "tma": PipelineOp.TmaLoad,
    "umma": PipelineOp.TCGen05Mma,
    "clcfetch": PipelineOp.ClcLoad,
}


@dataclass(frozen=True, eq=False, kw_only=True)
class PipelineConfig(Immutable):
    """A pipeline of `num_stages` stages, and who signals its barriers. Use the `create_` methods.

    The groups count arrivals, and are checked against the tasks. `num_bytes` is what each arming
    of a stage expects. `cta_layout_vmnk` is the cluster, and `mcast_mode_mn` says whether CTAs
    with the same M, and with the same N, share TMA copies. `interleave_stride` is one number, or
    one each for acquire, commit, wait and release. With `advance_on_acquire` or `advance_on_wait`
    a task can hold several stages: it works on the newest, and commits or releases the oldest.
    """

    pipeline_type: PipelineType
    num_stages: int
    producer_group: CooperativeGroup
    consumer_group: CooperativeGroup
    num_bytes: Scalar = 0
    cta_layout_vmnk: Any = None
    mcast_mode_mn: tuple[int, int] = (1, 1)
    barrier_ptr: Any = None
    producer_signaling_threads: SignalingThreads = SignalingThreads.All
    consumer_signaling_threads: SignalingThreads = SignalingThreads.All
    consumer_wait_signaling_threads: SignalingThreads | None = None
    num_bytes_per_warp_per_cta: int | None = None
    interleave_stride: int | tuple[int, int, int, int] = 1
    advance_on_acquire: bool = False
    advance_on_wait: bool = False
    async_producer_op: PipelineOp = PipelineOp.AsyncThread
    umma_consumer_producer_op: PipelineOp = PipelineOp.AsyncThread
    # The full and empty barriers, in the copy that `MemoryResource.create_pipeline` is given.
    barriers: tuple[MbarrierArray, MbarrierArray] | None = field(default=None, repr=False)
    location: Location | None = field(default=None, repr=False)  # Of the `create_` call.

    def __post_init__(self) -> None:
        if not isinstance(self.pipeline_type, PipelineType):
            raise TypeError(f"pipeline_type must be a PipelineType, not {self.pipeline_type!r}")
        if is_dynamic(self.num_stages) or self.num_stages < 1:
            raise ValueError(f"num_stages must be a constant of 1 or more, not {self.num_stages}")
        object.__setattr__(self, "num_stages", int(self.num_stages))
        for name in ("producer_group", "consumer_group"):
            if not isinstance(getattr(self, name), CooperativeGroup):
                raise TypeError(f"{name} must be a CooperativeGroup, not {getattr(self, name)!r}")
        for name in ("producer", "consumer", "consumer_wait"):
            threads = getattr(self, f"{name}_signaling_threads")
            if threads is not None or name != "consumer_wait":
                SignalingThreads.validate(threads, f"{name}_signaling_threads")
        for op in (self.async_producer_op, self.umma_consumer_producer_op):
            if op not in _THREAD_OPS:
                raise ValueError(
                    f"threads produce by PipelineOp.AsyncThread or AsyncLoad, not {op}"
                )
            if op is PipelineOp.AsyncLoad and self._producer_op is not op:
                raise ValueError(
                    "PipelineOp.AsyncLoad goes in the async_producer_op of AsyncAsync, or the "
                    f"umma_consumer_producer_op of AsyncUmma; this is {self.pipeline_type.name}"
                )
        counts_bytes = self.pipeline_type.producer_kind in ("tma", "clcfetch")
        if counts_bytes and not is_dynamic(self.num_bytes) and self.num_bytes < 1:
            raise ValueError(f"num_bytes must be positive, not {self.num_bytes}")
        if len(self.strides) != 4 or not all(isinstance(n, int) and n > 0 for n in self.strides):
            raise ValueError(
                "interleave_stride must be a positive integer or a tuple of four, "
                f"not {self.interleave_stride!r}"
            )
        if not isinstance(self.mcast_mode_mn, tuple | list) or len(self.mcast_mode_mn) != 2:
            raise ValueError(f"mcast_mode_mn must be a pair of flags, not {self.mcast_mode_mn!r}")
        layout = self.cta_layout_vmnk
        if layout is None and self.pipeline_type.name not in ("AsyncAsync", "TmaAsync"):
            raise ValueError(f"a {self.pipeline_type.name} pipeline needs cta_layout_vmnk")
        if layout is not None and (rank(layout) != 4 or is_dynamic(size(layout))):
            raise ValueError(f"cta_layout_vmnk must be static and have four modes, not {layout}")

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides of acquire, commit, wait and release."""
        stride = self.interleave_stride
        return tuple(stride) if isinstance(stride, tuple | list) else (stride,) * 4

    @property
    def _producer_op(self) -> PipelineOp:
        """How the producer arrives."""
        if self.pipeline_type is PipelineType.AsyncAsync:
            return self.async_producer_op
        if self.pipeline_type is PipelineType.AsyncUmma:
            return self.umma_consumer_producer_op
        return _HARDWARE_OPS[self.pipeline_type.producer_kind]

    @property
    def _consumer_op(self) -> PipelineOp:
        """How the consumer arrives."""
        return _HARDWARE_OPS.get(self.pipeline_type.consumer_kind, PipelineOp.AsyncThread)

    @property
    def cluster_vmnk(self) -> tuple[int, ...]:
        """The four extents of the cluster."""
        layout = self.cta_layout_vmnk
        return tuple(1 if layout is None else int(size(layout, mode=[mode])) for mode in range(4))

    @staticmethod
    def create_async_async_pipeline_cfg(
        num_stages: int,
        producer_group: CooperativeGroup,
        consumer_group: CooperativeGroup,
        cta_layout_vmnk: Any = None,
        *,
        producer_op: PipelineOp | None = None,
        **options: Any,
    ) -> PipelineConfig:
        """Threads fill and threads read. `producer_op` is `async_producer_op`."""
        if producer_op is not None:
            options["async_producer_op"] = producer_op
        groups = producer_group, consumer_group
        return _make(PipelineType.AsyncAsync, num_stages, 0, groups, cta_layout_vmnk, options)

    @staticmethod
    def create_tma_async_pipeline_cfg(
        num_stages: int,
        num_bytes: Scalar,
        producer_group: CooperativeGroup,
        consumer_group: CooperativeGroup,
        cta_layout_vmnk: Any = None,
        **options: Any,
    ) -> PipelineConfig:
        """TMA fills and threads read. `consumer_group` may count warps or threads."""
        groups = producer_group, consumer_group
        return _make(PipelineType.TmaAsync, num_stages, num_bytes, groups, cta_layout_vmnk, options)

    @staticmethod
    def create_tma_umma_pipeline_cfg(
        num_stages: int,
        num_bytes: Scalar,
        producer_group: CooperativeGroup,
        consumer_group: CooperativeGroup,
        cta_layout_vmnk: Any,
        **options: Any,
    ) -> PipelineConfig:
        """TMA fills and tcgen05 reads."""
        groups = producer_group, consumer_group
        return _make(PipelineType.TmaUmma, num_stages, num_bytes, groups, cta_layout_vmnk, options)

    @staticmethod
    def create_umma_async_pipeline_cfg(
        num_stages: int,
        producer_group: CooperativeGroup,
        consumer_group: CooperativeGroup,
        cta_layout_vmnk: Any,
        **options: Any,
    ) -> PipelineConfig:
        """tcgen05 fills and threads read."""
        groups = producer_group, consumer_group
        return _make(PipelineType.UmmaAsync, num_stages, 0, groups, cta_layout_vmnk, options)

    @staticmethod
    def create_async_umma_pipeline_cfg(
        num_stages: int,
        producer_group: CooperativeGroup,
        consumer_group: CooperativeGroup,
        cta_layout_vmnk: Any,
        *,
        producer_op: PipelineOp | None = None,
        **options: Any,
    ) -> PipelineConfig:
        """Threads fill and tcgen05 reads. `producer_op` is `umma_consumer_producer_op`."""
        if producer_op is not None:
            options["umma_consumer_producer_op"] = producer_op
        groups = producer_group, consumer_group
        return _make(PipelineType.AsyncUmma, num_stages, 0, groups, cta_layout_vmnk, options)

    @staticmethod
    def create_umma_umma_pipeline_cfg(
        num_stages: int,
        producer_group: CooperativeGroup,
        consumer_group: CooperativeGroup,
        cta_layout_vmnk: Any,
        **options: Any,
    ) -> PipelineConfig:
        """tcgen05 fills and tcgen05 reads."""
        groups = producer_group, consumer_group
        return _make(PipelineType.UmmaUmma, num_stages, 0, groups, cta_layout_vmnk, options)

    @staticmethod
    def create_clc_fetch_async_pipeline_cfg(
        num_stages: int,
        num_bytes: Scalar,
        producer_group: CooperativeGroup,
        consumer_group: CooperativeGroup,
        cta_layout_vmnk: Any,
        **options: Any,
    ) -> PipelineConfig:
        """Cluster launch control fills and threads read."""
        kind, groups = PipelineType.ClcFetchAsync, (producer_group, consumer_group)
        return _make(kind, num_stages, num_bytes, groups, cta_layout_vmnk, options)


def _make(
    pipeline_type: PipelineType,
    num_stages: int,
    num_bytes: Scalar,
    groups: tuple[CooperativeGroup, CooperativeGroup],
    cluster: Any,
    options: dict[str, Any],
) -> PipelineConfig:
    return PipelineConfig(
        pipeline_type=pipeline_type,
        num_stages=num_stages,
        num_bytes=num_bytes,
        producer_group=groups[0],
        consumer_group=groups[1],
        cta_layout_vmnk=cluster,
        location=Location.of_caller(),
        **options,
    )
