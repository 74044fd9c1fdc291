"""Verifies a kernel's tasks together, sets up their pipelines, and runs them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ... import ir
from ...cute import arch
from ...cute.arch import WARP_SIZE
from ...locations import Location
from ...pipeline.initialization import publish_barriers
from . import printout
from .barrier_storage import BarrierAllocator, barrier_bytes
from .describe import describe_all, describe_labels, describe_task
from .emitter.dispatch import dispatch
from .emitter.setup import create_pipelines, require_compilable
from .errors import ScheduleError, warn
from .memory import ResourceContext, SmemAllocator, TmemAllocator
from .model.program import Finding, Program, Usage
from .resource import MemoryResource
from .task import Task
from .verifier import Verdict, verify

__all__ = ["TaskManager"]


class TaskManager:
    """The tasks of a kernel. Making it verifies them, which needs no GPU and no kernel.

    `resource_dependency_graph` gives each resource those that it is made from.
    `dma_consumer_release_labels` names, for an (upstream, downstream) edge, the only work that the
    upstream stage must be held for. `skip_validation` turns rejections into warnings. Without
    `exhaustive_deadlock_race_check`, one run is tried, for deadlock only. The search gives up
    after `max_states` steps. `assume_pdl_wait_completed` says that the kernel has waited already.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        resource_dependency_graph: Mapping[MemoryResource, Sequence[MemoryResource]],
        dma_consumer_release_labels: Mapping[Any, Collection[str]] | None = None,
        skip_validation: bool = False,
        smem_allocator: SmemAllocator | None = None,
        tmem_allocator: TmemAllocator | None = None,
        tmem_ptr_i32: Any = None,
        verbose: bool = True,
        smem_capacity_bytes: int | None = None,
        tmem_capacity_columns: int | None = None,
        exhaustive_deadlock_race_check: bool = True,
        assume_pdl_wait_completed: bool = False,
        *,
        barrier_allocator: BarrierAllocator | None = None,
        max_states: int = 500_000,
    ) -> None:
        if not tasks or not all(isinstance(task, Task) for task in tasks):
            raise TypeError(f"tasks must be a list of one Task or more, not {tasks!r}")
        for down, ups in resource_dependency_graph.items():
            if isinstance(ups, MemoryResource):
                raise TypeError(f"the dependency graph must give {down!r} a list, not {ups!r}")
        graph = {down: tuple(ups) for down, ups in resource_dependency_graph.items()}
        named = [resource for down, ups in graph.items() for resource in (down, *ups)]
        for resource in named:
            if not isinstance(resource, MemoryResource):
                raise TypeError(f"the dependency graph holds MemoryResources, not {resource!r}")
        self.tasks = list(tasks)
        self.resource_dependency_graph = resource_dependency_graph
        self.smem_allocator, self.tmem_allocator = smem_allocator, tmem_allocator
        self.barrier_allocator = barrier_allocator
        self.tmem_ptr_i32 = tmem_ptr_i32
        self.skip_validation, self.verbose = skip_validation, verbose
        self._search_options = exhaustive_deadlock_race_check, max_states
        self._is_set_up = False

        used = [resource for task in tasks for resource in task.resources]
        used += [step.resource for task in tasks for step in task.schedule.steps]
        used += [loop.queue for task in tasks if (loop := task.schedule.tile_loop)]
        resources, groups = describe_all([*used, *named])
        builder = ir.active()
        kernel = builder.function if builder and isinstance(builder.function, ir.Kernel) else None
        if smem_capacity_bytes is None:
            smem_capacity_bytes = (kernel.target if kernel else ir.SM_90A).shared_memory_bytes
        if tmem_capacity_columns is None:
            tmem_capacity_columns = arch.get_max_tmem_alloc_cols("sm_100")
        barriers = sum(map(barrier_bytes, [*resources, *groups]))
        threads = kernel and kernel.thread_bound
        self._program = Program(
            tasks=tuple(map(describe_task, tasks)),
            resources=resources,
            groups=groups,
            graph=graph,
            dma_labels=describe_labels(dma_consumer_release_labels or {}),
            smem=_usage(smem_allocator, barriers, smem_capacity_bytes),
            tmem=_usage(tmem_allocator, 0, tmem_capacity_columns),
            cta_warps=-(-threads // WARP_SIZE) if threads else None,
            resident_ctas=(kernel and kernel.min_blocks) or 1,
            pdl_wait_is_done=assume_pdl_wait_completed,
            location=Location.of_caller(),
        )
        self.print_and_verify()

    @property
    def is_proved(self) -> bool:
        """Whether the search came to its end, with nothing found wrong and no domain guessed."""
        return self._is_proved

    def print_and_verify(self) -> None:
        """Check the schedules. Raise a `ScheduleError` for the first rule that they break."""
        verdict = verify(self._program, *self._search_options)
        self._is_proved = verdict.is_proved and not (
            verdict.errors or verdict.assumes_equal_domains
        )
        if self.verbose:
            self._print(verdict)
        for finding in verdict.findings:
            if finding.is_doubt or self.skip_validation:
                warn(finding.cause, finding.location, finding.hint)
        if verdict.errors and not self.skip_validation:
            raise _error(verdict.errors[0])

    def setup_resources_and_tasks(self, *, defer_sync: bool = False) -> None:
        """Allocate shared memory, and initialise the barriers. Every thread must call this.

        If there are pipelines, it ends at the barrier of their CTA or cluster. With `defer_sync`,
        `pipeline_init_arrive` and `pipeline_init_wait` must follow instead.
        """
        if self._is_set_up:
            raise ScheduleError("setup", "setup_resources_and_tasks() has already been called")
        program, allocator = self._program, self.smem_allocator
        require_compilable(program)
        smem_base = allocator.allocate() if allocator else None
        if self.barrier_allocator:
            self.barrier_allocator.allocate()
        if allocator:
            allocator.assign_barrier_ptrs()
            if allocator.tmem_ptr_alloc and self.tmem_ptr_i32 is None:
                self.tmem_ptr_i32 = allocator.get(allocator.tmem_ptr_alloc)
        create_pipelines(program, self.barrier_allocator)
        if program.pipelines and not defer_sync:
            publish_barriers(max(pipeline.ctas for pipeline in program.pipelines.values()))
        for task, spec in zip(self.tasks, program.tasks):
            task._join(spec, program, ResourceContext(smem_base, self.tmem_ptr_i32))
        self._is_set_up = True

    def run(self) -> None:
        """Send each warp to its task, by one chain of `if` and `elif`."""
        for task in self.tasks:
            task.init_variables()
        dispatch(self.tasks, self._program, arch.make_warp_uniform(arch.warp_idx()))

    def _print(self, verdict: Verdict) -> None:
        lines = [*printout.schedule_table(self._program), *printout.budgets(self._program)]
        allocators = self.smem_allocator, self.tmem_allocator
        lines += [allocator.usage_report() for allocator in allocators if allocator]
        if self._search_options[0]:
            lines += printout.search_summary(self._program, verdict)
        print("\n".join(lines))


def _usage(
    allocator: SmemAllocator | TmemAllocator | None, barriers: int, capacity: int
) -> Usage | None:
    return Usage(allocator.total, barriers, capacity) if allocator else None


def _error(finding: Finding) -> ScheduleError:
    return ScheduleError(finding.check, finding.cause, finding.hint, finding.location)
