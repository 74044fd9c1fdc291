"""Checks that the tasks fit the CTA: its warps, its registers and its memories."""

from __future__ import annotations

from collections.abc import Iterator

from ....hw.limits import MAX_THREADS, registers_at_launch
from ....hw.warp import WARP_SIZE, WARPGROUP_WARPS
from ..model.program import Finding, Program, TaskSpec


def cta_warps(program: Program) -> int:
    """Return the warps that are given registers, which come in whole warpgroups."""
    warps = program.cta_warps or max(task.warps.stop for task in program.tasks)
    return warps + -warps % WARPGROUP_WARPS


def starting_registers(program: Program) -> int:
    """Return how many registers each thread has at launch."""
    return registers_at_launch(cta_warps(program), program.resident_ctas)


def registers_used(program: Program) -> int:
    """Return how many registers the CTA has, once each task has its own number."""
    start = starting_registers(program)
    extra = sum(len(task.warps) * ((task.registers or start) - start) for task in program.tasks)
    return (cta_warps(program) * start + extra) * WARP_SIZE


def check_warps(program: Program) -> Iterator[Finding]:
    """Each task has warps of the CTA to itself."""
    owners: dict[int, TaskSpec] = {}
    available = program.cta_warps or MAX_THREADS // WARP_SIZE
    for task in program.tasks:
        if task.warps.stop > available:
            cause = (
                f"task `{task.name}` needs a CTA of {task.warps.stop} warps, but it has {available}"
            )
            yield Finding("warps", cause, task.location)
        for warp in task.warps:
            if (other := owners.setdefault(warp, task)) is not task:
                cause = f"warp {warp} is in both `{other.name}` and `{task.name}`"
                yield Finding("warps", cause, task.location)
                break


def check_registers(program: Program) -> Iterator[Finding]:
    """A warpgroup changes its registers as one, and the CTA can only trade what it has."""
    owners = {warp: task for task in program.tasks for warp in task.warps}
    for task in program.tasks:
        if task.registers is None:
            continue
        first, stop = task.warps.start, task.warps.stop
        for warp in range(first - first % WARPGROUP_WARPS, stop + -stop % WARPGROUP_WARPS):
            other = owners.get(warp)
            if other is None or other.registers != task.registers:
                has = f"is in `{other.name}`, with {other.registers}" if other else "has no task"
                yield Finding(
                    "warpgroup-registers",
                    f"task `{task.name}` has num_registers={task.registers}, so its whole "
                    f"warpgroup needs {task.registers}, but warp {warp} {has}",
                    task.location,
                    "a task with an empty schedule can stand for idle warps",
                )
                break
    start, used = starting_registers(program), registers_used(program)
    if used > (pool := cta_warps(program) * WARP_SIZE * start):
        yield Finding(
            "register-budget",
            f"the tasks need {used} registers, but the CTA has {pool}: {start} for each thread "
            f"of {cta_warps(program)} warps",
            program.location,
        )


def check_memory(program: Program) -> Iterator[Finding]:
    """Every allocation has a place, and they fit."""
    for resource in program.resources.values():
        for region in resource.regions:
            if region.start is None:
                yield Finding(
                    "allocation",
                    f"the {region.space} allocation `{region.name}` of `{resource.name}` "
                    "has no offset",
                    program.location,
                    "add the resource to an allocator, and call compute_layout()",
                )
    for space, unit, usage in (("SMEM", "bytes", program.smem), ("TMEM", "columns", program.tmem)):
        if usage and (total := usage.data + usage.barriers) > usage.capacity:
            cause = f"the resources need {total} {unit} of {space}, but there are {usage.capacity}"
            yield Finding(f"{space.lower()}-capacity", cause, program.location)
