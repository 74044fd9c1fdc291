"""Allocates and initialises the barriers of a kernel's pipelines."""

from __future__ import annotations

import dataclasses
from typing import Any

from .... import ir
from ....errors import CompileError
from ....pipeline import Agent, CooperativeGroup, PipelineOp
from ....pipeline.barriers import barrier_pointer
from ....pipeline.base import require_target
from ..barrier_storage import BarrierAllocator, barrier_arrays, barrier_ptr_of, place_barriers
from ..enums import PipelineGroupMode, PipelineType
from ..model.participants import (
    arrivals_per_stage,
    group_sizes,
    is_released_remotely,
    participants_of,
    signallers,
)
from ..model.program import ACQUIRE, ROLES, Key, Program
from ..model.steps import Action, Side
from .barriers import Barriers, ClusterBarriers, as_pointer


def require_compilable(program: Program) -> None:
    """Refuse what can be verified, but has no code for the kernel's target."""
    for key, pipeline in program.pipelines.items():
        name = program.name(key)
        if pipeline.needs_blackwell:
            needs = ir.TCGEN05 if pipeline.type.has_umma else ir.BLACKWELL_FAMILIES
            what = f"the {pipeline.type.name} pipeline of `{name}`"
            require_target(needs, what, key.pipeline_config.location)
        acquire, commit, wait, _ = (pipeline.is_led(*role) for role in ROLES)
        if pipeline.type is PipelineType.TmaAsync and wait and not acquire:
            raise CompileError(
                f"only the leader waits for `{name}`, but a TMA copy signals the CTA that it "
                "lands in",
                "give the producer SignalingThreads.CtaLeader too",
            )
        if key.pipeline_config._producer_op is PipelineOp.AsyncLoad and commit != wait:
            raise CompileError(f"the cp.async copies of `{name}` can signal only their own CTA")
        for task in program.takers(key, *ACQUIRE):
            takes_turns = participants_of(program, task)[key, Side.PRODUCER].takes_turns
            if takes_turns and is_released_remotely(program, key):
                cause = f"the producers of `{name}` can't take turns, since other CTAs release it"
                raise CompileError(cause)


def create_pipelines(program: Program, allocator: BarrierAllocator | None) -> None:
    """Give each resource its `pipeline`."""
    owners = dict.fromkeys(program.resources[key].group or key for key in program.pipelines)
    storage = {}
    for owner in owners:
        place_barriers(owner)
        first = barrier_pointer(as_pointer(barrier_ptr_of(owner)))
        for number, barrier in enumerate(barrier_arrays(owner)):
            storage[barrier] = first + number * owner.pipeline_config.num_stages
    arrivals = {
        barrier: sum(_arrivals(program, key, barrier[1]) for key in signallers(program, barrier))
        for barrier in storage
    }
    initialised = set(allocator.initialize(arrivals) if allocator else ())
    for key, pipeline in program.pipelines.items():
        config, arrays = key.pipeline_config, []
        # Hopper's pipelines keep the default scope, which is known to work there and is faster.
        kind = ClusterBarriers if pipeline.needs_blackwell and pipeline.ctas > 1 else Barriers
        for side, op in zip(Side, (config._producer_op, config._consumer_op)):
            barrier = program.barrier(key, side)
            agent = op, CooperativeGroup(Agent.Thread, arrivals[barrier])
            arrays.append(kind(storage[barrier], pipeline.stages, agent, _bytes(program, key)))
            if barrier not in initialised:
                initialised.add(barrier)
                arrays[-1].initialise()
        key.pipeline = key.create_pipeline(dataclasses.replace(config, barriers=tuple(arrays)))


def _arrivals(program: Program, key: Key, side: Side) -> Any:
    """Return the arrival count of a side's barriers.

    That is the declared size of its group, unless a TmaAsync pipeline's counts the threads of warps
    that arrive once each.
    """
    pipeline = program.pipelines[key]
    arrivals = arrivals_per_stage(program, key, side, pipeline.arrives_at(side))[0]
    sizes, declared = group_sizes(program, key, side, arrivals), pipeline.group_sizes[side]
    counts_threads = pipeline.type is PipelineType.TmaAsync and declared in sizes
    return sizes[0] if declared is None or counts_threads else declared


def _bytes(program: Program, key: Key) -> Any:
    """A member of a fork that no work fills is a view of another, and adds no bytes."""
    group = program.resources[key].group
    is_forked = group is not None and program.groups[group].mode is PipelineGroupMode.Fork
    is_view = is_forked and not program.takers(key, Side.PRODUCER, Action.WORK)
    return 0 if is_view else key.pipeline_config.num_bytes
