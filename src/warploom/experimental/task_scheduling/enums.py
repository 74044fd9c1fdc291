"""The kinds of pipelines, signals, work and steps."""

from __future__ import annotations

from enum import Enum, IntFlag

from .guards import SKIPPABLE, BlockGuard, Every, IterationPredicate, OpaqueCondition

__all__ = [
    "SKIPPABLE", "BlockGuard", "Every", "IterationPredicate", "OpaqueCondition",
    "PipelineGroupMode", "PipelineType", "ScheduleStage", "SignalingThreads", "TileSchedulerType",
    "WorkAttr",
]  # fmt: skip


class PipelineType(Enum):
    """The kind of a pipeline, named for its producer and then its consumer."""

    AsyncAsync = "AsyncAsync"
    TmaAsync = "TmaAsync"
    TmaUmma = "TmaUmma"
    UmmaAsync = "UmmaAsync"
    AsyncUmma = "AsyncUmma"
    UmmaUmma = "UmmaUmma"
    ClcFetchAsync = "ClcFetchAsync"

    @property
    def producer_kind(self) -> str:
        """One of "async", "tma", "umma" and "clcfetch"."""
        return self.name.lower().removesuffix(self.consumer_kind)

    @property
    def consumer_kind(self) -> str:
        """Either "async" or "umma"."""
        return "umma" if self.name.endswith("Umma") else "async"

    @property
    def has_umma(self) -> bool:
        """Whether tcgen05 works at either end."""
        return "Umma" in self.name


class TileSchedulerType(Enum):
    """Whether a CTA's tiles follow from its index, or are fetched from the hardware."""

    StaticPersistent = "StaticPersistent"
    ClcDynamicPersistent = "ClcDynamicPersistent"


class PipelineGroupMode(Enum):
    """Which barriers the members of a `PipelineGroup` share.

    `Merge` has one consumer, which releases all members at once. `Fork` has one producer, which
    commits them at once. `FusedMerge` is a `Merge` whose consumer also waits for them at once.
    """

    Merge = "Merge"
    Fork = "Fork"
    FusedMerge = "FusedMerge"


class SignalingThreads(IntFlag):
    """Who operates the barriers of one side of a pipeline.

    `CtaLeader` is one CTA of the cluster; in a pipeline with tcgen05 at an end, the first CTA
    of each pair. With `TaskWarpLeader`, only a task's first warp arms the barrier that counts
    bytes. Those two combine; `All` stands alone.
    """

    All = 1
    CtaLeader = 2
    TaskWarpLeader = 4

    @classmethod
    def is_valid_combination(cls, value: SignalingThreads) -> bool:
        """Whether `value` is `All`, or one or both of the leaders."""
        leaders = cls.CtaLeader, cls.TaskWarpLeader, cls.CtaLeader | cls.TaskWarpLeader
        return isinstance(value, cls) and value in (cls.All, *leaders)

    @classmethod
    def validate(cls, value: SignalingThreads, field_name: str) -> None:
        """Raise a ValueError that names the field, unless `value` is a valid combination."""
        if not cls.is_valid_combination(value):
            raise ValueError(
                f"{field_name} must be SignalingThreads.All, CtaLeader, TaskWarpLeader or "
                f"CtaLeader | TaskWarpLeader, not {value!r}"
            )

    def has_cta_leader(self) -> bool:
        """Whether only one CTA of the cluster signals."""
        return SignalingThreads.CtaLeader in self

    def has_task_warp_leader(self) -> bool:
        """Whether only the task's first warp arms the barrier."""
        return SignalingThreads.TaskWarpLeader in self


class WorkAttr(IntFlag):
    """What the verifier may assume of a work method. `AUXILIARY` work touches no guarded data."""

    NONE = 0
    AUXILIARY = 1

    @classmethod
    def is_valid_combination(cls, value: WorkAttr) -> bool:
        """Whether `value` holds known flags only."""
        return isinstance(value, cls) and value in (cls.NONE, cls.AUXILIARY)

    @classmethod
    def validate(cls, value: WorkAttr, field_name: str) -> None:
        """Raise a ValueError that names the field, unless `value` is a valid combination."""
        if not cls.is_valid_combination(value):
            raise ValueError(f"{field_name} must be WorkAttr.NONE or AUXILIARY, not {value!r}")

    def is_auxiliary(self) -> bool:
        """Whether the work is exempt from the checks of order."""
        return WorkAttr.AUXILIARY in self


class ScheduleStage(Enum):
    """What one step of a schedule does. `str` gives its label in the printed table."""

    ConsumerAuxWork = "ConsumerAuxWork"
    ConsumerRelease = "ConsumerRelease"
    ConsumerTryWait = "ConsumerTryWait"
    ConsumerWait = "ConsumerWait"
    ConsumerWork = "ConsumerWork"
    ProducerAuxWork = "ProducerAuxWork"
    ProducerTryAcquire = "ProducerTryAcquire"
    ProducerAcquire = "ProducerAcquire"
    ProducerCommit = "ProducerCommit"
    ProducerWork = "ProducerWork"

    def __str__(self) -> str:
        return _LABELS[self.name]


_LABELS = {
    "ConsumerAuxWork": "ConsAux",
    "ConsumerRelease": "<-ConsRel",
    "ConsumerTryWait": "ConsTrW",
    "ConsumerWait": "->ConsWai",
    "ConsumerWork": "ConsWrk",
    "ProducerAuxWork": "ProdAux",
    "ProducerTryAcquire": "ProdTrA",
    "ProducerAcquire": "ProdAcq<-",
    "ProducerCommit": "ProdCmt->",
    "ProducerWork": "ProdWrk",
}
