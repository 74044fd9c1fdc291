"""How tasks share out a ring: which stages each one visits, and who is counted at a barrier.

The search and the generated code both follow these rules.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import lcm
from typing import NamedTuple

from ....frontend.immutable import Immutable
from ..enums import PipelineType
from .program import WARP_SIZE, Key, Program, Worker
from .steps import Action, Side

_BRACKETS = (Action.OPEN, Action.CLOSE)


class Lane(NamedTuple):
    """Every `stride`th stage from `first` on. None stands for the warp's place in its task."""

    stride: int
    first: int | None


@dataclass(frozen=True, eq=False)
class Seat(Immutable):
    """One task at one side of one ring.

    It has a cursor for each of the steps in `lanes`. If it `is_split`, each step moves its own and
    work uses the stage last opened. Otherwise the two are one, which closing moves. If it
    `takes_turns`, the cursors also pass over the stages of tiles that are not the task's.
    """

    resource: Key
    side: Side
    lanes: dict[Action, Lane]
    is_split: bool
    takes_turns: bool


def lane_of(program: Program, task: Worker, key: Key, side: Side, action: Action) -> Lane:
    """Return the stages that a task visits with one kind of step."""
    stride = program.rings[key].strides[side, action]
    if stride == len(task.warps) > 1:
        return Lane(stride, None)
    loop = task.schedule.domain_loop
    start = loop.bounds[0] if loop else 0
    return Lane(stride, start % stride if isinstance(start, int) else 0)


def turns_at(program: Program, key: Key, side: Side) -> set[tuple[int, int]]:
    """Return the different turns of the tasks at a side of a ring."""
    return {task.turn for action in _BRACKETS for task in program.takers(key, side, action)}


def seats_of(program: Program, task: Worker) -> dict[tuple[Key, Side], Seat]:
    """Return a task's seats. In a ring that it only produces, its consumer work sits there too."""
    seats = {}
    for key, ring in program.rings.items():
        for side in Side:
            lanes = {
                action: lane_of(program, task, key, side, action)
                for action in _BRACKETS
                if program.steps_on(task, key, side, action)
            }
            if lanes:
                is_split = Action.OPEN in lanes and (
                    ring.advances_early[side] or Action.CLOSE not in lanes
                )
                is_shared = len(turns_at(program, key, side)) > 1
                takes_turns = is_shared and task.turn[1] > 1 and not program.resources[key].is_queue
                seats[key, side] = Seat(key, side, lanes, is_split, takes_turns)
        if (key, Side.PRODUCER) in seats and key in program.graph.get(key, ()):
            seats.setdefault((key, Side.CONSUMER), seats[key, Side.PRODUCER])
    return seats


def shifts(program: Program, key: Key, side: Side, action: Action) -> list[dict[Worker, int]]:
    """Return, for each lane and turn, how many warps of which tasks take a step on one stage."""
    tasks = program.takers(key, side, action)
    is_shared = len(turns_at(program, key, side)) > 1 and not program.resources[key].is_queue
    turns = lcm(*[task.turn[1] for task in tasks]) if is_shared else 1
    lanes = {task: lane_of(program, task, key, side, action) for task in tasks}
    return [
        {
            task: 1 if lane.first is None else len(task.warps)
            for task, lane in lanes.items()
            if lane.first in (None, index) and (turns == 1 or turn % task.turn[1] == task.turn[0])
        }
        for index in range(program.rings[key].strides[side, action])
        for turn in range(turns)
    ]


def leader_of(program: Program, key: Key, side: Side, action: Action) -> int | None:
    """Return the rank in its team of the one block that takes a step, or None if all do."""
    if not program.rings[key].is_led(side, action):
        return None
    return next((task.only_block or 0 for task in program.takers(key, side, action)), 0)


def group_sizes(program: Program, key: Key, side: Side, shift: dict[Worker, int]) -> list[int]:
    """Return the sizes that a side's cooperative group may have. The first is its arrivals."""
    ring = program.rings[key]
    action = ring.arrives_at(side)
    warps = sum(shift.values())
    if action is Action.OPEN:
        has_leader = ring.signaling[side, action].has_task_warp_leader()
        return [len(shift) if has_leader else warps]
    if ring.kind(side) == "umma":
        sharing = (ring.multicast_peers, ring.blocks // ring.team) if ring.counts_bytes else (1,)
        return list(dict.fromkeys(warps * blocks for blocks in sharing))
    if ring.is_led(side, action):
        blocks = 1
    elif ring.is_led(side.opposite, Action.OPEN):
        blocks = ring.team
    else:
        blocks = ring.multicast_peers if ring.type is PipelineType.TmaAsync else 1
    threads = warps * WARP_SIZE
    if ring.type is PipelineType.TmaAsync:
        return list(dict.fromkeys([warps * blocks, threads * blocks, threads]))
    return [threads * blocks]


def releases_everywhere(program: Program, key: Key) -> bool:
    """Whether a TmaUmma counts every MMA of the cluster, and not just those that share copies."""
    ring, side = program.rings[key], Side.CONSUMER
    sizes = group_sizes(program, key, side, shifts(program, key, side, Action.CLOSE)[0])
    return ring.type is PipelineType.TmaUmma and ring.group_sizes[side] in sizes[1:]


def signallers(program: Program, barrier: tuple[Key, Side]) -> list[Key]:
    """Return the resources on whose behalf arrivals are made at some barriers.

    A step on a group arrives once, for the member that is to the fore.
    """
    owner, side = barrier
    group = program.groups.get(owner)
    if group is None:
        return [owner]
    first = foremost(program, owner)
    is_collapsed = group.collapses(side, program.rings[first].arrives_at(side))
    return [first] if is_collapsed else list(group.members)


def foremost(program: Program, group: Key) -> Key:
    """Return the member that signals for a group. It is the one that reaches most blocks."""
    facts = program.groups[group]

    def reach(member: Key) -> tuple[bool, bool]:
        ring = program.rings[member]
        return ring.counts_bytes, not ring.is_led(facts.side.opposite, Action.OPEN)

    return max(facts.members, key=reach)
