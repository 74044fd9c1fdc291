"""How tasks share a pipeline: which stages each one visits, and who arrives at a barrier.

The search and the generated code both follow these rules.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import lcm
from typing import NamedTuple

from ....frontend.immutable import Immutable
from ....hw.warp import WARP_SIZE
from ..enums import PipelineType
from .program import Key, Program, TaskSpec
from .steps import Action, Side

_BRACKETS = (Action.OPEN, Action.CLOSE)


class StageStride(NamedTuple):
    """Every `step`th stage from `first` on. None stands for the warp's index in its task."""

    step: int
    first: int | None


@dataclass(frozen=True, eq=False)
class Participant(Immutable):
    """One task at one side of one pipeline.

    It has a cursor for each of the steps in `strides`. If it `is_split`, each step moves its own
    and work uses the stage last opened. Otherwise the two are one, which closing moves. If it
    `takes_turns`, the cursors also pass over the stages of tiles that are not the task's.
    """

    resource: Key
    side: Side
    strides: dict[Action, StageStride]
    is_split: bool
    takes_turns: bool


def stage_stride_of(
    program: Program, task: TaskSpec, key: Key, side: Side, action: Action
) -> StageStride:
    """Return the stages that a task visits with one kind of step."""
    stride = program.pipelines[key].strides[side, action]
    if stride == len(task.warps) > 1:
        return StageStride(stride, None)
    loops = task.schedule.domain_loops
    start = loops[0].bounds[0] if loops else 0
    return StageStride(stride, start % stride if isinstance(start, int) else 0)


def turns_at(program: Program, key: Key, side: Side) -> set[tuple[int, int]]:
    """Return the different turns of the tasks at a side of a pipeline."""
    return {task.turn for action in _BRACKETS for task in program.takers(key, side, action)}


def participants_of(program: Program, task: TaskSpec) -> dict[tuple[Key, Side], Participant]:
    """Return a task's part at each side of each pipeline.

    In a pipeline that it only produces, its consumer work uses the producer's stages.
    """
    participants = {}
    for key, pipeline in program.pipelines.items():
        for side in Side:
            strides = {
                action: stage_stride_of(program, task, key, side, action)
                for action in _BRACKETS
                if program.steps_on(task, key, side, action)
            }
            if strides:
                is_split = Action.OPEN in strides and (
                    pipeline.advances_early[side] or Action.CLOSE not in strides
                )
                is_shared = len(turns_at(program, key, side)) > 1
                takes_turns = is_shared and task.turn[1] > 1 and not program.resources[key].is_queue
                participants[key, side] = Participant(key, side, strides, is_split, takes_turns)
        if (key, Side.PRODUCER) in participants and key in program.graph.get(key, ()):
            participants.setdefault((key, Side.CONSUMER), participants[key, Side.PRODUCER])
    return participants


def arrivals_per_stage(
    program: Program, key: Key, side: Side, action: Action
) -> list[dict[TaskSpec, int]]:
    """Return how many warps of which tasks take a step on a stage, for each offset and turn."""
    tasks = program.takers(key, side, action)
    is_shared = len(turns_at(program, key, side)) > 1 and not program.resources[key].is_queue
    turns = lcm(*[task.turn[1] for task in tasks]) if is_shared else 1
    strides = {task: stage_stride_of(program, task, key, side, action) for task in tasks}
    return [
        {
            task: 1 if stride.first is None else len(task.warps)
            for task, stride in strides.items()
            if stride.first in (None, index) and (turns == 1 or turn % task.turn[1] == task.turn[0])
        }
        for index in range(program.pipelines[key].strides[side, action])
        for turn in range(turns)
    ]


def leader_of(program: Program, key: Key, side: Side, action: Action) -> int | None:
    """Return the leader's rank among the CTAs that it leads, or None if all take the step."""
    if not program.pipelines[key].is_led(side, action):
        return None
    return next((task.only_cta or 0 for task in program.takers(key, side, action)), 0)


def group_sizes(program: Program, key: Key, side: Side, arrivals: dict[TaskSpec, int]) -> list[int]:
    """Return the sizes that a side's cooperative group may have. The first is its arrivals."""
    pipeline = program.pipelines[key]
    action = pipeline.arrives_at(side)
    warps = sum(arrivals.values())
    if action is Action.OPEN:
        has_leader = pipeline.signaling[side, action].has_task_warp_leader()
        return [len(arrivals) if has_leader else warps]
    if pipeline.kind(side) == "umma":
        sharing = (
            (pipeline.multicast_peers, pipeline.ctas // pipeline.ctas_per_leader)
            if pipeline.counts_bytes
            else (1,)
        )
        return list(dict.fromkeys(warps * ctas for ctas in sharing))
    if pipeline.is_led(side, action):
        ctas = 1
    elif pipeline.is_led(side.opposite, Action.OPEN):
        ctas = pipeline.ctas_per_leader
    else:
        ctas = pipeline.multicast_peers if pipeline.type is PipelineType.TmaAsync else 1
    threads = warps * WARP_SIZE
    if pipeline.type is PipelineType.TmaAsync:
        return list(dict.fromkeys([warps * ctas, threads * ctas, threads]))
    return [threads * ctas]


def releases_everywhere(program: Program, key: Key) -> bool:
    """Whether a TmaUmma counts every MMA of the cluster, and not just those that share copies."""
    pipeline, side = program.pipelines[key], Side.CONSUMER
    sizes = group_sizes(program, key, side, arrivals_per_stage(program, key, side, Action.CLOSE)[0])
    return pipeline.type is PipelineType.TmaUmma and pipeline.group_sizes[side] in sizes[1:]


def signallers(program: Program, barrier: tuple[Key, Side]) -> list[Key]:
    """Return the resources on whose behalf arrivals are made at some barriers.

    A group arrives once, on its leader's barrier.
    """
    owner, side = barrier
    group = program.groups.get(owner)
    if group is None:
        return [owner]
    first = group_leader(program, owner)
    is_collapsed = group.collapses(side, program.pipelines[first].arrives_at(side))
    return [first] if is_collapsed else list(group.members)


def group_leader(program: Program, group: Key) -> Key:
    """Return the member that signals for a group. It is the one that reaches most CTAs."""
    facts = program.groups[group]

    def reach(member: Key) -> tuple[bool, bool]:
        pipeline = program.pipelines[member]
        return pipeline.counts_bytes, not pipeline.is_led(facts.side.opposite, Action.OPEN)

    return max(facts.members, key=reach)


def targets_of(program: Program, key: Key, side: Side) -> Sequence[int | None] | None:
    """Return the CTAs in which a side arrives, as `leader_of` ranks them, with None for its own.

    Return None if no leader changes where the pipeline arrives by itself.
    """
    spec = program.pipelines[key]
    sender = leader_of(program, key, side, spec.arrives_at(side))
    receiver = leader_of(program, key, side.opposite, Action.OPEN)
    if receiver is not None:
        is_own = receiver == sender or (spec.type.has_umma and spec.kind(side) == "tma")
        return [None if is_own else receiver]
    if sender is not None:
        return range(spec.ctas_per_leader)
    return [None] if spec.type.has_umma and spec.ctas_per_leader > 1 else None


def is_released_remotely(program: Program, key: Key) -> bool:
    """Whether other CTAs arrive at a CTA's empty barriers, which must then outlive that."""
    group = program.resources[key].group
    if group is not None and program.groups[group].shares(Side.CONSUMER):
        key = group_leader(program, group)
    spec, targets = program.pipelines[key], targets_of(program, key, Side.CONSUMER)
    if spec.type is PipelineType.TmaUmma:
        return spec.ctas_per_leader * spec.multicast_peers > 1 or releases_everywhere(program, key)
    if targets is not None:
        return list(targets) != [None]
    return spec.type is PipelineType.TmaAsync and spec.multicast_peers > 1
