"""Sends each warp to its task."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ....frontend.control.branches import choose
from ....frontend.numeric import Int32, Scalar
from ....hw.warp import WARPGROUP_WARPS
from ..model.program import Program, TaskSpec
from .runner import set_registers

if TYPE_CHECKING:
    from ..task import Task

_Arm = tuple[Callable[[], Scalar], Callable[[], None]]  # A condition and a body.


def dispatch(tasks: Sequence[Task], program: Program, warp: Int32) -> None:
    """Emit a chain of `if` and `elif` on the warp's number.

    PTX requires all warps of a warpgroup to run the same `setmaxnreg` instruction. So tasks that
    share a warpgroup share an arm, which sets the registers before it tells them apart.
    """
    task_of = dict(zip(program.tasks, tasks))

    def arm(spec: TaskSpec, sets_registers: bool) -> _Arm:
        task = task_of[spec]
        body: Callable[[], None] = partial(task._run_selected, sets_registers=sets_registers)
        return partial(task._owns, warp), task.run_body if task._overrides("run_body") else body

    def shared_arm(specs: list[TaskSpec]) -> _Arm:
        first, stop = min(x.warps.start for x in specs), max(x.warps.stop for x in specs)

        def body() -> None:
            set_registers(specs[0], program)
            _chain([arm(spec, sets_registers=False) for spec in specs])

        return lambda: (warp >= first) & (warp < stop), body

    arms = []
    for specs in _by_warpgroup(program.tasks):
        # A `run_body` of the user's own sets the registers itself.
        is_plain = not any(task_of[spec]._overrides("run_body") for spec in specs)
        if len(specs) > 1 and is_plain and _share_a_budget(specs):
            arms.append(shared_arm(specs))
        else:
            arms += [arm(spec, sets_registers=True) for spec in specs]
    _chain(arms)


def _by_warpgroup(specs: Sequence[TaskSpec]) -> list[list[TaskSpec]]:
    """Join the tasks with budgets that share a warpgroup, and keep the order in which they came."""
    groups: list[list[TaskSpec]] = []
    for spec in sorted(specs, key=lambda spec: spec.warps.start):
        last = groups[-1][-1] if groups else None
        is_neighbour = last is not None and last.warps.stop == spec.warps.start
        if is_neighbour and spec.warps.start % WARPGROUP_WARPS and spec.registers is not None:
            groups[-1].append(spec)
        else:
            groups.append([spec])
    return sorted(groups, key=lambda group: min(map(specs.index, group)))


def _share_a_budget(specs: Sequence[TaskSpec]) -> bool:
    return len({spec.registers for spec in specs}) == 1


def _chain(arms: Sequence[_Arm]) -> None:
    if arms:
        condition, body = arms[0]
        choose(condition(), body, lambda: _chain(arms[1:]))
