"""Checks of each pipeline's configuration, against the tasks that use it."""

from __future__ import annotations

from collections.abc import Iterator

from ..enums import PipelineType
from ..guards import IterationPredicate
from ..model.participants import arrivals_per_stage, group_sizes, participants_of
from ..model.program import (
    ACQUIRE,
    RELEASE,
    ROLES,
    WAIT,
    Finding,
    Key,
    PipelineSpec,
    Program,
    TaskSpec,
)
from ..model.steps import VERBS, Action, Guarded, Side

_FLAGS = {Side.PRODUCER: "advance_on_acquire", Side.CONSUMER: "advance_on_wait"}
_INTERLEAVED_SIDES = {
    PipelineType.UmmaAsync: (Side.CONSUMER,),
    PipelineType.AsyncUmma: (Side.PRODUCER,),
    PipelineType.UmmaUmma: (),
    PipelineType.ClcFetchAsync: (),
}


def check_groups(program: Program) -> Iterator[Finding]:
    """The shared side of a group is driven through the group, for all its members."""
    for task in program.tasks:
        for step in task.schedule.steps:
            is_on_group = step.resource in program.groups
            owner = step.resource if is_on_group else program.resources[step.resource].group
            if owner is None:
                continue
            group = program.groups[owner]
            if group.collapses(step.side, step.action) != is_on_group:
                right = "each member" if is_on_group else f"the group, `{group.name}`"
                yield Finding(
                    "pipeline-group",
                    f"task `{task.name}` calls {program.call(step)}, but in a {group.mode.name} "
                    f"group {step.label}() belongs on {right}",
                    step.location,
                )


def check_group_routes(program: Program) -> Iterator[Finding]:
    """Members that share some barriers signal them in the same CTAs."""
    for group in program.groups.values():
        pipelines = [program.pipelines[member] for member in group.members]
        faults = []
        for side in filter(group.shares, Side):
            # One tcgen05.commit can reach more CTAs than a member needs.
            routes = {
                (
                    pipeline.is_led(side, pipeline.arrives_at(side)),
                    pipeline.is_led(side.opposite, Action.OPEN),
                )
                for pipeline in pipelines
                if pipeline.kind(side) != "umma" or side is not group.side
            }
            is_led = any(map(any, routes))
            if is_led and (
                len(routes) > 1 or len({pipeline.ctas_per_leader for pipeline in pipelines}) > 1
            ):
                faults.append(f"their leaders make the {side.value}s signal different CTAs")
        modes = {
            pipeline.multicast
            for pipeline in pipelines
            if pipeline.counts_bytes and pipeline.ctas > 1
        }
        if group.shares(Side.CONSUMER) and len(modes) > 1:
            faults.append("they differ in mcast_mode_mn")
        for fault in faults:
            cause = f"the members of `{group.name}` share barriers, but {fault}"
            yield Finding("pipeline-group", cause, program.location)


def check_completeness(program: Program) -> Iterator[Finding]:
    """Some task takes each of a pipeline's four steps, and no task works without a stage."""
    for key in program.pipelines:
        for side, action in ROLES:
            if not program.takers(key, side, action):
                some = next((role for role in ROLES if program.takers(key, *role)), ACQUIRE)
                cause = f"no task calls {VERBS[side, action]}() on `{program.name(key)}`"
                yield Finding("bracketing", cause, program.location_of(key, *some))
    for task in program.tasks:
        participants = participants_of(program, task)
        waited = [key for key in program.pipelines if program.steps_on(task, key, *WAIT)]
        vouched = {up for key in waited for up in program.upstream(key)}
        for step in task.schedule.steps:
            key, side = program.targets(step)[0], step.side
            if key not in program.pipelines or step.action not in (Action.TRY, Action.WORK):
                continue
            participant = participants.get((key, side))
            if participant and Action.OPEN in participant.strides:
                continue
            is_handed = side is Side.PRODUCER or key in vouched
            if step.action is Action.TRY or not (participant and is_handed):
                opener = f"{program.name(step.resource)}.{VERBS[side, Action.OPEN]}()"
                cause = f"task `{task.name}` calls {program.call(step)}, but never {opener}"
                yield Finding("bracketing", cause, step.location)


def check_clusters(program: Program) -> Iterator[Finding]:
    """All pipelines describe the same cluster."""
    layouts = {pipeline.cluster: key for key, pipeline in reversed(program.pipelines.items())}
    if len(layouts) > 1:
        listed = " and ".join(f"{each} for `{program.name(key)}`" for each, key in layouts.items())
        cause = f"all pipelines must have the same cta_layout_vmnk, but it is {listed}"
        yield Finding("cluster-layout", cause, program.location)
    if not program.pipelines:
        return
    ctas = next(iter(program.pipelines.values())).ctas
    for task in program.tasks:
        if task.only_cta is not None and task.only_cta >= ctas:
            cause = f"task `{task.name}` runs only on CTA {task.only_cta} of a cluster of {ctas}"
            yield Finding("cluster-layout", cause, task.location)


def check_signaling(program: Program) -> Iterator[Finding]:
    """Leaders are asked for only where they mean something."""
    for key, pipeline in program.pipelines.items():
        name = program.name(key)
        for side, action in ROLES:
            location = program.location_of(key, side, action)
            arms = side is Side.PRODUCER and pipeline.counts_bytes
            if pipeline.signaling[side, action].has_task_warp_leader() and not arms:
                cause = f"the {side.value} of `{name}` arms no barrier, so it has no TaskWarpLeader"
                yield Finding("signaling", cause, location)
            leaders = {task.only_cta or 0 for task in program.takers(key, side, action)}
            if len(leaders) > 1:
                cause = f"`{name}` needs one leader to {VERBS[side, action]}, not {sorted(leaders)}"
                yield Finding("signaling", cause, location)
        if not pipeline.overrides_wait:
            continue
        if set(program.takers(key, *WAIT)) <= set(program.takers(key, *RELEASE)):
            fault = "no task waits for it and leaves the release to another"
        elif pipeline.signaling[WAIT] == pipeline.signaling[RELEASE]:
            fault = "it is the same as consumer_signaling_threads"
        else:
            continue
        cause = f"`{name}` sets consumer_wait_signaling_threads, but {fault}"
        yield Finding("split-consumer", cause, program.location_of(key, *WAIT))


def check_interleaving(program: Program) -> Iterator[Finding]:
    """Strides suit the pipeline and its type, and some task starts at each offset."""
    for key, pipeline in program.pipelines.items():
        for side, action in ROLES:
            if fault := _interleaving_fault(program, key, pipeline, side, action):
                cause = f"the {VERBS[side, action]} of `{program.name(key)}` {fault}"
                yield Finding("interleaving", cause, program.location_of(key, side, action))


def _interleaving_fault(
    program: Program, key: Key, pipeline: PipelineSpec, side: Side, action: Action
) -> str:
    stride = pipeline.strides[side, action]
    if stride == 1:
        return ""
    has = f"has the stride {stride}"
    if side not in _INTERLEAVED_SIDES.get(pipeline.type, tuple(Side)):
        return f"{has}, but the {side.value} of {pipeline.type.name} can't be interleaved"
    if pipeline.type is PipelineType.TmaAsync and pipeline.ctas > 1:
        return f"{has}, but TmaAsync can't be interleaved in a cluster"
    if pipeline.stages % stride:
        return f"{has}, which does not divide its {pipeline.stages} stages"
    other = Action.CLOSE if action is Action.OPEN else Action.OPEN
    is_lopsided = pipeline.strides[side, other] != stride
    differs = f"{has} and its {VERBS[side, other]} {pipeline.strides[side, other]}"
    if is_lopsided and not pipeline.advances_early[side]:
        return f"{differs}, which needs {_FLAGS[side]}=True"
    for task in program.takers(key, side, action):
        if is_lopsided and program.steps_on(task, key, side, other):
            return f"{differs}, which needs separate tasks, but `{task.name}` does both"
        if len(task.warps) == stride:
            continue
        if not _has_strided_domain(task, stride):
            return (
                f"{has}, so task `{task.name}` needs {stride} warps, not {len(task.warps)}, "
                f"or domain_loop(start, end, {stride}) with a constant start below {stride}"
            )
        if is_lopsided:
            return f"{differs}, but they must match where the domain picks the stages"
    if not all(arrivals_per_stage(program, key, side, action)):
        return f"{has}, but not every one of the {stride} offsets has a task"
    return ""


def _has_strided_domain(task: TaskSpec, stride: int) -> bool:
    loops = task.schedule.domain_loops
    start, _, step = loops[0].bounds if len(loops) == 1 else (None, None, None)
    return isinstance(start, int) and isinstance(step, int) and 0 <= start < step == stride


def check_turns(program: Program) -> Iterator[Finding]:
    """A task that passes over another's stages can work out how many they are."""
    for task in program.tasks:
        loop = task.schedule.tile_loop
        for participant in participants_of(program, task).values():
            if not (loop and participant.takes_turns):
                continue
            shares = f"task `{task.name}` takes turns at `{program.name(participant.resource)}`"
            for action in participant.strides:
                for step in program.steps_on(task, participant.resource, participant.side, action):
                    around = task.schedule.steps[step]
                    guards = [block.guard for block in around if isinstance(block, Guarded)]
                    is_regular = all(isinstance(guard, IterationPredicate) for guard in guards)
                    if loop not in around or len(guards) > 1 or not is_regular:
                        cause = (
                            f"{shares}, so {program.call(step)} must be in the work_tile_loop, "
                            "under one guard on the iteration at most"
                        )
                        yield Finding("turns", cause, step.location)
                if not all(
                    arrivals_per_stage(program, participant.resource, participant.side, action)
                ):
                    yield Finding("turns", f"{shares}, but some turns have no task", loop.location)


def check_arrivals(program: Program) -> Iterator[Finding]:
    """Each cooperative group is as large as the arrivals that the tasks make."""
    for key, pipeline in program.pipelines.items():
        for side in Side:
            action, declared = pipeline.arrives_at(side), pipeline.group_sizes[side]
            counts = set()
            for arrivals in filter(None, arrivals_per_stage(program, key, side, action)):
                sizes = group_sizes(program, key, side, arrivals)
                counts.add(sizes[0])
                if len(counts) > 1 or (declared is not None and declared not in sizes):
                    tasks = ", ".join(f"{n} of `{task.name}`" for task, n in arrivals.items())
                    yield Finding(
                        "arrivals",
                        f"the {side.value}_group of `{program.name(key)}` has the size {declared}, "
                        f"but {' or '.join(map(str, sizes))} is expected: the pipeline is "
                        f"{pipeline.type.name}, and the warps that {VERBS[side, action]} "
                        f"are {tasks}",
                        program.location_of(key, side, action),
                    )
                    break


def check_bytes(program: Program) -> Iterator[Finding]:
    """A leader that arms a barrier for others expects the bytes of them all."""
    for key, pipeline in program.pipelines.items():
        if pipeline.bytes_per_warp is None or pipeline.num_bytes is None:
            continue
        signaling = pipeline.signaling[ACQUIRE]
        if pipeline.type is PipelineType.TmaUmma:
            ctas = [pipeline.ctas_per_leader if pipeline.is_led(*WAIT) else 1]
        elif signaling.has_cta_leader():
            ctas = [pipeline.ctas]
        else:
            ctas = [1, pipeline.multicast_peers]
        for arrivals in arrivals_per_stage(program, key, *ACQUIRE):
            for warps in arrivals.values():
                covered = warps if signaling.has_task_warp_leader() else 1
                expected = [pipeline.bytes_per_warp * covered * count for count in ctas]
                if pipeline.num_bytes not in expected:
                    yield Finding(
                        "leader-bytes",
                        f"`{program.name(key)}` has num_bytes={pipeline.num_bytes}, "
                        f"but {expected[0]} is expected: "
                        f"{pipeline.bytes_per_warp} for each of {covered} warp(s) in "
                        f"{ctas[0]} CTA(s)",
                        program.location_of(key, *ACQUIRE),
                    )
