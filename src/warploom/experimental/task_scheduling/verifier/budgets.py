"""Checks that the tasks fit the block: its warps, its registers and its memories."""

from __future__ import annotations

from collections.abc import Iterator

from ....hw.warp import WARP_SIZE
from ..model.program import Finding, Program, TaskSpec

REGISTER_FILE = 65536
WARPGROUP = 4
_MOST_REGISTERS = 256
_MOST_WARPS = 32


def block_warps(program: Program) -> int:
    """Return the warps that are given registers, which come in whole warpgroups."""
    warps = program.block_warps or max(task.warps.stop for task in program.tasks)
    return warps + -warps % WARPGROUP


def starting_registers(program: Program) -> int:
    """Return how many registers each thread has at launch."""
    threads = block_warps(program) * WARP_SIZE * program.resident_blocks
    return min(REGISTER_FILE // threads // 8 * 8, _MOST_REGISTERS)


def registers_used(program: Program) -> int:
    """Return how many registers the block has, once each task has its own number."""
    start = starting_registers(program)
    extra = sum(len(task.warps) * ((task.registers or start) - start) for task in program.tasks)
    return (block_warps(program) * start + extra) * WARP_SIZE


def check_warps(program: Program) -> Iterator[Finding]:
    """Each task has warps of the block to itself."""
    owners: dict[int, TaskSpec] = {}
    available = program.block_warps or _MOST_WARPS
    for task in program.tasks:
        if task.warps.stop > available:
            cause = (
                f"task `{task.name}` needs a block of {task.warps.stop} warps, "
                f"but it has {available}"
            )
            yield Finding("warps", cause, task.location)
        for warp in task.warps:
            if (other := owners.setdefault(warp, task)) is not task:
                cause = f"warp {warp} is in both `{other.name}` and `{task.name}`"
                yield Finding("warps", cause, task.location)
                break


def check_registers(program: Program) -> Iterator[Finding]:
    """A warpgroup changes its registers as one, and the block can only trade what it has."""
    owners = {warp: task for task in program.tasks for warp in task.warps}
    for task in program.tasks:
        if task.registers is None:
            continue
        first, stop = task.warps.start, task.warps.stop
        for warp in range(first - first % WARPGROUP, stop + -stop % WARPGROUP):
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
    if used > (pool := block_warps(program) * WARP_SIZE * start):
        yield Finding(
            "register-budget",
            f"the tasks need {used} registers, but the block has {pool}: {start} for each thread "
            f"of {block_warps(program)} warps",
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
