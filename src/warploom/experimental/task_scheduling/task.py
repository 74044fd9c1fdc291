"""A range of warps, and the schedule that they follow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from operator import index
from typing import TYPE_CHECKING, Any

from ...cute import arch
from ...frontend.control.branches import choose
from ...frontend.numeric import Int32
from ...locations import Location
from .emitter.runner import Runner
from .enums import ScheduleStage
from .errors import ScheduleError, warn
from .memory import ResourceContext
from .model.steps import Action, Phase, Schedule, Side
from .resource import MemoryResource, name_of
from .work_queue import WorkQueue

if TYPE_CHECKING:
    from .model.program import Program, TaskSpec

__all__ = ["Task"]

Entry = tuple[MemoryResource, ScheduleStage, int]


class TraversableLeafMixin:
    """Marks a class whose objects exist only while tracing, and are not run-time values.

    It needs no methods here, since the tracer carries any object by its attributes.
    """


class Task(TraversableLeafMixin):
    """The warps `warp_idx` to `warp_idx + num_warps - 1`, which follow one captured schedule.

    They consume `src_resources` and produce `dst_resources`. `num_registers` is each thread's
    budget, a multiple of 8 from 8 to 256; PTX allows no fewer than 24, so less is raised to that.
    With `debug_print`, the first thread prints each step. With `run_only_on_cta_id`, only the
    CTA of that rank follows the schedule, and it leads each pipeline that the task touches.
    """

    def __init__(
        self,
        src_resources: Sequence[MemoryResource],
        dst_resources: Sequence[MemoryResource],
        warp_idx: int,
        num_warps: int,
        *,
        schedule: Schedule,
        num_registers: int | None = None,
        name: str = "",
        debug_print: bool = False,
        run_only_on_cta_id: int | None = None,
    ) -> None:
        if not isinstance(schedule, Schedule):
            raise TypeError(
                f"schedule must be what a call of a @schedule function returns, not {schedule!r}"
            )
        for given in (src_resources, dst_resources):
            if isinstance(given, MemoryResource):
                raise TypeError(f"a task takes lists of resources, not {given!r} alone")
        for resource in (*src_resources, *dst_resources):
            if not isinstance(resource, MemoryResource):
                raise TypeError(f"a task's resources are MemoryResources, not {resource!r}")
        first, count = index(warp_idx), index(num_warps)
        if first < 0 or count < 1:
            raise ValueError(f"a task can't have {count} warps from warp {first} on")
        if num_registers is not None and num_registers not in range(8, 257, 8):
            raise ValueError(
                f"num_registers must be a multiple of 8 from 8 to 256, not {num_registers}"
            )
        self.name = name
        self.src_resources, self.dst_resources = list(src_resources), list(dst_resources)
        self.warp_idx, self.num_warps = Int32(first), count
        self.num_registers = num_registers
        self.schedule = schedule
        self.debug_print = debug_print
        self.run_only_on_cta_id = run_only_on_cta_id
        self.location = Location.of_caller()
        self.is_persistent = any(isinstance(each, WorkQueue) for each in src_resources)
        loops = schedule.domain_loops
        bounds: tuple[Any, ...] = loops[0].bounds if loops else (0, 0, 1)
        self.domain_start, self.domain, self.step = bounds
        self.domain_getter: Callable[..., Any] | None = (
            self.domain if callable(self.domain) else None
        )
        self._plan: tuple[TaskSpec, Program, ResourceContext] | None = None
        self._context: ResourceContext | None = None
        self._check_getters()
        self._check_leadership()

    @property
    def resources(self) -> chain[MemoryResource]:
        """The sources and then the destinations, each once."""
        return chain(dict.fromkeys([*self.src_resources, *self.dst_resources]))

    @property
    def head_schedule_list(self) -> list[Entry]:
        """The steps before the first domain loop, as (resource, stage, call_id)."""
        return self._entries(Phase.HEAD)

    @property
    def loop_schedule_list(self) -> list[Entry]:
        """The steps in and between the domain loops."""
        return self._entries(Phase.LOOP)

    @property
    def tail_schedule_list(self) -> list[Entry]:
        """The steps after the last domain loop; all of them, if there is none."""
        return self._entries(Phase.TAIL)

    def get_domain(self, tile_coord: Any) -> Any:
        """Return the end of the domain for a tile: `self.domain`, unless this is overridden.

        To make it depend on the tile, override this and give the override to `domain_loop`.
        `self.domain` is then that function, until the subclass assigns it a number.
        """
        return self.domain

    def make_task_cache(self) -> Any:
        """Return what work gets as `stage_info.task_cache`. The task's warps compute it once."""
        return None

    def is_selected(self) -> Any:
        """Whether this warp follows the schedule."""
        owns = self._owns(arch.make_warp_uniform(arch.warp_idx()))
        rank = self.run_only_on_cta_id
        return owns if rank is None else owns & (arch.block_idx_in_cluster() == rank)

    def _owns(self, warp: Any) -> Any:
        """Whether a warp of the CTA is in the task's range."""
        if self.num_warps == 1:
            return warp == self.warp_idx
        return (warp >= self.warp_idx) & (warp < self.warp_idx + self.num_warps)

    def init_variables(self, context: ResourceContext | None = None) -> None:
        """Make the task ready to run, in the manager's context or in this one.

        The variables themselves come into being in the task's own branch, so that they take no
        registers in the others.
        """
        if self._plan is None:
            raise ScheduleError(
                "setup",
                f"task `{self.name}` has no pipelines yet",
                "call setup_resources_and_tasks() on its TaskManager first",
            )
        self._context = context or self._plan[2]

    def run_body(self, context: ResourceContext | None = None) -> None:
        """Have the task's warps set their registers and follow the schedule."""
        warp = arch.make_warp_uniform(arch.warp_idx())
        choose(self._owns(warp), lambda: self._run_selected(context))

    def run(self) -> None:
        """Do `init_variables` and `run_body`. Every warp may call this."""
        self.init_variables()
        self.run_body()

    def _run_selected(
        self, context: ResourceContext | None = None, sets_registers: bool = True
    ) -> None:
        """As `run_body`, at a place that only the task's own warps reach."""
        if self._plan is None or self._context is None:
            raise ScheduleError("setup", f"call init_variables() on task `{self.name}` first")
        spec, program, _ = self._plan
        Runner(self, spec, program, context or self._context).run(sets_registers)

    def _overrides(self, method: str) -> bool:
        """Whether the task's class has replaced one of these methods."""
        return getattr(type(self), method) is not getattr(Task, method)

    def _join(self, spec: TaskSpec, program: Program, context: ResourceContext) -> None:
        """Learn the task's part in the kernel. The manager calls this."""
        self._plan = spec, program, context

    def _entries(self, phase: Phase) -> list[Entry]:
        steps = [step for step, its in self.schedule.phases.items() if its is phase]
        return [(step.resource, step.stage, step.call_id) for step in steps]

    def _check_getters(self) -> None:
        loops = self.schedule.domain_loops
        getters = [(loop, bound) for loop in loops for bound in loop.bounds if callable(bound)]
        if loops and not getters and self._overrides("get_domain"):
            override = f"{type(self).__name__}.get_domain"
            doubt = f"`{override}` is never called: give it to domain_loop as a bound"
            warn(doubt, loops[0].location)
        for loop, bound in getters:
            name = getattr(bound, "__name__", "")
            if bound is Task.get_domain or getattr(type(self), name, None) is not bound:
                raise ScheduleError(
                    "domain",
                    f"a bound of the domain is `{getattr(bound, '__qualname__', bound)}`, but that "
                    f"is not a method with which {type(self).__name__} provides one",
                    "define it in a subclass of Task, and make the task of that class",
                    loop.location,
                )

    def _check_leadership(self) -> None:
        rank = self.run_only_on_cta_id
        if rank is None:
            return
        if index(rank) < 0:
            raise ValueError(f"run_only_on_cta_id is the rank of a CTA, not {rank}")
        for step in self.schedule.steps:
            config = step.resource.pipeline_config
            if config is None or step.action is Action.AUXILIARY:
                continue
            field = f"{step.side.value}_signaling_threads"
            waits = step.side is Side.CONSUMER and step.action in (Action.TRY, Action.OPEN)
            if waits and config.consumer_wait_signaling_threads is not None:
                field = "consumer_wait_signaling_threads"
            if not getattr(config, field).has_cta_leader():
                raise ScheduleError(
                    "signaling",
                    f"task `{self.name}` has run_only_on_cta_id, so `{name_of(step.resource)}` "
                    f"needs {field}=SignalingThreads.CtaLeader",
                    location=step.location,
                )
