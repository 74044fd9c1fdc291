"""The things that tasks read and write."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...cute import arch
from ...pipeline import PipelineAsync
from .emitter.barriers import make_pipeline
from .model.steps import VERBS, Action, Side
from .pipeline_config import PipelineConfig
from .recorder import recorder_for
from .work import StageInfo, consumer_work, producer_work

if TYPE_CHECKING:
    from .memory import SmemAllocation, TmemAllocation
    from .pipeline_group import PipelineGroup


class Bracketed:
    """The steps by which a schedule takes and gives up a stage. With no pipeline they are free."""

    def try_acquire(self) -> None:
        """Test whether the next stage is free, so that `acquire` need not if it is."""
        self._signal(Side.PRODUCER, Action.TRY)

    def acquire(self) -> None:
        """Wait until the next stage is free."""
        self._signal(Side.PRODUCER, Action.OPEN)

    def commit(self) -> None:
        """Hand the stage to the consumers."""
        self._signal(Side.PRODUCER, Action.CLOSE)

    def try_wait(self) -> None:
        """Test whether the next stage is full, so that `wait` need not if it is."""
        self._signal(Side.CONSUMER, Action.TRY)

    def wait(self) -> None:
        """Wait until the next stage is full."""
        self._signal(Side.CONSUMER, Action.OPEN)

    def release(self) -> None:
        """Hand the stage back to the producers."""
        self._signal(Side.CONSUMER, Action.CLOSE)

    def _signal(self, side: Side, action: Action) -> None:
        verb = VERBS[side, action]
        recorder_for(f"{verb}()").step(self, side, action, verb)


@dataclass(kw_only=True, eq=False, repr=False)
class MemoryResource(Bracketed):
    """Some memory, the work that fills and reads it, and perhaps a pipeline that guards it.

    Subclass it, and mark methods with `producer_work` and `consumer_work`. Each task sees its
    own changes to the attributes. `pipeline` is set by `TaskManager.setup_resources_and_tasks`.
    """

    name: str = ""
    pipeline_config: PipelineConfig | None = None
    pipeline: Any = field(init=False, default=None)
    pipeline_group: PipelineGroup | None = field(init=False, default=None)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Keep `@dataclass` from comparing by value: resources are the keys of a graph."""
        super().__init_subclass__(**kwargs)
        for method in ("__eq__", "__hash__", "__repr__"):
            if vars(cls).get(method) is None:
                setattr(cls, method, getattr(MemoryResource, method))

    def __post_init__(self) -> None:
        """Override this to assign the task-local variables."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r})"

    def get_smem_requirements(self) -> list[SmemAllocation]:
        """Return the shared memory that the resource needs: the same objects at every call."""
        return []

    def get_tmem_requirements(self) -> list[TmemAllocation]:
        """Return the tensor memory that the resource needs: the same objects at every call."""
        return []

    def create_pipeline(self, pipeline_config: PipelineConfig) -> PipelineAsync:
        """Return the pipeline whose methods the steps call. Its barriers are in the config."""
        return make_pipeline(pipeline_config)


def name_of(resource: Any) -> str:
    """Return what reports call a resource or a group."""
    return str(resource.name) or type(resource).__name__


class PdlWaitBarrier(MemoryResource):
    """Waits for the previous launch (PDL). A resource that reads its results depends on this."""

    @consumer_work
    def wait_griddep(self, stage_info: StageInfo) -> None:
        """Wait until the earlier launch has ended."""
        arch.griddepcontrol_wait()


class PdlLaunchBarrier(MemoryResource):
    """Lets the next launch start early, with programmatic dependent launch (PDL)."""

    @producer_work
    def launch_griddep(self, stage_info: StageInfo) -> None:
        """Let the next launch start."""
        arch.griddepcontrol_launch_dependents()
