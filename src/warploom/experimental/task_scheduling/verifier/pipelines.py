"""Checks of each pipeline's configuration, against the tasks that use it."""

from __future__ import annotations

from collections.abc import Iterator

from ..enums import PipelineType
from ..guards import IterationPredicate
from ..model.participants import group_sizes, seats_of, shifts
from ..model.program import ROLES, Finding, Key, Program, Ring, Worker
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
    """Members that share some barriers signal them in the same blocks."""
    for group in program.groups.values():
        rings = [program.rings[member] for member in group.members]
        faults = []
        for side in filter(group.shares, Side):
            # One tcgen05.commit can reach more blocks than a member needs.
            routes = {
                (ring.is_led(side, ring.arrives_at(side)), ring.is_led(side.opposite, Action.OPEN))
                for ring in rings
                if ring.kind(side) != "umma" or side is not group.side
            }
            is_led = any(map(any, routes))
            if is_led and (len(routes) > 1 or len({ring.team for ring in rings}) > 1):
                faults.append(f"their leaders make the {side.value}s signal different blocks")
        modes = {ring.multicast for ring in rings if ring.counts_bytes and ring.blocks > 1}
        if group.shares(Side.CONSUMER) and len(modes) > 1:
            faults.append("they differ in mcast_mode_mn")
        for fault in faults:
            cause = f"the members of `{group.name}` share barriers, but {fault}"
            yield Finding("pipeline-group", cause, program.location)


def check_completeness(program: Program) -> Iterator[Finding]:
    """Some task takes each of a ring's four steps, and no task works without a stage."""
    for key in program.rings:
        for side, action in ROLES:
            if not program.takers(key, side, action):
                some = next((role for role in ROLES if program.takers(key, *role)), ROLES[0])
                cause = f"no task calls {VERBS[side, action]}() on `{program.name(key)}`"
                yield Finding("bracketing", cause, program.place(key, *some))
    for task in program.tasks:
        seats = seats_of(program, task)
        waited = [key for key in program.rings if program.steps_on(task, key, *ROLES[2])]
        vouched = {up for key in waited for up in program.upstream(key)}
        for step in task.schedule.steps:
            key, side = program.targets(step)[0], step.side
            if key not in program.rings or step.action not in (Action.TRY, Action.WORK):
                continue
            seat = seats.get((key, side))
            if seat and Action.OPEN in seat.lanes:
                continue
            is_handed = side is Side.PRODUCER or key in vouched
            if step.action is Action.TRY or not (seat and is_handed):
                opener = f"{program.name(step.resource)}.{VERBS[side, Action.OPEN]}()"
                cause = f"task `{task.name}` calls {program.call(step)}, but never {opener}"
                yield Finding("bracketing", cause, step.location)


def check_clusters(program: Program) -> Iterator[Finding]:
    """All pipelines describe the same cluster."""
    layouts = {ring.cluster: key for key, ring in reversed(program.rings.items())}
    if len(layouts) > 1:
        listed = " and ".join(f"{each} for `{program.name(key)}`" for each, key in layouts.items())
        cause = f"all pipelines must have the same cta_layout_vmnk, but it is {listed}"
        yield Finding("cluster-layout", cause, program.location)
    for task in program.tasks:
        for ring in list(program.rings.values())[:1]:
            if (task.only_block or 0) >= ring.blocks:
                cause = (
                    f"task `{task.name}` runs only on block {task.only_block} of a cluster "
                    f"of {ring.blocks}"
                )
                yield Finding("cluster-layout", cause, task.location)


def check_signaling(program: Program) -> Iterator[Finding]:
    """Leaders are asked for only where they mean something."""
    for key, ring in program.rings.items():
        name = program.name(key)
        for side, action in ROLES:
            place = program.place(key, side, action)
            arms = side is Side.PRODUCER and ring.counts_bytes
            if ring.signaling[side, action].has_task_warp_leader() and not arms:
                cause = f"the {side.value} of `{name}` arms no barrier, so it has no TaskWarpLeader"
                yield Finding("signaling", cause, place)
            leaders = {task.only_block or 0 for task in program.takers(key, side, action)}
            if len(leaders) > 1:
                cause = f"`{name}` needs one leader to {VERBS[side, action]}, not {sorted(leaders)}"
                yield Finding("signaling", cause, place)
        wait, release = ROLES[2:]
        if not ring.overrides_wait:
            continue
        if set(program.takers(key, *wait)) <= set(program.takers(key, *release)):
            fault = "no task waits for it and leaves the release to another"
        elif ring.signaling[wait] == ring.signaling[release]:
            fault = "it is the same as consumer_signaling_threads"
        else:
            continue
        cause = f"`{name}` sets consumer_wait_signaling_threads, but {fault}"
        yield Finding("split-consumer", cause, program.place(key, *wait))


def check_interleaving(program: Program) -> Iterator[Finding]:
    """Strides suit the ring and its type, and the tasks provide the lanes."""
    for key, ring in program.rings.items():
        for side, action in ROLES:
            if fault := _interleaving_fault(program, key, ring, side, action):
                cause = f"the {VERBS[side, action]} of `{program.name(key)}` {fault}"
                yield Finding("interleaving", cause, program.place(key, side, action))


def _interleaving_fault(program: Program, key: Key, ring: Ring, side: Side, action: Action) -> str:
    stride = ring.strides[side, action]
    if stride == 1:
        return ""
    has = f"has the stride {stride}"
    if side not in _INTERLEAVED_SIDES.get(ring.type, tuple(Side)):
        return f"{has}, but the {side.value} of {ring.type.name} can't be interleaved"
    if ring.type is PipelineType.TmaAsync and ring.blocks > 1:
        return f"{has}, but TmaAsync can't be interleaved in a cluster"
    if ring.stages % stride:
        return f"{has}, which does not divide its {ring.stages} stages"
    other = Action.CLOSE if action is Action.OPEN else Action.OPEN
    is_lopsided = ring.strides[side, other] != stride
    differs = f"{has} and its {VERBS[side, other]} {ring.strides[side, other]}"
    if is_lopsided and not ring.advances_early[side]:
        return f"{differs}, which needs {_FLAGS[side]}=True"
    for task in program.takers(key, side, action):
        if is_lopsided and program.steps_on(task, key, side, other):
            return f"{differs}, which needs separate tasks, but `{task.name}` does both"
        if len(task.warps) == stride:
            continue
        if not _is_domain_lane(task, stride):
            return (
                f"{has}, so task `{task.name}` needs {stride} warps, not {len(task.warps)}, "
                f"or domain_loop(lane, end, {stride}) with a constant lane below {stride}"
            )
        if is_lopsided:
            return f"{differs}, but they must match where lanes come from the domain"
    if not all(shifts(program, key, side, action)):
        return f"{has}, but not every one of the {stride} lanes has a task"
    return ""


def _is_domain_lane(task: Worker, stride: int) -> bool:
    loop = task.schedule.domain_loop
    start, _, step = loop.bounds if loop else (None, None, None)
    return isinstance(start, int) and isinstance(step, int) and 0 <= start < step == stride


def check_turns(program: Program) -> Iterator[Finding]:
    """A task that passes over another's stages can work out how many they are."""
    for task in program.tasks:
        loop = task.schedule.tile_loop
        for seat in seats_of(program, task).values():
            if not (loop and seat.takes_turns):
                continue
            shares = f"task `{task.name}` takes turns at `{program.name(seat.resource)}`"
            for action in seat.lanes:
                for step in program.steps_on(task, seat.resource, seat.side, action):
                    around = task.schedule.steps[step]
                    guards = [block.guard for block in around if isinstance(block, Guarded)]
                    is_regular = all(isinstance(guard, IterationPredicate) for guard in guards)
                    if loop not in around or len(guards) > 1 or not is_regular:
                        cause = (
                            f"{shares}, so {program.call(step)} must be in the work_tile_loop, "
                            "under one guard on the iteration at most"
                        )
                        yield Finding("turns", cause, step.location)
                if not all(shifts(program, seat.resource, seat.side, action)):
                    yield Finding("turns", f"{shares}, but some turns have no task", loop.location)


def check_arrivals(program: Program) -> Iterator[Finding]:
    """Each cooperative group is as large as the arrivals that the tasks make."""
    for key, ring in program.rings.items():
        for side in Side:
            action, declared = ring.arrives_at(side), ring.group_sizes[side]
            counts = set()
            for shift in filter(None, shifts(program, key, side, action)):
                sizes = group_sizes(program, key, side, shift)
                counts.add(sizes[0])
                if len(counts) > 1 or (declared is not None and declared not in sizes):
                    tasks = ", ".join(f"{n} of `{task.name}`" for task, n in shift.items())
                    yield Finding(
                        "arrivals",
                        f"the {side.value}_group of `{program.name(key)}` has the size {declared}, "
                        f"but {' or '.join(map(str, sizes))} is expected: the pipeline is "
                        f"{ring.type.name}, and the warps that {VERBS[side, action]} are {tasks}",
                        program.place(key, side, action),
                    )
                    break


def check_bytes(program: Program) -> Iterator[Finding]:
    """A leader that arms a barrier for others expects the bytes of them all."""
    arm = ROLES[0]
    for key, ring in program.rings.items():
        if ring.bytes_per_warp is None or ring.num_bytes is None:
            continue
        signaling = ring.signaling[arm]
        if ring.type is PipelineType.TmaUmma:
            blocks = [ring.team if ring.is_led(Side.CONSUMER, Action.OPEN) else 1]
        elif signaling.has_cta_leader():
            blocks = [ring.blocks]
        else:
            blocks = [1, ring.multicast_peers]
        for shift in shifts(program, key, *arm):
            for warps in shift.values():
                covered = warps if signaling.has_task_warp_leader() else 1
                expected = [ring.bytes_per_warp * covered * count for count in blocks]
                if ring.num_bytes not in expected:
                    yield Finding(
                        "leader-bytes",
                        f"`{program.name(key)}` has num_bytes={ring.num_bytes}, but {expected[0]} "
                        f"is expected: {ring.bytes_per_warp} for each of {covered} warp(s) in "
                        f"{blocks[0]} block(s)",
                        program.place(key, *arm),
                    )
