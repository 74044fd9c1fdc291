"""Checks of what tasks declare, against their schedules and the dependency graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from ....hw.warp import WARPGROUP_WARPS
from ..enums import PipelineType
from ..guards import SKIPPABLE
from ..model.program import Finding, Key, Kind, Program, TaskSpec
from ..model.steps import (
    VERBS,
    Action,
    Block,
    Guarded,
    Phase,
    Side,
    Step,
    TileLoop,
    Token,
    walk,
)

_NAMED_BARRIERS = 16  # The first is that of the whole CTA.
_LISTS = {Side.PRODUCER: "dst_resources", Side.CONSUMER: "src_resources"}
_QUEUE_EPILOGUE = [Action.OPEN, Action.WORK, Action.CLOSE]


def check_roles(program: Program) -> Iterator[Finding]:
    """A task uses each resource that it declares, and only on the side that it declares."""
    for task in program.tasks:
        used = set()
        for step in task.schedule.steps:
            for key in program.targets(step):
                used.add(key)
                if key not in task.declared(step.side) and not _may_cross(program, task, step):
                    yield Finding(
                        "roles",
                        f"task `{task.name}` calls {program.call(step)}, a {step.side.value} step, "
                        f"but `{program.name(key)}` is not in its {_LISTS[step.side]}",
                        step.location,
                    )
        for key in (*task.sources, *task.destinations):
            if key not in used and not program.resources[key].is_queue:
                cause = f"task `{task.name}` declares `{program.name(key)}`, but never uses it"
                yield Finding("coverage", cause, task.location)


def _may_cross(program: Program, task: TaskSpec, step: Step) -> bool:
    """Auxiliary work has no side, and the producer of a ping-pong resource reads it too."""
    key = step.resource
    if key not in task.declared(step.side.opposite):
        return False
    is_ping_pong = key in program.graph.get(key, ()) and step.side is Side.CONSUMER
    return step.action is Action.AUXILIARY or (step.action is Action.WORK and is_ping_pong)


def check_graph(program: Program) -> Iterator[Finding]:
    """The graph names the resources that the tasks use, and some task realises each edge."""
    read = {key for task in program.tasks for key in task.sources}
    written = {key for task in program.tasks for key in task.destinations}
    named = dict.fromkeys(key for down, ups in program.graph.items() for key in (down, *ups))
    for task in program.tasks:
        for key in (*task.sources, *task.destinations):
            has_no_data = program.resources[key].kind is Kind.PDL_LAUNCH or key in program.orders
            if key not in named and not has_no_data:
                yield Finding(
                    "graph-coverage",
                    f"`{program.name(key)}`, which task `{task.name}` uses, does not appear in "
                    "resource_dependency_graph",
                    task.location,
                )
    for key in named:
        if key not in read | written:
            cause = f"resource_dependency_graph names `{program.name(key)}`, which no task uses"
            yield Finding("graph-edges", cause, program.location)
    for down, ups in program.graph.items():
        for up in ups:
            edge = f"`{program.name(down)}` depends on `{program.name(up)}`"
            if up is down:
                yield from _check_ping_pong(program, down, edge, down in read & written)
            elif up not in read:
                cause = f"{edge}, but no task has `{program.name(up)}` in src_resources"
                yield Finding("graph-edges", cause, program.location)
            elif down not in written and program.resources[up].kind is Kind.DATA:
                cause = f"{edge}, but no task has `{program.name(down)}` in dst_resources"
                yield Finding("graph-edges", cause, program.location)


def _check_ping_pong(
    program: Program, key: Key, edge: str, has_both_sides: bool
) -> Iterator[Finding]:
    pipeline = program.resources[key].pipeline
    if pipeline is None:
        need = "a pipeline_config"
    elif pipeline.type.consumer_kind != "async":
        need = f"threads as its consumer, and its pipeline is {pipeline.type.name}"
    elif not has_both_sides:
        need = "a task that produces it and a task that consumes it"
    else:
        return
    yield Finding("ping-pong", f"{edge}, so it needs {need}", program.location)


def check_orders(program: Program) -> Iterator[Finding]:
    """An order barrier serves the warpgroups of one task, on named barriers of its own."""
    free = set(range(1, _NAMED_BARRIERS))
    for key, tasks in program.orders.items():
        name, first = program.name(key), program.resources[key].first_barrier or 0
        location = program.location_of(key, Side.PRODUCER, Action.WORK)
        if (
            len(tasks) != 1
            or tasks[0].warps.start % WARPGROUP_WARPS
            or len(tasks[0].warps) % WARPGROUP_WARPS
        ):
            cause = f"`{name}` must be used by one task, of whole warpgroups"
            yield Finding("order-barrier", cause, location)
            continue
        own = range(first, first + len(tasks[0].warps) // WARPGROUP_WARPS)
        if not free.issuperset(own):
            cause = f"`{name}` takes the named barriers {list(own)}, but {sorted(free)} are free"
            yield Finding("order-barrier", cause, location)
        free.difference_update(own)


def check_queues(program: Program) -> Iterator[Finding]:
    """Every task or none is persistent, and each advances the queue once for each tile."""
    persistent = [task for task in program.tasks if task.schedule.tile_loop]
    for task in program.tasks:
        loop = task.schedule.tile_loop
        if loop is not None:
            yield from _check_epilogue(program, task, loop)
        elif persistent or any(program.resources[key].is_queue for key in task.sources):
            reason = f"`{persistent[0].name}` has one" if persistent else "it reads a WorkQueue"
            cause = f"task `{task.name}` needs a work_tile_loop, because {reason}"
            yield Finding("work-queue", cause, task.location)
    for key, resource in program.resources.items():
        found = resource.pipeline.type if resource.pipeline else None
        if (resource.kind is Kind.FETCHED_QUEUE) != (found is PipelineType.ClcFetchAsync) or (
            resource.kind is Kind.QUEUE and found not in (None, PipelineType.AsyncAsync)
        ):
            yield Finding(
                "work-queue",
                f"`{program.name(key)}` has the wrong pipeline: a queue fed by CLC needs "
                "ClcFetchAsync, one fed by a task AsyncAsync, and a static one none; nothing else "
                "can have ClcFetchAsync",
                program.location,
            )


def _check_epilogue(program: Program, task: TaskSpec, loop: TileLoop) -> Iterator[Finding]:
    schedule, queue = task.schedule, program.name(loop.queue)
    hint = (
        f"end the work_tile_loop with {queue}.wait(), {queue}.get_and_advance_work_tile() and "
        f"{queue}.release(), outside every other block"
    )
    steps = [
        step
        for step in schedule.steps
        if step.resource is loop.queue
        and step.side is Side.CONSUMER
        and (step.label in VERBS.values() or step.label == "get_and_advance_work_tile")
    ]
    for step in steps:
        if schedule.steps[step] != (loop,) or schedule.phases[step] is not Phase.TAIL:
            cause = f"task `{task.name}` must call {program.call(step)} once, in each tile's tail"
            yield Finding("work-queue", cause, step.location, hint)
            return
    if [step.action for step in steps if step.action is not Action.TRY] != _QUEUE_EPILOGUE:
        cause = f"task `{task.name}` must advance `{queue}` exactly once for each tile"
        yield Finding("work-queue", cause, loop.location, hint)
    guards = [node.guard for node, _ in walk(loop.body) if isinstance(node, Guarded)]
    if loop.skip_if and SKIPPABLE not in guards and len(schedule.steps) > len(steps):
        cause = f"task `{task.name}` has skip_if, but no skippable() block, so it skips nothing"
        yield Finding("skip-predicate", cause, loop.location, is_doubt=True)


def check_routing(program: Program) -> Iterator[Finding]:
    """A value is read after it is written, before it is written again, and further downstream."""
    for task in program.tasks:
        writers: dict[Hashable, list[Step]] = {}
        for node, around in walk(task.schedule.body):
            if isinstance(node, Step):
                for token in node.reads:
                    yield from _check_read(program, task, token, node, around, writers)
                for variable in node.results:
                    writers.setdefault((node.resource, variable), []).append(node)
            elif isinstance(node, Guarded) and node.token is not None:
                yield from _check_read(program, task, node.token, node, around, writers)


def _check_read(
    program: Program,
    task: TaskSpec,
    token: Token,
    reader: Step | Guarded,
    around: tuple[Block, ...],
    writers: dict[Hashable, list[Step]],
) -> Iterator[Finding]:
    writer, earlier = token.writer, writers.get(token.slot, [])
    reads = f"task `{task.name}` reads `{token.variable}`"
    if writer not in earlier:
        cause = f"{reads}, but the step that writes it is in another schedule"
        yield Finding("value-routing", cause, reader.location)
        return
    for later in earlier[earlier.index(writer) + 1 :]:
        guards = [block for block in task.schedule.steps[later] if isinstance(block, Guarded)]
        if all(guard in around for guard in guards):
            cause = f"{reads} after {program.call(later)}, at {later.location}, has replaced it"
            yield Finding("value-routing", cause, reader.location, "pass the newest value")
    if (
        isinstance(reader, Step)
        and (writer.side, writer.action) == (Side.PRODUCER, Action.WORK)
        and (reader.side, reader.action) == (Side.CONSUMER, Action.WORK)
    ):
        cause = f"{reads} from the producer work {program.call(writer)} back into consumer work"
        yield Finding("value-routing", cause, reader.location)


def check_head_overlap(program: Program) -> Iterator[Finding]:
    """Work before the loop and work in its first iteration can't tell their tiles apart."""
    for task in program.tasks:
        loops = task.schedule.domain_loops
        if not (loops and isinstance(loops[0].bounds[0], int) and loops[0].bounds[0] == 0):
            continue
        for key in program.pipelines:
            works = program.steps_on(task, key, Side.PRODUCER, Action.WORK)
            phases = {task.schedule.phases[step] for step in works}
            if phases >= {Phase.HEAD, Phase.LOOP}:
                yield Finding(
                    "head-overlap",
                    f"task `{task.name}` produces `{program.name(key)}` both before the loop and "
                    "in it, and both see loop_offset = 0",
                    works[0].location,
                    "produce in one place, or start the domain after what the head has done",
                    is_doubt=True,
                )
