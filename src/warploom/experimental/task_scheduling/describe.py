"""Reduces tasks and resources to the plain data that the verifier works on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

from ... import ir
from ...frontend.numeric import is_dynamic
from ...hw.warp import WARP_SIZE
from ...isa.arithmetic import Add, Mul, Sub, made_by, split_constant
from ...isa.assumption import Assume
from ...locations import Location
from ...pipeline import Agent, CooperativeGroup
from .errors import warn
from .model.program import ROLES, Extent, Group, Kind, PipelineSpec, Region, Resource, TaskSpec
from .model.steps import DomainLoop, Side
from .order_barrier import OrderBarrier
from .pipeline_config import PipelineConfig
from .pipeline_group import PipelineGroup
from .resource import MemoryResource, PdlLaunchBarrier, PdlWaitBarrier, name_of
from .task import Task
from .work import WorkMethod
from .work_queue import WorkQueue

_MIN_REGISTERS = 24  # The fewest that `setmaxnreg` takes.


def describe_task(task: Task) -> TaskSpec:
    """Return the facts about a task. One with no name goes by its schedule's."""
    first = int(task.warp_idx)
    return TaskSpec(
        name=task.name or task.schedule.name,
        warps=range(first, first + task.num_warps),
        sources=tuple(task.src_resources),
        destinations=tuple(task.dst_resources),
        schedule=task.schedule,
        extents={loop: _extent(loop) for loop in task.schedule.domain_loops},
        registers=task.num_registers and max(int(task.num_registers), _MIN_REGISTERS),
        only_cta=task.run_only_on_cta_id,
        location=task.location,
    )


def describe_all(used: Iterable[Any]) -> tuple[dict[Any, Resource], dict[Any, Group]]:
    """Return the facts about some resources and groups, and about those grouped with them."""
    pending, resources, groups = list(used), {}, {}
    for thing in pending:
        if isinstance(thing, PipelineGroup):
            if thing not in groups:
                groups[thing] = Group(name_of(thing), thing.mode, thing.members)
                pending += thing.members
        elif thing not in resources:
            resources[thing] = _resource(thing)
            if thing.pipeline_group is not None:
                pending.append(thing.pipeline_group)
    return resources, groups


def describe_labels(labels: Mapping[Any, Collection[str]]) -> dict[Any, frozenset[str]]:
    """Return the names of the work that each edge's upstream stage is held for.

    A name that matches nothing would switch the edge's `dma-order` check off, so it gets a warning.
    """
    described = {}
    for edge, given in labels.items():
        described[edge] = names = frozenset([given] if isinstance(given, str) else given)
        ends = edge if isinstance(edge, tuple) else (edge,)
        for name in sorted(names):
            if not any(isinstance(getattr(type(end), name, None), WorkMethod) for end in ends):
                cause = f"dma_consumer_release_labels names `{name}`, which is no work of its edge"
                hint = "map (upstream, downstream) to the names of their work methods"
                warn(cause, Location.of_caller(), hint)
    return described


def _resource(resource: MemoryResource) -> Resource:
    spaces = {"SMEM": resource.get_smem_requirements(), "TMEM": resource.get_tmem_requirements()}
    regions = tuple(
        Region(space, allocation.name, allocation.offset, allocation.size)
        for space, allocations in spaces.items()
        for allocation in allocations  # type: ignore[attr-defined]
    )
    config = resource.pipeline_config
    pipeline = _pipeline_spec(config) if config else None
    barrier = resource.barrier_id if isinstance(resource, OrderBarrier) else None
    group = resource.pipeline_group
    return Resource(name_of(resource), _kind(resource), pipeline, regions, group, barrier)


def _kind(resource: MemoryResource) -> Kind:
    if isinstance(resource, WorkQueue):
        return Kind.FETCHED_QUEUE if resource.is_fetched else Kind.QUEUE
    if isinstance(resource, PdlWaitBarrier):
        return Kind.PDL_WAIT
    return Kind.PDL_LAUNCH if isinstance(resource, PdlLaunchBarrier) else Kind.DATA


def _pipeline_spec(config: PipelineConfig) -> PipelineSpec:
    producer, consumer = config.producer_signaling_threads, config.consumer_signaling_threads
    waiter = config.consumer_wait_signaling_threads
    arms = config.pipeline_type.producer_kind != "async"
    is_umma = config.pipeline_type.consumer_kind == "umma"
    return PipelineSpec(
        type=config.pipeline_type,
        stages=config.num_stages,
        group_sizes={
            Side.PRODUCER: _size(config.producer_group, is_elected=arms),
            Side.CONSUMER: _size(config.consumer_group, is_elected=is_umma),
        },
        signaling=dict(zip(ROLES, (producer, producer, waiter or consumer, consumer))),
        overrides_wait=waiter is not None,
        strides=dict(zip(ROLES, config.strides)),
        advances_early={
            Side.PRODUCER: config.advance_on_acquire,
            Side.CONSUMER: config.advance_on_wait,
        },
        cluster=config.cluster_vmnk,
        multicast=config.mcast_mode_mn,
        num_bytes=_static(config.num_bytes),
        bytes_per_warp=_static(config.num_bytes_per_warp_per_cta),
    )


def _size(group: CooperativeGroup, is_elected: bool) -> int | None:
    """Return a group's size in threads. Of a warp that drives hardware, one thread counts."""
    if group.agent is Agent.Warp and not is_dynamic(group.size):
        return int(group.size) * (1 if is_elected else WARP_SIZE)
    return _static(group.threads) if ir.active() or group.agent is Agent.Thread else None


def _static(number: Any) -> int | None:
    return None if number is None or is_dynamic(number) else int(number)


def _extent(loop: DomainLoop) -> Extent:
    """Write a domain's span as a sum of run-time terms, so that `k` and `k - 1` stay related."""
    start, end, step = loop.bounds
    is_known = isinstance(step, int)
    sign, stride = (1 if step > 0 else -1, abs(step)) if is_known else (1, 1)
    terms: Counter[Hashable] = Counter()
    offset = _gather(end, sign, terms) + _gather(start, -sign, terms)
    scales = {term: scale for term, scale in terms.items() if scale}
    least = (loop.min_iters - 1) * stride + 1 if loop.min_iters else 0
    if not is_known:
        source = frozenset(scales.items()), offset, step if callable(step) else _origin(step.ir).key
        return Extent({source: 1}, 0, 1, least)
    if not scales:
        return Extent({}, offset, stride)
    if not (callable(start) or callable(end)):
        low, high = (start, end) if sign > 0 else (end, start)
        least = max(least, _limits(high)[0] - _limits(low)[1])
    return Extent(scales, offset, stride, least)


def _origin(value: ir.Value) -> ir.Value:
    """Return the host's value for a kernel's parameter, so that the two are one term."""
    function = value.block.function if value.block else None
    if isinstance(function, ir.Kernel) and value in function.parameters:
        return function.arguments[function.parameters.index(value)]
    return value


def _limits(bound: Any) -> tuple[int, int]:
    return (bound, bound) if isinstance(bound, int) else (bound.ir.low, bound.ir.high)


def _gather(bound: Any, scale: int, terms: Counter[Hashable]) -> int:
    """Add the run-time terms of `scale * bound` to `terms`, and return its constant part."""
    if isinstance(bound, int):
        return scale * bound
    if callable(bound):
        terms[bound] += scale
        return 0
    value = _origin(bound if isinstance(bound, ir.Value) else bound.ir)
    if isinstance(value, ir.Constant):
        return scale * value.low
    if product := split_constant(value, Mul):
        return _gather(product[0], scale * product[1], terms)
    for kind, signs in ((Add, (1, 1)), (Sub, (1, -1)), (Assume, (1,))):
        if operands := made_by(value, kind):
            return sum(_gather(each, scale * sign, terms) for each, sign in zip(operands, signs))
    terms[value.key] += scale
    return 0
