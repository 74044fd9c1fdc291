"""Sends each warp to its task."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ....frontend.control.branches import choose
from ....frontend.numeric import Int32, Scalar
from ..model.program import Program, Worker
from ..verifier.budgets import WARPGROUP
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

    def arm(worker: Worker, sets_registers: bool) -> _Arm:
        task = task_of[worker]
        body: Callable[[], None] = partial(task._run_selected, sets_registers=sets_registers)
        return partial(task._owns, warp), task.run_body if task._overrides("run_body") else body

    def shared_arm(workers: list[Worker]) -> _Arm:
        first, stop = min(x.warps.start for x in workers), max(x.warps.stop for x in workers)

        def body() -> None:
            set_registers(workers[0], program)
            _chain([arm(worker, sets_registers=False) for worker in workers])

        return lambda: (warp >= first) & (warp < stop), body

    arms = []
    for workers in _by_warpgroup(program.tasks):
        # A `run_body` of the user's own sets the registers itself.
        is_plain = not any(task_of[worker]._overrides("run_body") for worker in workers)
        if len(workers) > 1 and is_plain and _share_a_budget(workers):
            arms.append(shared_arm(workers))
        else:
            arms += [arm(worker, sets_registers=True) for worker in workers]
    _chain(arms)


def _by_warpgroup(workers: Sequence[Worker]) -> list[list[Worker]]:
    """Join the tasks with budgets that share a warpgroup, and keep the order in which they came."""
    groups: list[list[Worker]] = []
    for worker in sorted(workers, key=lambda worker: worker.warps.start):
        last = groups[-1][-1] if groups else None
        is_neighbour = last is not None and last.warps.stop == worker.warps.start
        if is_neighbour and worker.warps.start % WARPGROUP and worker.registers is not None:
            groups[-1].append(worker)
        else:
            groups.append([worker])
    return sorted(groups, key=lambda group: min(map(workers.index, group)))


def _share_a_budget(workers: Sequence[Worker]) -> bool:
    return len({worker.registers for worker in workers}) == 1


def _chain(arms: Sequence[_Arm]) -> None:
    if arms:
        condition, body = arms[0]
        choose(condition(), body, lambda: _chain(arms[1:]))
